//! Jobs as a scheduler runs them: with parameters and secrets, checked beforehand, and on a pipe that stays open.

use std::io::{BufRead, BufReader, Write};
use std::process::Stdio;
use std::time::Duration;

use crate::database::Database;
use crate::scratch::{BINARY, Outcome, Scratch, rows};

#[test]
fn a_parameter_stays_a_value_in_expressions_and_in_sql() {
    let values = [
        "O'Neil",
        "x'; DROP TABLE t; --",
        "' OR '1'='1",
        "a /* b",
        "*/ c --",
        "back\\",
        "\\' $$ \"q\" ?",
        "${other}",
        "two\nlines",
    ];
    for database in Database::each("parameters") {
        let (scratch, url) = (&database.scratch, &database.url);
        let quoted = values.map(|value| format!("('{}')", value.replace('\'', "''")));
        database.execute(&format!("CREATE TABLE t (who text); INSERT INTO t VALUES {}", quoted.join(", ")));
        for parameter in ["${who}", "'${who}'", "'' || '${who}' /* ${who} */ -- ${who}"] {
            let job = format!(
                "source = '{url}'\nsource-sql = \"SELECT who FROM t WHERE who = {parameter}\"\nwhere = \"who = {parameter}\"\n\
                 output = '{url}'\noutput-table = 'o'\nreplace-where = \"who = {parameter}\"\n\
                 [[column]]\nname = 'given'\nvalue = \"{parameter}\""
            );
            scratch.write("job.toml", job);
            for value in values {
                let run =
                    Outcome::of(scratch.command(BINARY).args(["run", "job.toml", "--param", &format!("who={value}")]));
                run.says(0, &["1 row in, 1 out"]);
            }
            let mut expected = values.map(|value| vec![value.to_owned(); 2]);
            let mut found = rows(&database.dump("SELECT * FROM o"));
            expected.sort();
            found.sort();
            assert_eq!(found, expected);
        }
    }
}

#[test]
fn a_parameter_that_is_not_set_or_not_known_is_refused() {
    let job = "source = 's.csv'\n[[column]]\nname = 'v'\nvalue = \"${a} || '$${b}' || ${c}\"\n[params]\nc = 7";
    let scratch = Scratch::with(&[("s.csv", "k\n1\n"), ("job.toml", job)]);
    scratch.run("run job.toml").says(2, &["line 4", "--param a=VALUE"]);
    scratch.run("run job.toml --param a=1 --param d=2").says(2, &["no parameter \"d\""]);
    assert_eq!(scratch.run("run job.toml --param a=x").ok(), "k,v\n1,x${b}7\n");
}

#[test]
fn a_value_from_the_environment_is_neither_printed_nor_stored() {
    let database = Database::sqlite();
    let scratch = &database.scratch;
    database.execute("CREATE TABLE t (k TEXT, token TEXT); INSERT INTO t VALUES ('a', 'hunter2:and@hunter2')");
    scratch.write("s.csv", "k\na\nb\n");
    let lookups = [
        "table = 'sqlite:d.db'\nlookup-sql = 'SELECT k, 1 AS v FROM t WHERE token = ${env:TOKEN}'\non = 'k'\npersistent = true\nmax-age = '1h'",
        "table = 'sqlite:d.db'\nlookup-sql = 'SELECT k, 1 AS v FROM t'\nfilter = 'k <> ${env:TOKEN}'\non = 'k'\ncache = 'c'\nmax-age = '1h'",
        "table = 'sqlite:d.db'\nlookup-sql = 'SELECT k FROM t WHERE nothing(${env:TOKEN}) ${env:TOKEN}'\non = 'k'",
        "table = '${env:FILE}'\non = 'k'\npersistent = true",
        "table = '${env:TOKEN}.csv'\non = 'k'",
        "table = 's.csv'\non = 'k'\nwhen = 'CAST(${env:TOKEN} AS int) = 1'",
        "table = 's.csv'\non = 'k'\non-miss = '${env:TOKEN}'",
        "dynamic = true\nkey = 'k'\nwhen = 'k <> ${env:TOKEN}'\ncache = 'd'",
    ];
    for lookup in lookups {
        scratch.write("job.toml", format!("source = 's.csv'\nstats = 'kept/stats.json'\n[[filter]]\nwhere = 'k <> ${{env:TOKEN}}'\n[[lookup]]\n{lookup}"));
        let script = "export TOKEN=hunter2:and@hunter2 FILE=hunter2.csv; cp s.csv $FILE; mkdir -p kept caches; lookaside run job.toml --check || true; lookaside run job.toml || true;
            lookaside cache list; lookaside cache inspect c || true; ls caches; cat kept/* caches/* || true";
        let Outcome { out, err, .. } = scratch.shell(script);
        assert!(!out.contains("hunter2") && !err.contains("hunter2"), "{lookup}\n{err}");
    }
    assert_eq!(scratch.names("caches").len(), 8);
}

#[test]
fn a_check_describes_each_step_and_changes_nothing() {
    for database in Database::each("checked") {
        let (scratch, url) = (&database.scratch, &database.url);
        scratch.write("s.csv", "k,v\na,1\n");
        let job = format!(
            "source = 's.csv'\noutput = '{url}'\noutput-table = 'f'\ndrop = 'v'\n[[lookup]]\ntable = 's.csv'\non = 'k'\ncache = 'c'\n\
             rejects = 'r.csv'\n[[lookup]]\ndynamic = true\nkey = 'k'\nsequence = 'sk'\ntarget = '{url}'\ntarget-table = 't'\ncache = 'd'"
        );
        scratch.write("job.toml", &job);
        let plan = scratch.run("run job.toml --check").ok();
        assert!(
            ["lookup s", "v_s (text)", "dynamic lookup d", "sk (int)", "read whole"]
                .iter()
                .all(|words| plan.contains(words)),
            "{plan}"
        );
        assert_eq!(scratch.shell("find . -type f | sort").ok(), "./job.toml\n./s.csv\n");
        if database.is_postgres {
            assert_eq!(database.rows("SELECT count(*) FROM pg_tables WHERE schemaname = 'public'"), "0\n");
        }
        scratch.write("job.toml", job.replace("drop = 'v'", "drop = 'w'"));
        scratch.run("run job.toml --check").says(2, &["\"w\""]);
    }
}

#[test]
fn a_row_comes_out_while_its_pipe_stays_open() {
    let scratch = Scratch::with(&[("t.csv", "k,v\na,1\nb,2\n")]);
    let formats = [
        ("csv", [("k\na\n", "a,1"), ("b\n", "b,2")]),
        ("jsonl", [("{\"k\":\"a\"}\n", "a,1"), ("{\"k\":\"b\"}\n", "b,2")]),
    ];
    for (format, exchanges) in formats {
        let arguments = ["join", "-", "t.csv", "--on", "k", "-q", "--source-format", format];
        let mut child =
            scratch.command(BINARY).args(arguments).stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        let (output, (sender, lines)) = (BufReader::new(child.stdout.take().unwrap()), std::sync::mpsc::channel());
        std::thread::spawn(move || output.lines().map(Result::unwrap).try_for_each(|line| sender.send(line)));
        for (given, expected) in exchanges {
            child.stdin.as_ref().unwrap().write_all(given.as_bytes()).unwrap();
            let answer =
                std::iter::from_fn(|| lines.recv_timeout(Duration::from_secs(60)).ok()).find(|line| line != "k,v");
            assert_eq!(answer.as_deref(), Some(expected), "{format}");
        }
        assert!(child.wait().unwrap().success());
    }
}
