//! Targets and output tables as real databases have them: sequences, grants, views, timeouts and poolers.

use std::process::Stdio;
use std::time::Duration;

use crate::database::Database;
use crate::scratch::{BINARY, Scratch};

const UPSERT: &str = "upsert s.csv --key k --sequence sk --target DB --target-table t";

#[track_caller]
fn wait_until(is_done: impl Fn() -> bool) {
    let is_done_soon = (0..1200).any(|_| {
        std::thread::sleep(Duration::from_millis(50));
        is_done()
    });
    assert!(is_done_soon);
}

#[test]
fn a_sequence_only_moves_forward_and_gives_no_key_twice() {
    let Some(database) = Database::postgres("sequences") else { return };
    database.scratch.write("s.csv", "k\na\nb\n");
    let cases = [
        ("int GENERATED ALWAYS AS IDENTITY (START WITH 1000)", "", "1000\n1001\n1002\n"),
        ("serial", "ALTER SEQUENCE t_sk_seq RESTART WITH 1000000", "1000000\n1000001\n1000002\n"),
        ("serial", "INSERT INTO t (k) VALUES ('x'), ('y'), ('z'); DELETE FROM t", "4\n5\n6\n"),
    ];
    database.execute("CREATE TABLE lookaside_marker (target text PRIMARY KEY, token text, highest bigint)");
    let plain = database.role("loader", "GRANT SELECT, INSERT, DELETE ON lookaside_marker TO {role}");
    for (column, then, keys) in cases {
        for url in [&database.url, &plain] {
            database.execute(&format!(
                "DROP TABLE IF EXISTS t; DELETE FROM lookaside_marker; CREATE TABLE t (sk {column} PRIMARY KEY, k text); {then};
                 GRANT SELECT, INSERT, UPDATE ON t TO loader; GRANT USAGE, SELECT ON t_sk_seq TO loader"
            ));
            database.run(&UPSERT.replace("DB", url)).ok();
            database.execute("INSERT INTO t (k) VALUES ('plain')");
            assert_eq!(database.rows("SELECT sk FROM t ORDER BY sk"), keys, "{column} {then}");
        }
    }

    let sqlite = Database::sqlite();
    sqlite.scratch.write("s.csv", "k\na\n");
    sqlite.execute("CREATE TABLE t (sk INTEGER PRIMARY KEY AUTOINCREMENT, k TEXT); INSERT INTO t (k) VALUES ('x'), ('y'); DELETE FROM t");
    assert_eq!(sqlite.run(UPSERT).ok(), "k,sk,new_lookup_row\na,3,1\n");
}

#[test]
fn a_killed_run_that_has_moved_a_sequence_gives_the_same_keys_again() {
    let Some(database) = Database::postgres("reclaimed") else { return };
    database.scratch.write("s.csv", "k\na\nb\n");
    let reset = || {
        database.scratch.shell("rm -rf caches o.csv").ok();
        database.execute("DROP TABLE IF EXISTS t, lookaside_marker; CREATE TABLE t (sk serial PRIMARY KEY, k text)");
    };
    let state = || {
        database.scratch.read("o.csv")
            + &database.rows("SELECT *, (SELECT last_value FROM t_sk_seq) FROM t ORDER BY sk")
    };
    crate::crashes::at_every_step(
        &database.scratch,
        reset,
        &format!("{} -o o.csv", UPSERT.replace("DB", &database.url)),
        state,
    );
}

#[test]
fn identity_columns_do_not_hinder_updates() {
    let Some(database) = Database::postgres("identities") else { return };
    database.execute("CREATE TABLE t (sk int GENERATED ALWAYS AS IDENTITY, k text, v text); INSERT INTO t (k, v) VALUES ('a', 'old')");
    database.scratch.write("s.csv", "k,v\na,new\n");
    database.run(UPSERT).says(0, &["1 updated"]);
    database.scratch.write("s.csv", "sk,v\n1,newer\n2,absent\n");
    database.run("upsert s.csv --key sk --action update-only --target DB --target-table t").says(0, &["1 updated"]);
    assert_eq!(database.rows("SELECT * FROM t"), "1|a|newer\n");
}

#[test]
fn a_rerun_after_a_commit_applies_what_its_source_has_gained() {
    for database in Database::each("gained") {
        let scratch = &database.scratch;
        database.execute("CREATE TABLE feed (k text); INSERT INTO feed VALUES ('a')");
        scratch.shell("ln -s /dev/full stats").ok();
        let upsert = "upsert DB --source-table feed --key k --sequence sk --cache c -o o.csv --stats stats";
        database.run(upsert).says(1, &["No space"]);
        // The same rows again: the earlier output stands.
        database.run(upsert).says(1, &["interrupted run"]);
        assert_eq!(scratch.read("o.csv"), "k,sk,new_lookup_row\na,1,1\n");
        database.execute("INSERT INTO feed VALUES ('b')");
        scratch.shell("rm stats").ok();
        database.run(upsert).says(0, &["1 inserted"]);
        assert_eq!(scratch.run("get c b").ok(), "sk,k\n2,b\n");
    }
    // A cache as the source, and a lookup table that has changed.
    let job = "source = 's.csv'\nstats = '/dev/full'\n[[lookup]]\ntable = 't.csv'\non = 'k'\n[[lookup]]\ndynamic = true\nkey = 'k'\ncache = 'd'";
    let scratch = Scratch::with(&[("s.csv", "k\na\n"), ("t.csv", "k,v\na,old\n"), ("job.toml", job)]);
    scratch.run("run job.toml").says(1, &["No space"]);
    scratch.run("upsert cache:d --key k --cache e --stats /dev/full").says(1, &["No space"]);
    scratch.write("t.csv", "k,v\na,newer\n");
    scratch.run("run job.toml --stats stats.json").says(0, &["1 updated"]);
    scratch.run("upsert cache:d --key k --cache e").says(0, &["1 updated"]);
}

#[test]
fn a_table_that_is_created_as_a_target_has_an_index_on_its_key() {
    for database in Database::each("indexed") {
        database.scratch.write("s.csv", "k,v\na,1\n");
        database.run(UPSERT).ok();
        let indexed = match database.is_postgres {
            true => {
                "SELECT attname FROM pg_index JOIN pg_attribute ON attrelid = indexrelid WHERE indrelid = 't'::regclass"
            }
            false => "SELECT c.name FROM pragma_index_list('t') AS i, pragma_index_info(i.name) AS c",
        };
        // In SQLite the sequence is the row id.
        assert_eq!(database.rows(indexed), if database.is_postgres { "k\nsk\n" } else { "k\n" });
    }
}

/// Comparing every pair would take minutes, which is far beyond what any machine needs for one pass.
#[test]
fn new_keys_are_not_compared_with_every_row_of_a_target_without_an_index() {
    for database in Database::each("unindexed") {
        database.execute("CREATE TABLE t (sk bigint, k text, v text)");
        for first in [0, 100_000] {
            database.scratch.write_rows("s.csv", "k,v", 200_000, |row| format!("k{},{first}", first + row));
            database
                .scratch
                .shell(&format!("timeout 120 lookaside {} -o o.csv", UPSERT.replace("DB", &database.url)))
                .ok();
        }
        assert_eq!(database.rows("SELECT CAST(count(*) AS text) FROM t WHERE v = '100000'"), "200000\n");
    }
}

#[test]
fn a_killed_client_does_not_keep_its_lock() {
    let Some(database) = Database::postgres("abandoned") else { return };
    database.scratch.write("s.csv", "k\na\n");
    database.execute(
        "CREATE TABLE t (sk int, k text);
         CREATE FUNCTION slow() RETURNS trigger AS 'BEGIN PERFORM pg_sleep(3600); RETURN NEW; END' LANGUAGE plpgsql;
         CREATE TRIGGER slow BEFORE INSERT ON t FOR EACH ROW EXECUTE FUNCTION slow()",
    );
    let arguments = UPSERT.replace("DB", &database.url);
    let mut child = database.scratch.command(BINARY).args(arguments.split(' ')).stdout(Stdio::null()).spawn().unwrap();
    let sleepers = || {
        database.rows("SELECT count(*) FROM pg_stat_activity WHERE datname = 'abandoned' AND wait_event = 'PgSleep'")
    };
    wait_until(|| sleepers() == "1\n");
    child.kill().unwrap();
    child.wait().unwrap();
    wait_until(|| sleepers() == "0\n");
}

#[test]
fn views_row_security_and_a_roles_timeouts_do_not_stop_a_load() {
    let Some(database) = Database::postgres("restricted") else { return };
    database.execute(
        "CREATE TABLE t (k int, v text); CREATE VIEW w AS SELECT * FROM t;
         CREATE TABLE secured (k int, v text); ALTER TABLE secured ENABLE ROW LEVEL SECURITY; CREATE POLICY p ON secured USING (k < 5)",
    );
    let url = database.role(
        "hurried",
        "GRANT SELECT, INSERT ON t, w, secured TO {role};
         ALTER ROLE {role} SET statement_timeout = '1s'; ALTER ROLE {role} SET idle_in_transaction_session_timeout = '1s'",
    );
    database.scratch.write("t.csv", "k,v\n1,a\n");
    for table in ["t", "w", "secured"] {
        let join = format!(
            "(echo k; yes 1 | head -n 100000 || true; sleep 2; echo 1) | lookaside join - t.csv --on k -o {url}"
        );
        database.scratch.shell(&format!("{join} --output-table {table}")).ok();
    }
    assert_eq!(database.rows("SELECT (SELECT count(v) FROM t), (SELECT count(v) FROM secured)"), "200002|100001\n");
    let slow_reader = format!("lookaside join {url} t.csv --source-table t --on k | (sleep 2; wc -l)");
    assert_eq!(database.scratch.shell(&slow_reader).ok(), "200003\n");
}

#[test]
fn nothing_leaks_to_other_clients_of_a_pooler() {
    let Some(database) = Database::postgres("pooled") else { return };
    let scratch = &database.scratch;
    database.execute("ALTER DATABASE pooled SET DateStyle = 'German'; CREATE TABLE t (sk int, k date)");
    let (login, address) = database.url.trim_start_matches("postgres://").rsplit_once('@').unwrap();
    let (user, password) = login.split_once(':').unwrap();
    let (host, port) = address.trim_end_matches("/pooled").split_once(':').unwrap();
    let own_port = std::net::TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();
    // The pooler refuses to run as root, and must then be able to read its settings as another user.
    let folder =
        tempfile::Builder::new().permissions(std::os::unix::fs::PermissionsExt::from_mode(0o755)).tempdir().unwrap();
    let settings = folder.path().join("pooler.ini");
    let text = format!(
        "[databases]\npooled = host={host} port={port} user={user} password={password}\n[pgbouncer]\nlisten_addr = 127.0.0.1\n\
         listen_port = {own_port}\nunix_socket_dir =\nauth_type = any\npool_mode = transaction\ndefault_pool_size = 1\n{}",
        if rustix::process::getuid().is_root() { "user = nobody" } else { "" }
    );
    std::fs::write(&settings, text).unwrap();
    let mut pooler = scratch.command("/usr/sbin/pgbouncer").arg("-q").arg(&settings).spawn().unwrap();
    let url = format!("postgres://{user}@127.0.0.1:{own_port}/pooled");
    wait_until(|| std::net::TcpStream::connect(("127.0.0.1", own_port)).is_ok());
    scratch.write("s.csv", "k\n2024-03-04\n");
    let show = format!(
        "psql -XAt {url} -c \"SELECT date '2024-03-04', current_setting('statement_timeout'), current_setting('extra_float_digits')\""
    );
    let upsert = UPSERT.replace("DB", &url);
    let join = format!("join s.csv {url} --lookup-table t --on k --mode uncached");
    let outcome = scratch
        .shell(&format!("{show}; for _ in 1 2; do lookaside {upsert} >/dev/null; lookaside {join}; done; {show}"));
    pooler.kill().unwrap();
    pooler.wait().unwrap();
    assert_eq!(outcome.ok(), "04.03.2024|0|1\nk,sk\n2024-03-04,1\nk,sk\n2024-03-04,1\n04.03.2024|0|1\n");
}

#[test]
fn a_rerun_on_the_same_rows_in_the_same_order_changes_nothing() {
    let database = Database::sqlite();
    database.execute("CREATE TABLE t (k, v, prev); INSERT INTO t VALUES ('a', '0', 'x')");
    let feed = |rows: &str| {
        let feed = rusqlite::Connection::open(database.scratch.path("feed.db")).unwrap();
        feed.execute_batch(&format!(
            "DROP TABLE IF EXISTS f; CREATE TABLE f (k, v, prev); INSERT INTO f VALUES {rows}"
        ))
        .unwrap();
    };
    let upsert = "upsert sqlite:feed.db --source-table f --key k --update-when 'prev = old.v' --target sqlite:d.db --target-table t --cache c -o o.csv";
    let state = || database.rows("SELECT v FROM t") + &database.run("get c a").ok() + &database.scratch.read("o.csv");
    feed("('a', '2', '1'), ('a', '1', '0')");
    let reset = || {
        database.scratch.shell("rm -rf caches o.csv").ok();
        database.execute("UPDATE t SET v = '0', prev = 'x'");
    };
    crate::crashes::at_every_step(&database.scratch, reset, upsert, state);
    reset();
    database.run(&format!("{upsert} --stats /dev/full")).says(1, &["No space"]);
    feed("('a', '1', '0'), ('a', '2', '1')");
    database.run(upsert).says(0, &["1 updated"]);
    assert_eq!(database.rows("SELECT v FROM t"), "2\n");
}
