//! A star schema, loaded night by night with one job for each table.

use rusqlite::Connection;

use crate::crashes::{at_every_step, at_every_step_with};
use crate::database::Database;
use crate::scratch::{Scratch, setting};

const CUSTOMERS: &str = r#"
source = "sqlite:shop.db"
source-sql = "SELECT CustomerId AS customer_id, Email AS email, City AS city FROM Customer"
output = "customers.csv"
[[lookup]]
dynamic = true
target = "${warehouse}"
target-table = "dim_customer"
key = "customer_id"
sequence = "customer_key"
history = "city"
effective = "${night}"
inferred-flag = "is_inferred"
on-absent = "delete"
"#;

const TRACKS: &str = r#"
source = "sqlite:shop.db"
source-sql = "SELECT TrackId AS track_id, Name AS name FROM Track"
output = "tracks.csv"
[[lookup]]
dynamic = true
target = "${warehouse}"
target-table = "dim_track"
key = "track_id"
sequence = "track_key"
inferred-flag = "is_inferred"
deleted-flag = "is_deleted"
on-absent = "delete"
"#;

const SALES: &str = r#"
source = "sqlite:shop.db"
source-sql = "SELECT * FROM sale WHERE night = ${night}"
type = { day = "date" }
output = "${warehouse}"
output-table = "fact_sale"
replace-where = "night = ${night}"
select = ["line", "night", "customer_key", "track_key"]
[[lookup]]
dynamic = true
target = "${warehouse}"
target-table = "dim_customer"
action = "insert-only"
key = "customer_id"
columns = []
sequence = "customer_key"
effective = "day"
inferred-flag = "is_inferred"
flag-column = "new_customer"
[[lookup]]
dynamic = true
target = "${warehouse}"
target-table = "dim_track"
action = "insert-only"
key = "track_id"
columns = []
sequence = "track_key"
inferred-flag = "is_inferred"
deleted-flag = "is_deleted"
"#;

/// Each night's date, and what the shop has done to its tables by then. Some members come after their first sales.
const NIGHTS: [(&str, &str); 3] = [
    (
        "2022-01-01",
        "CREATE TABLE every_customer AS SELECT * FROM Customer; CREATE TABLE every_track AS SELECT * FROM Track;
         CREATE TABLE sale AS SELECT InvoiceLineId AS line, CustomerId AS customer_id, TrackId AS track_id,
           date(InvoiceDate) AS day, max(strftime('%Y', InvoiceDate), '2022') || '-01-01' AS night
           FROM InvoiceLine JOIN Invoice USING (InvoiceId);
         DELETE FROM Customer WHERE CustomerId % 7 = 0; DELETE FROM Track WHERE TrackId % 5 = 0",
    ),
    (
        "2023-01-01",
        "INSERT INTO Customer SELECT * FROM every_customer WHERE CustomerId % 14 = 0;
         INSERT INTO Track SELECT * FROM every_track WHERE TrackId % 10 = 0;
         UPDATE Customer SET City = City || ' East' WHERE CustomerId % 3 = 0;
         UPDATE Customer SET Email = 'new.' || Email WHERE CustomerId % 4 = 0;
         UPDATE Track SET Name = Name || ' (live)' WHERE TrackId % 9 = 0;
         DELETE FROM Customer WHERE CustomerId IN (5, 10, 11); DELETE FROM Track WHERE TrackId % 20 = 1",
    ),
    (
        "2024-01-01",
        "INSERT INTO Customer SELECT * FROM every_customer WHERE CustomerId IN (5, 10, 7, 21);
         INSERT INTO Track SELECT * FROM every_track WHERE TrackId % 40 = 1;
         UPDATE Customer SET City = NULL WHERE CustomerId % 6 = 0;
         UPDATE Customer SET Email = 'newer.' || Email WHERE CustomerId % 9 = 0;
         DELETE FROM Customer WHERE CustomerId = 12",
    ),
];

const MODEL_TABLES: &str = "
CREATE TABLE dim_customer (customer_key INTEGER PRIMARY KEY, customer_id, email, city, valid_from, valid_to, is_inferred);
CREATE TABLE dim_track (track_key INTEGER PRIMARY KEY, track_id UNIQUE, name, is_inferred, is_deleted);
CREATE TABLE fact_sale (line, night, customer_key, track_key)";

/// The same loads in SQL, with NIGHT for the date.
const MODEL_NIGHT: &str = "
UPDATE dim_customer AS d SET city = s.City, is_inferred = 0, valid_from = min(valid_from, NIGHT)
  FROM Customer s WHERE s.CustomerId = customer_id AND is_inferred;
UPDATE dim_customer AS d SET email = s.Email FROM Customer s WHERE s.CustomerId = customer_id;
UPDATE dim_customer AS d SET valid_to = NIGHT WHERE valid_to IS NULL AND NOT is_inferred
  AND NOT EXISTS (SELECT 1 FROM Customer s WHERE s.CustomerId = d.customer_id AND s.City IS d.city);
INSERT INTO dim_customer SELECT NULL, CustomerId, Email, City, NIGHT, NULL, 0 FROM Customer
  WHERE CustomerId NOT IN (SELECT customer_id FROM dim_customer WHERE valid_to IS NULL);
INSERT INTO dim_track SELECT NULL, TrackId, Name, 0, 0 FROM Track WHERE true
  ON CONFLICT (track_id) DO UPDATE SET name = excluded.name, is_inferred = 0, is_deleted = 0;
UPDATE dim_track SET is_deleted = 1 WHERE NOT is_inferred AND track_id NOT IN (SELECT TrackId FROM Track);
INSERT INTO dim_customer SELECT NULL, customer_id, NULL, NULL, min(day), NULL, 1 FROM sale
  WHERE night = NIGHT AND customer_id NOT IN (SELECT customer_id FROM dim_customer) GROUP BY customer_id;
INSERT OR IGNORE INTO dim_track SELECT NULL, track_id, NULL, 1, 0 FROM sale WHERE night = NIGHT;
INSERT INTO fact_sale SELECT line, night, customer_key, track_key FROM sale s JOIN dim_track USING (track_id)
  LEFT JOIN dim_customer c ON c.customer_id = s.customer_id AND day >= valid_from AND day < coalesce(valid_to, 'never')
  WHERE night = NIGHT";

/// Surrogate keys are followed, and not compared.
fn contents(rows_of: impl Fn(&str) -> String) -> [Vec<String>; 3] {
    let tables = [
        ("customer_id, email, city, valid_from, valid_to, CAST(is_inferred AS integer)", "dim_customer"),
        ("track_id, name, CAST(is_inferred AS integer), CAST(is_deleted AS integer)", "dim_track"),
        (
            "line, customer_id, valid_from, track_id",
            "fact_sale JOIN dim_track USING (track_key) LEFT JOIN dim_customer USING (customer_key)",
        ),
    ];
    tables.map(|(columns, table)| {
        let texts: Vec<_> =
            columns.split(", ").map(|column| format!("coalesce(CAST({column} AS text), '-')")).collect();
        let mut lines: Vec<_> =
            rows_of(&format!("SELECT {} FROM {table}", texts.join(" || '|' || "))).lines().map(String::from).collect();
        lines.sort();
        lines
    })
}

#[test]
fn three_nights_of_chinook_equal_the_same_loads_in_sql() {
    let Some(data) = setting("LOOKASIDE_TEST_DATA") else { return };
    for database in Database::each("chinook_star") {
        let scratch = &database.scratch;
        scratch.shell(&format!("bzip2 -dc {data}/chinook/*.bz2 > shop.db")).ok();
        let shop = Connection::open(scratch.path("shop.db")).unwrap();
        shop.execute_batch(&format!("PRAGMA foreign_keys = OFF; {MODEL_TABLES}")).unwrap();
        let in_model = |query: &str| {
            let mut statement = shop.prepare(query).unwrap();
            statement.query_map([], |row| row.get::<_, String>(0)).unwrap().map(|line| line.unwrap() + "\n").collect()
        };
        let whole = || {
            ["dim_customer", "dim_track", "fact_sale"]
                .map(|table| database.dump(&format!("SELECT * FROM {table} ORDER BY 1")))
        };
        for (night, changes) in NIGHTS {
            shop.execute_batch(changes).unwrap();
            shop.execute_batch(&MODEL_NIGHT.replace("NIGHT", &format!("'{night}'"))).unwrap();
            let load = || {
                for job in [CUSTOMERS, TRACKS, SALES] {
                    scratch.write("job.toml", format!("{job}\n[params]\nnight = '{night}'"));
                    database.run("run job.toml --param warehouse=DB").ok();
                }
            };
            load();
            assert_eq!(contents(|query| database.rows(query)), contents(in_model), "{night}");
            let before = whole();
            load();
            assert!(whole() == before, "{night} again");
        }
        let [customers, _, sales] = contents(in_model);
        assert!(customers.len() > 80 && sales.len() > 1700 && customers.iter().any(|line| line.ends_with("|1")));
    }
}

/// A job with two dynamic lookups, of which the second depends on what the first did, and an output table.
fn two_upserts(database: &Database, second: &str) -> String {
    let url = &database.url;
    format!(
        "source = 's.csv'\noutput = '{url}'\noutput-table = 'f'\n\
         [[lookup]]\ndynamic = true\nkey = 'a'\ncolumns = 'v'\nsequence = 'ak'\nflag-column = 'a_flag'\n\
         history = 'v'\neffective = 'day'\ntarget = '{url}'\ntarget-table = 'da'\ncache = 'ca'\n\
         [[lookup]]\ndynamic = true\nkey = 'b'\ncolumns = 'a_flag'\nsequence = 'bk'\nflag-column = 'b_flag'\n\
         delete-when = \"v = 'gone'\"\n{second}"
    )
}

fn write_nights(scratch: &Scratch) {
    scratch.write("first.csv", "a,b,v,day\n1,x,p,2026-01-01\n2,y,p,2026-01-01\n");
    scratch.write("second.csv", "a,b,v,day\n1,x,q,2026-01-02\n3,z,p,2026-01-02\n2,y,gone,2026-01-02\n");
}

#[test]
fn a_job_with_two_dynamic_lookups_that_is_killed_at_any_step_is_completed_by_a_rerun() {
    for database in Database::each("two_upserts") {
        let (scratch, url) = (&database.scratch, &database.url);
        write_nights(scratch);
        let seconds = [
            (format!("target = '{url}'\ntarget-table = 'db'"), format!("{url} --lookup-table db")),
            ("cache = 'cb'".into(), "cache:cb".into()),
            ("target = 'sqlite:other.db'\ntarget-table = 'db'".into(), "sqlite:other.db --lookup-table db".into()),
        ];
        for (number, (second, table)) in seconds.into_iter().enumerate().take(if database.is_postgres { 2 } else { 3 })
        {
            scratch.write("job.toml", two_upserts(&database, &second));
            let reset = || {
                database.execute("DROP TABLE IF EXISTS da; DROP TABLE IF EXISTS db; DROP TABLE IF EXISTS f; DROP TABLE IF EXISTS lookaside_marker");
                scratch
                    .shell("rm -rf caches other.db*; cp first.csv s.csv; lookaside run job.toml; cp second.csv s.csv")
                    .ok();
            };
            let state = || {
                let cached =
                    scratch.shell(&format!("lookaside get ca 1; lookaside join s.csv {table} --on b; ls caches")).ok();
                cached
                    + &database.dump("SELECT * FROM da ORDER BY 1")
                    + &database.dump("SELECT * FROM f ORDER BY day, a")
            };
            let is_all_or_nothing = || {
                let counts = "SELECT (SELECT count(*) FROM da) || '|' || (SELECT count(*) FROM f)";
                let in_second = if number == 0 { " || '|' || (SELECT max(bk) FROM db)" } else { "" };
                let seen = database.rows(&format!("{counts}{in_second}"));
                assert!(["2|2|2\n", "5|5|3\n", "2|2\n", "5|5\n"].contains(&seen.as_str()), "{seen}");
            };
            at_every_step_with(scratch, reset, "run job.toml", is_all_or_nothing, state);
        }
    }
}

#[test]
fn the_next_nights_run_completes_a_job_that_was_killed_between_its_commits() {
    let database = Database::sqlite();
    let scratch = &database.scratch;
    write_nights(scratch);
    scratch.write("job.toml", two_upserts(&database, "cache = 'cb'"));
    let state = || scratch.run("join s.csv cache:cb --on b").ok() + &database.dump("SELECT * FROM f");
    scratch.shell("for night in first second; do cp $night.csv s.csv; lookaside run job.toml; done").ok();
    let expected = state();
    let mut completions = 0;
    for nth in 1.. {
        scratch.shell("rm -rf caches d.db*; cp first.csv s.csv").ok();
        let kill = format!(
            "strace -qq -o /dev/null -e inject=fdatasync:signal=KILL:when={nth} lookaside run job.toml --threads 1"
        );
        if scratch.shell(&kill).code == Some(0) {
            break;
        }
        if database.rows("SELECT name FROM sqlite_schema WHERE name = 'f'").is_empty() {
            continue;
        }
        scratch.run("upsert first.csv --key b --columns b --sequence bk --cache cb").says(2, &[]);
        let next = scratch.shell("cp second.csv s.csv; lookaside run job.toml").says(0, &[]);
        completions += usize::from(next.err.contains("has now been completed"));
        assert_eq!(state(), expected, "killed at {nth}");
    }
    assert!(completions > 0);
}

#[test]
fn a_restart_keeps_the_clock() {
    let database = Database::sqlite();
    let scratch = &database.scratch;
    let job = "source = 'sqlite:s.db'\nsource-table = 's'\noutput = 'o.csv'\n[[column]]\nname = 'at'\nvalue = 'CURRENT_TIMESTAMP'\n\
        [[lookup]]\ndynamic = true\nkey = 'k'\ntarget = 'sqlite:d.db'\ntarget-table = 't'";
    scratch.write("job.toml", job);
    Connection::open(scratch.path("s.db")).unwrap().execute_batch("CREATE TABLE s AS SELECT 1 AS k").unwrap();
    let reset = || drop(scratch.shell("rm -rf caches d.db* o.csv").ok());
    let state = || {
        let row = crate::scratch::rows(&scratch.read("o.csv")).remove(0);
        assert_eq!(database.rows("SELECT at FROM t").trim(), row[1]);
        row[2].clone()
    };
    at_every_step(scratch, reset, "run job.toml", state);
}

/// Kills a command after its commit, as it is about to remove its note.
fn kill_after_commit(scratch: &Scratch, command: &str) {
    let kill = "strace -qq -o /dev/null -e inject=write:signal=KILL:when=1 -P \"$PWD/summary\"";
    assert_ne!(
        scratch.shell(&format!("touch summary; {kill} lookaside {command} --threads 1 2> summary")).code,
        Some(0)
    );
}

#[test]
fn rows_that_have_changed_since_a_kill_get_a_clock_of_their_own() {
    let database = Database::sqlite();
    let upsert =
        "upsert sqlite:d.db --source-table s --key k --history v --effective CURRENT_TIMESTAMP --cache c -o o.csv";
    database.execute("CREATE TABLE s AS SELECT 1 AS k, 'a' AS v");
    kill_after_commit(&database.scratch, upsert);
    database.execute("UPDATE s SET v = 'b'");
    database.run(upsert).says(0, &["1 new version"]);
}

#[test]
fn a_killed_job_is_not_applied_twice_though_another_has_changed_its_dimension() {
    for database in Database::each("shared_dimension") {
        let (scratch, url) = (&database.scratch, &database.url);
        database.execute("CREATE TABLE s (k text, v text, day text); INSERT INTO s VALUES ('a', 'x', '2026-01-01'), ('a', 'y', '2026-01-01'), ('a', 'z', '2026-01-02')");
        scratch.write("s.csv", "k,v,day\nb,x,2026-01-01\n");
        let upsert = |source: &str, dimension: &str, facts: &str| {
            format!(
                "upsert {source} --key k --history v --effective day --target {url} --target-table {dimension} -o {url} --output-table {facts}"
            )
        };
        let killed = upsert(&format!("{url} --source-table s"), "d", "f");
        kill_after_commit(scratch, &killed);
        scratch.run(&upsert("s.csv --cache c", if database.is_postgres { "public.d" } else { "D" }, "g")).ok();
        scratch.run(&killed).says(0, &["no row was applied again"]);
        assert_eq!(database.rows("SELECT count(*) || '' FROM f"), "3\n");
        assert_eq!(scratch.names("caches"), ["c.dat", "c.idx"]);
    }
}
