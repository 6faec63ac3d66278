//! Cached, uncached and auto give one answer, whatever the table and the server's settings.

use crate::database::Database;
use crate::scratch::{Scratch, rows};

/// The last column of the output, which all three modes must agree on.
#[track_caller]
fn found(scratch: &Scratch, join: &str) -> String {
    let [cached, uncached, auto] =
        ["cached", "uncached", "auto"].map(|mode| scratch.run(&format!("{join} --mode {mode}")).ok());
    assert!(cached == uncached && cached == auto, "{join}\n{cached}\n{uncached}\n{auto}");
    Vec::from_iter(rows(&cached).into_iter().map(|mut row| row.pop().unwrap())).join(",")
}

/// Each type with two values as the server reads them, the same two as a user writes them, and a neighbour.
const KEYS: [(&str, [&str; 2], [&str; 3]); 15] = [
    ("boolean", ["true", "false"], ["true", "false", ""]),
    ("smallint", ["32767", "-32768"], ["32767", "-32768", "32768"]),
    ("bigint", ["9007199254740993", "0"], ["9007199254740993", "-0", "9007199254740992"]),
    ("numeric(20,2)", ["12345678901234567.89", "1.10"], ["12345678901234567.89", "1.1", "1.101"]),
    ("numeric", ["1e40", "NaN"], ["1e40", "NaN", "1e-40"]),
    ("float8", ["0.1", "9007199254740992"], ["0.1", "9007199254740992", "9007199254740993"]),
    ("real", ["0.1", "16777216"], ["0.1", "16777216", "16777217"]),
    ("text", ["é", "a "], ["é", "a ", "a"]),
    ("char(20)", ["English", "x"], ["English", "x  ", " x"]),
    ("bytea", ["\\x0102", "\\x00"], ["\\x0102", "\\x00", "\\x0000"]),
    ("date", ["0044-03-15 BC", "infinity"], ["-0043-03-15", "infinity", "0044-03-15"]),
    (
        "timestamp",
        ["0001-01-01 00:00", "2024-03-04 05:06:07.000008"],
        ["0001-01-01T00:00:00", "2024-03-04 05:06:07.000008", "2024-03-04 05:06:07.000008001"],
    ),
    (
        "timestamptz",
        ["9999-12-31 23:59:59+00", "0001-01-01 00:00+00"],
        ["9999-12-31 23:59:59+00", "0001-01-01T05:21:10+05:21:10", "0001-01-01T00:00:01Z"],
    ),
    ("time", ["10:00:00.5", "24:00"], ["10:00:00.500", "24:00:00", "10:00:00"]),
    (
        "uuid",
        ["a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11", "00000000-0000-0000-0000-000000000000"],
        [
            "A0EEBC99-9C0B-4EF8-BB6D-6BB9BD380A11",
            "00000000-0000-0000-0000-000000000000",
            "00000000-0000-0000-0000-000000000001",
        ],
    ),
];

#[test]
fn every_type_of_key_under_every_zone_and_date_style_as_a_plain_role() {
    let Some(database) = Database::postgres("settings") else { return };
    let scratch = &database.scratch;
    for (number, (sql_type, [first, second], written)) in KEYS.iter().enumerate() {
        database.execute(&format!(
            "CREATE TABLE t{number} (k {sql_type} UNIQUE, v int);
             INSERT INTO t{number} VALUES ('{first}', 1), ('{second}', 2);
             INSERT INTO t{number} SELECT NULL, 0 FROM generate_series(1, 5000);
             CREATE VIEW v{number} AS SELECT * FROM t{number}; ANALYZE t{number}"
        ));
        scratch.write_rows(&format!("s{number}.csv"), "n,k", 3, |row| format!("{row},{}", written[row]));
    }
    let url = database.role("reader", "GRANT SELECT ON ALL TABLES IN SCHEMA public TO {role}");
    let settings = [
        ("UTC", "ISO, MDY"),
        ("Europe/Berlin", "German"),
        ("America/New_York", "SQL, DMY"),
        ("Asia/Kolkata", "Postgres, YMD"),
    ];
    for (zone, style) in settings {
        database.execute(&format!(
            "ALTER ROLE reader SET TimeZone = '{zone}'; ALTER ROLE reader SET DateStyle = '{style}';
             ALTER ROLE reader SET extra_float_digits = -3; ALTER ROLE reader SET bytea_output = 'escape'"
        ));
        for (number, (sql_type, ..)) in KEYS.iter().enumerate() {
            for table in ["t", "v"] {
                let join = format!("join s{number}.csv {url} --lookup-table {table}{number} --on k");
                assert_eq!(found(scratch, &join), "1,2,", "{sql_type} in {zone}");
            }
        }
    }
}

#[test]
fn a_union_of_columns_that_differ_in_affinity() {
    let database = Database::sqlite();
    database.execute(
        "CREATE TABLE a (k TEXT PRIMARY KEY, v); CREATE TABLE b (k INTEGER PRIMARY KEY, v);
         INSERT INTO a VALUES ('7', 'a');
         WITH RECURSIVE n(i) AS (SELECT 8 UNION SELECT i + 1 FROM n LIMIT 9000) INSERT INTO b SELECT i, 'b' FROM n;
         CREATE VIEW ba AS SELECT * FROM b UNION ALL SELECT * FROM a; CREATE VIEW ab AS SELECT * FROM a UNION ALL SELECT * FROM b",
    );
    database.scratch.write("s.csv", "k\n7\n8\n6\n");
    for view in ["ab", "ba"] {
        assert_eq!(found(&database.scratch, &format!("join s.csv sqlite:d.db --lookup-table {view} --on k")), "a,b,");
    }
}

#[test]
fn keys_that_the_server_cannot_simply_be_asked_for() {
    let Some(database) = Database::postgres("awkward") else { return };
    database.execute(
        "CREATE SCHEMA hidden; CREATE EXTENSION citext SCHEMA hidden;
         CREATE TABLE t (k hidden.citext UNIQUE, at timestamptz UNIQUE, v int);
         INSERT INTO t SELECT 'k' || n, to_timestamp(n), n FROM generate_series(1, 9000) n; ANALYZE t",
    );
    let scratch = &database.scratch;
    scratch.write("s.csv", "k,at\nk7,1970-01-01 01:00:07\nK8,1970-01-01 00:00:08\n");
    let join = format!("join s.csv {} --lookup-table t --return v", database.url);
    assert_eq!(found(scratch, &format!("{join} --on k")), "7,");
    for mode in ["cached", "uncached", "auto"] {
        scratch.run(&format!("{join} --on at --mode {mode}")).says(1, &["--timezone"]);
    }
    assert_eq!(found(scratch, &format!("{join} --on at --timezone Europe/Oslo")), "7,");

    database.execute("DROP DATABASE IF EXISTS awkward_latin");
    database.execute("CREATE DATABASE awkward_latin ENCODING LATIN1 TEMPLATE template0");
    let latin = Database { scratch: Scratch::new(), url: format!("{}_latin", database.url), is_postgres: true };
    latin.execute("CREATE TABLE t (k text PRIMARY KEY, v int); INSERT INTO t VALUES ('é', 1)");
    scratch.write("s.csv", "k\n€\né\n");
    assert_eq!(found(scratch, &format!("join s.csv {} --lookup-table t --on k", latin.url)), ",1");
}
