//! Mutated tables, conditions, expressions and job files. Each must give rows or an error, and never a panic.
//! `LOOKASIDE_FUZZ_CASES` sets how many of each are tried.

use std::path::Path;

use lookaside_values::fuzz::{cases, mutations};

use crate::{Error, Job};

fn run(dir: &Path, job: &str) -> Result<Vec<arrow_array::RecordBatch>, Error> {
    Job::from_toml(&format!("threads = 1\n{job}"), &dir.join("job.toml"))?.collect()
}

#[test]
fn delimited_text_that_is_accepted_reads_as_the_csv_crate_reads_it() {
    let dir = tempfile::tempdir().unwrap();
    mutations(
        &["k,v\n1,\"a,\"\"b\"\"\n\"\n2,é\n", "title\r\n\r\nk;v\r\n\"1\";2,5\r\n;\r\n", "k\n1\n\n2\n\n", "k|v\r1|2\r"],
        |bytes| {
            std::fs::write(dir.path().join("s.csv"), bytes).unwrap();
            let _ = run(dir.path(), "source = 's.csv'\n[[lookup]]\ntable = 's.csv'\non = 'k'");
            // The crate also ends a row at a lone carriage return.
            if let Ok(batches) = run(dir.path(), "source = 's.csv'\ndelimiter = ','\nno-header = true")
                && !bytes.contains(&b'\r')
            {
                let width = batches[0].num_columns();
                // One empty cell past the width is ignored.
                let filled = |mut cells: Vec<String>| {
                    let is_too_wide = cells.len() == width + 1;
                    cells.pop_if(|last| is_too_wide && last.is_empty());
                    cells.iter().any(|cell| !cell.trim().is_empty()).then_some(cells)
                };
                let cell = |column: &arrow_array::ArrayRef, row| {
                    arrow_cast::display::array_value_to_string(column, row).unwrap()
                };
                let ours = batches.iter().flat_map(|batch| {
                    (0..batch.num_rows()).map(|row| batch.columns().iter().map(|column| cell(column, row)).collect())
                });
                let theirs = csv::ReaderBuilder::new()
                    .has_headers(false)
                    .flexible(true)
                    .from_reader(bytes)
                    .into_deserialize()
                    .map(Result::unwrap);
                assert_eq!(ours.filter_map(filled).collect::<Vec<_>>(), theirs.filter_map(filled).collect::<Vec<_>>());
            }
        },
    );
}

#[test]
fn json_lines_and_typed_values() {
    let dir = tempfile::tempdir().unwrap();
    mutations(
        &[
            "{\"k\":1,\"v\":\"a\\n\"}\n\n{\"v\":[1,{}],\"k\":2.5e3}\n",
            "{\"k\":\"2024-02-29T08:00:00.5+02:00\"}\n",
            "{\"k\":\"-0.50\"}",
        ],
        |bytes| {
            std::fs::write(dir.path().join("s.jsonl"), bytes).unwrap();
            for kind in ["text", "decimal", "timestamp"] {
                let _ = run(
                    dir.path(),
                    &format!(
                        "source = 's.jsonl'\n[[lookup]]\ntable = 's.jsonl'\non = 'k>=k'\ntype = 'k={kind}'\ntimezone = 'Europe/Oslo'"
                    ),
                );
            }
        },
    );
}

#[test]
fn expressions() {
    let dir = tempfile::tempdir().unwrap();
    std::fs::write(dir.path().join("s.csv"), "k,t,d\n1,é,2024-01-01\n-2.5,,\n").unwrap();
    let lookup = "source = 's.csv'\n[[lookup]]\nname = 'x'\ntable = 's.csv'\nargs = ['a']\non = ['a = k']\n[[column]]\nname = 'c'\n";
    let expressions = [
        "IIF(k > 0, :LKP.x(k).t, 'a' || SUBSTR(t, -1, 2))",
        "CAST(d AS DATE) + 3 BETWEEN DATE '2020-01-01' AND d",
        "CASE k WHEN 1 THEN k % 2 / 3 END IN (1, 2)",
        "TRIM(t) LIKE '%_' ESCAPE '!'",
        "CAST(k * 1e3 AS DECIMAL(9, 2))",
    ];
    mutations(&expressions, |bytes| {
        drop(run(
            dir.path(),
            &format!("{lookup}value = {}", toml::Value::from(String::from_utf8_lossy(bytes).as_ref())),
        ))
    });
}

#[test]
fn conditions_and_job_files() {
    let dir = tempfile::tempdir().unwrap();
    std::fs::write(dir.path().join("s.csv"), "k,t,d\n1,é,2024-01-01\n-2.5,,\n").unwrap();
    let jobs = [
        "source = 's.csv'\nmemory = '1GiB'\n[[lookup]]\ntable = 's.csv'\non = ['\"k\" <= k', 'd']\ntype = { k = 'decimal', d = 'date:%Y-%m-%d' }\nreturn = 't=u,d'\ndefault = 'u=1'\n",
    ];
    mutations(&jobs, |bytes| drop(run(dir.path(), &String::from_utf8_lossy(bytes))));
}

#[test]
fn columnar_files() {
    let dir = tempfile::tempdir().unwrap();
    let rows: String = (0..3000).map(|row| format!("{row:040},{}\n", row % 3)).collect();
    std::fs::write(dir.path().join("s.csv"), format!("k,v\n{rows}")).unwrap();
    let seeds = ["parquet", "arrow"].map(|format| {
        let job = Job::from_toml(&format!("source = 's.csv'\noutput = 's.{format}'"), &dir.path().join("job.toml"));
        job.unwrap().run(&Default::default()).unwrap();
        (format, std::fs::read(dir.path().join(format!("s.{format}"))).unwrap())
    });
    for case in 0..cases() / 4 {
        let (mut random, (format, mut bytes)) = (fastrand::Rng::with_seed(case), seeds[case as usize % 2].clone());
        for _ in 0..random.u8(1..4) {
            // Headers and footers lie at the two ends.
            let distance = random.usize(..700);
            let at = if random.bool() { distance } else { bytes.len() - 1 - distance };
            bytes[at] = [0, 0x7f, 0xff, random.u8(..)][random.usize(..4)];
        }
        std::fs::write(dir.path().join(format!("m.{format}")), bytes).unwrap();
        let outcome = std::panic::catch_unwind(|| drop(run(dir.path(), &format!("source = 'm.{format}'"))));
        assert!(outcome.is_ok(), "case {case}");
    }
}
