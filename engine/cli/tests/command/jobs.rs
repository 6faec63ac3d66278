use crate::scratch::{Scratch, rows};

const FILES: [(&str, &str); 2] = [("s.csv", "a,b\n1,2\n2,\n3,1\n"), ("t.csv", "k,v,w\n1,one,10\n2,two,20\n")];

#[test]
fn caches_are_shared_or_left_unbuilt_and_only_calls_that_are_reached_count() {
    let scratch = Scratch::with(&FILES);
    let lookup = |name: &str, rest: &str| format!("[[lookup]]\nname = '{name}'\ntable = 't.csv'\n{rest}\n");
    let steps = [
        lookup("x", "on = ['a = k']\nreturn = ['v']"),
        lookup("y", "on = ['b = k']\nreturn = ['w']"),
        lookup("called", "args = ['n']\non = ['n = w']"),
        lookup("idle", "args = ['n']\non = ['n = v']"),
    ];
    let column = "[[column]]\nname = 'c'\nvalue = 'IIF(a = 3, :LKP.called(w).v, IIF(a > 9, :LKP.idle(v).k, NULL))'\n";
    scratch.write("job.toml", format!("source = 's.csv'\noutput = 'o.csv'\n{}{column}", steps.concat()));
    for tuning in ["", "--probe spill --memory 64MiB"] {
        let lookups = &scratch.stats(&format!("run job.toml {tuning}"))["lookups"];
        assert_eq!(scratch.read("o.csv"), "a,b,v,w,c\n1,2,one,20,\n2,,two,,\n3,1,,10,one\n");
        assert_eq!(
            [0, 1, 2, 3].map(|at| lookups[at]["cache"].as_str().unwrap()),
            ["built", "shared", "built", "unused"]
        );
        assert_eq!([&lookups[2]["hits"], &lookups[2]["misses"]], [1, 0]);
    }
}

#[test]
fn a_wrong_job_is_refused_at_its_line() {
    let scratch = Scratch::with(&FILES);
    let faults = [
        ("retrun = ['v']", "line 5"),
        ("on-miss = 'maybe'", "line 5"),
        ("dynamic = true\nargs = ['x']", "unconnected"),
        ("return = ['nope']", "line 2"),
        ("trim = yes", "line 5"),
    ];
    for (fault, word) in faults {
        scratch.write("job.toml", format!("source = 's.csv'\n[[lookup]]\ntable = 't.csv'\non = ['a = k']\n{fault}\n"));
        assert_eq!(scratch.run("run job.toml").says(2, &["job.toml", word]).out, "");
    }
}

#[test]
fn expressions_agree_with_sqlite() {
    let (scratch, sqlite) =
        (Scratch::with(&[("s.csv", "n,t\n7, Ab_c \n-2,\n,abc\n")]), rusqlite::Connection::open_in_memory().unwrap());
    sqlite.execute_batch("PRAGMA case_sensitive_like = ON; CREATE TABLE s (n INT, t TEXT); INSERT INTO s VALUES (7, ' Ab_c '), (-2, NULL), (NULL, 'abc')").unwrap();
    let tests = [
        "n > 0 OR t = 'abc'",
        "n > 0 AND t IS NULL",
        "NOT n IN (7, NULL)",
        "n NOT BETWEEN -2 AND 6",
        "t LIKE '%b_'",
        "t LIKE '%!_c%' ESCAPE '!'",
        "n IS NOT NULL",
    ];
    let values = [
        "-n * 2 + n % 4",
        "n / 4.0",
        "UPPER(TRIM(t)) || n",
        "SUBSTR(t, 2, 2) || SUBSTR(LOWER(t), -2)",
        "COALESCE(n, LENGTH(t))",
        "CASE n WHEN 7 THEN 'a' WHEN 8 THEN 1 / 0 END",
        "CAST('012' AS INTEGER)",
    ];
    for expression in tests
        .map(|test| format!("IIF({test}, 'yes', IIF(NOT ({test}), 'no', NULL))"))
        .into_iter()
        .chain(values.map(String::from))
    {
        scratch.write("job.toml", format!("source = 's.csv'\n[[column]]\nname = 'x'\nvalue = \"{expression}\"\n"));
        let mut statement = sqlite.prepare(&format!("SELECT coalesce(CAST({expression} AS TEXT), '') FROM s")).unwrap();
        let expected: Vec<String> = statement.query_map([], |row| row.get(0)).unwrap().map(Result::unwrap).collect();
        assert_eq!(
            rows(&scratch.run("run job.toml").ok()).iter().map(|row| &row[2][..]).collect::<Vec<_>>(),
            expected,
            "{expression}"
        );
    }
}

#[test]
fn functions_of_text_numbers_and_time_agree_with_postgres() {
    let Some(database) = crate::database::Database::postgres("functions") else { return };
    database.execute(
        "CREATE TABLE t (n int, s text, x numeric, d date, a timestamp, b timestamp);
         INSERT INTO t SELECT n, (ARRAY['a,b,,c', 'Zürich', 'x', NULL, 'a,a'])[1 + n % 5], (n * 37 % 2001 - 1000) / 8.0,
           DATE '1969-12-20' + n * n % 20011, TIMESTAMP '1968-01-31 23:59:59.25' + n * n * INTERVAL '1357.125 minutes',
           TIMESTAMP '2024-02-29 12:00' + n * INTERVAL '7 hours' FROM generate_series(1, 400) n",
    );
    let mut expressions: Vec<String> = [
        "NULLIF(s, 'x')",
        "REPLACE(s, 'a', 'ü,')",
        "ROUND(x)",
        "ROUND(x, 2)",
        "ROUND(x, -1)",
        "ABS(x)",
        "LPAD(s, 4, 'ab')",
        "RPAD(s, 8, '.')",
        "SPLIT_PART(s, ',', 2) || '.'",
        "SPLIT_PART(s, ',', -1)",
        "MD5(s)",
        "a + INTERVAL '1 month'",
        "a - INTERVAL '1 year 2 days 3 hours'",
        "d + INTERVAL '36 hours'",
        "CAST(d - INTERVAL '13 months' AS date)",
        "EXTRACT(EPOCH FROM b - a)",
        "b - a > INTERVAL '100 days'",
    ]
    .map(String::from)
    .into();
    let units = ["year", "quarter", "month", "week", "day", "hour", "minute", "second"];
    expressions.extend(units.map(|unit| format!("DATE_TRUNC('{unit}', a)")));
    let parts = units.into_iter().chain(["dow", "isodow", "doy", "isoyear", "epoch"]);
    expressions.extend(parts.map(|part| format!("EXTRACT({part} FROM a)")));
    for expression in expressions {
        database
            .execute(&format!("DROP TABLE IF EXISTS o; CREATE TABLE o AS SELECT *, {expression} AS v FROM t LIMIT 0"));
        let url = &database.url;
        let job = format!("source = '{url}'\nsource-table = 't'\noutput = '{url}'\noutput-table = 'o'");
        database.scratch.write("job.toml", format!("{job}\n[[column]]\nname = 'v'\nvalue = \"{expression}\""));
        database.scratch.run("run job.toml").says(0, &["400 out"]);
        let differing =
            database.rows(&format!("SELECT *, {expression} FROM o WHERE v IS DISTINCT FROM ({expression}) LIMIT 3"));
        assert_eq!(differing, "", "{expression}");
    }
}
