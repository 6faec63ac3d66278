//! What a step is given besides its batch.

mod rejects;

use std::sync::atomic::Ordering::Relaxed;

use parking_lot::Mutex;
pub use rejects::Rejects;

use crate::Result;
use crate::batch::Batch;
use crate::budget::Budget;
use crate::observer::Observer;
use crate::origin::Origin;
use crate::workers::{Gate, Turn};

/// A batch, or a part of one, at one step.
#[derive(Clone, Copy)]
pub struct BatchPart<'a> {
    pub turn: &'a Turn<'a>,
    /// The step's own gate. The one after it is for its rejects.
    pub gate: Gate,
    pub is_last: bool,
}

/// Takes a part of a batch on to the next step, and is told whether that is the last part.
pub type Emit<'a> = &'a mut dyn FnMut(Batch, bool) -> Result<()>;

pub struct Context<'a> {
    pub budget: &'a Budget,
    pub observer: &'a Observer,
    /// The source's.
    pub origin: Origin,
    pub source_rows: Option<u64>,
    notes: Mutex<Vec<String>>,
}

impl<'a> Context<'a> {
    pub fn new(budget: &'a Budget, observer: &'a Observer, origin: Origin, source_rows: Option<u64>) -> Self {
        Self { budget, observer, origin, source_rows, notes: Mutex::default() }
    }

    pub fn check_cancelled(&self) -> Result<()> {
        Ok(self.observer.cancel.check()?)
    }

    pub fn notes(&self) -> Vec<String> {
        self.notes.lock().clone()
    }

    pub fn note(&self, note: String) {
        self.notes.lock().push(crate::secrets::hidden_in_prose(&note));
    }

    pub fn note_skipped_lines(&self, origin: &Origin) {
        match origin.skipped_lines.swap(0, Relaxed) {
            0 => {}
            1 => self.note(format!("skipped 1 line of {} (a title, comment, footer or empty row)", origin.name)),
            lines => self
                .note(format!("skipped {lines} lines of {} (titles, comments, footers and empty rows)", origin.name)),
        }
    }
}
