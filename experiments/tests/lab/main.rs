//! The real `lookaside-lab`. Nothing here depends on how long anything takes.

mod devices;
mod instruments;
mod shell;
mod sweeps;

use std::path::Path;

use serde_json::Value;
use shell::{ROOT, json, scratch, shell, trials};

/// Runs the experiment that the manual shows, under a name that looks like markup.
fn run_the_manuals_experiment(dir: &Path) {
    let manual = std::fs::read_to_string(format!("{ROOT}/docs/experiments.md")).unwrap();
    let text = manual.split("```toml").nth(1).unwrap().split("```").next().unwrap();
    std::fs::write(dir.join("<i>mine.toml"), text.replace("text = \"", "text = \"<script>document.title = 1</script>"))
        .unwrap();
    shell(dir, "$LAB run '<i>mine.toml' --out r");
}

#[test]
fn a_new_experiment_runs_resumes_and_follows_its_trials() {
    let (scratch, verdict) = (scratch(), |dir: &Path| json(&dir.join("r/verdicts.json"))[0]["verdict"].clone());
    let dir = scratch.path();
    run_the_manuals_experiment(dir);
    assert_eq!(verdict(dir), "holds");
    // The kernel also counts the program and its inputs, if a busy machine has evicted them. That can only add.
    let mut excesses = Vec::new();
    for trial in trials(dir) {
        let [ours, kernels] =
            ["engine_read_bytes", "process_read_bytes"].map(|name| trial[name].parse::<f64>().unwrap());
        let excess = if trial["obtained"].contains("page-cache=bypass") { kernels - ours } else { 0.0 };
        assert!(ours > 0.0 && excess >= 0.0, "{trial:?}");
        excesses.push(excess / (0.02 * ours + 2e5));
    }
    assert!(excesses.iter().filter(|&&excess| excess > 1.0).count() <= 3, "{excesses:?}");
    assert_eq!(
        shell(dir, "ls r"),
        shell(dir, "cd r; ls -d GUIDELINES.md figures manifest.json report.html trials.csv verdicts.json")
    );
    assert!(!shell(dir, "cat r/manifest.json r/trials.csv").contains(dir.to_str().unwrap()));
    assert_eq!(
        shell(
            dir,
            "wc -l < r/trials.csv; truncate -s 3000 r/trials.csv; $LAB run '<i>mine.toml' --out r > /dev/null; wc -l < r/trials.csv"
        ),
        "13\n13\n"
    );

    shell(
        dir,
        "cp -r r before; sed -i 's/pool=0.1/pool=was/; s/pool=0.6/pool=0.1/; s/pool=was/pool=0.6/' r/trials.csv; $LAB report r",
    );
    assert_eq!(verdict(dir), "refuted");
    assert!(shell(dir, "$LAB compare before r").contains("REVERSED"));
    shell(dir, "sed -Ei '/pool=0.1/s/,[0-9a-f]{16},/,0000000000000000,/' r/trials.csv; $LAB report r");
    assert_eq!(verdict(dir), "inconclusive");
    assert!(
        shell(dir, "sed -i 's/\"format\": 2/\"format\": 3/' r/manifest.json; ! $LAB report r 2>&1")
            .contains("format is 3")
    );
}

#[test]
fn the_published_results_follow_from_their_raw_rows() {
    shell(
        scratch().path(),
        "mkdir r; cp $ROOT/results/curves/{manifest.json,trials.csv,records.jsonl} r; $LAB report r; diff -r r $ROOT/results/curves
         mkdir l; cp $ROOT/results/long-trials/{manifest.json,trials.csv} l; $LAB report l; diff -r l $ROOT/results/long-trials
         mkdir s; cp $ROOT/results/full/{manifest.json,trials.csv} s; $LAB report s; cmp {s,$ROOT/results/full}/verdicts.json",
    );
}

#[test]
fn results_in_format_1_open_whole() {
    let scratch = scratch();
    shell(scratch.path(), "cp -r $ROOT/experiments/tests/format-1 r; mv r/verdicts.json .; $LAB report r");
    assert_eq!(json(&scratch.path().join("r/verdicts.json")), json(&scratch.path().join("verdicts.json")));
}

#[test]
fn a_browser_shows_the_report_offline_with_odd_names_as_text() {
    let scratch = scratch();
    run_the_manuals_experiment(scratch.path());
    let flags = "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking --disable-component-update --disable-sync";
    let sandbox = if rustix::process::geteuid().is_root() { "--no-sandbox" } else { "" };
    let page = shell(
        scratch.path(),
        &format!("chromium {flags} {sandbox} --user-data-dir=$PWD/profile --dump-dom file://$PWD/r/report.html"),
    );
    assert!(
        page.contains("<title>Lookaside lab report</title>")
            && page.contains("&lt;i&gt;mine")
            && page.contains("<circle")
    );
    assert!(!["<script", "<i>", "src=", "<link"].iter().any(|markup| page.contains(markup)));
}

#[test]
fn advice_for_a_classic_job_is_to_probe_by_batch() {
    let scratch = scratch();
    let job = "source = 's.csv'\nprobe = 'row'\ndata-cache = '64KiB'\n[[lookup]]\ntable = 't.csv'\non = 'k'";
    std::fs::write(scratch.path().join("job.toml"), job).unwrap();
    let tables = "(echo k,v; seq -f %.0f,value 50000) > t.csv; (echo k; shuf -i 1-50000) > s.csv";
    let advice: Value =
        shell(scratch.path(), &format!("{tables}; $LAB advise job.toml --results $ROOT/results/full --json"))
            .parse()
            .unwrap();
    assert!((40_000.0..50_000.0).contains(&advice["modelled"]["reads"].as_f64().unwrap()), "{advice}");
    assert!(advice["changes"].to_string().contains("--probe auto"));
}
