//! One transaction for all that a job writes to a database, so that no reader sees a part of it.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};

use parking_lot::Mutex;

use super::{Connection, Database};
use crate::Result;
use crate::budget::Budget;

pub type SharedConnection = Arc<Mutex<Box<dyn Connection>>>;

pub struct Transaction {
    pub database: Database,
    pub connection: SharedConnection,
    temporary_tables: AtomicUsize,
    is_committed: AtomicBool,
}

impl Transaction {
    /// A name, as SQL, that no other temporary table of the transaction has.
    pub fn temporary_name(&self) -> String {
        let number = self.temporary_tables.fetch_add(1, Relaxed);
        format!("{}.lookaside_changes_{number}", self.database.dialect.temporary_schema())
    }

    /// Only the first call does anything.
    pub fn commit(&self) -> Result<()> {
        if self.is_committed.swap(true, Relaxed) { Ok(()) } else { self.connection.lock().commit() }
    }
}

/// Those of one job's targets.
#[derive(Default)]
pub struct Transactions {
    open: Vec<Arc<Transaction>>,
    /// Whether the job is only being checked, so that not even a file may be made.
    pub is_trial: bool,
}

impl Transactions {
    pub fn for_trial() -> Self {
        Self { is_trial: true, ..Self::default() }
    }

    pub fn find(&self, database: &Database) -> Option<Arc<Transaction>> {
        self.open.iter().find(|own| own.database.identity() == database.identity()).cloned()
    }

    /// A connection for writing. In a trial, an empty database stands in for a file that does not exist.
    pub(super) fn connect(&self, database: &Database, budget: &Budget) -> Result<Box<dyn Connection>> {
        match database.path() {
            Some(path) if self.is_trial && !path.exists() => database.dialect.stand_in(path, budget.portion),
            _ => database.connect(true, budget.portion),
        }
    }

    /// The database's transaction, which is begun if need be. It has a table of markers, and keeps out a file's other writers.
    pub fn join(&mut self, database: &Database, budget: &Budget) -> Result<Arc<Transaction>> {
        if let Some(transaction) = self.find(database) {
            return Ok(transaction);
        }
        budget.hold(8 << 20, "a database connection")?;
        let mut connection = self.connect(database, budget)?;
        // SQLite waits for another writer only in a transaction that has read nothing.
        if database.dialect.is_file() {
            connection.lock("")?;
        }
        // Another job on the same server would wait for this transaction. A file cannot commit while the job reads it.
        if connection.create_markers()? && !self.is_trial && !database.dialect.is_file() {
            connection.commit()?;
            connection.begin()?;
        }
        if database.dialect.is_file() && budget.limit_bytes >= 256 << 20 {
            let page_bytes = (budget.limit_bytes / 8).min(budget.ledger.left() / 4).min(1 << 30);
            budget.hold(page_bytes + page_bytes / 4, "a database's pages")?;
            connection.cache_pages(page_bytes)?;
        }
        let transaction = Arc::new(Transaction {
            database: database.clone(),
            connection: Arc::new(connection.into()),
            temporary_tables: 0.into(),
            is_committed: false.into(),
        });
        self.open.push(transaction.clone());
        Ok(transaction)
    }
}
