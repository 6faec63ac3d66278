//! SQLite, and the real PostgreSQL server that `LOOKASIDE_TEST_POSTGRES` names.

use crate::database::Database;
use crate::scratch::Scratch;

#[test]
fn every_mode_gives_the_bytes_that_a_file_gives() {
    for database in Database::each("modes") {
        let (scratch, url) = (&database.scratch, &database.url);
        database.execute(if database.is_postgres {
            "CREATE COLLATION blind (provider = icu, locale = 'und-u-ks-level2', deterministic = false);
             CREATE TABLE t (id int, word text COLLATE blind, local text COLLATE \"sv-x-icu\", pad char(4), num numeric, at timestamptz, mixed text, v text)"
        } else {
            "CREATE TABLE t (id INT, word TEXT COLLATE NOCASE, local TEXT, pad TEXT COLLATE RTRIM, num NUMERIC, at TEXT, mixed, v TEXT)"
        });
        database.execute(
            "INSERT INTO t VALUES (1, 'abc', 'ö', 'ab  ', 2.50, '2024-01-01 08:00:00+02:00', 7, 'a'), (2, 'ABC', 'z', 'abcd', 10, '2024-01-01 06:00:00Z', '7', 'b'),
             (2, 'abc', 'Z', NULL, -0.5, NULL, 7.5, 'c'), (NULL, NULL, NULL, 'x   ', NULL, '2025-01-01 00:00:00Z', 'seven', 'd'), (9, 'it''s; --', 'a', 'ab  ', 2.5, NULL, NULL, 'e')",
        );
        scratch.write("t.csv", database.dump("SELECT * FROM t ORDER BY v"));
        scratch.write("s.csv", "id,word,local,pad,num,at,mixed\n2,abc,Z,ab,2.500,2024-01-01T06:00:00Z,7\n01,ABC,ö,ab  ,10,2024-06-01T00:00:00Z,7.5\n,,,,,,\"x\"\n99999999999999999999,it's; --,m,x   ,-0.5,2023-01-01T00:00:00Z,seven\n");
        let conditions = [
            "word",
            "local",
            "pad",
            "mixed",
            "id --type id=int",
            "num --type num=decimal",
            "id word --type id=int --nulls-match",
            "'num>=num' --type num=decimal --null-bounds open",
            "word 'local<local' --type local=text --null-bounds skip",
            "word 'at>=at' --type at=timestamp --null-bounds skip",
            "word --filter \"v != 'a'\"",
        ];
        for condition in conditions.into_iter().chain(database.is_postgres.then_some("at --type at=timestamp")) {
            let options = format!("--on {condition} --return v --on-multiple all");
            // In a CHAR, spaces at the end count for nothing.
            let padded = if database.is_postgres && condition == "pad" { "--trim" } else { "" };
            let expected = scratch.run(&format!("join s.csv t.csv {options} {padded}")).ok();
            for mode in ["auto", "cached --db-sort all", "uncached", "uncached --batch-size 1"] {
                assert_eq!(
                    scratch.run(&format!("join s.csv {url} --lookup-table t {options} --mode {mode}")).ok(),
                    expected,
                    "{url} {condition} {mode}"
                );
            }
        }
        scratch
            .run(&format!("join s.csv {url} --lookup-table t --on word --ignore-case --mode uncached"))
            .says(2, &["--mode cached"]);
        scratch.run(&format!("join s.csv {url} --lookup-table t --on local --mode uncached")).says(0, &["index"]);
        scratch.run(&format!("join s.csv {url} --lookup-table t --on local --cache c")).says(2, &["--version-sql"]);
        for (change, word) in
            [("SELECT 1", "built"), ("SELECT 1", "reused"), ("DELETE FROM t WHERE v = 'e'", "table changed")]
        {
            database.execute(&change.replace("SELECT 1", "DELETE FROM t WHERE v = 'none'"));
            scratch
                .run(&format!(
                    "join s.csv {url} --lookup-table t --on local --cache c --version-sql 'SELECT count(*) FROM t'"
                ))
                .says(0, &[word]);
        }
    }
}

#[test]
fn a_table_that_changes_during_the_run_is_seen_as_it_was() {
    for database in Database::each("changing") {
        database.execute(&format!(
            "{} CREATE TABLE t (k text PRIMARY KEY, v text); INSERT INTO t VALUES ('1', 'old')",
            if database.is_postgres { "" } else { "PRAGMA journal_mode = WAL;" }
        ));
        let mut command = database.scratch.command(crate::scratch::BINARY);
        command.args([
            "join",
            "-",
            &database.url,
            "--lookup-table",
            "t",
            "--on",
            "k",
            "--mode",
            "uncached",
            "-q",
            "-o",
            "o.csv",
        ]);
        let mut child = command.stdin(std::process::Stdio::piped()).spawn().unwrap();
        // More than a pipe holds, so the first rows have been looked up when this returns.
        let mut feed =
            |text: String| std::io::Write::write_all(child.stdin.as_mut().unwrap(), text.as_bytes()).unwrap();
        feed(format!("k,n\n{}", "1,x\n".repeat(300_000)));
        database.execute("UPDATE t SET v = 'new'");
        feed("1,x\n".repeat(100_000));
        assert!(child.wait().unwrap().success());
        assert_eq!(database.scratch.read("o.csv").matches("old").count(), 400_000);
    }
}

#[test]
fn odd_names_and_values_stay_text_and_no_password_is_shown() {
    for database in Database::each("odd") {
        let (scratch, url, table) = (&database.scratch, &database.url, r#"'a"b; DROP TABLE x; --'"#);
        scratch.write("s.csv", "k,\"v\"\"); --\"\n'); --,\"\\N\t\\\n/*\"\n");
        scratch.run(&format!("join s.csv s.csv --on k --return k=k2 -o {url} --output-table {table}")).ok();
        let direct = scratch.run("join s.csv s.csv --on k --return k=k2").ok();
        assert_eq!(
            scratch.run(&format!("join s.csv {url} --lookup-table {table} --on k --return k2 --mode uncached")).ok(),
            direct
        );
        assert_eq!(
            scratch
                .run(&format!("join {url} s.csv --source-table {table} --on k --when FALSE --return k=e"))
                .ok()
                .replace(",e\n", "\n")
                .replace(",\n", "\n"),
            direct
        );
        if let Some(password) = url.split([':', '@']).nth(2) {
            let kept = scratch
                .run(&format!(
                    "join s.csv {url} --lookup-table {table} --on k --cache c --max-age 1h --stats stats.json"
                ))
                .says(0, &[]);
            let refused = scratch
                .run(&format!("join s.csv {} --lookup-table t --on k", url.replace('@', "x@")))
                .says(1, &["password authentication failed"]);
            assert!(![kept.err, refused.err, scratch.run(&format!("join a b {url}")).err].concat().contains(password));
            assert_eq!(scratch.shell(&format!("grep -rl {password} .")).code, Some(1));
            scratch.shell(&format!("echo '*:*:*:*:{password}' > pass; chmod 600 pass; PGPASSFILE=pass lookaside join s.csv {} --lookup-table {table} --on k", url.replace(&format!(":{password}"), ""))).ok();
        }
    }
}

#[test]
fn an_upsert_with_a_target_fails_cleanly_and_survives_a_kill_at_every_step() {
    for database in Database::each("target") {
        let (scratch, url) = (&database.scratch, &database.url);
        scratch.write("s.csv", "k,v\na,1.50\nb,3\nc,4\nc,5\n");
        let reset = || {
            scratch.shell("rm -rf caches; echo earlier > o.csv").ok();
            database.execute("DROP TABLE IF EXISTS t; DROP TABLE IF EXISTS lookaside_marker; CREATE TABLE t (sk int, k text, v numeric CHECK (v < 10)); INSERT INTO t VALUES (5, 'a', 1.5), (6, 'b', 2)");
        };
        let command = format!("upsert s.csv --key k --sequence sk --cache c --target {url} --target-table t -o o.csv");
        let state = || {
            format!(
                "{}{}{}{:?}",
                scratch.read("o.csv"),
                database.dump("SELECT * FROM t ORDER BY sk"),
                scratch.run("get c c").ok(),
                scratch.names("caches")
            )
        };
        crate::crashes::at_every_step(scratch, reset, &command, state);
        let done = state();
        assert!(
            done.starts_with(
                "k,v,sk,new_lookup_row\na,1.50,5,0\nb,3,6,2\nc,4,7,1\nc,5,7,2\nsk,k,v\n5,a,1.5\n6,b,3\n7,c,5\n"
            ),
            "{done}"
        );

        scratch.write("s.csv", "k,v\nd,1\nc,99\n");
        scratch.run(&command).says(1, &["constraint"]);
        if database.is_postgres {
            database.execute("CREATE FUNCTION cut() RETURNS trigger AS 'BEGIN PERFORM pg_terminate_backend(pg_backend_pid()); RETURN NULL; END' LANGUAGE plpgsql; CREATE TRIGGER cut BEFORE UPDATE ON t EXECUTE FUNCTION cut()");
            scratch.run(&command).says(1, &["connection"]);
            database.execute("DROP TRIGGER cut ON t");
        }
        assert_eq!(state(), done);
        database.execute("DELETE FROM t WHERE k = 'c'");
        scratch.write("s.csv", "k,v\nc,5\n");
        scratch.run(&command).ok();
        assert!(scratch.read("o.csv").ends_with("c,5,8,1\n"));
    }
}

#[test]
fn one_sqlite_file_is_read_and_written_and_cannot_quietly_alter_keys() {
    let database = Database {
        scratch: Scratch::with(&[("s.csv", "k,v\n007,a\nA,b\n")]),
        url: "sqlite:d.db".into(),
        is_postgres: false,
    };
    database.execute("CREATE TABLE n (k string, v text); CREATE TABLE r (k text PRIMARY KEY ON CONFLICT REPLACE COLLATE NOCASE, v text); INSERT INTO r VALUES ('a', 'old')");
    let run = |arguments: &str| database.scratch.run(arguments);
    run("join s.csv sqlite:d.db --lookup-table r --on k -o sqlite:d.db --output-table o").ok();
    assert_eq!(database.dump("SELECT k FROM o"), "k\n007\nA\n");
    run("join s.csv sqlite:d.db --lookup-table r --on k -o d.db --output-format csv").says(2, &["overwrite"]);
    run("upsert s.csv --key k --target sqlite:d.db --target-table n").says(1, &["007"]);
    run("upsert s.csv --key k --target sqlite:d.db --target-table R").says(1, &["collation"]);
    assert_eq!(database.dump("SELECT * FROM r"), "k,v\na,old\n");
    run("build <(cat s.csv; echo A,c) --key k --cache twice").ok();
    run("upsert s.csv --key k --cache twice").says(1, &["duplicate"]);
}

#[test]
fn a_target_gets_the_value_that_the_options_describe_and_no_key_twice() {
    if let Some(database) = Database::postgres("spelling") {
        database.execute("CREATE TABLE t (k numeric(9, 2), d date, at timestamptz)");
        let upsert = |options: &str| {
            database.scratch.run(&format!("upsert s.csv --key k --target {} --target-table t {options}", database.url))
        };
        database.scratch.write("s.csv", "k;d;at\n1,005;03/04/2024;2024-01-01 12:00\n");
        upsert("--decimal-comma").says(1, &["line 2"]);
        let options = "--decimal-comma --type d=date:%d/%m/%Y --timezone Europe/Oslo";
        upsert(options).says(1, &["1,005", "rounded"]);
        database.scratch.write("s.csv", "k;d;at\n1,01;03/04/2024;2024-01-01 12:00\n");
        upsert(options).says(0, &["1 inserted"]);
        upsert(options).says(0, &["1 unchanged"]);
        assert_eq!(
            database.dump("SELECT k, d, extract(epoch FROM at)::int AS s FROM t"),
            "k,d,s\n1.01,2024-04-03,1704106800\n"
        );
    }
}

#[test]
fn values_are_stored_as_meant_or_refused() {
    for database in Database::each("stored") {
        let (scratch, url) = (&database.scratch, &database.url);
        scratch.write("s.csv", "k,d,at\n1,03/04/05,2024-01-01 10:00:00+05:00\n");
        scratch.write("t.csv", "k,v\n1,a\n");
        let join = format!("join s.csv t.csv --on k -o {url} --output-table o");
        if database.is_postgres {
            database.execute("CREATE TABLE o (k int, d date, at timestamp, v text)");
            scratch.run(&join).says(1, &["03/04/05", "format"]);
            scratch.run(&format!("{join} --type d=date:%d/%m/%y")).says(1, &["offset"]);
            database.execute("ALTER TABLE o ALTER at TYPE timestamptz");
            scratch.run(&format!("{join} --type d=date:%d/%m/%y")).ok();
            assert_eq!(database.dump("SELECT d FROM o"), "d\n2005-04-03\n");
            continue;
        }
        database.execute("CREATE TABLE o (k UNIQUE ON CONFLICT REPLACE, d, at, v); INSERT INTO o (k) VALUES ('1')");
        scratch.run(&join).says(1, &["UNIQUE"]);
        database.execute(
            "CREATE TABLE u (k, zip); WITH RECURSIVE n(i) AS (SELECT 1 UNION SELECT i + 1 FROM n LIMIT 1500)
             INSERT INTO u SELECT i, i FROM n; INSERT INTO u VALUES (0, '00501');
             CREATE TABLE parent (v TEXT PRIMARY KEY);
             CREATE TABLE child (k TEXT, v TEXT REFERENCES parent DEFERRABLE INITIALLY DEFERRED)",
        );
        scratch
            .run(&format!("join s.csv {url} --lookup-table u --on k --cache u --version-sql 'SELECT 1' -o o.parquet"))
            .says(1, &["CAST(zip"]);
        scratch
            .run(&format!("upsert t.csv --key k --target {url} --target-table child -o flagged.csv"))
            .says(1, &["FOREIGN KEY"]);
        assert!(!scratch.path("flagged.csv").exists());
    }
}

#[test]
fn a_version_query_of_any_length_sees_a_change() {
    for database in Database::each("versions") {
        database.execute("CREATE TABLE t AS WITH RECURSIVE n(i) AS (SELECT 1 UNION SELECT i + 1 FROM n WHERE i < 1500) SELECT i AS k, 'old' AS v FROM n");
        database.scratch.write("s.csv", "k\n1500\n");
        let join = format!(
            "join s.csv {} --lookup-table t --on k --cache c --version-sql 'SELECT * FROM t ORDER BY k'",
            database.url
        );
        assert_eq!(database.scratch.run(&join).ok(), "k,v\n1500,old\n");
        database.execute("UPDATE t SET v = 'new' WHERE k = 1500");
        assert_eq!(database.scratch.run(&join).ok(), "k,v\n1500,new\n");
    }
}

#[test]
fn postgres_names_that_differ_and_names_that_do_not() {
    if let Some(database) = Database::postgres("schemas") {
        let (scratch, url) = (&database.scratch, &database.url);
        database.execute(
            "CREATE SCHEMA a; CREATE SCHEMA b; CREATE TABLE a.t AS SELECT 1 k, 'a' v; CREATE TABLE b.t AS SELECT 1 k, 'b' v;
             CREATE TABLE dim (id serial PRIMARY KEY, k text)",
        );
        scratch.write("s.csv", "k\n1\n");
        for schema in ["a", "b"] {
            let join = format!(
                "join s.csv '{url}?options=-csearch_path%3D{schema}' --lookup-table t --on k --persistent --max-age 1h"
            );
            assert_eq!(scratch.run(&join).ok(), format!("k,v\n1,{schema}\n"));
        }
        for table in ["dim", "public.dim"] {
            database.execute("DELETE FROM dim");
            scratch.run(&format!("upsert s.csv --key k --sequence id --target {url} --target-table {table}")).ok();
        }
        database.execute("INSERT INTO dim (k) VALUES ('plain')");
        assert_eq!(database.dump("SELECT * FROM dim ORDER BY id"), "id,k\n2,1\n3,plain\n");
    }
}

#[test]
fn an_upsert_that_is_killed_and_run_again_adds_its_output_rows_once() {
    for database in Database::each("once") {
        let (scratch, url) = (&database.scratch, &database.url);
        let mut kills = 0;
        for call in 1..12 {
            scratch.write("s.csv", format!("k\n{call}\n"));
            let upsert = format!("lookaside upsert s.csv --key k --cache c -o {url} --output-table o");
            let first = scratch.shell(&format!(
                "strace -qq -f -o /dev/null -e inject=fsync,fdatasync:signal=KILL:when={call} {upsert}"
            ));
            if first.code != Some(0) {
                kills += 1;
                scratch.shell(&upsert).ok();
            }
            assert_eq!(
                database.dump(&format!("SELECT * FROM o WHERE CAST(k AS int) = {call}")),
                format!("k,new_lookup_row\n{call},1\n")
            );
        }
        assert!(kills > 2 && database.dump("SELECT token FROM lookaside_marker") == "token\n");
    }
}

#[test]
fn sqlite_keeps_values_order_and_text_whole_or_says_why_not() {
    let database = Database { scratch: Scratch::new(), url: "sqlite:d.db".into(), is_postgres: false };
    let scratch = &database.scratch;
    database.execute(
        "CREATE TABLE t (k int, zip string, amount decimal(30, 2));
         CREATE TABLE halves AS SELECT 1 k, CAST(x'61c3' AS text) a, CAST(x'a962' AS text) b",
    );
    let ways = [
        "upsert s.csv --key k --target sqlite:d.db --target-table t",
        "join s.csv s.csv --on k --return k=zip -o sqlite:d.db --output-table t",
    ];
    scratch.write("s.csv", "k,amount\n1,12345678901234567.89\n");
    scratch.run(ways[1]).says(1, &["12345678901234567.89", "TEXT"]);
    scratch.write("s.csv", "k,zip,amount\n1,00123,2\n");
    scratch.run(ways[0]).says(1, &["00123", "TEXT"]);
    scratch.write("s.csv", "k,zip,amount\n1,N1,1234567890123.10\n");
    // Another writer has the file for a moment.
    let writer = rusqlite::Connection::open(scratch.path("d.db")).unwrap();
    writer.execute_batch("BEGIN IMMEDIATE").unwrap();
    std::thread::spawn(move || {
        std::thread::sleep(std::time::Duration::from_millis(500));
        drop(writer)
    });
    scratch.run(ways[0]).ok();
    assert_eq!(database.dump("SELECT * FROM t"), "k,zip,amount\n1,N1,1234567890123.1\n");

    scratch.run("join s.csv sqlite:d.db --lookup-table halves --on k").says(1, &["UTF-8"]);
    scratch.write("s.csv", "k,rowid\n1,z\n2,a\n");
    scratch.run("join s.csv s.csv --on k -o sqlite:d.db --output-table o").ok();
    assert_eq!(database.dump("SELECT k FROM o ORDER BY oid"), "k\n1\n2\n");
    database.execute(
        "PRAGMA writable_schema = ON;
         UPDATE sqlite_schema SET sql = 'CREATE TABLE halves (k, a, caf' || CAST(x'e9' AS text) || ')' WHERE name = 'halves'",
    );
    scratch.run("join s.csv sqlite:d.db --lookup-table halves --on k").says(1, &["name", "UTF-8"]);
}

#[test]
fn postgres_tables_and_settings_that_are_out_of_the_ordinary() {
    if let Some(database) = Database::postgres("unusual") {
        let (scratch, url) = (&database.scratch, &database.url);
        database.execute("CREATE TABLE t (sk int GENERATED ALWAYS AS IDENTITY, k text)");
        database.execute("ALTER DATABASE unusual SET default_transaction_isolation = 'repeatable read'");
        scratch.write("s.csv", "k\n€\n");
        scratch
            .run(&format!("join s.csv {url} --lookup-table t --on k --cache c --version-sql select"))
            .says(2, &["no columns"]);

        // The upsert must see the row that is committed while it waits for its lock.
        let mut other = postgres::Client::connect(url, postgres::NoTls).unwrap();
        let upsert = format!("upsert s.csv --key k --sequence sk --target {url} --target-table t");
        assert_eq!(scratch.run(&upsert).ok(), "k,sk,new_lookup_row\n€,1,1\n");
        scratch.write("s.csv", "k\nlate\n");
        other.batch_execute("BEGIN; INSERT INTO t (k) VALUES ('late')").unwrap();
        std::thread::scope(|scope| {
            let waiting = scope.spawn(|| scratch.run(&upsert).ok());
            let blocked = "SELECT 1 FROM pg_locks WHERE NOT granted AND relation = 't'::regclass";
            while !waiting.is_finished() && other.query(blocked, &[]).unwrap().is_empty() {}
            other.batch_execute("COMMIT").unwrap();
            assert_eq!(waiting.join().unwrap(), "k,sk,new_lookup_row\nlate,2,0\n");
        });

        database.execute("DROP DATABASE IF EXISTS latin");
        database.execute("CREATE DATABASE latin ENCODING LATIN1 TEMPLATE template0");
        let latin = Database { scratch: Scratch::new(), url: url.replace("unusual", "latin"), is_postgres: true };
        latin.execute("CREATE TABLE t (k text PRIMARY KEY); INSERT INTO t SELECT generate_series(1, 50000); ANALYZE t");
        scratch.write("s.csv", "k\n€\n7\n");
        let join = format!("join s.csv {} --lookup-table t --on k --match-column m", latin.url);
        assert_eq!(scratch.run(&join).ok(), "k,m\n€,false\n7,true\n");
    }
}
