//! What a run writes down before it commits, for a rerun to find.

use std::io::{ErrorKind, Write};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use serde::{Deserialize, Serialize};

use super::target::Advance;
use crate::Result;
use crate::budget::Budget;
use crate::error::Doing;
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
    /// One that cannot be read was being written, and so nothing was committed after it.
    fn read(path: &Path) -> Option<Self> {
        serde_json::from_slice(&std::fs::read(path).ok()?).ok()
    }
}

/// The clock of an interrupted run with this hash, whichever table it left a note for.
pub fn clock_of(run: &str, budget: &Budget) -> Option<SystemTime> {
    let paths = budget.lasting_disk().ok()?.dir().read_dir().ok()?.flatten().map(|entry| entry.path());
    let notes =
        paths.filter(|path| path.extension().is_some_and(|own| own == "run")).filter_map(|path| Note::read(&path));
    notes.filter(|note| note.shared.run.as_deref() == Some(run)).find_map(|note| note.shared.now)
}

/// The files of the notes about one target, or one cache without a target.
pub struct Notes {
    pub name: String,
    dir: PathBuf,
}

impl Notes {
    pub fn new(name: String, budget: &Budget) -> Result<Self> {
        Ok(Self { name, dir: budget.lasting_disk()?.dir().into() })
    }

    /// That of the last run which began to commit, until it has finished.
    pub fn latest_path(&self) -> PathBuf {
        self.dir.join(format!("{}.run", self.name))
    }

    /// That of a run which committed and did not finish, once another has come after it.
    fn set_aside_path(&self, run: &str) -> PathBuf {
        self.dir.join(format!("{}.{run}.run", self.name))
    }

    pub fn journal_path(&self) -> PathBuf {
        self.dir.join(format!("{}.redo", self.name))
    }

    pub fn latest(&self) -> Option<Note> {
        Note::read(&self.latest_path())
    }

    pub fn set_aside_for(&self, run: &str) -> Option<Note> {
        Note::read(&self.set_aside_path(run))
    }

    /// The latest note is that of `run`, which committed. It is durable with the next [`Self::write`].
    pub fn set_aside(&self, run: &str) -> Result<()> {
        let path = self.set_aside_path(run);
        ignoring_absence(std::fs::rename(self.latest_path(), &path)).doing("write", path.display())
    }

    pub fn write(&self, note: &Note) -> Result<()> {
        let path = self.latest_path();
        let write = || {
            let mut file = std::fs::File::create(&path)?;
            file.write_all(serde_json::json!(note).to_string().as_bytes())?;
            file.sync_all()?;
            std::fs::File::open(&self.dir)?.sync_all()
        };
        write().doing("write", path.display())
    }

    /// Removes what a run with this hash has left, and nothing of another's.
    pub fn forget(&self, run: Option<&str>) -> Result<()> {
        let mut paths = Vec::from_iter(run.map(|run| self.set_aside_path(run)));
        if self.latest().is_some_and(|note| note.shared.run.as_deref() == run) {
            paths.extend([self.journal_path(), self.latest_path()]);
        }
        paths.iter().try_for_each(|path| ignoring_absence(std::fs::remove_file(path)).doing("remove", path.display()))
    }
}

fn ignoring_absence(outcome: std::io::Result<()>) -> std::io::Result<()> {
    outcome.or_else(|error| if error.kind() == ErrorKind::NotFound { Ok(()) } else { Err(error) })
}
