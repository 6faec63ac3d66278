# shellcheck shell=bash
# Starts a private PostgreSQL server on loopback, sets POSTGRES_URL, and stops the server when the shell exits.
# POSTGRES_BIN may name the folder of the programs to use.
start_postgres() {
    local bin port password as=()
    bin=${POSTGRES_BIN:-$(printf '%s\n' /usr/lib/postgresql/*/bin | sort -V | tail -n 1)}
    [[ -x $bin/initdb ]] || bin=$(dirname "$(command -v initdb)")
    postgres_dir=$(mktemp -d /tmp/lookaside-postgres.XXXXXX)
    password=secret$RANDOM$RANDOM
    echo "$password" >"$postgres_dir/password"
    if ((EUID == 0)); then
        chown -R postgres "$postgres_dir"
        as=(runuser -u postgres --)
    fi
    pg_ctl=(env -C / "${as[@]}" "$bin/pg_ctl" -s -w -D "$postgres_dir/data")
    trap '"${pg_ctl[@]}" stop -m immediate; rm -rf "$postgres_dir"' EXIT
    "${pg_ctl[@]}" initdb -o "-U lookaside -A scram-sha-256 --pwfile=$postgres_dir/password -E UTF8 --no-locale -N"
    export POSTGRES_CERTIFICATE=$postgres_dir/data/server.crt
    env -C / "${as[@]}" openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=localhost -addext subjectAltName=DNS:localhost \
        -keyout "$postgres_dir/data/server.key" -out "$POSTGRES_CERTIFICATE" 2>/dev/null
    for port in $(shuf -i 20000-30000 -n 5); do
        "${pg_ctl[@]}" start -l "$postgres_dir/log" -o "-h 127.0.0.1 -p $port -k $postgres_dir -c ssl=on" && break
    done
    export POSTGRES_URL=postgres://lookaside:$password@127.0.0.1:$port
}
