use std::path::Path;
use std::process::Command;

use serde_json::Value;

pub const ROOT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/..");

pub fn scratch() -> tempfile::TempDir {
    tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap()
}

pub fn shell(dir: &Path, script: &str) -> String {
    let output = Command::new("bash")
        .args(["-ec", script])
        .current_dir(dir)
        .env("LAB", env!("CARGO_BIN_EXE_lookaside-lab"))
        .env("ROOT", ROOT)
        .env("LOOKASIDE_CACHE_DIR", dir.join("caches"))
        .output()
        .unwrap();
    assert!(output.status.success(), "{script}: {}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

pub fn json(path: &Path) -> Value {
    std::fs::read_to_string(path).unwrap().parse().unwrap()
}

pub fn trials(dir: &Path) -> Vec<std::collections::HashMap<String, String>> {
    csv::Reader::from_path(dir.join("r/trials.csv")).unwrap().deserialize().map(Result::unwrap).collect()
}

/// Runs an experiment into the folder `r`, and returns its verdicts. No trial may fail.
pub fn run(dir: &Path, experiment: &str, options: &str) -> Value {
    std::fs::write(dir.join("mine.toml"), format!("question = 'Why?'\n{experiment}")).unwrap();
    shell(dir, &format!("$LAB run mine.toml --out r {options}"));
    trials(dir).iter().for_each(|trial| assert_eq!(trial["error"], "", "{}", trial["arm"]));
    json(&dir.join("r/verdicts.json"))
}
