//! Curves, crossings and pools. The responses are counts, which no load on the machine changes.

use crate::shell::{run, scratch, shell, trials};

const SMALL: &str =
    "[workload]\nlookup-rows = 20000\nsource-rows = 4000\nsaved = 'warm'\npage-cache = 'use'\nthreads = 1";
const CLAIM: &str =
    "[[claim]]\nid = 'a'\ntext = 't'\nmeasure = 'm'\nresponse = 'reads'\nengines = ['classic']\nthreshold = 4.0";

#[test]
fn a_crossing_is_narrowed_and_predicts_and_a_rerun_adds_nothing() {
    let scratch = scratch();
    let dir = scratch.path();
    let experiment = format!("{SMALL}\n{CLAIM}\nsweep = {{ pool = [0.2, 1.1] }}\na = {{}}\nb = {{ pool = 2.0 }}");
    let verdicts = run(dir, &experiment, "--narrowings 2 --predictions 2");
    let curve = &verdicts[0]["curves"][0];
    let crossing = &curve["crossings"][0];
    let [low, high] = ["low", "high"].map(|end| crossing[end].as_f64().unwrap());
    assert!(verdicts[0]["verdict"] == "conditional" && 0.2 < low && high < 1.1 && high / low < 1.6, "{crossing}");
    let tries = crossing["tries"].as_array().unwrap();
    assert!(tries.len() == 4 && tries.iter().all(|tried| tried["is_right"] == true), "{crossing}");
    assert!(tries.iter().all(|tried| curve["stops"].as_array().unwrap().iter().all(|stop| stop["at"] != tried["at"])));
    let count = trials(dir).len();
    assert_eq!(run(dir, &experiment, "--narrowings 2 --predictions 2"), verdicts);
    assert_eq!(trials(dir).len(), count);
    assert!(shell(dir, "cat r/GUIDELINES.md").contains(&format!("turns between {low} and {high}")));
}

#[test]
fn arms_that_differ_in_a_setting_which_is_not_named_are_refused() {
    let experiment = format!("{SMALL}\n{CLAIM}\na = {{ probe = 'row' }}\nb = {{ probe = 'batch' }}");
    let refused = run(scratch().path(), &experiment.replace("threads = 1", "threads = 1\npool = 0.2"), "--rounds 1");
    assert!(
        refused[0]["verdict"] == "refused" && refused[0]["evidence"].to_string().contains("queue-depth (1 against 16)")
    );
    let named = run(scratch().path(), &format!("{experiment}\nalso-differs = ['queue-depth']"), "--rounds 1");
    assert_eq!(named[0]["verdict"], "inconclusive");
}

#[test]
fn each_engine_gets_the_pools_that_are_asked_for_on_generated_tables_and_on_a_users_own() {
    let scratch = scratch();
    let mut workloads = vec!["lookup-rows = 300000\nwidth = 120\nsource-rows = 3000".to_owned()];
    match std::env::var("LOOKASIDE_TEST_DATA") {
        Ok(data) => {
            shell(
                scratch.path(),
                &format!("bzcat {data}/nycflights13/flights.csv.bz2 > t.csv; head -2000 t.csv > s.csv"),
            );
            let key = "on = ['year', 'month', 'day', 'carrier', 'flight', 'origin']\non-multiple = 'first'";
            workloads.push(format!("source = '../s.csv'\ntable = '../t.csv'\n{key}"));
        }
        Err(_) => println!("skipped the flights: LOOKASIDE_TEST_DATA is not set"),
    }
    for workload in workloads {
        let own = tempfile::tempdir_in(scratch.path()).unwrap();
        let curve = "id = 'a'\ntext = 't'\nresponses = ['reads']\nengines = ['classic', 'tuned', 'defaults']\nsweep = { pool = [0.4, 0.6] }";
        run(own.path(), &format!("[workload]\nsaved = 'warm'\n{workload}\n[[curve]]\n{curve}"), "--rounds 1");
        let trials = trials(own.path());
        assert_eq!(trials.len(), 6);
        for trial in trials {
            let [obtained, cache] =
                ["pool_obtained_bytes", "cache_bytes"].map(|name| trial[name].parse::<f64>().unwrap());
            let asked = cache * trial["arm"].rsplit('=').next().unwrap().parse::<f64>().unwrap();
            assert!((obtained / asked - 1.0).abs() < 0.02, "{}: {obtained} of {asked}", trial["arm"]);
        }
    }
}

#[test]
fn a_trial_keeps_its_series_and_its_histogram() {
    let scratch = scratch();
    let given = "given = { pool = 0.2, interval-ms = 20, keep-histogram = true }";
    run(
        scratch.path(),
        &format!("{SMALL}\n[[curve]]\nid = 'a'\ntext = 't'\nresponses = ['reads']\nengines = ['classic']\n{given}"),
        "--rounds 1",
    );
    let reads: f64 = trials(scratch.path())[0]["read_requests"].parse().unwrap();
    let record = crate::shell::json(&scratch.path().join("r/records.jsonl"));
    let buckets = record["read_latency_ns"].as_array().unwrap();
    assert_eq!(buckets.iter().map(|bucket| bucket[1].as_f64().unwrap()).sum::<f64>(), reads);
    let (mut start, mut in_series) = (0.0, 0.0);
    for interval in record["series"].as_array().unwrap() {
        let end = interval["seconds"].as_f64().unwrap();
        in_series += interval["engine_r/s"].as_f64().unwrap() * (end - start);
        start = end;
    }
    assert!((in_series / reads - 1.0).abs() < 0.02, "{in_series} {reads}");
}

#[test]
fn a_run_on_own_tables_tries_failed_trials_again_and_never_mixes_two_states_of_them() {
    let scratch = scratch();
    let experiment = "question = 'q'\n[workload]\nsource = 's.csv'\ntable = 't.csv'\non = 'k'\n\
        [[curve]]\nid = 'a'\ntext = 't'\nresponses = ['rows']";
    std::fs::write(scratch.path().join("e.toml"), experiment).unwrap();
    let attempt = |before: &str| {
        shell(scratch.path(), &format!("{before}; $LAB run e.toml --out r --rounds 1 2>&1 || echo exit $?"))
    };
    let failed = attempt("true");
    assert!(failed.contains("every trial failed") && failed.contains("exit 1"), "{failed}");
    assert!(!attempt("printf 'k,v\\n1,a\\n' | tee s.csv > t.csv").contains("exit"));
    assert_eq!(trials(scratch.path())[1]["rows"], "1");
    assert!(attempt("echo 2,b >> s.csv").contains("a table of e has changed"));
    assert!(attempt("sed -i 's/^on =/width = 8\\non =/' e.toml").contains("width shapes generated tables"));
}
