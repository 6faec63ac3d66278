//! A password reaches neither standard error, the stats nor a cache, wherever it is given.

use crate::database::Database;
use crate::scratch::Scratch;

const SECRET: &str = "hunter2";

/// The hosts are socket folders that do not exist, or belong to schemes that are never connected to.
const STRINGS: [&str; 12] = [
    "mysql://etl:hunter2@host/db",
    "postgresql+psycopg2://etl:hunter2@host/db",
    "POSTGRES://etl:hunter2@host/db",
    "jdbc:postgresql://host/db?user=etl&password=hunter2",
    "jdbc:sqlserver://host;user=etl;password=hunter2;",
    "jdbc:oracle:thin:etl/hunter2@host",
    "odbc:Driver=X;UID=etl;PWD=hunter2",
    "host=h user=etl password=hunter2",
    "postgres://etl:hunter2@%2Fabsent/db",
    "postgres://etl:a?sslmode=hunter2@%2Fabsent/db",
    "postgres://etl:a/b#hunter2@%2Fabsent/db",
    "postgres:///db?host=/absent&password=hunter2",
];

const COMMANDS: [&str; 21] = [
    "join X t.csv --on k",
    "join s.csv X --on k",
    "join s.csv X --on k --lookup-table t --persistent --max-age 1h",
    "join s.csv t.csv --on k -o X",
    "join s.csv t.csv --on k -o X --output-table t",
    "join s.csv t.csv X --on k",
    "join s.csv t.csv --on X",
    "join s.csv t.csv --on k --rejects X",
    "join s.csv t.csv --on k --cache X",
    "join s.csv t.csv --on k --memory X",
    "join s.csv t.csv --on k --mode X",
    "join s.csv t.csv --on k --type X",
    "join s.csv t.csv --on k --filter X",
    "join s.csv t.csv --on k --lookup-table X",
    "join s.csv t.csv --on k --url=X",
    "upsert s.csv --key k --target X --target-table t",
    "upsert s.csv --key k --from X --cache c",
    "build X --key k --cache c",
    "get X 1",
    "run X",
    "X",
];

fn assert_no_file_holds_it(scratch: &Scratch) {
    assert_eq!(scratch.shell(&format!("grep -rl {SECRET} . || true; find . -name '*{SECRET}*'")).ok(), "");
}

#[test]
fn in_any_scheme_and_position() {
    let scratch = Scratch::with(&[("s.csv", "k\n1\n"), ("t.csv", "k,v\n1,a\n")]);
    for string in STRINGS {
        let commands = COMMANDS.iter().enumerate().map(|(number, command)| format!("{command} --stats {number}.json"));
        for command in commands.chain(["join s.csv t.csv --on k --stats X".into()]) {
            let outcome = scratch.run(&command.replace('X', &format!("'{string}'")));
            assert!(
                outcome.code != Some(0) && !outcome.err.contains(SECRET),
                "{command} with {string}: {}",
                outcome.err
            );
        }
        for job in ["source = 'X'", "source = 's.csv'\noutput = 'X'", "source = X", "source = 's.csv'\n'X' = 1"] {
            scratch.write("job.toml", job.replace('X', string));
            let outcome = scratch.shell("trap 'rm job.toml' EXIT; lookaside run job.toml --stats job.json");
            assert!(outcome.code != Some(0) && !outcome.err.contains(SECRET), "{job} with {string}: {}", outcome.err);
        }
        assert_no_file_holds_it(&scratch);
    }
}

#[test]
fn in_a_query_whose_cache_is_kept() {
    for database in Database::each("quiet") {
        database.execute("CREATE TABLE unused (k int)");
        database.scratch.write("s.csv", "k\n1\n");
        let query = "SELECT 1 k, length('host=h password=hunter2') v";
        let join = format!("join s.csv DB --on k --lookup-sql \"{query}\" --cache c --max-age 1h --stats stats.json");
        database.run(&join).says(0, &["built"]);
        database.run(&join).says(0, &["reused"]);
        database.run(&join.replace(SECRET, "hunter22")).says(0, &["rebuilt"]);
        assert!(!database.run(&join.replace("length", "lenght")).says(1, &["lenght"]).err.contains(SECRET));
        assert_no_file_holds_it(&database.scratch);
    }
}
