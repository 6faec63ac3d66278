//! Tables several times the memory. `scripts/peers` checks the same at ten million rows.

use crate::scratch::Scratch;

fn number(stats: &serde_json::Value, pointer: &str) -> u64 {
    stats.pointer(pointer).unwrap().as_u64().unwrap()
}

#[test]
fn the_least_memory_gives_the_same_bytes_and_is_kept_to() {
    let (scratch, mut random) = (Scratch::new(), fastrand::Rng::with_seed(1));
    for (prefix, rows) in [(String::new(), 900_000), ("https://example.org/catalogue/".repeat(5), 300_000)] {
        scratch.write_rows("t.csv", "k,v", rows, |row| {
            format!("{prefix}{},\"a \"\"quoted\"\", value {row:050}\"", row * 7919 % rows)
        });
        scratch.write_rows("s.csv", "k,n", rows, |row| {
            format!("{prefix}{},{row}", (random.f64().powi(1 + row as i32 % 2 * 8) * 1.1 * rows as f64) as u64)
        });
        assert_eq!(number(&scratch.stats("join s.csv t.csv --on k -o roomy.csv"), "/io/write_bytes"), 0);
        for probe in ["auto", "spill"] {
            let stats = scratch.stats(&format!("join s.csv t.csv --on k -o tight.csv --memory 32MiB --probe {probe}"));
            assert!(
                number(&stats, "/peak_rss_bytes") <= 32 << 20 && number(&stats, "/io/read_bytes") > 64 << 20,
                "{probe} {}",
                stats["peak_rss_bytes"]
            );
            scratch.shell("cmp roomy.csv tight.csv").ok();
        }
    }
}

#[test]
fn a_partitioned_table_gives_the_bytes_that_a_tree_gives_inside_the_limit() {
    let scratch = Scratch::new();
    // One key in a hundred comes three times, and one has more rows than an answer may hold.
    let key = |row: usize| {
        if row % 1000 == 7 { 7 } else { row * 7919 % 700_000 / if row.is_multiple_of(100) { 300 } else { 1 } }
    };
    scratch.write_rows("t.csv", "k,v", 700_000, |row| format!("{},{row:0120}", key(row)));
    scratch.write_rows("s.csv", "n,k", 300_000, |row| format!("{row},{}", row * 31 % 800_000));
    scratch.write_rows("common.csv", "n,k", 30_000, |row| format!("{row},{}", row * 7));
    for (source, options) in [("s", "last --when \"n % 9 > 0\" --rejects r.csv"), ("common", "all")] {
        let join = format!("join {source}.csv t.csv --on k --threads 2 --on-multiple {options}");
        scratch.shell(&format!("touch r.csv; lookaside {join} --build bulk -o tree.csv; cp r.csv tree-r.csv")).ok();
        for (memory, probe) in [(64, "spill"), (400, "batch")] {
            let stats = scratch.stats(&format!("{join} --memory {memory}MiB -o o.csv"));
            assert_eq!((&stats["lookups"][0]["hashed"], &stats["lookups"][0]["probe"]), (&true.into(), &probe.into()));
            assert!(number(&stats, "/peak_rss_bytes") <= memory << 20, "{options} {}", stats["peak_rss_bytes"]);
            scratch.shell("cmp tree.csv o.csv; cmp tree-r.csv r.csv").ok();
        }
    }
    let small = scratch.stats("join s.csv t.csv --on k --on-multiple last --filter 'k < 5000' --memory 56MiB -o o.csv");
    assert_eq!(small["lookups"][0]["probe"], "batch");
    scratch.write_rows(
        "s.csv",
        "k",
        1000,
        |row| if row < 900 { format!("none{}", row % 3) } else { format!("{row}01 ") },
    );
    scratch.run("join s.csv t.csv --on k --memory 64MiB -o o.csv").says(0, &["--trim"]);
}

#[test]
fn one_key_with_five_million_matches_stays_inside_the_limit() {
    let scratch = Scratch::with(&[("s.csv", "k\n1\n")]);
    scratch.shell("(echo k,v; seq -f 1,%.0f 5000000) > t.csv").ok();
    assert!(
        number(&scratch.stats("join s.csv t.csv --on k --on-multiple all --memory 32MiB -o o.csv"), "/peak_rss_bytes")
            <= 32 << 20
    );
    scratch.shell("cmp t.csv o.csv").ok();
}

#[test]
fn a_long_source_row_with_many_matches_and_many_unnamed_columns_stay_inside_the_limit() {
    let scratch = Scratch::with(&[
        ("s.csv", &format!("k,long\n1,{}\n", "x".repeat(100_000))),
        ("wide.csv", &format!("k{0}\n1{0}\n", ",".repeat(16_000))),
    ]);
    scratch.write_rows("t.csv", "k,v", 3000, |row| format!("1,{row}"));
    for table in ["t.csv", "wide.csv"] {
        let stats = scratch.stats(&format!("join s.csv {table} --on k --on-multiple all --memory 64MiB -o /dev/null"));
        assert!(number(&stats, "/peak_rss_bytes") <= 64 << 20, "{table} {}", stats["peak_rss_bytes"]);
    }
}

#[test]
fn columnar_files_with_long_values_stay_inside_the_limit_or_are_refused() {
    use arrow_array::{ArrayRef, RecordBatch, StringArray};
    use parquet::file::properties::{EnabledStatistics, WriterProperties};

    let scratch = Scratch::with(&[("t.csv", "k,v\n1,a\n")]);
    let column = |value: &dyn Fn(usize) -> String| {
        std::sync::Arc::new(StringArray::from_iter_values((0..1000).map(value))) as ArrayRef
    };
    let table = |distinct: usize| {
        let long = column(&|row| format!("{:06}", row % distinct).repeat(20_000));
        RecordBatch::try_from_iter([("k", column(&|row| row.to_string())), ("long", long)]).unwrap()
    };
    let plain =
        || WriterProperties::builder().set_statistics_enabled(EnabledStatistics::None).set_dictionary_enabled(false);
    for (name, distinct, properties) in [
        ("one-page", 1000, plain().set_data_page_size_limit(1 << 30)),
        ("small-pages", 1000, plain().set_write_batch_size(4)),
        ("dictionary", 2, plain().set_dictionary_enabled(true)),
        (
            "prefixes",
            1,
            plain().set_encoding(parquet::basic::Encoding::DELTA_BYTE_ARRAY).set_data_page_size_limit(1 << 30),
        ),
    ] {
        let (batch, file) = (table(distinct), std::fs::File::create(scratch.path(&format!("{name}.parquet"))).unwrap());
        let mut writer = parquet::arrow::ArrowWriter::try_new(file, batch.schema(), Some(properties.build())).unwrap();
        writer.write(&batch).and_then(|()| writer.close()).unwrap();
    }
    let (batch, file) = (table(1), std::fs::File::create(scratch.path("packed.arrow")).unwrap());
    let options =
        arrow_ipc::writer::IpcWriteOptions::default().try_with_compression(Some(arrow_ipc::CompressionType::ZSTD));
    let mut writer =
        arrow_ipc::writer::StreamWriter::try_new_with_options(file, &batch.schema(), options.unwrap()).unwrap();
    writer.write(&batch).and_then(|()| writer.finish()).unwrap();

    let options = "--on k --memory 64MiB -o /dev/null";
    scratch.run(&format!("join one-page.parquet t.csv {options}")).says(2, &["smaller pages"]);
    scratch.run(&format!("join packed.arrow t.csv {options}")).says(2, &["smaller batches"]);
    scratch
        .shell(&format!("lookaside join - t.csv --source-format arrow {options} < <(cat packed.arrow)"))
        .says(1, &["smaller batches"]);
    for tables in [
        "small-pages.parquet t.csv",
        "dictionary.parquet t.csv",
        "prefixes.parquet t.csv",
        "t.csv one-page.parquet --return k=j",
    ] {
        let peak = number(&scratch.stats(&format!("join {tables} {options}")), "/peak_rss_bytes");
        assert!(peak <= 64 << 20, "{tables} {peak}");
    }
}

#[test]
fn a_sweep_reads_long_rows_once() {
    let scratch = Scratch::new();
    scratch.write_rows("t.csv", "k,v", 60_000, |row| format!("{row},{row:0600}"));
    scratch.write_rows("s.csv", "k", 120_000, |row| (row * 7919 % 60_000).to_string());
    let stats = scratch.stats("join s.csv t.csv --on k --memory 40MiB --probe spill -o tight.csv");
    assert!(number(&stats, "/lookups/0/data/misses") * 4096 < 2 * number(&stats, "/lookups/0/data/bytes"), "{stats}");
    scratch.shell("lookaside join s.csv t.csv --on k | cmp - tight.csv").ok();
}

#[test]
fn long_rows_that_many_threads_merge_leave_the_merge_its_memory() {
    let scratch = Scratch::with(&[("s.csv", "k\n1\n")]);
    scratch.write_rows("t.csv", "k,v", 2400, |row| format!("{row},{}", "x".repeat(33_000 + row * 7919 % 32_000)));
    let stats = scratch.stats("join s.csv t.csv --on k --memory 80MiB --threads 8 -o /dev/null");
    assert!(number(&stats, "/peak_rss_bytes") <= 80 << 20, "{}", stats["peak_rss_bytes"]);
}

#[test]
fn every_io_path_gives_the_same_bytes_inside_the_limit_or_says_that_it_cannot_be_had() {
    let scratch = Scratch::new();
    scratch.write_rows("t.csv", "k,v", 300_000, |row| format!("{},{row:0200}", row * 7919 % 300_000));
    scratch.write_rows("s.csv", "k", 30_000, |row| (row * 31 % 330_000).to_string());
    scratch.run("join s.csv t.csv --on k -o right.csv").ok();
    let rings =
        ["buffers", "files", "sqpoll", "defer-taskrun", "buffers,files,defer-taskrun", "iopoll --page-cache bypass"];
    let paths = ["--io mmap".into(), "--io mmap --queue-depth 8".into()];
    for path in rings.map(|ring| format!("--ring {ring}")).into_iter().chain(paths) {
        let join = format!(
            "join s.csv t.csv --on k -o o.csv --memory 56MiB --threads 2 --probe batch {path} --stats stats.json"
        );
        let outcome = scratch.run(&join);
        if outcome.code != Some(0) {
            outcome.says(2, &["not available here"]);
            continue;
        }
        let stats = scratch.read("stats.json").parse().unwrap();
        assert!(number(&stats, "/peak_rss_bytes") <= 56 << 20 && number(&stats, "/io/reads") > 1000, "{path}");
        scratch.shell("cmp right.csv o.csv").ok();
    }
    scratch.run("join s.csv t.csv --on k --io pread --ring files").says(2, &["--ring"]);
    scratch.run("join s.csv t.csv --on k --io mmap --page-cache bypass").says(2, &["cannot bypass"]);
}
