//! Dimensions in caches and targets: what a change costs, and what is kept.

use crate::database::Database;
use crate::scratch::Scratch;

const HISTORY: &str = "--key id --columns name,city --history city --effective day --sequence sk";

#[test]
fn a_target_keeps_its_own_end_flags_and_defaults() {
    for database in Database::each("conventions") {
        database.execute(
            "CREATE TABLE t (sk integer PRIMARY KEY, id integer, name text, city text, since date, until date,
               now char(1), loaded_by text DEFAULT 'etl');
             CREATE UNIQUE INDEX one_current ON t (id) WHERE now = 'Y';
             INSERT INTO t VALUES (7, 1, 'Ada', 'Oslo', '2020-01-01', '9999-12-31', 'Y', 'hand')",
        );
        database.scratch.write("s.csv", "id,name,city,day\n1,Ada L,Rome,2026-02-01\n");
        let upsert = format!(
            "upsert s.csv {HISTORY} --valid-from since --valid-to until --current-flag now --target DB --target-table t"
        );
        database.run(&upsert).says(2, &["9999-12-31", "--open-end"]);
        database.run(&format!("{upsert} --open-end 9999-12-31")).says(0, &["1 new version"]);
        assert_eq!(
            database.rows("SELECT sk || '', name, city, since || '', until || '', now, loaded_by FROM t ORDER BY sk"),
            "7|Ada L|Oslo|2020-01-01|2026-02-01|N|hand\n8|Ada L|Rome|2026-02-01|9999-12-31|Y|etl\n"
        );
    }
}

#[test]
fn a_few_changes_read_only_their_own_keys() {
    for database in Database::each("keyed") {
        let scratch = &database.scratch;
        let upsert =
            "upsert s.csv --key id --columns v --delete-when \"op = 'D'\" --sequence sk --target DB --target-table t";
        let read = |more: &str| {
            let stats = scratch.stats(&format!("{upsert} -o o.csv {more}").replace("DB", &database.url));
            stats["lookups"][0]["entries"].as_u64().unwrap()
        };
        scratch.write_rows("s.csv", "id,v,op", 5000, |row| format!("k{row},old,U"));
        read("");
        database.execute("ANALYZE");
        scratch.write("s.csv", "id,v,op\nk1,new,U\nk2,,D\nfresh,new,U\nk2,back,U\nk3,,D\nk3,,D\n");
        assert_eq!(read(""), 4);
        assert_eq!(
            scratch.read("o.csv"),
            "id,v,op,sk,new_lookup_row\nk1,new,U,2,2\nk2,,D,3,4\nfresh,new,U,5001,1\nk2,back,U,5002,1\nk3,,D,4,4\nk3,,D,,0\n"
        );
        let changed = "SELECT sk || '', id, v FROM t WHERE v <> 'old' OR id = 'k3' ORDER BY sk";
        assert_eq!(database.rows(changed), "2|k1|new\n5001|fresh|new\n5002|k2|back\n");
        assert_eq!(read("--ignore-case"), 5000);
    }
}

#[test]
fn a_key_that_a_target_has_twice_is_found_when_it_is_asked_for() {
    let database = Database::sqlite();
    database.execute(
        "CREATE TABLE t (id INTEGER, v TEXT); CREATE INDEX by_id ON t (id); INSERT INTO t VALUES (5, 'again');
         WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < 5000) INSERT INTO t SELECT i, 'v' FROM n",
    );
    database.scratch.write("s.csv", "id,v\n5,new\n");
    database.run("upsert s.csv --key id --target DB --target-table t").says(1, &["duplicate keys", "\"5\""]);
}

#[test]
fn deletes_and_shrinking_values_give_their_space_back() {
    let (scratch, mut random) = (Scratch::new(), fastrand::Rng::with_seed(1));
    let file_bytes = || ["idx", "dat"].map(|own| scratch.path(&format!("caches/c.{own}")).metadata().unwrap().len());
    let load = |more: &str| {
        scratch.run(&format!("upsert s.csv --key k --cache c -o o.csv {more}")).ok();
        scratch.run("cache verify c").ok();
        file_bytes().iter().sum::<u64>() as f64 / scratch.path("s.csv").metadata().unwrap().len() as f64
    };
    for _ in 0..8 {
        scratch.write_rows("s.csv", "k,v", 20_000, |row| format!("{row},{}", "v".repeat(random.usize(1..400))));
        let ratio = load("");
        assert!(ratio < 3.2, "{ratio}");
    }
    scratch.write_rows("s.csv", "k,v", 2_000, |row| format!("{},{}", row * 10, "v".repeat(200)));
    let ratio = load("--on-absent delete --max-absent-rate 0.95");
    assert!(ratio < 4.0, "{ratio}");
    assert_eq!(scratch.run("join s.csv cache:c --on k --select k,v_c=v").ok(), scratch.read("s.csv"));
}

#[test]
fn a_snapshot_larger_than_the_memory_deletes_just_the_absent_keys() {
    let database = Database::sqlite();
    let scratch = &database.scratch;
    let upsert = format!(
        "upsert s.csv {HISTORY} --on-absent delete --target DB --target-table t --memory 40MiB --threads 1 -o o.csv"
    );
    let pad = "x".repeat(60);
    scratch
        .write_rows("s.csv", "id,name,city,day", 200_000, |row| format!("{},{pad},a,2026-01-01", row * 7919 % 200_000));
    database.run(&upsert).ok();
    scratch.write_rows("s.csv", "id,name,city,day", 180_000, |row| {
        format!("{},{pad},{},2026-01-02", row + row / 9, ["a", "b"][row % 2])
    });
    let stats = scratch.stats(&upsert.replace("DB", &database.url));
    assert!(stats["peak_rss_bytes"].as_u64().unwrap() <= 40 << 20, "{stats}");
    assert_eq!([&stats["lookups"][0]["absent"], &stats["lookups"][0]["new_versions"]], [20_000, 90_000]);
    assert_eq!(
        database.rows("SELECT count(*) || '', sum(id % 10 = 9) || '' FROM t WHERE valid_to IS NULL"),
        "180000|0\n"
    );
}

#[test]
fn a_cache_with_versions_has_a_format_that_earlier_programs_refuse() {
    let scratch = Scratch::with(&[("s.csv", "id,name,city,day\n1,Ada,Oslo,2026-01-01\n2,Bo,Rome,2026-01-01\n")]);
    let format_of = |name: &str, options: &str| {
        scratch.run(&format!("upsert s.csv --cache {name} {options}")).ok();
        let index = std::fs::read(scratch.path(&format!("caches/{name}.idx"))).unwrap();
        index[b"LOOKASID".len()]
    };
    assert_eq!(format_of("plain", "--key id"), 1);
    assert_eq!(format_of("plain", "--key id --delete-when 'id = 2'"), 1);
    assert_eq!(format_of("versions", HISTORY), 2);
    assert_eq!(format_of("flagged", "--key id --deleted-flag gone"), 2);
    scratch.run("upsert s.csv --key id --sequence sk --cache versions").says(2, &["was made with --effective"]);
    assert_eq!(scratch.run("get versions 1").ok(), "sk,id,name,city,valid_from,valid_to\n1,1,Ada,Oslo,2026-01-01,\n");
}

#[test]
fn replaced_rows_go_in_the_same_transaction() {
    for database in Database::each("replacing") {
        let scratch = &database.scratch;
        scratch.write("t.csv", "k,v\na,1\n");
        let load = |rows: &str, more: &str| {
            scratch.write("s.csv", format!("day,k\n{rows}"));
            database.run(&format!("join s.csv t.csv --on k --drop v -o DB --output-table f {more}"))
        };
        let facts = || database.rows("SELECT day, k FROM f ORDER BY 1, 2");
        load("mon,a\ntue,a\n", "--output-mode replace").ok();
        load("tue,b\ntue,c\n", "--replace-where \"day = 'tue'\"").ok();
        assert_eq!(facts(), "mon|a\ntue|b\ntue|c\n");
        load("tue,d\nwed,a\n", "--replace-where \"day = 'tue'\"").says(1, &["1 of the 2 new rows", "--replace-where"]);
        assert!(load("tue,d\n", "--replace-where \"\\\"dya\\\" >= 'a'\"").err.contains("dya"));
        load("tue,d\n", "--output-mode replace --on-miss fail").says(1, &[]);
        assert_eq!(facts(), "mon|a\ntue|b\ntue|c\n");
        load("", "--replace-where \"day = 'tue'\"").ok();
        assert_eq!(facts(), "mon|a\n");
        load("wed,a\n", "--output-mode replace").ok();
        assert_eq!(facts(), "wed|a\n");
    }
}

#[test]
fn an_sqlite_table_keeps_its_spelling_of_times_and_flags() {
    let database = Database::sqlite();
    database.execute(
        "CREATE TABLE t (sk integer PRIMARY KEY, id, name, city, valid_from datetime, valid_to datetime, gone char(1));
         INSERT INTO t VALUES (1, '1', 'Ada', 'Oslo', '2026-01-01 00:00:00', NULL, NULL)",
    );
    database.scratch.write("s.csv", "id,name,city,day\n1,Ada,Rome,2026-01-02T10:00:00\n");
    let upsert =
        format!("upsert s.csv {HISTORY} --type day=timestamp --deleted-flag gone --target DB --target-table t");
    database.run(&upsert).ok();
    assert_eq!(
        database.rows("SELECT coalesce(valid_to, valid_from || gone) FROM t"),
        "2026-01-02 10:00:00\n2026-01-02 10:00:00N\n"
    );
    database.scratch.write("s.csv", "id,name,city,day\n1,Ada,Bern,2026-01-03T10:00:00\n");
    database.run(&upsert.replace("--history city", "")).says(2, &["\"city\"", "--history"]);
}

#[test]
fn an_old_snapshot_that_is_loaded_again_changes_nothing() {
    let database = Database::sqlite();
    let scratch = &database.scratch;
    for (store, table) in
        [("--cache c", "'cache:c'"), ("--target DB --target-table t", "'sqlite:d.db'\nsource-table = 't'")]
    {
        let load = |day: u8, rows: &str, more: &str| {
            scratch.write("s.csv", format!("id,name,city\n{rows}"));
            let options = format!("--key id --history city --effective 2026-03-0{day} --inferred-flag i {store}");
            database.run(&format!("upsert s.csv {options} {more}")).says(0, &[]).err
        };
        scratch.write("dump.toml", format!("source = {table}"));
        load(1, "9,,\n", "--action insert-only");
        load(2, "1,Ada,Oslo\n", "--on-absent delete");
        load(3, "1,Ada L,Oslo\n9,Late,Rome\n", "--on-absent delete");
        let before = scratch.run("run dump.toml").ok();
        assert!(load(2, "1,Ada,Oslo\n", "--on-absent delete").contains("a later snapshot"));
        assert_eq!(scratch.run("run dump.toml").ok(), before);
    }
}

#[test]
fn a_key_that_is_back_in_a_snapshot_with_its_old_time_is_live_again() {
    let scratch = Scratch::new();
    let (first, second) = ("1,Ada,Oslo,2026-01-01\n", "2,Bo,Rome,2026-02-01\n");
    for (rows, end) in [([first, second], ""), (["", second], "2026-02-01"), ([first, second], "")] {
        scratch.write("s.csv", format!("id,name,city,day\n{}", rows.concat()));
        scratch.run(&format!("upsert s.csv {HISTORY} --cache c --on-absent delete --max-absent-rate 1")).ok();
        assert!(scratch.run("get c 1").ok().ends_with(&format!("valid_to\n1,1,Ada,Oslo,2026-01-01,{end}\n")));
    }
}

#[test]
fn a_staging_table_and_its_dimension_share_a_file_and_a_delete_needs_only_its_key() {
    for database in Database::each("staged") {
        database.execute(
            "CREATE TABLE s (id integer, n text, op text); INSERT INTO s VALUES (1, 'n/a', 'D'), (2, '5', 'U');
             CREATE TABLE t (id integer, n numeric); INSERT INTO t VALUES (1, 4)",
        );
        database.run("upsert DB --source-table s --key id --columns n --delete-when \"op = 'D'\" --target DB --target-table t").ok();
        assert_eq!(database.rows("SELECT id || '', n || '' FROM t"), "2|5\n");
    }
}
