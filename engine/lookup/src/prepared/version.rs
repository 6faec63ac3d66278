//! One build of a prepared lookup, and the threads' turns at it.

use std::sync::Arc;

use arrow_array::RecordBatch;
use arrow_schema::Schema;
use lookaside_store::memory::return_freed_memory;
use lookaside_store::threads::NoFork;
use parking_lot::{Condvar, Mutex};

use super::prober::{KeyProber, Prober, returned_types};
use crate::Result;
use crate::budget::{Budget, CANCEL_PAUSE};
use crate::cache::{Cache, Catalog};
use crate::engine::Engine;
use crate::flow::Context;
use crate::lookup::{Binding, Score, Side, Usage};
use crate::observer::Observer;
use crate::options::ReadOptions;
use crate::options::steps::Lookup;
use crate::origin::Origin;
use crate::source::pieces_of;
use crate::stats::LookupStats;
use crate::types::{Field, FieldNames};
use crate::workers::on_deep_stack;

pub(super) const SOURCE: &str = "the batch";

pub struct Version {
    pub lookup: Lookup,
    pub cache: Arc<Cache>,
    /// The columns of the source that it was prepared for.
    pub(super) source: Vec<Field>,
    /// The returned columns as Arrow has them. They are settled once, so that every result has the same schema.
    pub(super) returned: Vec<Field>,
    budget: Budget,
    seats: Mutex<Seats>,
    seat_freed: Condvar,
    /// Last, so that the cache has gone before it does.
    _trim: Trim,
}

/// Gives freed memory back to the kernel when it is dropped.
struct Trim;

impl Drop for Trim {
    fn drop(&mut self) {
        return_freed_memory();
    }
}

/// The budget has working memory for so many threads. A further one waits for a seat.
#[derive(Default)]
struct Seats {
    idle: Vec<Seat>,
    made: usize,
}

/// What one thread at a time probes with.
#[derive(Default)]
struct Seat {
    /// For the schemas that were seen last.
    probers: Vec<Prober>,
    key_prober: Option<KeyProber>,
}

/// A seat that is in use.
struct Taken<'a> {
    version: &'a Version,
    seat: Seat,
}

impl Drop for Taken<'_> {
    fn drop(&mut self) {
        self.version.seats.lock().idle.push(std::mem::take(&mut self.seat));
        self.version.seat_freed.notify_one();
    }
}

pub(super) fn fields_of(schema: &Schema) -> Vec<Field> {
    schema.fields().iter().map(|field| Field::native(field)).collect()
}

impl Version {
    pub(super) fn build(engine: &Engine, mut lookup: Lookup, schema: &Schema, observer: &Observer) -> Result<Self> {
        lookup.keys.now.get_or_insert_with(std::time::SystemTime::now);
        let (_work, budget) = engine.start(observer)?;
        let source = fields_of(schema);
        let open = || {
            let general = ReadOptions::default();
            let mut catalog = Catalog::new(&budget, &general);
            let side = Side { fields: &source, names: &FieldNames::new(&source, SOURCE) };
            let (binding, _) = Binding::plan(&mut catalog, &lookup, Some(side), Usage::Prepared)?;
            let cache = catalog.finish(0)?.caches.remove(0);
            let context = Context::new(&budget, observer, Origin::named(SOURCE), None);
            let opened = cache.open(budget.threads, &context)?;
            opened.index.release_spare_memory()?;
            let returned = returned_types(&binding, &cache, opened, &lookup, &budget)?;
            Ok((cache, returned))
        };
        let (cache, returned) = on_deep_stack(open).map_err(|error| observer.explained(error))?;
        budget.disk.ignore_cancel();
        budget.release_holds();
        return_freed_memory();
        budget.ledger.give_back_the_rest();
        let version = Self {
            lookup,
            cache,
            source,
            returned,
            budget,
            seats: Mutex::default(),
            seat_freed: Condvar::new(),
            _trim: Trim,
        };
        // Whatever is wrong with the rest of the options should show now, and not at the first probe.
        on_deep_stack(|| Prober::new(&version, &Arc::new(schema.clone()), &Arc::default()))?;
        Ok(version)
    }

    /// The names and types of the returned columns.
    pub(super) fn returned_columns(&self) -> String {
        Vec::from_iter(self.returned.iter().map(|field| format!("{:?} ({})", field.name, field.data_type))).join(", ")
    }

    /// A seat may have been left in any state by a failure, so one that fails is emptied.
    fn seated<T>(&self, observer: &Observer, work: impl FnOnce(&mut Seat, &Context) -> Result<T>) -> Result<T> {
        let _no_fork = NoFork::enter();
        let mut seats = self.seats.lock();
        while seats.idle.is_empty() && seats.made == self.budget.threads {
            observer.cancel.check()?;
            self.seat_freed.wait_for(&mut seats, CANCEL_PAUSE);
        }
        let seat = seats.idle.pop().unwrap_or_else(|| {
            seats.made += 1;
            Seat::default()
        });
        drop(seats);
        let mut taken = Taken { version: self, seat };
        let context = Context::new(&self.budget, observer, Origin::named(SOURCE), None);
        work(&mut taken.seat, &context).inspect_err(|_| taken.seat = Seat::default())
    }

    pub(super) fn probe(&self, batch: &RecordBatch, score: &Arc<Score>, observer: &Observer) -> Result<RecordBatch> {
        const MOST_SCHEMAS: usize = 4;
        let mut pieces = pieces_of(SOURCE, batch, self.budget.portion);
        let mut parts = Vec::new();
        // A seat is taken for each piece, so that a long batch keeps neither other threads nor a fork waiting.
        loop {
            observer.cancel.check()?;
            let piece = pieces()?;
            if piece.is_none() && !parts.is_empty() {
                break;
            }
            self.seated(observer, |seat, context| {
                let known = seat.probers.iter().position(|prober| prober.is_for(batch.schema_ref()));
                if known.is_none() {
                    seat.probers.truncate(MOST_SCHEMAS - 1);
                    seat.probers.insert(0, on_deep_stack(|| Prober::new(self, batch.schema_ref(), score))?);
                }
                let prober = &seat.probers[known.unwrap_or(0)];
                match piece {
                    Some(piece) => prober.probe(piece()?, context, &mut parts),
                    None => {
                        parts.push(prober.no_rows());
                        Ok(())
                    }
                }
            })?;
        }
        joined(parts)
    }

    pub(super) fn get(&self, key: &[&str], score: &Arc<Score>) -> Result<RecordBatch> {
        self.with_key_prober(score, |prober, context| joined(prober.get(key, context)?))
    }

    pub(super) fn stats(&self, score: &Arc<Score>) -> Result<LookupStats> {
        self.with_key_prober(score, |prober, context| prober.stats(context))
    }

    fn with_key_prober<T>(
        &self,
        score: &Arc<Score>,
        work: impl FnOnce(&KeyProber, &Context) -> Result<T>,
    ) -> Result<T> {
        self.seated(&Observer::default(), |seat, context| match &mut seat.key_prober {
            Some(prober) => work(prober, context),
            none => work(none.insert(on_deep_stack(|| KeyProber::new(self, score))?), context),
        })
    }
}

/// There is at least one part.
fn joined(mut parts: Vec<RecordBatch>) -> Result<RecordBatch> {
    match &parts[..] {
        [_] => Ok(parts.remove(0)),
        all => Ok(arrow_select::concat::concat_batches(all[0].schema_ref(), all)?),
    }
}
