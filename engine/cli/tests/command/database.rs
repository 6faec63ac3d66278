//! An empty database in a scratch folder: SQLite, or one on the server that `LOOKASIDE_TEST_POSTGRES` names.

use crate::scratch::{Outcome, Scratch, setting};

pub struct Database {
    pub scratch: Scratch,
    pub url: String,
    pub is_postgres: bool,
}

impl Database {
    pub fn sqlite() -> Self {
        Self { scratch: Scratch::new(), url: "sqlite:d.db".into(), is_postgres: false }
    }

    pub fn postgres(name: &str) -> Option<Self> {
        let server = setting("LOOKASIDE_TEST_POSTGRES")?;
        let mut client = postgres::Client::connect(&format!("{server}/postgres"), postgres::NoTls).unwrap();
        client.batch_execute(&format!("DROP DATABASE IF EXISTS {name} WITH (FORCE)")).unwrap();
        client.batch_execute(&format!("CREATE DATABASE {name}")).unwrap();
        Some(Self { scratch: Scratch::new(), url: format!("{server}/{name}"), is_postgres: true })
    }

    pub fn each(name: &str) -> Vec<Self> {
        [Self::sqlite()].into_iter().chain(Self::postgres(name)).collect()
    }

    pub fn client(&self) -> postgres::Client {
        postgres::Client::connect(&self.url, postgres::NoTls).unwrap()
    }

    #[track_caller]
    pub fn execute(&self, sql: &str) {
        if self.is_postgres {
            self.client().batch_execute(sql).unwrap();
        } else {
            rusqlite::Connection::open(self.scratch.path("d.db")).unwrap().execute_batch(sql).unwrap();
        }
    }

    /// A query's rows as Lookaside reads them.
    pub fn dump(&self, query: &str) -> String {
        self.scratch.write("dump.toml", format!("source = '{}'\nsource-sql = '{query}'", self.url));
        self.scratch.run("run dump.toml").ok()
    }

    /// A query's rows as the database's own client reads them, with `|` between cells. SQLite must give text.
    #[track_caller]
    pub fn rows(&self, query: &str) -> String {
        if self.is_postgres {
            return Outcome::of(self.scratch.command("psql").args(["-XqAt", &self.url, "-c", query])).ok();
        }
        let connection = rusqlite::Connection::open(self.scratch.path("d.db")).unwrap();
        let mut statement = connection.prepare(query).unwrap();
        let width = statement.column_count();
        let line = |row: &rusqlite::Row| {
            Ok(Vec::from_iter((0..width).map(|at| row.get_unwrap::<_, String>(at))).join("|") + "\n")
        };
        statement.query_map([], line).unwrap().map(Result::unwrap).collect()
    }

    /// Runs the command with the database in place of each `DB`.
    pub fn run(&self, arguments: &str) -> Outcome {
        self.scratch.run(&arguments.replace("DB", &format!("'{}'", self.url)))
    }

    /// The URL of a new role, which has only what `grants` give it. They call it `{role}`.
    pub fn role(&self, name: &str, grants: &str) -> String {
        self.execute(&format!("DROP ROLE IF EXISTS {name}; CREATE ROLE {name} LOGIN PASSWORD 'plain'"));
        self.execute(&grants.replace("{role}", name));
        format!("postgres://{name}:plain@{}", self.url.rsplit_once('@').unwrap().1)
    }
}
