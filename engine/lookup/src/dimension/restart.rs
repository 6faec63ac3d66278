//! Telling a run that was cut short after its commit from one that finished.
//!
//! Before it commits, a run leaves a note for each upsert: of which command it is, and of a random token, which the
//! commit then puts in the target and the cache. The notes go last of all. If the same command finds its note, the
//! token has landed, and its rows are the same, then the work is done and must not be done again. Another
//! command replaces the token, so it first sets a note that has landed aside, under the hash of that note's run.
//!
//! Upserts that do not share a transaction commit one after another. Once the first has, the run counts as committed,
//! and the next run of the job gives the others the rows in their journals.

use lookaside_store::memory::Reservation;

use super::UpsertStep;
use super::journal::Journal;
use super::note::{JournalNote, Note, Notes, RunNote};
use crate::Result;
use crate::budget::Budget;
use crate::error::usage;
use crate::flow::Context;

impl UpsertStep {
    /// Reads the note of an interrupted run, if there is one. `peers` is what this run's notes will have.
    pub fn recover(&self, peers: &[String]) -> Result<()> {
        let Some(notes) = &self.notes else { return Ok(()) };
        let state = &mut *self.state.lock();
        let Some(note) = notes.latest() else { return Ok(()) };
        if !note.shared.peers.is_empty() && note.shared.peers != peers {
            return Err(usage!(
                "a job that changes {} and other tables was interrupted as it committed; run that job again first, \
                 or remove {} to leave it as it is",
                self.name,
                notes.latest_path().display()
            ));
        }
        let has_landed = note.shared.token == state.landed_token();
        if let (Some(advance), Some(target), false) = (note.sequence, &mut state.target, has_landed) {
            target.reclaim(advance);
        }
        state.earlier = Some(note);
        Ok(())
    }

    /// The last run, if it was interrupted after this upsert's part of it was committed.
    pub fn landed_run(&self) -> Option<RunNote> {
        let state = self.state.lock();
        state.earlier.as_ref().map(|note| note.shared.clone()).filter(|run| run.token == state.landed_token())
    }

    /// The note of an interrupted run with this hash that committed, whether or not others have come since.
    pub fn landed_note_of(&self, run: &str) -> Option<Note> {
        let is_last = self.landed_run().is_some_and(|last| last.run.as_deref() == Some(run));
        if is_last { self.state.lock().earlier.clone() } else { self.notes.as_ref()?.set_aside_for(run) }
    }

    /// Whether it had a part in that run, and did not commit it.
    pub fn lags_behind(&self, run: &RunNote) -> bool {
        let state = self.state.lock();
        let has_journal = |note: &Note| note.shared.token == run.token && note.journal.is_some();
        state.earlier.as_ref().is_some_and(has_journal) && state.landed_token() != run.token
    }

    pub fn start_journal(&self, budget: &Budget) -> Result<()> {
        let Some(notes) = &self.notes else { return Ok(()) };
        budget.disk.create_dir()?;
        self.state.lock().journal = Some(Journal::create(notes.journal_path())?);
        Ok(())
    }

    fn shape_hash(&self) -> u64 {
        let (columns, options) = (&self.columns, &self.options);
        let fields = columns.layout.fields.iter().map(|field| (&field.name, &field.data_type, field.form));
        let rules = columns.rules.iter().map(|rule| (rule.purpose, rule.keeps_on_null));
        let conditions =
            (options.action, &options.update_when, options.update_when.as_ref().map(|_| &self.source_names));
        let dimension = (options.dimension.upkeep(), options.dimension.on_absent, options.nulls_match);
        let all = (Vec::from_iter(fields.zip(rules)), columns.layout.signature(), conditions, dimension);
        xxhash_rust::xxh3::xxh3_64(format!("{all:?}").as_bytes())
    }

    /// Applies the journal of the interrupted run, as that run did.
    pub fn replay(&self, memory: Reservation, context: &Context) -> Result<()> {
        let earlier = self.state.lock().earlier.clone();
        let (Some(notes), Some(Note { journal: Some(journal), sequence, .. })) = (&self.notes, earlier) else {
            return Ok(());
        };
        if journal.shape != self.shape_hash() {
            return Err(usage!(
                "the last run of this job was interrupted before it committed to {}, whose columns or options have \
                 changed since; run it again as it was, or remove {} to lose those changes",
                self.name,
                notes.latest_path().display()
            ));
        }
        // The numbers that it moved the sequence past are its own, whoever has drawn one since.
        if let (Some(advance), Some(target)) = (sequence, &mut self.state.lock().target) {
            target.sequence_start = advance.from;
        }
        self.open(memory, context)?;
        let apply = |rows| self.apply(&rows, context, &mut |_, _| Ok(()));
        Journal::replay(&notes.journal_path(), journal.length, &self.columns, apply)?;
        self.end_pass(context)?;
        if self.state.lock().highest() != journal.highest {
            context.note(format!(
                "warning: {} was changed after the interrupted run, so its new surrogate keys differ from those in that run's output",
                self.name
            ));
        }
        Ok(())
    }

    /// Takes over the counts of the interrupted run with this hash.
    pub fn resume(&self, run: &str) {
        let notes = self.notes.as_ref();
        let latest = notes.and_then(Notes::latest).filter(|note| note.shared.run.as_deref() == Some(run));
        let own = latest.or_else(|| notes?.set_aside_for(run));
        self.state.lock().stats.counts = own.map(|note| note.counts).unwrap_or_default();
    }

    /// Leaves the note, and only then moves the target's sequence.
    pub fn announce(&self, run: &RunNote, budget: &Budget) -> Result<()> {
        let Some(notes) = &self.notes else { return Ok(()) };
        if let Some(unfinished) =
            self.landed_run().and_then(|last| last.run).filter(|last| Some(last) != run.run.as_ref())
        {
            notes.set_aside(&unfinished)?;
        }
        let state = &mut *self.state.lock();
        let (highest, counts) = (state.highest(), state.stats.counts);
        let target = state.target.as_ref().filter(|_| counts.inserted + counts.new_versions > 0);
        let mut note = Note {
            shared: run.clone(),
            counts,
            sequence: target.and_then(|own| own.advance_to(highest)),
            journal: None,
        };
        if let Some(journal) = &mut state.journal {
            note.journal = Some(JournalNote { length: journal.keep()?, shape: self.shape_hash(), highest });
        }
        budget.disk.create_dir()?;
        notes.write(&note)?;
        target.zip(note.sequence).map_or(Ok(()), |(target, advance)| target.advance(advance))
    }
}
