//! What a run refuses, what it leaves behind when it fails, and options that must not be passed over.

use serde_json::Value;

use crate::database::Database;
use crate::scratch::Scratch;

fn tables() -> Scratch {
    Scratch::with(&[("s.csv", "k\n1\n2\n"), ("t.csv", "k,v\n1,a\n")])
}

#[test]
fn no_file_of_a_job_is_written_over_under_any_of_its_names() {
    let scratch = tables();
    let shared = tempfile::tempdir_in("/dev/shm").unwrap();
    for folder in [scratch.path(""), shared.path().to_owned()] {
        let within = |command: &str| scratch.shell(&format!("cd {}; {command}", folder.display()));
        within("printf 'k\\n1\\n' > a.csv; cp a.csv b.csv; ln a.csv hard.csv; ln -s a.csv soft.csv; ln -s . here").ok();
        let options = [
            "--rejects a.csv",
            "--stats b.csv",
            "--stats hard.csv",
            "--rejects soft.csv",
            "-o b.csv",
            "-o new.csv --rejects here/new.csv",
            "--rejects new.csv --stats new.csv",
            "--stats out.csv > out.csv",
        ];
        for option in options {
            within(&format!("lookaside join a.csv b.csv --on k {option}")).says(2, &["overwrite"]);
        }
        within("lookaside join - b.csv --on k --rejects a.csv < a.csv").says(2, &["overwrite"]);
        assert_eq!(within("cat a.csv b.csv").ok(), "k\n1\nk\n1\n");
    }
    scratch.run("join s.csv t.csv --on k -o s.csv --rejects /dev/null --stats /dev/null").ok();
    assert_eq!(scratch.read("s.csv"), "k,v\n1,a\n2,\n");
}

#[test]
fn a_run_that_fails_leaves_its_stats_and_on_a_rate_its_rejects() {
    let scratch = tables();
    let stats = || serde_json::from_str::<Value>(&scratch.read("stats.json")).unwrap();
    let join = "join s.csv t.csv --on k -o o.csv --rejects r.csv --stats stats.json";
    scratch.run(&format!("{join} --max-miss-rate 0.1")).says(1, &["--max-miss-rate"]);
    assert_eq!(scratch.read("r.csv"), "k,line,reason\n2,3,no match\n");
    assert!(!scratch.path("o.csv").exists());
    let failed = stats();
    assert!(
        failed["status"] == "failed" && failed["error"]["kind"] == "no-match" && failed["lookups"][0]["misses"] == 1,
        "{failed}"
    );
    scratch.run(&format!("{join} --return absent")).says(2, &["absent"]);
    assert_eq!(stats()["error"]["kind"], "usage");
    scratch.run(join).ok();
    assert!(stats()["status"] == "done" && stats()["error"].is_null());
}

#[test]
fn an_override_counts_even_if_it_is_the_default_and_eviction_is_obeyed() {
    let scratch = tables();
    scratch
        .write("job.toml", "source = 's.csv'\nprobe = 'row'\neviction = 'lru'\n[[lookup]]\ntable = 't.csv'\non = 'k'");
    assert_eq!(scratch.stats("run job.toml")["lookups"][0]["probe"], "row");
    let stats = scratch.stats("run job.toml --probe auto --eviction s3-fifo");
    assert!(stats["lookups"][0]["probe"] == "batch" && stats["settings"]["eviction"] == "s3-fifo");
    // Only a tree has pages to evict.
    assert_eq!(stats["lookups"][0]["hashed"], false);
}

#[test]
fn names_that_would_mislead_are_refused_and_a_dash_is_standard_output() {
    let scratch = tables();
    let join = "join s.csv t.csv --on k";
    for name in ["out.duckdb", "out.xlsx", "out.db", "s3://bucket/out.csv"] {
        scratch.run(&format!("{join} -o {name}")).says(2, &["sqlite:FILE"]);
    }
    assert_eq!(scratch.run(&format!("{join} -o o.csv --rejects -")).ok(), "k,line,reason\n2,3,no match\n");
    assert!(scratch.run(&format!("{join} -o o.csv --stats -")).ok().contains("\"rows_in\": 2"));
    scratch.run(&format!("{join} --rejects -")).says(2, &["only one"]);
    assert_eq!(scratch.names(""), ["o.csv", "s.csv", "t.csv"]);
}

#[test]
fn the_command_line_and_job_files_say_what_they_take() {
    let scratch = Scratch::with(&[("s.csv", "k,j\n1,2\n"), ("t.csv", "k,j,v\n1,2,a\n")]);
    for arguments in ["--on k j s.csv t.csv", "s.csv --on k j t.csv -q", "--on k s.csv --on j t.csv"] {
        assert_eq!(scratch.run(&format!("join {arguments}")).ok(), "k,j,v\n1,2,a\n");
    }
    assert_eq!(scratch.run("upsert --key k j - < s.csv").ok(), "k,j,new_lookup_row\n1,2,1\n");
    scratch.run("join --on k s.csv").says(2, &["<LOOKUP>"]);
    assert!(!scratch.run("upsert --help").ok().contains("--filter"));
    for (job, known) in
        [("sourc = 's.csv'", "source,"), ("source = 's.csv'\n[[lookup]]\ntable = 't.csv'\nonn = 'k'", "on-miss")]
    {
        scratch.write("job.toml", job);
        scratch.run("run job.toml").says(2, &["unknown key", known]);
    }
}

#[test]
fn files_that_end_oddly() {
    let scratch = tables();
    scratch.shell("gzip -k s.csv; head -c 600 /dev/zero >> s.csv.gz").ok();
    assert_eq!(scratch.run("join s.csv.gz t.csv --on k").ok(), "k,v\n1,a\n2,\n");
    scratch.python(
        "batch = pa.record_batch({'k': [1]})
         open('whole', 'wb').write(batch.schema.serialize().to_pybytes() + batch.serialize().to_pybytes())",
    );
    let join = "lookaside join - t.csv --on k --source-format arrow";
    assert_eq!(scratch.shell(&format!("cat whole | {join}")).ok(), "k,v\n1,a\n");
    for bytes in 1..8 {
        scratch
            .shell(&format!("cat whole <(head -c {bytes} whole) > cut; cat cut | {join} -o o.csv"))
            .says(1, &["standard input"]);
    }
}

#[test]
fn a_cache_may_fill_the_file_size_limit() {
    let scratch = Scratch::new();
    scratch.write_rows("t.csv", "k,v", 40_000, |row| format!("{row},{row:0100}"));
    scratch.run("build t.csv --key k --cache first").ok();
    let kibibytes = scratch.path("caches/first.dat").metadata().unwrap().len() / 1024 + 64;
    scratch.shell(&format!("ulimit -f {kibibytes}; lookaside build t.csv --key k --cache second")).ok();
}

#[test]
fn parquet_is_written_however_large_its_footer_grows() {
    let scratch = tables();
    for (columns, rows, memory) in [(50, 250_000, "64MiB"), (2000, 10_000, "256MiB")] {
        let header = format!("k{}", String::from_iter((1..columns).map(|column| format!(",c{column}"))));
        let mut random = fastrand::Rng::with_seed(1);
        let largest = if columns == 50 { u64::MAX / 200 } else { 1000 };
        scratch.write_rows("wide.csv", &header, rows, |_| {
            Vec::from_iter((0..columns).map(|_| random.u64(..largest).to_string())).join(",")
        });
        scratch.run(&format!("join wide.csv t.csv --on k -o o.parquet --memory {memory}")).ok();
        let read = "f = pq.ParquetFile('o.parquet'); print(len(f.read(['k', 'v'])), len(f.schema))";
        assert_eq!(scratch.python(read), format!("{rows} {}\n", columns + 1));
    }
}

#[test]
fn long_cached_values_need_no_more_memory_than_short_ones() {
    let scratch = Scratch::new();
    scratch.write_rows("t.csv", "k,v", 4, |row| format!("{row},{}", "x".repeat(200_000)));
    scratch.write_rows("s.csv", "k,v", 1000, |row| format!("{},", row % 5));
    let upsert =
        "upsert s.csv --key k --from t.csv --old-values --action insert-only --memory 32MiB --stats stats.json";
    assert_eq!(scratch.shell(&format!("lookaside {upsert} | tr -cd x | wc -c")).ok(), "160000000\n");
    let job = "source = 's.csv'\nmemory = '32MiB'\noutput = 'o.csv'\n[[lookup]]\nname = 't'\ntable = 't.csv'\nargs = ['a']\non = 'a = k'
               return = 'v'\n[[column]]\nname = 'v'\nvalue = 'LENGTH(:LKP.t(k))'";
    scratch.write("job.toml", job);
    let stats = scratch.stats("run job.toml");
    assert_eq!(scratch.read("o.csv"), format!("k,v\n{}", "0,200000\n1,200000\n2,200000\n3,200000\n4,\n".repeat(200)));
    assert!(stats["lookups"][0]["hits"] == 800 && stats["lookups"][0]["commonest_misses"][0][1] == 200, "{stats}");
}

#[test]
fn encrypted_columns_and_a_log_in_a_read_only_folder_are_named() {
    let database = Database::sqlite();
    let scratch = &database.scratch;
    scratch.write("s.csv", "k\n1\n");
    scratch.python(
        "import base64, pyarrow.parquet.encryption as pe
         members = {'__init__': lambda self, _: pe.KmsClient.__init__(self), 'wrap_key': lambda self, key, _: base64.b64encode(key)}
         factory = pe.CryptoFactory(type('Client', (pe.KmsClient,), members))
         settings = pe.EncryptionConfiguration(footer_key='f', column_keys={'c': ['v']}, plaintext_footer=True)
         properties = factory.file_encryption_properties(pe.KmsConnectionConfig(), settings)
         pq.write_table(pa.table({'k': [1], 'v': ['a']}), 't.parquet', encryption_properties=properties)",
    );
    scratch.run("join s.csv t.parquet --on k").says(1, &["encrypted"]);

    database.execute("PRAGMA journal_mode = WAL; CREATE TABLE t (k, v)");
    // Root writes anywhere, unless it gives up that right.
    let plainly = if rustix::process::getuid().is_root() { "setpriv --bounding-set -dac_override" } else { "" };
    let join = format!(
        "mkdir ro; mv d.db ro; chmod 555 ro; trap 'chmod 755 ro' EXIT; {plainly} lookaside join s.csv sqlite:ro/d.db --lookup-table t --on k"
    );
    scratch.shell(&join).says(1, &["WAL", "read-only"]);
}
