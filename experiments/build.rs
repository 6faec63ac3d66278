//! Records the compiler and the commit, for a run's manifest.

use std::process::Command;

fn output(program: &str, arguments: &[&str]) -> Option<String> {
    let output = Command::new(program).args(arguments).output().ok().filter(|output| output.status.success())?;
    Some(String::from_utf8_lossy(&output.stdout).trim().into())
}

fn main() {
    let compiler = output(&std::env::var("RUSTC").unwrap_or_default(), &["--version"]);
    let commit = output("git", &["ls-files", "--error-unmatch", "build.rs"])
        .and_then(|_| output("git", &["describe", "--always", "--dirty", "--abbrev=12"]));
    println!("cargo::rustc-env=LAB_COMPILER={}", compiler.as_deref().unwrap_or("unknown"));
    println!("cargo::rustc-env=LAB_COMMIT={}", commit.as_deref().unwrap_or("unknown"));
    let history = output("git", &["rev-parse", "--git-path", "logs/HEAD"]);
    ["studies", "src"]
        .into_iter()
        .chain(history.as_deref())
        .for_each(|path| println!("cargo::rerun-if-changed={path}"));
}
