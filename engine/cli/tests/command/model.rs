//! Random lookups and upserts against models that go a row at a time.

use std::collections::HashMap;

use fastrand::Rng;
use proptest::prelude::*;

use crate::scratch::{Scratch, rows};

fn pick<'a>(random: &mut Rng, choices: &[&'a str]) -> &'a str {
    choices[random.usize(..choices.len())]
}

/// Half of these leave the choice of store to the engine, as a user does.
fn tuning(random: &mut Rng) -> String {
    if random.bool() {
        return pick(random, &["", "", "--probe batch", "--threads 1", "--memory 32MiB"]).into();
    }
    let choices: [&[&str]; 8] = [
        &["--build bulk", "--build insert"],
        &["--probe auto", "--probe row", "--probe batch", "--probe spill"],
        &["--io auto", "--io pread", "--io pread --queue-depth 3"],
        &["--page-size 4KiB", "--page-size 4KiB", "--page-size 16KiB", "--page-size 64KiB"],
        &["", "--index-cache 8KiB --data-cache 12KiB"],
        &["--eviction s3-fifo", "--eviction sieve", "--eviction clock", "--eviction lru"],
        &["--threads 1", "--threads 3 --memory 40MiB", "--memory 32MiB"],
        &["--page-cache auto", "--page-cache use"],
    ];
    choices.map(|choices| pick(random, choices)).join(" ")
}

/// One of the spellings of a value, whose order is that of the numbers.
fn spelled(random: &mut Rng, kind: &str, value: Option<i32>) -> String {
    let Some(value) = value else { return String::new() };
    match kind {
        "int" => format!("{:01$}", value - 20, random.usize(..5)),
        "decimal" | "float" => format!("{:.1$}", f64::from(value - 20) / 4.0, random.usize(2..5)),
        "date" => format!("{}-03-01", 1950 + value),
        "timestamp" => format!("2024-03-01{}08:00:00.{value:09}", pick(random, &["T", " "])),
        "long" => format!("{}{value:03}", "k".repeat(700)),
        _ => format!("k{value:03}"),
    }
}

type Row = [Option<i32>; 4];

fn holds(operator: &str, source: Option<i32>, lookup: Option<i32>, nulls_match: bool, open: bool) -> bool {
    match (source, operator, lookup) {
        (None, "=", None) => nulls_match,
        (None, ..) | (_, "=" | "!=", None) => false,
        (.., None) => open,
        (a, _, b) => operator.contains(['<', '=', '>'][(a.cmp(&b) as i32 + 1) as usize]) != (operator == "!="),
    }
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 300, rng_seed: proptest::test_runner::RngSeed::Fixed(1), failure_persistence: None, max_shrink_iters: 0, ..Default::default() })]

    #[test]
    fn a_join_agrees_with_nested_loops(seed: u64) {
        let (random, scratch) = (&mut Rng::with_seed(seed), Scratch::new());
        let kinds = [(); 4].map(|()| pick(random, &["int", "decimal", "float", "date", "timestamp", "text", "long"]));
        let mut table = |name, prefix: &str, most| {
            let (spread, count) = (random.i32(2..40), random.usize(..most));
            let values: Vec<Row> = (0..count).map(|_| [(); 4].map(|()| (random.u8(..12) > 0).then(|| random.i32(..spread).rem_euclid(spread)))).collect();
            let header = format!("{prefix}0,{prefix}1,{prefix}2,{prefix}3,{prefix}n,{prefix}pad");
            scratch.write_rows(name, &header, count, |row| {
                let cells = [0, 1, 2, 3].map(|column| spelled(random, kinds[column], values[row][column]));
                format!("{},{row},{}", cells.join(","), "p".repeat(if row % 50 == 7 { 9000 } else { 1 }))
            });
            values
        };
        let (source, lookup) = (table("s.csv", "s", 120), table("t.csv", "t", 700));
        let operators: Vec<_> = (0..random.usize(1..4)).map(|_| pick(random, &["=", "=", "=", "!=", "<", "<=", ">", ">="])).collect();
        let (policy, drops, nulls_match, open, ordered) = (pick(random, &["first", "last", "all", "error"]), random.bool(), random.bool(), random.bool(), random.bool());
        let mut arguments = format!("join s.csv t.csv --return tn,tpad --on-multiple {policy} --null-bounds {} {}", if open { "open" } else { "skip" }, tuning(random));
        for (column, kind) in kinds.iter().enumerate() {
            arguments += &format!(" --type t{column}={}", kind.replace("long", "text"));
            arguments.extend(operators.get(column).map(|operator| format!(" --on 's{column} {operator} t{column}'")));
        }
        let flags = [(drops, " --on-miss drop"), (nulls_match, " --nulls-match"), (ordered, " --order-by t3"), (random.bool(), " --cache c")];
        arguments.extend(flags.iter().filter(|flag| flag.0).map(|flag| flag.1));

        let (mut expected, mut is_ambiguous) = (Vec::new(), false);
        for (number, row) in source.iter().enumerate() {
            let is_match = |&candidate: &usize| operators.iter().zip(0..).all(|(operator, column)| holds(operator, row[column], lookup[candidate][column], nulls_match, open));
            let mut matches: Vec<_> = (0..lookup.len()).filter(is_match).collect();
            matches.sort_by_key(|&candidate| {
                let ranges = operators.iter().zip(lookup[candidate]).filter(|(operator, _)| operator.contains(['<', '>']));
                let bounds: Vec<_> = ranges.map(|(operator, bound)| bound.unwrap_or(if operator.contains('<') { 99 } else { -1 })).collect();
                (bounds, ordered.then(|| lookup[candidate][3].unwrap_or(if policy == "last" { -1 } else { 99 })))
            });
            is_ambiguous |= policy == "error" && matches.len() > 1;
            let chosen = match policy {
                "first" => Vec::from_iter(matches.first()),
                "last" => Vec::from_iter(matches.last()),
                _ => Vec::from_iter(&matches),
            };
            expected.extend(chosen.iter().map(|candidate| format!("{number} {candidate}")));
            expected.extend((chosen.is_empty() && !drops).then(|| format!("{number} ")));
        }
        println!("{arguments}");
        if is_ambiguous {
            scratch.run(&arguments).says(1, &["--on-multiple"]);
        } else {
            prop_assert_eq!(rows(&scratch.run(&arguments).ok()).iter().map(|row| format!("{} {}", row[4], row[6])).collect::<Vec<_>>(), expected);
        }
    }

    #[test]
    fn upserts_agree_with_a_map(seed: u64) {
        let (random, scratch) = (&mut Rng::with_seed(seed), Scratch::new());
        let (mut cache, long) = (HashMap::<String, (usize, [String; 2])>::new(), "x".repeat(5000));
        for _ in 0..2 {
            let (action, ignores, keeps) = (pick(random, &["insert-or-update", "insert-or-update", "insert-only", "update-only"]), random.bool(), random.bool());
            let mut expected = Vec::new();
            scratch.write_rows("s.csv", "k,a,b", random.usize(..400), |_| {
                let (key, given) = (random.u8(..90).to_string(), [(); 2].map(|()| pick(random, &["", "1", "22", "22", &long, &long[..300]]).to_owned()));
                let (next, old) = (cache.len() + 1, cache.get(&key).cloned());
                let new = [given[0].clone(), old.as_ref().filter(|_| keeps && given[1].is_empty()).map_or(&given[1], |old| &old.1[1]).clone()];
                let change = match &old {
                    None => usize::from(action != "update-only"),
                    Some((_, old)) => 2 * usize::from(action != "insert-only" && (old[1] != new[1] || (!ignores && old[0] != new[0]))),
                };
                if change > 0 {
                    cache.insert(key.clone(), (old.as_ref().map_or(next, |old| old.0), new));
                }
                let sequence = cache.get(&key).map_or(String::new(), |row| row.0.to_string());
                expected.push([&[sequence, change.to_string()][..], &old.unwrap_or_default().1].concat());
                format!("{key},{}", given.join(","))
            });
            let flags = format!("{} {}", if ignores { "--ignore-changes a" } else { "" }, if keeps { "--keep-on-null b" } else { "" });
            let output = scratch.run(&format!("upsert s.csv --key k --cache c --sequence sk --old-values --action {action} {flags} {}", tuning(random))).ok();
            prop_assert!(rows(&output).iter().map(|row| &row[3..]).eq(&expected));
        }
    }
}

/// The table's rows are wide, so that it outgrows the lower limit while nested loops are still quick.
#[test]
fn hashed_and_partitioned_stores_agree_with_nested_loops() {
    for seed in 0..8 {
        let (random, scratch) = (&mut Rng::with_seed(seed), Scratch::new());
        let kinds = [(); 2].map(|()| pick(random, &["int", "decimal", "float", "date", "timestamp", "text", "long"]));
        let mut table = |name, header, count, padding: usize| {
            let mut values: Vec<_> =
                (0..count).map(|_| [(); 2].map(|()| (random.u8(..30) > 0).then(|| random.i32(0..90)))).collect();
            // Rows that start in order would go straight into a tree.
            values[..2].copy_from_slice(&[[Some(1); 2], [Some(0); 2]]);
            scratch.write_rows(name, header, count, |row| {
                let [a, b] = [0, 1].map(|column| spelled(random, kinds[column], values[row][column]));
                format!("{a},{b},{row},{}", "p".repeat(padding))
            });
            values
        };
        let source = table("s.csv", "a,b,sn,spad", 600, 1);
        let lookup = table("t.csv", "a,b,tn,tpad", 12_000, 4000);
        let policy = ["first", "last", "all", "all"][seed as usize % 4];
        let nulls_match = random.bool();
        let mut expected = Vec::new();
        for (number, row) in source.iter().enumerate() {
            let is_match = |&other: &usize| {
                (0..2).all(|column| holds("=", row[column], lookup[other][column], nulls_match, false))
            };
            let mut matches: Vec<_> = (0..lookup.len()).filter(is_match).map(|other| other.to_string()).collect();
            match policy {
                _ if matches.is_empty() => matches.push(String::new()),
                "first" => matches.truncate(1),
                "last" => matches = matches.split_off(matches.len() - 1),
                _ => {}
            }
            expected.extend(matches.iter().map(|other| format!("{number} {other}")));
        }
        let [a, b] = kinds.map(|kind| kind.replace("long", "text"));
        let flag = if nulls_match { "--nulls-match" } else { "" };
        let join =
            format!("join s.csv t.csv --on a b --type a={a} --type b={b} --on-multiple {policy} {flag} -o o.csv");
        for (limit, probe) in [("", "batch"), ("--memory 64MiB", "spill")] {
            let stats = scratch.stats(&format!("{join} {limit}"));
            let own = &stats["lookups"][0];
            assert!(own["hashed"] == true && own["probe"] == probe, "seed {seed}: {own}");
            let found: Vec<_> =
                rows(&scratch.read("o.csv")).iter().map(|row| format!("{} {}", row[2], row[4])).collect();
            assert!(found == expected, "seed {seed}: {join} {limit}");
        }
    }
}
