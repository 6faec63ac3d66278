//! Links a debug build at a fixed address.
//!
//! The tests hold that build to `--memory`. Unoptimised, it has megabytes of relocations, which the loader would
//! otherwise bring into memory at every start.

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    if std::env::var("PROFILE").is_ok_and(|profile| profile == "debug") {
        println!("cargo::rustc-link-arg-bins=-no-pie");
    }
}
