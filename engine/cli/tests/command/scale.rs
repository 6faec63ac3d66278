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
