# shellcheck shell=bash
# Moves to the project's root, and defines the steps that install what a fresh machine lacks.
cd "$(dirname "${BASH_SOURCE[0]}")/.." || exit
PATH=$PWD/.tools/venv/bin:$PWD/.tools/typst/bin:$PATH:$HOME/.cargo/bin

# Installs Debian packages. Without the right to, it says which are missing and goes on.
need_packages() {
    local package missing=() as=()
    for package; do
        dpkg-query -W -f '${Status}' "$package" 2>/dev/null | grep -q 'ok installed' || missing+=("$package")
    done
    ((${#missing[@]})) || return 0
    ((EUID == 0)) || as=(sudo)
    { "${as[@]}" apt-get update -qq && "${as[@]}" env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq "${missing[@]}"; } >&2 ||
        echo "warning: could not install ${missing[*]}; what needs them will fail" >&2
}

need_rust() {
    command -v cc >/dev/null || need_packages build-essential
    command -v cargo >/dev/null && return
    need_packages curl ca-certificates
    curl -fsS --proto '=https' https://sh.rustup.rs | sh -s -- -y --no-modify-path >&2
}

need_python_packages() {
    [[ -x .tools/venv/bin/pip ]] || { need_packages python3-venv && python3 -m venv .tools/venv; }
    .tools/venv/bin/pip install -q --disable-pip-version-check "$@"
}
