//! Telling a run that was cut short after its commit from one that finished.
//!
//! Before it commits, a run leaves a note of which command it is and of a random token, which the commit then puts in
//! the target and the cache. The note goes last of all. If the same command finds its note, the token has landed, and
//! its rows are the same, then the work is done and must not be done again.
//!
//! Files show by their fingerprints that they are the same. Where an input has none, the rows are read and hashed.

use std::io::Write;
use std::path::PathBuf;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use lookaside_store::memory::Reservation;
use serde::{Deserialize, Serialize};

use super::UpsertStep;
use crate::Result;
use crate::budget::Budget;
use crate::error::Doing;
use crate::stats::Counts;

#[derive(Clone)]
pub struct RunIdentity {
    /// Of the command, and of the state of the files that it reads.
    pub hash: String,
    /// Whether every input is such a file.
    pub covers_inputs: bool,
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Note {
    run: Option<String>,
    pub token: String,
    counts: Counts,
    /// The sum of the hashes of the rows that came, where `run` does not cover them.
    #[serde(default)]
    digest: Option<u64>,
    #[serde(default)]
    sequence: Option<Advance>,
}

/// How a run moves its target's own sequence, which no rollback undoes.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Advance {
    pub from: i64,
    pub to: i64,
}

#[derive(Default)]
pub struct Restart {
    /// `None` if the step commits to nothing that lasts.
    path: Option<PathBuf>,
    pub own: Note,
    /// That of an interrupted run of the same command, which committed.
    landed: Option<Note>,
}

impl UpsertStep {
    /// Reads the note of an interrupted run, if there is one.
    pub fn recover(&self, run: Option<RunIdentity>, budget: &Budget) -> Result<()> {
        let Some(name) = self.lasting_name() else { return Ok(()) };
        let path = budget.lasting_disk()?.dir().join(format!("{name}.run"));
        let state = &mut *self.state.lock();
        let landed_token = state.target.as_ref().map_or(&state.last_token, |target| &target.token).clone();
        // A note that cannot be read was being written, and so nothing was committed after it.
        let earlier = std::fs::read(&path).ok().and_then(|note| serde_json::from_slice::<Note>(&note).ok());
        if let Some(Note { token, sequence: Some(advance), .. }) = &earlier
            && *token != landed_token
            && let Some(target) = &mut state.target
        {
            target.reclaim(*advance);
        }
        if run.as_ref().is_some_and(|run| !run.covers_inputs) {
            self.digest.get_or_init(AtomicU64::default);
        }
        let own =
            Note { run: run.map(|run| run.hash), token: format!("{:032x}", fastrand::u128(..)), ..Note::default() };
        let landed =
            earlier.filter(|earlier| own.run.is_some() && earlier.run == own.run && earlier.token == landed_token);
        state.restart = Restart { path: Some(path), own, landed };
        Ok(())
    }

    /// Whether an interrupted run of the same command committed.
    pub fn has_landed(&self) -> bool {
        self.state.lock().restart.landed.is_some()
    }

    /// After the pass: whether such a run had the same rows.
    pub fn had_these_rows(&self) -> bool {
        self.state.lock().restart.landed.as_ref().is_some_and(|landed| landed.digest == self.digest())
    }

    fn digest(&self) -> Option<u64> {
        self.digest.get().map(|digest| digest.load(Relaxed))
    }

    /// Takes over that run's token and counts.
    pub fn resume(&self) {
        let state = &mut *self.state.lock();
        if let Some(landed) = &state.restart.landed {
            state.stats.counts = landed.counts;
            state.restart.own = landed.clone();
        }
    }

    /// Undoes a pass that was made only to see its rows. Returns the memory with which to open the step again.
    pub fn discard_pass(&self) -> Result<Option<Reservation>> {
        let state = &mut *self.state.lock();
        let Some((target, store)) = state.target.as_mut().zip(state.store.take()) else { return Ok(None) };
        target.discard_changes();
        state.highest = target.highest;
        state.from = Some(target.reader()?);
        Ok(Some(store.into_memory()))
    }

    /// Whether the cache must still be loaded from a target that committed without it.
    pub fn cache_lags(&self) -> bool {
        let state = self.state.lock();
        state.writer.is_some() && state.target.as_ref().is_some_and(|target| target.token != state.last_token)
    }

    /// Leaves the note, and only then moves the target's sequence.
    pub fn announce(&self, budget: &Budget) -> Result<()> {
        let state = &mut *self.state.lock();
        let Some(path) = &state.restart.path else { return Ok(()) };
        let sequence = state.target.as_ref().and_then(|target| target.planned_advance(state.highest));
        let note = serde_json::json!(Note {
            counts: state.stats.counts,
            sequence,
            digest: self.digest(),
            ..state.restart.own.clone()
        });
        budget.disk.create_dir()?;
        let write = || {
            let mut file = std::fs::File::create(path)?;
            file.write_all(note.to_string().as_bytes())?;
            file.sync_all()?;
            std::fs::File::open(budget.disk.dir())?.sync_all()
        };
        write().doing("write", path.display())?;
        match &mut state.target {
            Some(target) => target.advance(state.highest),
            None => Ok(()),
        }
    }

    /// The note, to be removed once nothing is left to do.
    pub fn note_path(&self) -> Option<PathBuf> {
        self.state.lock().restart.path.clone()
    }
}
