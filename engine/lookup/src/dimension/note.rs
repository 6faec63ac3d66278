//! What a run writes down before it commits, for a rerun to find.

use std::path::{Path, PathBuf};
use std::time::SystemTime;

use serde::{Deserialize, Serialize};

use super::target::Advance;
use crate::Result;
use crate::budget::Budget;
use crate::stats::Counts;

/// What all the notes of one run say.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct RunNote {
    /// A hash of the command, and of the state of the files that it reads. `None` if no other run can be the same.
    pub run: Option<String>,
    pub token: String,
    /// The sum of the hashes of the rows that came, where `run` does not cover them.
    #[serde(default)]
    pub digest: Option<u64>,
    /// Its `CURRENT_TIMESTAMP`.
    #[serde(default)]
    pub now: Option<SystemTime>,
    /// If it commits in several steps: the lasting names of its upserts, in that order.
    #[serde(default)]
    pub peers: Vec<String>,
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Note {
    #[serde(flatten)]
    pub shared: RunNote,
    pub counts: Counts,
    #[serde(default)]
    pub sequence: Option<Advance>,
    #[serde(default)]
    pub journal: Option<JournalNote>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct JournalNote {
    pub length: u64,
    /// A hash of all that gives its rows their meaning.
    pub shape: u64,
    pub highest: i64,
}

impl Note {
    pub fn path(lasting_name: &str, budget: &Budget) -> Result<PathBuf> {
        Ok(budget.lasting_disk()?.dir().join(format!("{lasting_name}.run")))
    }

    /// One that cannot be read was being written, and so nothing was committed after it.
    pub fn read(path: &Path) -> Option<Self> {
        serde_json::from_slice(&std::fs::read(path).ok()?).ok()
    }
}
