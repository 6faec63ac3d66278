//! Values that a destination would guess at, round or drop.

use crate::database::Database;
use crate::scratch::Scratch;

/// Both ways into the table `t`, whose columns are `k` and `v`.
fn ways(source: &str) -> [String; 2] {
    [
        format!("join {source} {source} --on k --return k=also -o DB --output-table t"),
        format!("upsert {source} --key k --target DB --target-table t"),
    ]
}

/// `Ok` has what the database's client then shows, and `Err` a word of the refusal.
fn check_stored(database: &Database, source: &str, sql_type: &str, options: &str, expected: Result<&str, &str>) {
    for way in ways(source) {
        database.execute(&format!("DROP TABLE IF EXISTS t; CREATE TABLE t (k int, v {sql_type}, also int)"));
        let command = format!("{way} {options}");
        println!("{sql_type}: {command}");
        match expected {
            Ok(stored) => {
                database.run(&command).ok();
                let query =
                    if database.is_postgres { "SET TimeZone = UTC; SELECT v FROM t" } else { "SELECT quote(v) FROM t" };
                assert_eq!(database.rows(query), format!("{stored}\n"));
                if way.starts_with("upsert") {
                    database.run(&command).says(0, &["0 inserted, 0 updated"]);
                }
            }
            Err(word) => drop(database.run(&command).says(1, &[source, "\"v\"", word])),
        }
    }
}

fn check_texts(database: &Database, cases: &[(&str, &str, &str, Result<&str, &str>)]) {
    for &(text, sql_type, options, expected) in cases {
        database.scratch.write("s.csv", format!("k,v\n1,\"{}\"\n", text.replace('"', "\"\"")));
        check_stored(database, "s.csv", sql_type, options, expected);
    }
}

#[test]
fn postgres_is_left_nothing_to_guess_at_or_round() {
    let Some(database) = Database::postgres("guessing") else { return };
    database.execute("CREATE DOMAIN cents AS numeric(10,2); CREATE TYPE mood AS ENUM ('ok')");
    let uuid = "A0EEBC99-9C0B-4EF8-BB6D-6BB9BD380A11";
    check_texts(
        &database,
        &[
            ("15-JAN-24", "date", "", Err("format")),
            ("15-JAN-24", "date", "--type v=date:%d-%b-%y", Ok("2024-01-15")),
            ("01/02/24 10:00 AM", "timestamp", "", Err("format")),
            ("today", "date", "", Err("not a valid date")),
            ("{01/02/24}", "date[]", "", Err("ISO 8601")),
            ("2024-01-01 10:00 PST", "timestamp", "", Err("offset")),
            ("2024-01-01 10:00 Europe/Oslo", "timestamp", "", Err("offset")),
            ("2024-01-01 10:00:00-8", "timestamp", "", Err("--timezone")),
            ("2024-01-01 10:00:00-08", "timestamp", "--timezone Europe/Oslo", Ok("2024-01-01 19:00:00")),
            ("2024-01-01 10:00", "timestamptz", "", Err("--timezone")),
            ("2024-01-01 10:00", "timestamptz", "--timezone Asia/Tokyo", Ok("2024-01-01 01:00:00+00")),
            ("2024-01-01 10:00", "date", "", Err("time of day")),
            ("1.005", "numeric(10,2)", "", Err("rounded")),
            ("1.005", "cents", "", Err("rounded")),
            ("{1.005}", "numeric(10,2)[]", "", Err("rounded")),
            ("1.500", "numeric(10,2)", "", Ok("1.50")),
            ("2024-01-01 10:00:00.4", "timestamp(0)", "", Err("rounded")),
            ("16777217", "real", "", Err("rounded")),
            ("0.1", "real", "", Ok("0.1")),
            ("40000", "smallint", "", Err("range")),
            ("abcd ", "varchar(4)", "", Err("length")),
            ("ab", "char(4)", "", Ok("ab  ")),
            (uuid, "uuid", "", Ok(&uuid.to_lowercase())),
            ("{\"b\":1,\"a\":1.0}", "jsonb", "", Ok("{\"a\": 1.0, \"b\": 1}")),
            ("90 minutes", "interval", "", Ok("01:30:00")),
            ("1.2345678 seconds", "interval", "", Err("rounded")),
            ("08:00", "timetz", "", Err("guessed")),
            ("2024-03-31 02:30", "timestamptz", "--timezone Europe/Oslo", Err("skipped")),
            ("2150-07-01 12:00", "timestamptz", "--timezone Europe/Oslo", Ok("2150-07-01 10:00:00+00")),
            ("2024-01-01 10:00:00.0000000001", "timestamp", "--type 'v=timestamp:%F %T%.f'", Err("valid")),
            ("yes", "boolean", "", Ok("t")),
            ("sad", "mood", "", Err("mood")),
        ],
    );
    database.scratch.python(
        "from datetime import datetime
         pq.write_table(pa.table({'k': [1], 'v': [b'\\x01\\x02']}), 'bytes.parquet')
         pq.write_table(pa.table({'k': [1], 'v': pa.array([datetime(2024, 1, 1, 10)], pa.timestamp('us', 'UTC'))}), 'zoned.parquet')
         pq.write_table(pa.table({'k': [1], 'v': [datetime(2024, 1, 1, 10)]}), 'local.parquet')",
    );
    check_stored(&database, "bytes.parquet", "bytea", "", Ok("\\x0102"));
    check_stored(&database, "zoned.parquet", "timestamp", "", Err("--timezone"));
    check_stored(&database, "zoned.parquet", "timestamp", "--timezone Asia/Tokyo", Ok("2024-01-01 19:00:00"));
    check_stored(&database, "local.parquet", "timestamptz", "--timezone Asia/Tokyo", Ok("2024-01-01 01:00:00+00"));
}

#[test]
fn sqlite_is_left_nothing_to_convert() {
    let database = Database::sqlite();
    check_texts(
        &database,
        &[
            ("12E3", "STRING", "", Err("TEXT")),
            ("-007", "STRING", "", Err("TEXT")),
            ("1.10", "STRING", "", Err("TEXT")),
            ("true", "BOOLEAN", "", Ok("1")),
            ("banana", "DECIMAL TEXT", "", Err("decimal")),
            ("N1", "STRING", "", Ok("'N1'")),
            ("1.10", "", "", Ok("'1.10'")),
            ("1.10", "NUMERIC", "", Ok("1.1")),
            ("cafe", "BLOB", "", Err("binary")),
            ("cafe", "BLOB", "--type v=binary", Ok("X'CAFE'")),
            ("9007199254740993", "REAL", "", Err("rounded")),
        ],
    );
    database.execute(
        "CREATE TABLE u (k, v, w); INSERT INTO u VALUES ('a', x'0102', 'old'), ('b', 5, 'old'), ('c', 'text', 'old')",
    );
    database.scratch.write("s.csv", "k,v,w\na,,new\nb,,new\n");
    database.run("upsert s.csv --key k --keep-on-null v --target DB --target-table u").says(0, &["2 updated"]);
    assert_eq!(database.rows("SELECT quote(v), w FROM u"), "X'0102'|new\n5|new\n'text'|old\n");
}

#[test]
fn a_cache_that_is_made_from_parquet_takes_only_what_its_types_hold() {
    let scratch = Scratch::new();
    scratch.python(
        "import datetime, decimal
         pq.write_table(pa.table({'k': [1], 'n': [decimal.Decimal('1.00')], 'd': [datetime.date(2024, 1, 1)]}), 't.parquet')",
    );
    scratch.write("s.csv", "k,n,d\n1,2.999,2024-01-01\n1,1,2024-01-01 10:00\n1,1.0,2024-01-01\n");
    let upsert = "upsert s.csv --key k --from t.parquet";
    scratch.run(upsert).says(1, &["line 2", "2.999", "rounded"]);
    let output = scratch.run(&format!("{upsert} --on-bad-row reject --rejects r.csv")).ok();
    assert_eq!(output, "k,n,d,new_lookup_row\n1,1.0,2024-01-01,0\n");
    assert!(scratch.read("r.csv").contains("time of day"));
}

#[test]
fn a_row_that_the_output_cannot_hold_can_be_set_aside() {
    for database in Database::each("aside") {
        database.execute("CREATE TABLE t (k int, v real, also int)");
        database.scratch.write("s.csv", "k,v\n1,9007199254740993\n2,0.5\n");
        database.run(&format!("{} --on-bad-row reject --rejects r.csv", ways("s.csv")[0])).says(0, &["1 bad row"]);
        assert_eq!(database.rows("SELECT CAST(v AS text) FROM t"), "0.5\n");
        assert!(database.scratch.read("r.csv").contains("1,9007199254740993,2,"));
    }
}

#[test]
fn text_finds_only_the_float_that_it_spells_and_nan_is_in_no_range() {
    let scratch = Scratch::with(&[
        ("s.csv", "k\n9007199254740993\n9007199254740992\n0.1\n"),
        ("bands.csv", "lo,band\n0,low\n10,top\n"),
    ]);
    scratch.python(
        "pq.write_table(pa.table({'k': [9007199254740992.0, 0.1], 'v': ['big', 'tenth']}), 't.parquet')
         pq.write_table(pa.table({'x': [float('nan'), 11.0]}), 'nan.parquet')",
    );
    assert_eq!(
        scratch.run("join s.csv t.parquet --on k").ok(),
        "k,v\n9007199254740993,\n9007199254740992,big\n0.1,tenth\n"
    );
    for options in ["", "--null NaN"] {
        let join = format!("join nan.parquet bands.csv --on 'x >= lo' --on-multiple last --return band {options}");
        assert_eq!(scratch.run(&join).ok(), "x,band\nNaN,\n11.0,top\n");
    }
    let join = "join bands.csv nan.parquet --on 'lo < x' --null-bounds open --on-multiple all";
    assert_eq!(scratch.run(join).ok(), "lo,band,x\n0,low,11.0\n10,top,11.0\n");
}

#[test]
fn declared_types_and_casts_reach_typed_outputs() {
    let job = "source = 's.csv'\noutput = 'o.parquet'\ntype = { n = 'int', big = 'decimal' }
               [[column]]\nname = 'cents'\nvalue = 'CAST(amt AS DECIMAL(10,2))'";
    let scratch = Scratch::with(&[("s.csv", "n,amt,big\n007,1.5,0.10\n"), ("job.toml", job)]);
    scratch.run("run job.toml").ok();
    assert_eq!(
        scratch.python("t = pq.read_table('o.parquet'); print(*t.schema.types, *t.to_pylist()[0].values())"),
        "int64 string string decimal128(10, 2) 7 1.5 0.10 1.50\n"
    );
    assert_eq!(scratch.run("run job.toml -o -").ok(), "n,amt,big,cents\n007,1.5,0.10,1.50\n");

    // A saved cache must not hide a value from the check.
    scratch.write("t.csv", "n,v\n007,1\n8,many\n");
    scratch.run("join s.csv t.csv --on n --cache c").ok();
    scratch.run("join s.csv t.csv --on n --cache c --type v=int").says(1, &["t.csv, line 3", "many"]);
    scratch.run("join s.csv cache:c --on n --type v=int").says(1, &["many"]);
}

#[test]
fn what_pandas_keeps_in_its_metadata_comes_through() {
    let scratch = Scratch::with(&[("t.csv", "id,v\n102,hit\n")]);
    scratch.python(
        "import pandas as pd
         size = pd.Categorical(['small', 'large', 'small'], ['small', 'medium', 'large'], ordered=True)
         frame = pd.DataFrame({'size': size, 'n': pd.array([1, None, 3], 'Int64')}, index=pd.RangeIndex(101, 104, name='id'))
         frame.to_parquet('s.parquet')",
    );
    assert_eq!(scratch.run("join s.parquet t.csv --on id --return v").ok().lines().nth(2), Some("large,,102,hit"));
    scratch.run("join s.parquet t.csv --on id -o o.parquet").ok();
    let read = "import pandas as pd; f = pd.read_parquet('o.parquet')
                print(f.index.name, list(f.index), f['n'].dtype, f['size'].cat.ordered, list(f['size'].cat.categories), list(f['size']))";
    assert_eq!(
        scratch.python(read),
        "id [101, 102, 103] Int64 True ['small', 'medium', 'large'] ['small', 'large', 'small']\n"
    );
}

#[test]
fn parquet_annotations_come_through() {
    let scratch = Scratch::with(&[("t.csv", "k,v\n1,hit\n")]);
    scratch.python(
        r#"import datetime, uuid
           ids = pa.array([uuid.UUID(int=5).bytes], pa.uuid())
           geo = '{"version": "1.0.0", "primary_column": "shape", "columns": {"shape": {"encoding": "WKB", "geometry_types": []}}}'
           table = pa.table({'k': [1], 'shape': [b'\x01'], 'nested': pa.StructArray.from_arrays([ids], ['id']), 'at': [datetime.time(1)]})
           pq.write_table(table.replace_schema_metadata({'geo': geo}), 's.parquet')
           pq.write_table(table, 'utc.parquet', write_time_adjusted_to_utc=True, store_schema=False)
           pq.write_table(pa.table({'k': [1], 'at': [datetime.datetime(2024, 1, 1)]}), 'spark.parquet', use_deprecated_int96_timestamps=True, store_schema=False)"#,
    );
    for name in ["s", "utc", "spark"] {
        scratch.run(&format!("join {name}.parquet t.csv --on k -o {name}-out.parquet")).ok();
    }
    let read = "import json
                logical = lambda name, at: str(pq.ParquetFile(name + '-out.parquet').schema.column(at).logical_type)
                print(json.loads(pq.read_metadata('s-out.parquet').metadata[b'geo'])['primary_column'], logical('s', 2))
                print('UTC=false' in logical('s', 3), 'UTC=true' in logical('utc', 3), 'microseconds' in logical('spark', 1))";
    assert_eq!(scratch.python(read), "shape UUID\nTrue True True\n");
}

#[test]
fn what_arrow_cannot_hold_is_named() {
    let Some(database) = Database::postgres("unheld") else { return };
    database.scratch.write("s.csv", "k\n1\n");
    for (value, cause) in [("date $$infinity$$", "infinite"), ("$$NaN$$::numeric(5,2)", "NaN")] {
        let join = format!("join s.csv DB --lookup-sql 'SELECT 1 k, {value} v' --on k -o o.parquet");
        database.run(&join).says(1, &["line 2", "\"v\"", cause]);
    }
}

#[test]
fn lists_of_categories_from_polars_go_to_arrow() {
    let scratch = Scratch::with(&[("t.csv", "k,v\n1,hit\n")]);
    scratch.python(
        "import polars as pl
         frame = pl.DataFrame({'k': [1, 2], 'tags': [['a', 'b'], ['b']]}, {'k': pl.Int64, 'tags': pl.List(pl.Categorical)})
         frame.write_parquet('s.parquet'); frame.write_ipc('s.arrow')",
    );
    for source in ["s.parquet", "s.arrow"] {
        scratch.run(&format!("join {source} t.csv --on k -o o.arrow")).ok();
        assert_eq!(
            scratch.python("import polars as pl; print(pl.read_ipc('o.arrow')['tags'].to_list())"),
            "[['a', 'b'], ['b']]\n"
        );
    }
}

/// Each night is a value and its options, and then whether that changes what is kept.
#[test]
fn later_nights_may_spell_a_value_otherwise() {
    let oslo = "--type v=timestamptz --timezone Europe/Oslo";
    let stories: [&[(&str, &str, &str)]; 4] = [
        &[
            ("1.000,5", "--type v=decimal --thousands .", "1"),
            ("1000.50", "", "0"),
            ("1.000,500", "--thousands .", "0"),
            ("1.001", "", "2"),
        ],
        &[("1", "--type v=decimal", "1"), ("1.000", "", "0"), ("1.000", "--thousands .", "2")],
        &[("2024-13-02", "--type v=date:%Y-%d-%m", "1"), ("13/02/2024", "--type v=date:%d/%m/%Y", "0")],
        &[
            ("2024-07-01 12:30", oslo, "1"),
            ("2024-07-01T10:30Z", "--type v=timestamptz --timezone UTC", "0"),
            ("2024-07-01 12:30", "--type v=timestamptz --timezone America/New_York", "2"),
        ],
    ];
    for database in Database::each("nights") {
        for (number, nights) in stories.iter().enumerate() {
            for kept in [format!("--cache c{number}"), format!("--target DB --target-table t{number}")] {
                for (value, options, change) in *nights {
                    database.scratch.write("s.csv", format!("k,v\n1,\"{value}\"\n"));
                    let output = database.run(&format!("upsert s.csv --key k {kept} {options}")).ok();
                    assert!(output.ends_with(&format!(",{change}\n")), "{} {kept} {options}: {output}", database.url);
                }
            }
        }
    }
}

#[test]
fn reading_options_leave_sqlites_own_values_alone() {
    let database = Database::sqlite();
    database.execute("CREATE TABLE m (k, x); INSERT INTO m VALUES ('a', 1.234), ('b', '1.234')");
    database.scratch.write("s.csv", "k;x;d\na;1,234;2024-04-03\nb;0;2024-13-02\n");
    let options = "--type x=decimal --type d=date:%Y-%d-%m --thousands . --output-format jsonl";
    database.run(&format!("upsert s.csv --key d --target DB --target-table t {options}")).ok();
    for (table, second) in [("m", "1234"), ("t", "0")] {
        let output = database.run(&format!("join s.csv DB --lookup-table {table} --on k --return x=y {options}")).ok();
        assert!(output.contains("\"y\":1.234}") && output.ends_with(&format!("\"y\":{second}}}\n")), "{output}");
    }
    database.run(&format!("join s.csv DB --lookup-table t --on d --on-miss fail {options}")).ok();
}

#[test]
fn a_timestamp_that_differs_from_the_first_is_set_aside_on_any_number_of_threads() {
    let scratch = Scratch::with(&[("t.csv", "k\n1\n")]);
    let is_odd = |row| row == 1 || row == 5000;
    scratch
        .write_rows("s.csv", "k,at", 60_000, |row| format!("1,2024-01-01 10:00{}", if is_odd(row) { "Z" } else { "" }));
    for threads in [1, 2, 4] {
        let options =
            format!("--type at=timestamp --on-bad-row reject --rejects r.csv -o o.parquet --threads {threads}");
        scratch.run(&format!("join s.csv t.csv --on k {options}")).says(0, &["2 bad rows"]);
    }
}

#[test]
fn nested_values_are_json_whatever_they_hold() {
    let scratch = Scratch::with(&[("t.csv", "k\n1\n")]);
    scratch.python(
        r#"import duckdb
           duckdb.sql("COPY (SELECT 1 k, MAP{1: 'a, b', 2: NULL} m, {'x': 'nan'::double, 'y': 0.5::real} s, {'a': [42]}::VARIANT v) TO 's.parquet'")"#,
    );
    let expected = r#"{"k":1,"m":{"1":"a, b","2":null},"s":{"x":"NaN","y":0.5},"v":{"a":[42]}}"#;
    assert_eq!(scratch.run("join s.parquet t.csv --on k --output-format jsonl").ok().trim(), expected);
    scratch.run("join s.parquet t.csv --on k -o o.parquet").ok();
    assert_eq!(
        scratch.python("import duckdb; print(*duckdb.sql(\"SELECT typeof(v) FROM 'o.parquet'\").fetchall()[0])"),
        "VARIANT\n"
    );
}
