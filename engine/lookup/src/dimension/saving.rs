//! Committing an upsert to its target and its saved cache, and giving back the space that changes have left unused.

use std::sync::Arc;
use std::time::SystemTime;

use lookaside_store::btree::Store;
use lookaside_store::memory::Reservation;

use super::UpsertStep;
use crate::cache::{Definition, Upserts};
use crate::databases::Transaction;
use crate::flow::Context;
use crate::{Result, strategy};

impl UpsertStep {
    /// That of its target.
    pub fn transaction(&self) -> Option<Arc<Transaction>> {
        self.state.lock().target.as_ref().map(|target| target.transaction.clone())
    }

    /// Does everything for the commit that can be undone.
    pub fn prepare(&self, token: &str, context: &Context) -> Result<()> {
        let mut state = self.state.lock();
        let own = &mut *state;
        if let (Some(target), Some(working)) = (&own.target, &mut own.working)
            && let Some(log) = &mut working.effects.log
        {
            target.apply(&self.columns, log, token, working.effects.highest, context)?;
            if self.columns.timeline.is_some() {
                target.record_snapshot(own.snapshot_time.latest())?;
            }
        }
        drop(state);
        self.prepare_cache(token)
    }

    fn prepare_cache(&self, token: &str) -> Result<()> {
        let state = &mut *self.state.lock();
        let Some((writer, working)) = state.writer.as_mut().zip(state.working.as_mut()) else { return Ok(()) };
        // A cache that no upsert has changed is packed.
        let upserts = state.saved.as_ref().and_then(|saved| saved.definition.upserts.as_ref());
        let unused_before = upserts.map_or(Some(0), |upserts| upserts.unused_bytes);
        let unused_bytes = match unused_before {
            Some(bytes) => bytes.saturating_add_signed(working.store.freed_bytes()),
            None => working.store.measure_unused_bytes()?,
        };
        let mut definition = Definition::new(&self.columns.layout, self.provenance.clone(), SystemTime::now());
        definition.upserts = Some(Upserts {
            highest: working.effects.highest,
            sequence: self.options.sequence.clone(),
            token: token.into(),
            is_only_copy: state.target.is_none(),
            upkeep: self.options.dimension.upkeep(),
            unused_bytes: Some(unused_bytes),
            latest_snapshot: state.snapshot_time.latest().to_vec(),
        });
        writer.format = definition.format();
        state.prepared = Some(writer.prepare(&mut working.store, &definition.to_bytes())?);
        state.definition = Some(definition);
        Ok(())
    }

    /// The target first, then the cache, which can be loaded from it again.
    pub fn commit(&self) -> Result<()> {
        self.transaction().map_or(Ok(()), |transaction| transaction.commit())?;
        self.publish_cache()
    }

    fn publish_cache(&self) -> Result<()> {
        let state = &mut *self.state.lock();
        if let Some((writer, prepared)) = state.writer.as_mut().zip(state.prepared.take()) {
            writer.publish(prepared)?;
        }
        Ok(())
    }

    /// Loads the saved cache from a target that committed without it.
    pub fn catch_up_cache(&self, memory: Reservation, context: &Context) -> Result<()> {
        let state = self.state.lock();
        let target = state.target.as_ref().filter(|target| state.writer.is_some() && target.token != state.last_token);
        let Some(token) = target.map(|target| target.token.clone()) else { return Ok(()) };
        drop(state);
        self.open(memory, context)?;
        self.prepare_cache(&token)?;
        self.publish_cache()
    }

    /// Writes a cache that has been committed again, if much of it lies unused. The cache is whole whatever happens.
    pub fn give_back_space(&self, context: &Context) -> Result<()> {
        let state = &mut *self.state.lock();
        let Some((writer, definition)) = state.writer.as_mut().zip(state.definition.as_mut()) else { return Ok(()) };
        let unused_bytes = definition.upserts.as_mut().and_then(|upserts| upserts.unused_bytes.replace(0));
        if !strategy::repacks(unused_bytes.unwrap_or(0), writer.file_and_page_bytes()?.1) {
            return Ok(());
        }
        let Some(working) = state.working.take() else { return Ok(()) };
        // Its lock on the earlier version would keep that version's pages from being used again.
        state.saved = None;
        let mut memory = working.into_memory();
        if memory.bytes() < 2 * Store::LEAST_BYTES {
            return Ok(());
        }
        let config = strategy::store_config(&context.budget.tuning, 0, 1)?;
        memory = writer.repack(config, memory, &definition.to_bytes())?;
        // The first copy had to leave the old pages alone, and may lie after them.
        let (file_bytes, page_bytes) = writer.file_and_page_bytes()?;
        if strategy::moves_to_front(file_bytes, page_bytes) && !writer.has_earlier_readers()? {
            writer.repack(config, memory, &definition.to_bytes())?;
        }
        Ok(())
    }

    /// Lets go of all but the cache's lock, so that next to nothing is left to do once the run counts as finished.
    pub fn close(&self) {
        let state = &mut *self.state.lock();
        state.working = None;
        state.keyed = None;
        state.from = None;
        state.target = None;
    }
}
