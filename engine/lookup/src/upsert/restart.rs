//! Telling a run that was cut short after its commit from one that finished.
//!
//! Before it commits, a run leaves a note of which command it is and of a random token, which the commit then puts in
//! the target and the cache. The note goes last of all. If the same command finds its note, and the token has
//! landed, the work is done and must not be done again.

use std::io::Write;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use super::Stage;
use crate::Result;
use crate::budget::Budget;
use crate::error::Doing;
use crate::stats::{Counts, LookupStats};

#[derive(Clone, Serialize, Deserialize)]
pub struct Intent {
    /// A hash of the command and the state of its source.
    pub run: Option<String>,
    pub token: String,
    pub counts: Counts,
    #[serde(skip)]
    path: PathBuf,
}

impl Stage {
    /// Returns what an interrupted run of the same command did, if it committed.
    pub fn recover(&self, run: Option<&str>, budget: &Budget) -> Result<Option<LookupStats>> {
        let Some(name) = self.lasting_name() else { return Ok(None) };
        let (path, state) = (budget.lasting_disk()?.dir().join(format!("{name}.run")), self.state.lock());
        let landed = state.target.as_ref().map_or(&state.last_token, |target| &target.token);
        // A note that cannot be read was being written, and so nothing was committed after it.
        let earlier = std::fs::read(&path).ok().and_then(|note| serde_json::from_slice::<Intent>(&note).ok());
        let earlier =
            earlier.filter(|earlier| run.is_some() && earlier.run.as_deref() == run && earlier.token == *landed);
        let fresh = || Intent {
            run: run.map(Into::into),
            token: format!("{:032x}", fastrand::u128(..)),
            counts: Counts::default(),
            path: PathBuf::new(),
        };
        self.intent.get_or_init(|| Intent { path, ..earlier.clone().unwrap_or_else(fresh) });
        Ok(earlier.map(|earlier| LookupStats {
            name: self.name.clone(),
            is_dynamic: true,
            counts: earlier.counts,
            ..state.stats.clone()
        }))
    }

    /// Whether the cache must still be loaded from a target that committed without it.
    pub fn cache_lags(&self) -> bool {
        let state = self.state.lock();
        state.writer.is_some() && state.target.as_ref().is_some_and(|target| target.token != state.last_token)
    }

    pub fn announce(&self, budget: &Budget) -> Result<()> {
        let Some(intent) = self.intent.get() else { return Ok(()) };
        budget.disk.create_dir()?;
        let note = serde_json::json!(Intent { counts: self.state.lock().stats.counts, ..intent.clone() });
        let mut file = std::fs::File::create(&intent.path).doing("write", intent.path.display())?;
        let synced = write!(file, "{note}")
            .and_then(|()| file.sync_all())
            .and_then(|()| std::fs::File::open(budget.disk.dir())?.sync_all());
        synced.doing("write", intent.path.display())
    }

    /// The note, to be removed once nothing is left to do.
    pub fn note_path(&self) -> Option<PathBuf> {
        self.intent.get().map(|intent| intent.path.clone())
    }
}
