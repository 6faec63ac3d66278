//! Jobs of many shapes, against the kernel's count of their memory.

use fastrand::Rng;

use crate::scratch::{Outcome, Scratch};

/// Runs a command under GNU time, and checks the peak whether or not the command succeeds.
#[track_caller]
fn within(scratch: &Scratch, mebibytes: usize, arguments: &str) -> Outcome {
    let outcome =
        scratch.shell(&format!("command time -q -o peak -f %M lookaside {arguments} --memory {mebibytes}MiB -q"));
    let peak_kib: usize = scratch.read("peak").trim().parse().unwrap();
    assert!(peak_kib <= mebibytes << 10, "{arguments}: {} of {mebibytes} MiB; {}", peak_kib >> 10, outcome.err);
    outcome
}

fn computed_columns(count: usize) -> String {
    let text = "x".repeat(40);
    (0..count).map(|column| format!("[[column]]\nname = 'x{column}'\nvalue = \"k || '{text}' || n\"\n")).collect()
}

#[derive(Debug)]
struct Shape {
    columns: usize,
    cell_bytes: usize,
    computed: usize,
    fan_out: usize,
    formats: [&'static str; 2],
    threads: usize,
    mebibytes: usize,
}

impl Shape {
    fn draw(random: &mut Rng) -> Self {
        const FORMATS: [&str; 5] = ["csv", "csv.gz", "jsonl", "parquet", "arrow"];
        let mut up_to = |most: f64| (most + 1.0).powf(random.f64()) as usize;
        let columns = up_to(2000.0);
        Self {
            columns,
            cell_bytes: up_to(2e6 / columns as f64),
            computed: up_to(100.0) - 1,
            fan_out: up_to(200.0),
            threads: up_to(64.0),
            mebibytes: 32 * up_to(8.0),
            formats: [FORMATS[random.usize(..5)], FORMATS[random.usize(..5)]],
        }
    }

    /// What the reference says that a row needs, and room for each thread and column.
    fn ample_mebibytes(&self) -> usize {
        let row_bytes = self.columns * (self.cell_bytes + 12) + 60 * self.computed;
        96 + self.threads * (8 + ((64 * row_bytes + 8192 * self.columns) >> 20))
    }

    /// Writes a job whose table has about 25 MB and whose output about 60 MB. Returns how many rows that has.
    fn write(&self, scratch: &Scratch, random: &mut Rng) -> usize {
        let row_bytes = self.columns * (self.cell_bytes + 8) + 10;
        let keys = (25_000_000 / row_bytes / self.fan_out).max(1);
        let fan_out = self.fan_out.min(25_000_000 / row_bytes);
        let source_rows = (60_000_000 / (row_bytes + 60 * self.computed + 20) / fan_out).max(1);
        let names: Vec<_> = (0..self.columns).map(|column| format!("c{column}")).collect();
        scratch.write_rows("t.csv", &format!("k,{}", names.join(",")), keys * fan_out, |row| {
            let mut line = (row * 7919 % keys).to_string();
            for _ in 0..self.columns {
                line.push(',');
                line.extend(std::iter::repeat_with(|| random.lowercase()).take(self.cell_bytes));
            }
            line
        });
        scratch.write_rows("s.csv", "k,n", source_rows, |row| format!("{},{row}", random.usize(..keys)));
        let [input, output] = self.formats;
        scratch.write("copy.toml", format!("source = 't.csv'\noutput = 'table.{input}'"));
        scratch.run("run copy.toml").ok();
        let lookup = format!("[[lookup]]\ntable = 'table.{input}'\non = 'k'\non-multiple = 'all'");
        let columns = computed_columns(self.computed);
        scratch.write("job.toml", format!("source = 's.csv'\noutput = 'out.{output}'\n{lookup}\n{columns}"));
        source_rows * fan_out
    }
}

/// `LOOKASIDE_TEST_SHAPES=FIRST..END` draws other shapes than the usual ones.
#[test]
fn a_job_of_any_shape_stays_inside_the_limit_or_is_refused_until_it_has_enough() {
    let range = std::env::var("LOOKASIDE_TEST_SHAPES").unwrap_or("0..16".into());
    let (first, end) = range.split_once("..").unwrap();
    let seeds = first.parse::<u64>().unwrap()..end.parse().unwrap();
    for seed in seeds {
        let (scratch, mut random) = (Scratch::new(), Rng::with_seed(seed));
        let shape = Shape::draw(&mut random);
        let rows = shape.write(&scratch, &mut random);
        println!("{seed}: {shape:?}");
        let job = format!("run job.toml --threads {} --stats stats.json", shape.threads);
        let stats = || scratch.read("stats.json").parse::<serde_json::Value>().unwrap();
        let mut mebibytes = shape.mebibytes;
        while let Outcome { code: Some(1..), err, .. } = within(&scratch, mebibytes, &job) {
            let is_about_memory = ["memory", "limit"].contains(&stats()["error"]["kind"].as_str().unwrap());
            assert!(is_about_memory && err.contains("iB") && mebibytes < shape.ample_mebibytes(), "{mebibytes}: {err}");
            mebibytes *= 2;
        }
        assert_eq!(stats()["rows_out"], rows);
    }
}

#[test]
fn parquet_with_thousands_of_columns_is_written_and_read_inside_the_limit() {
    let scratch = Scratch::with(&[("s.csv", "k\n1\n")]);
    let names: String = (0..6000).map(|column| format!(",c{column}")).collect();
    scratch.write_rows("t.csv", &format!("k{names}"), 300, |row| format!("{row}{}", ",x".repeat(6000)));
    for command in ["join t.csv s.csv --on k -o o.parquet", "join o.parquet s.csv --on k -o /dev/null"] {
        let runs = |mebibytes: &usize| within(&scratch, *mebibytes, command).code == Some(0);
        assert!([64, 96, 128, 160, 192, 256].iter().any(runs), "{command}");
    }
}

#[test]
fn a_hundred_computed_columns_run_in_little_memory() {
    let scratch = Scratch::new();
    scratch.write_rows("s.csv", "k,n", 200_000, |row| format!("{row},{}", row % 7));
    scratch.write("job.toml", format!("source = 's.csv'\noutput = '/dev/null'\n{}", computed_columns(100)));
    within(&scratch, 64, "run job.toml").ok();
}

#[test]
fn parquet_runs_on_the_threads_that_eight_cores_would_get() {
    let scratch = Scratch::new();
    scratch.python(
        "import duckdb
        table = 'SELECT (i * 7919 % 1500000)::TEXT k, md5(i::TEXT) a, md5((-i)::TEXT) b FROM range(1500000) t(i)'
        duckdb.sql(f\"COPY ({table}) TO 't.parquet' (COMPRESSION zstd)\")
        duckdb.sql(\"COPY (SELECT i n, (hash(i) % 1600000)::TEXT k FROM range(1500000) t(i)) TO 's.parquet'\")",
    );
    for (mebibytes, threads) in [(128, 8), (64, 4), (64, 2)] {
        within(&scratch, mebibytes, &format!("join s.parquet t.parquet --on k -o o.parquet --threads {threads}")).ok();
    }
}

#[test]
fn cells_of_megabytes_run() {
    let (scratch, mut random) = (Scratch::new(), Rng::with_seed(1));
    for (most_bytes, rows, mebibytes) in [(1_000_000, 200, 64), (8_000_000, 40, 512)] {
        for name in ["s.csv", "t.csv"] {
            let row = |row| format!("{},{}", row % (rows / 2), "x".repeat(random.usize(most_bytes / 10..most_bytes)));
            scratch.write_rows(name, "k,v", rows, row);
        }
        for policy in ["first", "all"] {
            let join = format!("join s.csv t.csv --on k --on-multiple {policy} --threads 2 -o /dev/null");
            within(&scratch, mebibytes, &join).ok();
        }
    }
}

#[test]
fn thousands_of_mostly_empty_columns_run() {
    let scratch = Scratch::new();
    for side in ["s", "t"] {
        let names: String = (0..8000).map(|column| format!(",{side}{column}")).collect();
        scratch.write_rows(&format!("{side}.csv"), &format!("k{names}"), 2500, |row| {
            format!("{row},a{}", ",".repeat(7999))
        });
    }
    within(&scratch, 64, "join s.csv t.csv --on k -o /dev/null").ok();
    within(&scratch, 96, "upsert s.csv --key k --old-values -o /dev/null").ok();
    within(&scratch, 32, "upsert s.csv --key k --old-values -o /dev/null").says(2, &["MiB"]);
}
