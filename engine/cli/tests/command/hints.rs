//! Whoever follows the hint in a message gets the right answer.

use crate::database::Database;
use crate::scratch::Scratch;

/// The command must fail and show `hint`, and give `output` once that is added to it.
#[track_caller]
fn follow(scratch: &Scratch, command: &str, hint: &str, output: &str) {
    follow_as(scratch, command, hint, &format!("{command} {hint}"), output);
}

/// For a hint that leaves something to choose.
#[track_caller]
fn follow_as(scratch: &Scratch, command: &str, hint: &str, mended: &str, output: &str) {
    let failed = scratch.run(command);
    assert!(failed.code != Some(0) && failed.err.contains(hint), "{command}: wanted {hint:?} in {}", failed.err);
    assert_eq!(scratch.run(mended).ok(), output, "{mended}");
}

#[test]
fn about_reading_a_file() {
    let scratch = Scratch::with(&[("s.csv", "k\né\n")]);
    let join = "join s.csv t.csv --on k";
    let utf16 = |bytes: fn(u16) -> [u8; 2]| Vec::from_iter("k,v\né,a\n".encode_utf16().flat_map(bytes));
    let cases: [(&[u8], &str, &str); 7] = [
        (b"k,v\n\xe9,a\n", "--lookup-encoding windows-1252", "a"),
        (&utf16(u16::to_le_bytes), "--lookup-encoding utf-16le", "a"),
        (&utf16(u16::to_be_bytes), "--lookup-encoding utf-16be", "a"),
        ("k,v\né,\"open\n".as_bytes(), "--lookup-quote none", "\"\"\"open\""),
        ("k,v\né,\"a\" b\n".as_bytes(), "--lookup-quote none", "\"\"\"a\"\" b\""),
        ("k,v\né,\"a\\\"b\"\n".as_bytes(), "--lookup-escape '\\'", "\"a\"\"b\""),
        ("k,v\né,a\nTotal: 1\n".as_bytes(), "--lookup-skip-footer", "a"),
    ];
    for (table, hint, value) in cases {
        scratch.write("t.csv", table);
        let count = if hint.ends_with("footer") { "1" } else { "" };
        follow_as(&scratch, join, hint, &format!("{join} {hint} {count}"), &format!("k,v\né,{value}\n"));
    }
    scratch.write("t.csv", "k,v\né,a\n");
    for format in ["parquet", "arrow"] {
        scratch.run(&format!("join t.csv s.csv --on k -o typed --output-format {format}")).ok();
        follow(&scratch, "join s.csv typed --on k", &format!("--lookup-format {format}"), "k,v\né,a\n");
    }
    scratch.write("t.tsv", "k\tv\né\t\"a\nx\tb\"\n");
    follow(&scratch, "join s.csv t.tsv --on k", "--lookup-quote none", "k,v\né,\"\"\"a\"\n");
    follow(&scratch, "join s.csv t.tsv --on k", "--lookup-quote '\"'", "k,v\né,\"a\nx\tb\"\n");
    scratch.write("t.csv", "a;b,k,c;k\n1;2,é,3;é\n");
    let join = "join s.csv t.csv --on k";
    follow_as(&scratch, join, "--lookup-delimiter", &format!("{join} --lookup-delimiter ,"), "k,a;b,c;k\né,1;2,3;é\n");
}

/// The lookup table has the value in its plainest spelling, which the hint must leave alone.
#[test]
fn about_reading_a_value() {
    let cases = [
        ("decimal", "1,000", "--source-thousands ,", "1000"),
        ("decimal", "1,000", "--source-decimal-comma", "1.0"),
        ("decimal", "1.234,5", "--source-thousands . --source-decimal-comma", "1234.5"),
        ("int", "1 000", "--source-thousands ' '", "1000"),
        ("date", "03/04/2024", "--source-type 'k=date:%d/%m/%Y'", "2024-04-03"),
        ("date", "03/04/2024", "--source-type 'k=date:%m/%d/%Y'", "2024-03-04"),
        ("date", "15-JAN-24", "--source-type 'k=date:%d-%b-%y'", "2024-01-15"),
        ("date", "2024-01-15 10:00", "--source-type k=timestamp", ""),
        ("timestamp", "01/02/24 10:00 PM", "--source-type 'k=timestamp:%m/%d/%y %I:%M %p'", "2024-01-02 22:00"),
        ("timestamp", "1604193000000", "--source-type k=timestamp:epoch-ms", "2020-11-01T01:10:00Z"),
        ("time", "10:00 PM", "--source-type 'k=time:%I:%M %p'", "22:00"),
        ("int", "1e3", "--source-type k=decimal", "1000"),
        ("int", "N/A", "--source-null N/A", ""),
    ];
    for (kind, written, hint, plain) in cases {
        let scratch =
            Scratch::with(&[("s.csv", &format!("k,n\n\"{written}\",1\n")), ("t.csv", &format!("k,v\n{plain},hit\n"))]);
        let written = if written.contains(',') { format!("\"{written}\"") } else { written.into() };
        let output = format!("k,n,v\n{written},1,{}\n", if plain.is_empty() { "" } else { "hit" });
        follow(&scratch, &format!("join s.csv t.csv --on k --type k={kind}"), hint, &output);
    }
}

#[test]
fn about_writing_a_value() {
    let cases = [
        ("int", "9223372036854775808", "--source-type 'v=decimal(38,0)'", "9223372036854775808"),
        ("date", "infinity", "--source-type v=text", "infinity"),
        ("'decimal(5,2)'", "NaN", "--source-null NaN", "None"),
    ];
    let read = "print(pq.read_table('o.parquet')['v'].cast(pa.string())[-1].as_py())";
    for (kind, value, hint, stored) in cases {
        let scratch = Scratch::with(&[("s.csv", &format!("k,v\n1,{value}\n")), ("t.csv", "k\n1\n")]);
        follow(&scratch, &format!("join s.csv t.csv --on k --type v={kind} -o o.parquet"), hint, "");
        assert_eq!(scratch.python(read), format!("{stored}\n"));
    }
    let scratch = Scratch::with(&[("t.csv", "k\n1\n")]);
    scratch.write_rows("s.csv", "k,v", 2000, |row| format!("1,2024-01-01 00:00:00.00000000{}", row / 1999));
    follow(&scratch, "join s.csv t.csv --on k --type v=timestamp -o o.parquet", "--source-type 'v=timestamp(9)'", "");
    assert_eq!(scratch.python(read), "2024-01-01 00:00:00.000000001\n");
}

#[test]
fn about_conditions_and_results() {
    let scratch = Scratch::with(&[
        ("s.csv", "k,n,at\n1,10,2024-01-01 01:00\n"),
        ("t.csv", "k,lo,hi,at,v\n1,9,,2024-01-01T00:00Z,a\n1,100,200,2024-01-01T01:00Z,b\n"),
        ("bad.csv", "k\nx\n"),
    ]);
    let with = |value: &str| format!("k,n,at,v\n1,10,2024-01-01 01:00,{value}\n");
    let join = |options: &str| format!("join s.csv t.csv --return v {options}");
    follow(&scratch, &join("--on 'n >= lo'"), "--type n=int", &with("a"));
    follow(&scratch, &join("--on k --on-multiple last --order-by lo"), "--type lo=int", &with("b"));
    follow(&scratch, &join("--on k"), "--on-multiple first", &with("a"));
    let between = join("--on 'n >= lo' 'n < hi' --type n=int");
    follow(&scratch, &between, "--null-bounds open", &with("a"));
    follow(&scratch, &between, "--null-bounds skip", &with(""));
    let cases = [
        ("--on at --type at=timestamp", "--timezone", "--timezone Europe/Oslo"),
        ("--on k --filter 'lo > k AND hi IS NULL'", "--type", "--type lo=int"),
    ];
    for (options, hint, added) in cases {
        follow_as(&scratch, &join(options), hint, &join(&format!("{options} {added}")), &with("a"));
    }
    let bad = "join bad.csv s.csv --on k --type k=int --return n";
    let rejecting = format!("{bad} --on-bad-row reject");
    follow_as(&scratch, bad, "--on-bad-row reject", &format!("{rejecting} --rejects r.csv"), "k,n\n");
    follow_as(&scratch, &rejecting, "--rejects FILE", &format!("{rejecting} --rejects r.csv"), "k,n\n");
    follow_as(
        &scratch,
        "join bad.csv bad.csv --on k -o o.db",
        "--output-format",
        "join bad.csv bad.csv --on k -o o.db --output-format csv",
        "",
    );

    scratch.python("pq.write_table(pa.table({'k': [True], 'v': ['a']}), 'truths.parquet'); pq.write_table(pa.table({'k': pa.array([1], pa.date32())}), 'days.parquet')");
    let unlike = "join days.parquet truths.parquet --on k";
    follow_as(&scratch, unlike, "one --type for the pair", &format!("{unlike} --type k=text"), "k,v\n1970-01-02,\n");
}

#[test]
fn about_keys_that_missed() {
    for (key, hint, added) in [
        ("a ", "--trim", ""),
        ("A", "--ignore-case", ""),
        ("A ", "--trim and --ignore-case", ""),
        ("07", "--type COL=int", "7"),
    ] {
        let plain = if added.is_empty() { "a" } else { added };
        let scratch = Scratch::with(&[("s.csv", &format!("k\n{key}\n")), ("t.csv", &format!("k,v\n{plain},hit\n"))]);
        let join = "join s.csv t.csv --on k --max-miss-rate 0";
        let options = hint.replace(" and", "").replace("COL", "k");
        follow_as(&scratch, join, hint, &format!("{join} {options}"), &format!("k,v\n{key},hit\n"));
    }
}

#[test]
fn about_caches() {
    let scratch = Scratch::with(&[("s.csv", "k,v\n1,a\n"), ("keys.csv", "k\n1\n")]);
    let inserted = "k,v,new_lookup_row\n1,a,1\n";
    follow_as(&scratch, "build s.csv --key k", "--cache NAME", "build s.csv --key k --cache built", "");
    follow_as(
        &scratch,
        "upsert s.csv --key k --persistent",
        "--cache NAME",
        "upsert s.csv --key k --persistent --cache c",
        inserted,
    );
    let replacing = "join keys.csv s.csv --on k --cache c";
    follow_as(&scratch, replacing, "cache:c", "join keys.csv cache:c --on k", "k,v\n1,a\n");
    follow(&scratch, replacing, "--discard-upserts", "k,v\n1,a\n");
    scratch.shell("truncate -s 12288 caches/c.dat").ok();
    follow(&scratch, &format!("{replacing} --discard-upserts"), "--recache", "k,v\n1,a\n");
    scratch.write("long.csv", format!("k\n{}\n", "1".repeat(600_000)));
    let long = "join long.csv s.csv --on k --when FALSE -o o.csv --threads 2 --memory";
    follow_as(&scratch, &format!("{long} 32MiB"), "--memory", &format!("{long} 128MiB"), "");
}

#[test]
fn about_databases() {
    for database in Database::each("hinted") {
        let (scratch, url) = (&database.scratch, &database.url);
        let bytes = if database.is_postgres { "bytea" } else { "BLOB" };
        database.execute(&format!(
            "CREATE TABLE t (k text, v text); INSERT INTO t VALUES ('a', 'hit'); CREATE TABLE b (k {bytes})"
        ));
        scratch.write("s.csv", "k\na\n");
        let (unnamed, hit) = (format!("join s.csv {url} --on k"), "k,v\na,hit\n");
        let join = format!("{unnamed} --lookup-table t");
        follow_as(scratch, &unnamed, "--lookup-table", &join, hit);
        follow(scratch, &format!("{join} --cache c"), "--max-age 6h", hit);
        follow_as(
            scratch,
            &format!("{join} --trim --mode uncached"),
            "--mode cached",
            &format!("{join} --trim --mode cached"),
            hit,
        );
        scratch.write("hex.csv", "k\ncafe\n");
        let unnamed = format!("join hex.csv hex.csv --on k -o {url}");
        follow_as(scratch, &unnamed, "--output-table", &format!("{unnamed} --output-table o"), "");
        follow(scratch, &format!("{unnamed} --output-table b"), "--source-type k=binary", "");
        let hexadecimal = if database.is_postgres { "encode(k, 'hex')" } else { "lower(hex(k))" };
        assert_eq!(database.rows(&format!("SELECT {hexadecimal} FROM b")), "cafe\n");
        if database.is_postgres {
            follow(
                scratch,
                &format!("upsert {url} --source-table b --key k --target {url} --target-table o"),
                "--source-type k=text",
                "k,new_lookup_row\n\\xcafe,1\n",
            );
        }
    }
    let database = Database::sqlite();
    database.execute(
        "CREATE TABLE blind (k TEXT COLLATE NOCASE); INSERT INTO blind VALUES ('A');
         CREATE TABLE u (k, zip); WITH RECURSIVE n(i) AS (SELECT 1 UNION SELECT i + 1 FROM n LIMIT 1500) INSERT INTO u SELECT i, i FROM n;
         INSERT INTO u VALUES ('a', '00501')",
    );
    let scratch = &database.scratch;
    scratch.write("s.csv", "k\na\n");
    follow(
        scratch,
        "upsert s.csv --key k --target sqlite:d.db --target-table blind",
        "--ignore-case",
        "k,new_lookup_row\na,0\n",
    );
    let join = "join s.csv sqlite:d.db --on k --mode cached";
    let mended = format!("{join} --lookup-sql 'SELECT k, CAST(zip AS TEXT) AS zip FROM u'");
    follow_as(scratch, &format!("{join} --lookup-table u"), "CAST(zip AS TEXT)", &mended, "k,zip\na,00501\n");
}
