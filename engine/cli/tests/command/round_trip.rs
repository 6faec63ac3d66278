//! Every type from every input to every output, written and read back by `tests/independent.py`.

use std::io::{BufRead, BufReader, Write};
use std::process::{Child, ChildStdout, Stdio};

use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed, TestRunner};
use serde_json::json;

use crate::database::Database;
use crate::scratch::{Scratch, rows};

#[derive(Clone, Copy, Debug, PartialEq)]
enum Format {
    Csv,
    Jsonl,
    Parquet,
    Arrow,
    Sqlite,
    Postgres,
}
use Format::*;

const FORMATS: [Format; 6] = [Csv, Jsonl, Parquet, Arrow, Sqlite, Postgres];

struct Type {
    /// As `independent.py` knows it.
    name: &'static str,
    /// Its `--type`, and the formats that need none.
    declared: &'static str,
    native_in: &'static [Format],
    /// Distinct values, each beside its nearest neighbour.
    edges: &'static [&'static str],
    /// A pattern of further values, each of which has one spelling.
    others: &'static str,
}

impl Type {
    fn is_held_by(&self, format: Format, value: &str) -> bool {
        match (format, self.name) {
            (Csv, "text" | "binary") => !value.is_empty(),
            (Jsonl, "binary") => !value.is_empty(),
            (Postgres, "text") => !value.contains('\0'),
            (Postgres, "nanoseconds") => value.ends_with("000"),
            (Sqlite, "float" | "float32") => value != "NaN",
            _ => true,
        }
    }
}

type Rows = Vec<(usize, Option<String>)>;

#[derive(Clone)]
struct Table {
    format: Format,
    place: String,
    name: String,
}

impl Table {
    fn is_database(&self) -> bool {
        matches!(self.format, Sqlite | Postgres)
    }

    /// `--source-table NAME` or the like, if it is in a database.
    fn option(&self, role: &str) -> String {
        if self.is_database() { format!("--{role}-table {}", self.name) } else { String::new() }
    }
}

struct Bench<'a> {
    database: &'a Database,
    of: &'a Type,
    python: Child,
    answers: BufReader<ChildStdout>,
    tables: usize,
}

impl<'a> Bench<'a> {
    fn new(database: &'a Database, of: &'a Type) -> Self {
        let mut command = database.scratch.command("python3");
        command.arg(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/independent.py"));
        let mut python = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        let answers = BufReader::new(python.stdout.take().unwrap());
        Self { database, of, python, answers, tables: 0 }
    }

    fn scratch(&self) -> &Scratch {
        &self.database.scratch
    }

    fn new_table(&mut self, format: Format) -> Table {
        self.tables += 1;
        let name = format!("t{}", self.tables);
        let place = match format {
            Sqlite => format!("sqlite:{name}.db"),
            Postgres => self.database.url.clone(),
            _ => format!("{name}.{}", format!("{format:?}").to_lowercase()),
        };
        Table { format, place, name }
    }

    fn ask(&mut self, table: &Table, rows: &Rows, column: Option<&str>) -> String {
        let mut request = json!({"place": table.place, "table": table.name, "type": self.of.name, "rows": rows});
        if let Some(column) = column {
            request["column"] = column.into();
        }
        writeln!(self.python.stdin.as_ref().unwrap(), "{request}").unwrap();
        let mut answer = String::new();
        self.answers.read_line(&mut answer).unwrap();
        answer
    }

    fn written(&mut self, format: Format, rows: &Rows) -> Table {
        let table = self.new_table(format);
        assert_eq!(self.ask(&table, rows, None), "[]\n");
        table
    }

    fn check(&mut self, table: &Table, column: &str, rows: &Rows, command: &str) {
        assert_eq!(self.ask(table, rows, Some(column)), "[]\n", "{column} after {command}");
    }

    /// The options that read a table as the source or the lookup table.
    fn reading(&self, table: &Table, role: &str) -> String {
        let is_native = self.of.native_in.contains(&table.format);
        let declared = if is_native { String::new() } else { format!("--{role}-type 'v={}'", self.of.declared) };
        format!("{} {declared}", table.option(role))
    }

    /// The values that all these formats can hold, and a null.
    fn held(&self, values: &[String], formats: &[Format]) -> Rows {
        let is_held = |value: &&String| formats.iter().all(|&format| self.of.is_held_by(format, value));
        let numbered = (1..).zip(values).filter(|(_, value)| is_held(value));
        numbered.map(|(id, value)| (id, Some(value.clone()))).chain([(values.len() + 1, None)]).collect()
    }

    fn join(&self, input: &Table, output: &Table) -> String {
        let readings = [self.reading(input, "source"), self.reading(input, "lookup")].join(" ");
        format!(
            "join {0} {0} --on id --return v=w {readings} -o {1} {2}",
            input.place,
            output.place,
            output.option("output")
        )
    }

    fn upsert(&self, input: &Table, key: &str, destination: &str) -> String {
        format!("upsert {} --key {key} {} {destination}", input.place, self.reading(input, "source"))
    }

    fn carry(&mut self, values: &[String], from: Format, to: Format) {
        let rows = self.held(values, &[from, to]);
        let input = self.written(from, &rows);
        let output = self.new_table(to);
        let join = self.join(&input, &output);
        self.scratch().run(&join).says(0, &[]);
        self.check(&output, "v", &rows, &join);
        self.check(&output, "w", &rows, &join);

        // A file gets the rows from a dynamic cache.
        let kept = self.new_table(to);
        let destination = match to {
            Sqlite | Postgres => format!("--target {} {}", kept.place, kept.option("target")),
            _ => format!("--cache {}", kept.name),
        };
        let upsert = self.upsert(&input, "id", &destination);
        self.scratch().run(&upsert).says(0, &[&format!(": {} inserted", rows.len())]);
        self.scratch().run(&upsert).says(0, &[": 0 inserted, 0 updated"]);
        if !kept.is_database() {
            self.scratch()
                .write("ids.csv", format!("id\n{}", String::from_iter(rows.iter().map(|row| format!("{}\n", row.0)))));
            self.scratch().run(&format!("join ids.csv cache:{} --on id -o {}", kept.name, kept.place)).ok();
        }
        self.check(&kept, "v", &rows, &upsert);
    }

    /// A value that a database cannot hold is refused, with its row.
    fn refuse(&mut self, values: &[String], from: Format, to: Format) {
        for value in
            values.iter().filter(|value| self.of.is_held_by(from, value) && !self.of.is_held_by(to, value)).take(2)
        {
            let input = self.written(from, &vec![(1, Some(value.clone()))]);
            let output = self.new_table(to);
            let place = if from == Csv { "line 2: column" } else { " 1: column" };
            let target = format!("--target {} {}", output.place, output.option("target"));
            for command in [self.join(&input, &output), self.upsert(&input, "id", &target)] {
                self.scratch().run(&command).says(1, &[place]);
            }
        }
    }

    /// The lookup table has every other value, so a neighbour that matched would show.
    fn find(&mut self, values: &[String], from: Format, among: Format) {
        let all = self.held(values, &[from]);
        let mut some = self.held(values, &[among]);
        some.retain(|(id, _)| id % 2 == 0);
        let (source, lookup) = (self.written(from, &all), self.written(among, &some));
        let found = |row: &(usize, Option<String>)| {
            if row.1.is_some() && some.contains(row) { row.0.to_string() } else { String::new() }
        };
        let readings = [self.reading(&source, "source"), self.reading(&lookup, "lookup")].join(" ");
        for mode in &["auto", "cached", "uncached"][..if lookup.is_database() { 3 } else { 1 }] {
            let join =
                format!("join {} {} --on v --return id=found {readings} --mode {mode}", source.place, lookup.place);
            let outcome = self.scratch().run(&join);
            // No predicate finds every spelling of a type that the database holds as text.
            if *mode == "uncached" && !self.of.native_in.contains(&among) && outcome.code == Some(2) {
                outcome.says(2, &["--mode cached"]);
                continue;
            }
            let output = rows(&outcome.ok());
            assert_eq!(
                Vec::from_iter(output.iter().map(|row| row[2].clone())),
                Vec::from_iter(all.iter().map(found)),
                "{join}"
            );
        }
    }

    /// As an upsert's key, each value is new once, in a table that the database's own client made.
    fn insert(&mut self, values: &[String], from: Format, to: Format) {
        let mut rows = self.held(values, &[from, to]);
        rows.pop();
        let (input, target) = (self.written(from, &rows), self.written(to, &rows[..1].to_vec()));
        let upsert = self.upsert(&input, "v", &format!("--target {} {}", target.place, target.option("target")));
        self.scratch().run(&upsert).says(0, &[&format!(": {} inserted, 0 updated", rows.len() - 1)]);
        self.scratch().run(&upsert).says(0, &[": 0 inserted, 0 updated"]);
        self.check(&target, "v", &rows, &upsert);
    }
}

impl Drop for Bench<'_> {
    fn drop(&mut self) {
        self.python.stdin.take();
        self.python.wait().unwrap();
    }
}

fn round_trip(of: &Type) {
    let config = Config {
        cases: 1,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        max_shrink_iters: 0,
        ..Config::default()
    };
    let cases = std::env::var("PROPTEST_CASES").map_or(config.cases, |cases| cases.parse().unwrap());
    let others = prop::collection::btree_set(of.others, if of.name == "bool" { 1..2 } else { 40..41 });
    let outcome = TestRunner::new(Config { cases, ..config }).run(&others, |others| {
        let Some(database) = Database::postgres(&format!("round_trip_{}", of.name)) else { return Ok(()) };
        let others = others.into_iter().filter(|other| !of.edges.contains(&other.as_str()));
        let values: Vec<String> = of.edges.iter().map(|&edge| edge.into()).chain(others).collect();
        let mut bench = Bench::new(&database, of);
        // SQLite has no single precision, and so no such value to start from.
        let inputs = FORMATS.into_iter().filter(|&format| (format, of.name) != (Sqlite, "float32"));
        for from in inputs.clone() {
            for to in FORMATS {
                println!("{from:?} to {to:?}");
                bench.carry(&values, from, to);
                if matches!(to, Sqlite | Postgres) {
                    bench.refuse(&values, from, to);
                }
            }
            for to in inputs.clone() {
                println!("{from:?} as a key of {to:?}");
                bench.find(&values, from, to);
                if matches!(to, Sqlite | Postgres) {
                    bench.insert(&values, from, to);
                }
            }
        }
        Ok(())
    });
    outcome.unwrap();
}

const TYPED: &[Format] = &[Parquet, Arrow, Postgres];

#[test]
fn truths() {
    let native_in = &[Jsonl, Parquet, Arrow, Postgres];
    round_trip(&Type { name: "bool", declared: "bool", native_in, edges: &["true", "false"], others: "true" });
}

#[test]
fn integers() {
    let edges = &[
        "0",
        "-1",
        "9007199254740992",
        "9007199254740993",
        "9223372036854775806",
        "9223372036854775807",
        "-9223372036854775807",
        "-9223372036854775808",
        "4611686018427387903",
        "4611686018427387904",
    ];
    round_trip(&Type { name: "int", declared: "int", native_in: &FORMATS[1..], edges, others: "-?[1-9][0-9]{0,17}" });
}

#[test]
fn unsigned_integers() {
    let edges =
        &["0", "1", "9223372036854775807", "9223372036854775808", "18446744073709551614", "18446744073709551615"];
    round_trip(&Type {
        name: "unsigned",
        declared: "decimal(20,0)",
        native_in: &[Jsonl, Parquet, Arrow, Postgres],
        edges,
        others: "1[0-7][0-9]{0,18}",
    });
}

#[test]
fn decimals() {
    let edges = &[
        "0",
        "0.0000000001",
        "1.10",
        "1.1000000001",
        "12345678901234567.88",
        "12345678901234567.89",
        "-9999999999999999999999999999.9999999998",
        "-9999999999999999999999999999.9999999999",
    ];
    let others = "-?[2-9][0-9]{0,27}\\.[0-9]{0,9}[1-9]";
    round_trip(&Type {
        name: "decimal",
        declared: "decimal(38,10)",
        native_in: &[Jsonl, Parquet, Arrow, Postgres],
        edges,
        others,
    });
}

#[test]
fn floats() {
    let edges = &[
        "0.0",
        "5e-324",
        "0.10000000000000002",
        "0.1",
        "9007199254740992.0",
        "9007199254740994.0",
        "1.7976931348623157e308",
        "inf",
        "-inf",
        "NaN",
        "1e22",
        "1e23",
    ];
    let others = "-?[2-8]\\.[0-9]{0,12}[1-9]e-?[12]?[0-9]{2}";
    round_trip(&Type { name: "float", declared: "float", native_in: &FORMATS[2..], edges, others });
}

#[test]
fn single_precision_floats() {
    let edges =
        &["0.0", "1e-45", "0.10000001", "0.1", "16777216.0", "16777218.0", "3.4028235e38", "inf", "-inf", "NaN"];
    round_trip(&Type {
        name: "float32",
        declared: "float",
        native_in: TYPED,
        edges,
        others: "-?[2-8]\\.[0-9]{0,3}[1-9]e-?[12][0-9]",
    });
}

#[test]
fn texts() {
    let edges = &[
        "a",
        "a ",
        " ",
        "",
        "7",
        "007",
        "1.10",
        "12E3",
        "NULL",
        "\\N",
        "\\x01",
        "\\.",
        "a\0b",
        "a\0",
        "é",
        "e\u{301}",
        "\"",
        "'",
        "a,b\nc\r\n\t",
        "😀",
        "true",
        "{\"a\": 1}",
    ];
    round_trip(&Type { name: "text", declared: "text", native_in: &FORMATS, edges, others: "[^$\0\u{feff}]{1,12}" });
}

#[test]
fn bytes() {
    let edges = &["00", "", "0000", "0001", "0102", "30313032", "ff", "fffe", "5c78", "1234", "12e3"];
    round_trip(&Type {
        name: "binary",
        declared: "binary",
        native_in: &FORMATS[2..],
        edges,
        others: "([0-9a-f]{2}){3,20}",
    });
}

#[test]
fn dates() {
    let edges = &[
        "0001-01-01",
        "0001-01-02",
        "1582-10-10",
        "1969-12-31",
        "1970-01-01",
        "2024-02-29",
        "9999-12-30",
        "9999-12-31",
    ];
    let others = "[1-9][0-9]{3}-(0[1-9]|1[0-2])-(0[1-9]|1[0-9]|2[0-8])";
    round_trip(&Type { name: "date", declared: "date", native_in: TYPED, edges, others });
}

#[test]
fn timestamps() {
    let edges = &[
        "0001-01-01 00:00:00",
        "0001-01-01 00:00:00.000001",
        "1969-12-31 23:59:59.999999",
        "1970-01-01 00:00:00",
        "2024-03-31 02:30:00",
        "2024-03-31 02:30:00.5",
        "9999-12-31 23:59:59.999998",
        "9999-12-31 23:59:59.999999",
    ];
    let others = "[1-9][0-9]{3}-0[1-9]-1[0-9]T[01][0-9]:[0-5][0-9]:[0-5][0-9](\\.[0-9]{1,6})?";
    round_trip(&Type { name: "timestamp", declared: "timestamp", native_in: TYPED, edges, others });
}

#[test]
fn timestamps_with_nanoseconds() {
    let edges = &[
        "1970-01-01 00:00:00.000000000",
        "1970-01-01 00:00:00.000000001",
        "1969-12-31 23:59:59.999999999",
        "1969-12-31 23:59:59.999999000",
        "2262-04-11 23:47:16.854775806",
        "2262-04-11 23:47:16.854775807",
    ];
    let others = "(1[7-9]|2[01])[0-9]{2}-0[1-9]-1[0-9]T[01][0-9]:[0-5][0-9]:[0-5][0-9]\\.[0-9]{6}(000|[0-9]{3})";
    round_trip(&Type { name: "nanoseconds", declared: "timestamp(9)", native_in: TYPED, edges, others });
}

#[test]
fn instants() {
    let edges = &[
        "0001-01-02 00:00:00Z",
        "0001-01-02 00:00:00.000001Z",
        "2024-10-27 02:30:00+02:00",
        "2024-10-27 02:30:00+01:00",
        "1880-01-01 00:00:00+05:21",
        "1969-12-31 23:59:59.999999-00:30",
        "9999-12-31 23:59:59.999998Z",
        "9999-12-31 23:59:59.999999Z",
    ];
    let others = "[1-8][0-9]{3}-0[1-9]-1[0-9]T[01][0-9]:[0-5][0-9]:[0-5][0-9](\\.[0-9]{1,6})?(Z|[-+]0[0-9]:[03]0)";
    round_trip(&Type { name: "instant", declared: "timestamptz", native_in: TYPED, edges, others });
}

#[test]
fn times_of_day() {
    let edges = &["00:00:00", "00:00:00.000001", "10:00:00", "10:00:00.5", "23:59:59.999998", "23:59:59.999999"];
    let others = "[01][1-9]:[0-5][0-9]:[0-5][0-9](\\.[0-9]{1,6})?";
    round_trip(&Type { name: "time", declared: "time", native_in: TYPED, edges, others });
}

#[test]
fn uuids() {
    let edges = &[
        "00000000-0000-0000-0000-000000000000",
        "00000000-0000-0000-0000-000000000001",
        "FFFFFFFF-FFFF-FFFF-FFFF-FFFFFFFFFFFE",
        "FFFFFFFF-FFFF-FFFF-FFFF-FFFFFFFFFFFF",
    ];
    let others = "[0-9a-f]{8}(-[0-9a-fA-F]{4}){3}-[0-9a-f]{12}";
    round_trip(&Type { name: "uuid", declared: "uuid", native_in: TYPED, edges, others });
}

#[test]
fn addresses() {
    let edges =
        &["0.0.0.0", "0.0.0.1", "::", "::1", "255.255.255.254", "255.255.255.255", "2001:DB8:0:0::1", "2001:db8::2"];
    let others = "(1[0-9]{0,2}\\.){3}[1-9]|[1-9a-f][0-9a-f]{0,3}(:[0-9a-f]{1,4}){7}";
    round_trip(&Type { name: "ip", declared: "ip", native_in: &[], edges, others });
}
