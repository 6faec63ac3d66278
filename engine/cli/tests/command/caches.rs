use std::os::unix::fs::PermissionsExt;

use crate::scratch::Scratch;

const JOIN: &str = "join s.csv t.csv --on k --cache c";

fn tables(rows: usize) -> Scratch {
    let scratch = Scratch::new();
    scratch.write_rows("t.csv", "k,v,w", rows, |row| format!("{row},old{row},w"));
    scratch.write_rows("s.csv", "k", rows, |row| (row * 7 % rows).to_string());
    scratch
}

#[test]
fn a_cache_is_reused_until_its_table_or_definition_changes() {
    let scratch = tables(3);
    scratch.run("build t.csv --cache c --key k").ok();
    assert_eq!(scratch.run(&format!("{JOIN} --return w")).says(0, &["reused"]).out, "k,w\n0,w\n1,w\n2,w\n");
    scratch.shell("cp -p t.csv before; sed s/old/new/ before > t.csv; touch -r before t.csv").ok();
    assert!(scratch.run(&format!("{JOIN} --return v")).says(0, &["the table changed"]).out.contains("new1"));
    scratch.run(JOIN).says(0, &["lacked the column \"w\""]);
    scratch.run(&format!("{JOIN} --recache")).says(0, &["--recache"]);
    scratch.run(&format!("{JOIN} --type k=int")).says(0, &["key changed"]);
    assert_eq!(scratch.run("get c 002").ok(), "k,v,w\n2,new2,w\n");
    assert_eq!(
        scratch.run("join s.csv cache:c --on k").says(0, &["reused", "old"]).out,
        scratch.run("join s.csv t.csv --on k").ok()
    );
    assert_eq!(scratch.run("join t.csv cache:c --on v --return k").ok().lines().last(), Some("2,new2,w,2"));
    ["built", "reused"]
        .iter()
        .for_each(|word| drop(scratch.run("join s.csv t.csv --on k --persistent").says(0, &[word])));
    assert_eq!(scratch.run("cache list").ok().lines().count(), 2);
}

#[test]
fn upserted_rows_are_not_lost_by_accident() {
    let scratch = tables(3);
    scratch.run("upsert t.csv --key k --cache c").ok();
    for careless in
        [JOIN, "cache remove c", "build t.csv --cache c --key k --recache", "upsert t.csv --key k --cache c --recache"]
    {
        scratch.run(careless).says(2, &["--discard-upserts"]);
    }
    ["s.csv --key k", "t.csv --key v", "t.csv --key k --trim", "t.csv --key k --sequence n"]
        .iter()
        .for_each(|other| drop(scratch.run(&format!("upsert {other} --cache c")).says(2, &["cache"])));
    scratch.run("upsert <(echo k,v,w; echo 9,a,b) --key k --cache c > /dev/full").says(1, &["space"]);
    scratch.run("join s.csv cache:c --on k").says(0, &["3 hits", "3 rows reused"]);
    scratch.run("upsert t.csv --key w --from t.csv").says(1, &["duplicate"]);
    scratch.run("cache remove c --discard-upserts").ok();
    assert!(scratch.names("caches").is_empty());
}

#[test]
fn caches_stay_in_their_folder_and_are_private() {
    let scratch = tables(3);
    ["../x", "/tmp/x", "..", "''"]
        .iter()
        .for_each(|name| drop(scratch.run(&format!("build t.csv --key k --cache {name}")).says(2, &["name"])));
    scratch.run(JOIN).ok();
    assert!(
        ["caches", "caches/c.idx", "caches/c.dat"].iter().all(|name| scratch
            .path(name)
            .metadata()
            .unwrap()
            .permissions()
            .mode()
            & 0o077
            == 0)
    );
}

#[test]
fn damage_gives_an_error_or_the_right_answer_and_verify_finds_it() {
    let (scratch, mut random) = (tables(3000), fastrand::Rng::with_seed(1));
    let right = scratch.run(JOIN).ok();
    for name in ["caches/c.idx", "caches/c.dat"] {
        let whole = std::fs::read(scratch.path(name)).unwrap();
        for page in 0..whole.len() / 4096 {
            let mut flipped = whole.clone();
            flipped[page * 4096 + random.usize(..4096)] ^= 1 << random.u8(..8);
            for damaged in [&flipped[..], &whole[..page * 4096 + 100]] {
                scratch.write(name, damaged);
                let outcome = scratch.run("join s.csv cache:c --on k");
                assert!(
                    if outcome.code == Some(0) { outcome.out == right } else { outcome.err.contains(name) },
                    "{}",
                    outcome.err
                );
                // The first three pages are copies of the meta page, or unused.
                if page >= 3 {
                    scratch.run("cache verify c").says(1, &[name]);
                }
            }
        }
        scratch.write(name, whole);
    }
    scratch
        .shell("sed -i s/old/new/ t.csv; lookaside build t.csv --cache d --key k; cp caches/d.dat caches/c.dat")
        .ok();
    scratch.run("get c 1").says(1, &["c.dat"]);
    scratch.run(&format!("{JOIN} --recache --discard-upserts")).ok();
}

#[test]
fn eight_processes_build_a_missing_cache_once_and_readers_see_whole_versions() {
    let scratch = tables(100_000);
    scratch.shell(&format!("for i in 1 2 3 4 5 6 7 8; do lookaside {JOIN} -o out$i 2> err$i & done; wait")).ok();
    assert_eq!((1..=8).filter(|at| scratch.read(&format!("err{at}")).contains("rows built")).count(), 1);
    assert!((2..=8).all(|at| scratch.read(&format!("out{at}")) == scratch.read("out1")));
    // The reader has its snapshot, and a tiny pool, while the cache is replaced three times.
    let slow = "(head -n 30000 s.csv; for i in 1 2 3; do sed s/old/new$i/ t.csv > u.csv; lookaside build u.csv --cache c --key k; done; tail -n +30001 s.csv)";
    assert!(
        scratch
            .shell(&format!(
                "{slow} | lookaside join - cache:c --on k --index-cache 8KiB --data-cache 8KiB --probe batch"
            ))
            .ok()
            == scratch.read("out1")
    );
    assert_eq!(scratch.run("get c 5").ok(), "k,v,w\n5,new35,w\n");
    assert!(scratch.stats("get c 5")["io"]["read_bytes"].as_u64().unwrap() <= 20 * 4096);
}

#[test]
fn a_hundred_rounds_of_updates_leave_at_most_three_times_a_fresh_build() {
    let (scratch, mut random) = (tables(20_000), fastrand::Rng::with_seed(1));
    for round in 0..100 {
        scratch.write_rows("u.csv", "k,v,w", 2000, |_| {
            format!("{},{},{round}", random.u32(..20_000), "v".repeat(random.usize(4..14)))
        });
        scratch.run("upsert u.csv --key k --from t.csv --cache c").ok();
    }
    scratch.run("build cache:c --key k --cache fresh").ok();
    let bytes = |name| {
        ["idx", "dat"]
            .iter()
            .map(|ending| scratch.path(&format!("caches/{name}.{ending}")).metadata().unwrap().len())
            .sum::<u64>()
    };
    assert!(bytes("c") <= 3 * bytes("fresh"), "{} against {}", bytes("c"), bytes("fresh"));
}

#[test]
fn caches_of_format_one_open_whole_and_other_files_are_left_alone() {
    let (scratch, fixtures) = (Scratch::new(), concat!(env!("CARGO_MANIFEST_DIR"), "/tests/format-1"));
    scratch.shell(&format!("cp -r {fixtures} caches; mv caches/*.jsonl .")).ok();
    for name in ["static", "dynamic"] {
        scratch.run(&format!("cache verify {name}")).ok();
        let key = |line: &str| format!("{}\n", line.parse::<serde_json::Value>().unwrap()["k"].as_str().unwrap());
        scratch.write(
            "keys.csv",
            scratch.read(&format!("{name}.jsonl")).lines().map(key).fold("k\n".to_owned(), |all, key| all + &key),
        );
        assert!(
            scratch.run(&format!("join keys.csv cache:{name} --on k --output-format jsonl")).says(0, &["reused"]).out
                == scratch.read(&format!("{name}.jsonl"))
        );
    }
    assert!(
        scratch
            .run("upsert <(echo k,v; echo 999,x) --key k --type k=int --sequence sk --cache dynamic")
            .ok()
            .ends_with("999,x,301,1\n")
    );
    let mut page = std::fs::read(scratch.path("caches/static.idx")).unwrap()[..4092].to_vec();
    page[8] = 3;
    page.extend(crc32fast::hash(&page).to_le_bytes());
    for (contents, word) in [(page.repeat(3), "format 3"), (b"somebody's index".to_vec(), "not a Lookaside cache")] {
        scratch.write("caches/static.idx", &contents);
        for command in [
            "get static 1",
            "build keys.csv --key k --cache static --recache --discard-upserts",
            "cache remove static --discard-upserts",
        ] {
            scratch.run(command).says(1, &["static.idx", word]);
        }
        assert!(std::fs::read(scratch.path("caches/static.idx")).unwrap() == contents);
    }
}

/// This cache was saved when a UUID, bytes and a time of day were keys by their text.
#[test]
fn a_dynamic_cache_whose_key_is_now_read_more_exactly_keeps_its_rows() {
    let (scratch, fixtures) = (Scratch::new(), concat!(env!("CARGO_MANIFEST_DIR"), "/tests/format-1"));
    scratch.shell(&format!("cp -r {fixtures} caches")).ok();
    scratch.python(
        "import datetime, uuid
         ids = pa.array([uuid.UUID(int=n).bytes for n in (2, 3)], pa.uuid())
         pq.write_table(pa.table({'k': ids, 'b': [b'\\2', b'\\3'], 't': [datetime.time(10, 0, 0, 500000)] * 2, 'v': ['b', 'c']}), 's.parquet')",
    );
    let first = || scratch.run("get kinds 00000000-0000-0000-0000-000000000001 01 10:00:00.500").ok();
    let before = first();
    let output = scratch.run("upsert s.parquet --key k b t --sequence sk --cache kinds").ok();
    assert_eq!(Vec::from_iter(output.lines().skip(1).map(|line| &line[line.len() - 5..])), ["b,2,0", "c,3,1"]);
    assert!(before.ends_with(",a\n") && first() == before);
    scratch.run("cache remove kinds").says(2, &["--discard-upserts"]);
}
