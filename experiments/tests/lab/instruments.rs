//! `watch`, `trace` and `replay`, beside other people's tools.

use serde_json::Value;

use crate::shell::{json, scratch, shell};

/// Other tests share the device, so both tools must see the same interval: iostat's one report is the command's life.
#[test]
fn watch_agrees_with_iostat() {
    let scratch = scratch();
    let work = "(sleep 1; dd if=/dev/zero of=f bs=1M count=400 oflag=direct; dd if=f of=/dev/null bs=64k iflag=direct) 2> /dev/null";
    let attempt = |_| {
        shell(
            scratch.path(),
            &format!("{work} & $LAB watch --json watch.json -- iostat -dxy -o JSON 5 1 > iostat.json; wait"),
        );
        let (ours, theirs) =
            (json(&scratch.path().join("watch.json"))["device"].take(), json(&scratch.path().join("iostat.json")));
        let Some(disk) = theirs["sysstat"]["hosts"][0]["statistics"][0]["disk"]
            .as_array()
            .unwrap()
            .iter()
            .find(|disk| disk["disk_device"] == ours["name"])
        else {
            return ours.is_null();
        };
        let number = |report: &Value, name: &str| report[name].as_f64().or(report[&name[1..]].as_f64()).unwrap();
        let agrees =
            |name: &&str| (number(&ours, name) - number(disk, name)).abs() <= 0.05 * number(disk, name) + 0.011;
        number(&ours, "rkB/s") > 0.0
            && ["r/s", "rkB/s", "w/s", "wkB/s", "r_await", "w_await", "rareq-sz", "aqu-sz", "%util"].iter().all(agrees)
    };
    assert!((0..3).any(attempt), "{}", shell(scratch.path(), "cat watch.json iostat.json"));
}

/// The device is busy in the middle of every other second, so a small shift between the tools changes no interval.
#[test]
fn watch_agrees_with_iostat_interval_by_interval() {
    let scratch = scratch();
    let dir = scratch.path();
    shell(dir, "dd if=/dev/zero of=f bs=1M count=64 conv=fsync");
    let work = "for at in 1.3 3.3; do (sleep $at; dd if=f of=/dev/null bs=256k iflag=direct 2> /dev/null) & done";
    let attempt = |_| {
        shell(
            dir,
            &format!(
                "{work}; $LAB watch --interval 1 --json watch.json -- iostat -dxy -o JSON 1 5 > iostat.json; wait"
            ),
        );
        let (ours, theirs) = (json(&dir.join("watch.json")), json(&dir.join("iostat.json")));
        let reports = theirs["sysstat"]["hosts"][0]["statistics"].as_array().unwrap();
        let agrees = |(report, own): (&Value, &Value)| {
            let disks = report["disk"].as_array().unwrap();
            let disk = disks.iter().find(|disk| disk["disk_device"] == ours["device"]["name"]).unwrap();
            let pair = |name: &str| [disk, own].map(|figures| figures[name].as_f64().unwrap());
            ["r/s", "rkB/s", "r_await", "rareq-sz"]
                .map(pair)
                .iter()
                .all(|[theirs, ours]| (theirs - ours).abs() <= 0.05 * theirs + 0.02)
        };
        let intervals = ours["intervals"].as_array().unwrap();
        ours["device"].is_null()
            || (intervals[1]["rkB/s"].as_f64() > Some(1000.0) && reports.iter().zip(intervals).all(agrees))
    };
    assert!((0..4).any(attempt), "{}", shell(dir, "cat watch.json iostat.json"));
}

#[test]
fn an_exported_trace_has_the_misses_that_the_engine_had_and_that_libcachesim_counts() {
    let scratch = scratch();
    let dir = scratch.path();
    let mut random = fastrand::Rng::with_seed(1);
    let keys: String =
        (0..60_000).map(|_| format!("{}\n", 50_000f64.powf(random.f64()) as u64 * 7919 % 50_000)).collect();
    std::fs::write(dir.join("s.csv"), format!("k\n{keys}")).unwrap();
    let job = "source = 's.csv'\nthreads = 1\nmemory = '32MiB'\ndata-cache = '2000KiB'\n[[lookup]]\ntable = 't.csv'\non = 'k'\ncache = 'c'";
    std::fs::write(dir.join("job.toml"), job).unwrap();
    shell(dir, "(echo k,v; seq -f %.0f,$(printf %0200d 0) 0 49999) > t.csv; $LAB trace job.toml --out with-build.txt");
    let said = shell(dir, "$LAB trace job.toml --out pages.txt; $LAB trace job.toml --out pages.bin");
    for frames in [100, 500, 1500] {
        let ours: Value =
            shell(dir, &format!("$LAB replay pages.bin --frames {frames} --json --svg m.svg")).parse().unwrap();
        let ours = &ours["pools"][0]["misses"];
        let theirs = shell(dir, &format!("python3 $ROOT/experiments/tests/cachesim.py pages.bin {frames} | tail -1"));
        let theirs: Value = theirs.parse().unwrap();
        for policy in ["lru", "belady", "clock", "sieve"] {
            assert_eq!(ours[policy], theirs[policy], "{policy} in {frames}");
        }
        let ratio = ours["s3-fifo"].as_f64().unwrap() / theirs["s3-fifo"].as_f64().unwrap();
        // The engine forgets evicted pages at random, and libCacheSim the oldest first. docs/experiments.md has more.
        assert!((0.96..1.02).contains(&ratio), "{ours} {theirs}");
        let is_the_engines = said.ends_with(&format!("read {} pages, with a pool of {frames}\n", ours["s3-fifo"]));
        assert_eq!(is_the_engines, frames == 500, "{said} {ours}");
    }
    assert!(shell(dir, "$LAB replay pages.txt; ! $LAB replay t.csv 2>&1").contains("ends in .txt"));
}
