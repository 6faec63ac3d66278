//! Folders and globs as tables.

use crate::scratch::Scratch;

const PARTITIONED: &str = r#"
import datetime, subprocess, duckdb, polars as pl, pyarrow as pa, pyarrow.dataset as ds
places = ["Oslo", "a/b", "x=y", "50% off", "a+b c", "Zürich", "it's", "NULL", None]
table = pa.table({
    "n": range(90),
    "place": places * 10,
    "day": [datetime.date(2026, 1, 1 + n % 2) for n in range(90)],
    "v": [None if n % 7 == 0 else n / 4 for n in range(90)],
})
duckdb.sql("COPY (FROM \"table\") TO 'by-duckdb' (FORMAT parquet, PARTITION_BY (place, day))")
duckdb.sql("COPY (FROM \"table\") TO 'as-text' (FORMAT csv, COMPRESSION gzip, PARTITION_BY (place, day))")
pl.from_arrow(table).write_parquet("by-polars", partition_by=["place", "day"])
ds.write_dataset(table, "by-pyarrow", format="parquet", partitioning=["place", "day"], partitioning_flavor="hive")
columns = "n::int, place, day::date, v::double"
for folder in ["by-duckdb", "as-text", "by-polars", "by-pyarrow"]:
    open("job.toml", "w").write(f"source = '{folder}'\noutput = 'o.parquet'")
    subprocess.run(["lookaside", "run", "job.toml", "-q"], check=True)
    ours = duckdb.sql(f"SELECT {columns} FROM 'o.parquet' ORDER BY 1").fetchall()
    assert ours == duckdb.sql(f'SELECT {columns} FROM "table" ORDER BY 1').fetchall(), folder
    print(len(ours))
"#;

fn with_files(files: &[(&str, &str)]) -> Scratch {
    let scratch = Scratch::with(&[("t.csv", "k,v\na,1\nb,2\n")]);
    files.iter().for_each(|(name, text)| scratch.write(name, text));
    scratch
}

#[test]
fn partitioned_folders_give_back_the_rows_that_were_written() {
    assert_eq!(Scratch::with(&[("program.py", PARTITIONED)]).shell("python3 program.py").ok(), "90\n".repeat(4));
}

#[test]
fn files_come_in_name_order_with_their_columns_united_by_name() {
    let scratch = with_files(&[
        ("in/b.csv", "Extra;K\nx;b\n"),
        ("in/a.csv", "Daily report\nk,n\na,1\n"),
        ("in/c/deep.tsv", "n\tk\n3\tc\n"),
        ("in/empty.csv", ""),
        ("in/_old/a.csv", "k\nhidden\n"),
        ("in/.a.csv.swp", "k\nhidden\n"),
    ]);
    assert_eq!(
        scratch.run("join in t.csv --on k --filename-column file").ok(),
        "k,n,Extra,file,v\na,1,,in/a.csv,1\nb,,x,in/b.csv,2\nc,3,,in/c/deep.tsv,\n"
    );
    for (glob, keys) in [("in/*.csv", "a\nb\n"), ("i?/**/*.tsv", "c\n"), ("in/[c]", "c\n"), ("in/{a,z}.csv", "a\n")] {
        assert_eq!(scratch.run(&format!("join '{glob}' t.csv --on k --select k")).ok(), format!("k\n{keys}"));
    }
    scratch.run("join 'in/*.gz' t.csv --on k").says(1, &["in/*.gz", "no file"]);
    scratch.write("in/README.md", "About these files\n");
    scratch.run("join in t.csv --on k").says(2, &["in/README.md", "glob"]);
}

#[test]
fn types_are_widened_or_the_two_files_are_named() {
    let scratch = with_files(&[("j/1.jsonl", "{\"k\":\"a\",\"n\":null}\n"), ("j/2.json", "[{\"k\":\"b\",\"n\":2}]")]);
    scratch.python(
        "import os, datetime as d; os.mkdir('p')
         pq.write_table(pa.table({'k': ['a'], 'n': pa.array([1], 'int8'), 't': pa.array([d.date(2026, 1, 2)])}), 'p/1.parquet')
         pq.write_table(pa.table({'t': pa.array([d.datetime(2026, 1, 3, 4)]), 'n': [2**40], 'k': pa.array(['b']).dictionary_encode(), 'l': [[1]]}), 'p/2.parquet')",
    );
    let rows_of = |folder: &str| {
        scratch.run(&format!("join {folder} t.csv --on k --drop v -o o.parquet")).ok();
        scratch.python("print(*pq.read_table('o.parquet').to_pydict().values())")
    };
    assert_eq!(rows_of("j"), "['a', 'b'] [None, 2]\n");
    assert_eq!(
        rows_of("p"),
        "['a', 'b'] [1, 1099511627776] [datetime.datetime(2026, 1, 2, 0, 0), datetime.datetime(2026, 1, 3, 4, 0)] [None, [1]]\n"
    );
    scratch.write("j/3.jsonl", "{\"k\":\"c\",\"n\":\"three\"}\n");
    scratch.run("join j t.csv --on k").says(1, &["\"n\"", "j/2.json", "j/3.jsonl", "--source-type n=text"]);
    assert_eq!(rows_of("j --source-type n=text"), "['a', 'b', 'c'] [None, '2', 'three']\n");
}

#[test]
fn a_declared_column_is_not_rounded_by_widening() {
    let scratch = with_files(&[("in/_SUCCESS", "")]);
    scratch.python("for n in [2**53 + 1, 0.5]: pq.write_table(pa.table({'k': ['a'], 'n': [n]}), f'in/{n}.parquet')");
    assert_eq!(scratch.run("join in t.csv --on k --select n --source-type n=text").ok(), "n\n0.5\n9007199254740993\n");
}

#[test]
fn a_day_without_data_is_passed_over_and_a_file_without_its_header_is_named() {
    let scratch = with_files(&[("in/1.csv", "k,n\na,1\n"), ("in/2.csv", "\n"), ("in/3.csv", "\u{feff}")]);
    assert_eq!(scratch.shell("gzip < /dev/null > in/4.csv.gz; lookaside join in t.csv --on k").ok(), "k,n,v\na,1,1\n");
    scratch.run("join 'in/[234]*' t.csv --on k").says(1, &["no file"]);
    scratch.write("in/5.csv", "b,2\nc,3\n");
    scratch.run("join in t.csv --on k").says(1, &["in/5.csv", "none of the columns"]);
    scratch.run("join t.csv in --on k").says(1, &["in/5.csv", "none of the columns"]);
}

#[test]
fn a_bad_row_is_located_in_its_own_file() {
    let scratch = with_files(&[("in/1.csv", "k,n\na,1\n"), ("in/2.csv", "k,n\nb,2\nb,x\n")]);
    scratch.run("join in t.csv --on k --type n=int").says(1, &["in/2.csv, line 3"]);
    scratch.run("join in t.csv --on k --type n=int --on-bad-row reject --rejects r.csv --filename-column file").ok();
    assert!(scratch.read("r.csv").contains("b,x,in/2.csv,3,"));
}

#[test]
fn what_a_job_writes_into_its_folder_is_not_read_back() {
    let scratch = with_files(&[("in/a.csv", "k\na\nz\n")]);
    for _ in 0..2 {
        scratch.run("join in t.csv --on k -o in/out.csv --rejects in/missed.csv --stats in/stats.json").ok();
        assert_eq!(scratch.read("in/out.csv"), "k,v\na,1\nz,\n");
    }
}

#[test]
fn a_saved_cache_notices_a_file_that_is_added_changed_or_removed() {
    let scratch = with_files(&[("s.csv", "k\na\nb\n"), ("table/1.csv", "k,v\na,1\n")]);
    let steps = [
        ("true", "built", "a,1\nb,\n"),
        ("touch table/_SUCCESS", "reused", "a,1\nb,\n"),
        ("printf 'k,v\\nb,2\\n' > table/2.csv", "built", "a,1\nb,2\n"),
        ("printf 'k,v\\nb,3\\n' > table/2.csv", "built", "a,1\nb,3\n"),
        ("rm table/1.csv", "built", "a,\nb,3\n"),
    ];
    for (change, usage, rows) in steps {
        let outcome =
            scratch.shell(&format!("{change}; lookaside join s.csv table --on k --cache c")).says(0, &[usage]);
        assert_eq!(outcome.out, format!("k,v\n{rows}"));
    }
}

#[test]
fn ten_thousand_files_need_few_descriptors_and_little_memory() {
    let scratch = with_files(&[]);
    for file in 0..10_000 {
        scratch.write(&format!("in/day={}/{file:05}.csv", file / 1000), format!("k,n\na,{file}\n"));
    }
    let join = "ulimit -n 32; command time -o peak -f %M lookaside join in t.csv --on k --select n --memory 40MiB";
    assert_eq!(scratch.shell(join).ok(), (0..10_000).fold("n\n".to_owned(), |text, n| text + &format!("{n}\n")));
    assert!(scratch.read("peak").trim().parse::<usize>().unwrap() <= 40 << 10);
}

#[test]
fn a_json_array_reads_as_its_lines_do_and_an_arrow_stream_goes_through_a_pipe() {
    let scratch = with_files(&[]);
    scratch.python(
        r#"import json
        rows = [{'k': 'ab'[n % 2], 'text': '],[ "{,\\' * (n % 4), 'deep': {'list': [n, {'x': None}]}} for n in range(20000)]
        json.dump(rows, open('pretty.json', 'w'), indent=2); json.dump(rows, open('tight.json', 'w'))
        open('lines.json', 'w').write(''.join(json.dumps(row) + '\n' for row in rows))"#,
    );
    let join = |source: &str| scratch.run(&format!("join {source} t.csv --on k --select k,text,v")).ok();
    assert!(join("pretty.json") == join("lines.json") && join("tight.json") == join("lines.json"));
    scratch
        .shell("head -c 100000 tight.json > cut.json; lookaside join cut.json t.csv --on k")
        .says(1, &["ends before its array"]);
    let read = "import sys, pyarrow as pa; print(pa.ipc.open_stream(sys.stdin.buffer).read_all().num_rows)";
    let piped = format!(
        "lookaside join pretty.json t.csv --on k -o o.arrows; cat o.arrows | \
         lookaside join - t.csv --on k --source-format arrow-stream --output-format arrow-stream | python3 -c '{read}'"
    );
    assert_eq!(scratch.shell(&piped).ok(), "20000\n");
}
