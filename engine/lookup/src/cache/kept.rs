//! Opening a cache that is saved: reusing it, or building its next version.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use lookaside_store::btree::SharedStore;
use lookaside_store::memory::Reservation;
use lookaside_store::probe::Index;

use super::{Cache, Definition, Keeping, Opened, Saved, named, would_lose_upserts};
use crate::error::failed;
use crate::flow::Context;
use crate::stats::CacheUse;
use crate::{Error, ErrorKind, Result, strategy};

/// What to do about the version that is there.
enum Course {
    Reuse(Box<Saved>),
    /// With the reason, if there is one to replace.
    Build(Option<String>),
}

impl Cache {
    pub(super) fn reuse(
        &self,
        saved: &Saved,
        stored: Vec<usize>,
        memory: Reservation,
        context: &Context,
    ) -> Result<Opened> {
        let budget = context.budget;
        for (part, &seen) in self.layout().parts().zip(&saved.definition.zones) {
            part.operand.zones.add(seen);
        }
        self.table.lock().take();
        let maps = strategy::maps(&budget.tuning, saved.snapshot.mapped_bytes(), memory.bytes());
        let index: Arc<dyn Index> = if maps.choice {
            saved.snapshot.mapped(self.config(&memory, &budget.tuning)?, memory, budget.threads)?
        } else {
            Arc::new(SharedStore::new(saved.store(budget, memory)?, budget.threads))
        };
        let age = humantime::format_duration(Duration::from_secs(saved.definition.age().as_secs()));
        let decision = maps.reported("store", index.name());
        Ok(Opened {
            remark: Some(format!("{:?}, {age} old", saved.name)),
            ..Opened::new(index, stored, CacheUse::Reused, decision)
        })
    }

    /// Under `--recache`, only a version after `recached_version` will do.
    fn judge(&self, keeping: &Keeping, found: Result<Option<Saved>>, recached_version: u64) -> Result<Course> {
        let options = &keeping.options;
        let build = |reason: &str| Ok(Course::Build(Some(reason.into())));
        match found {
            Ok(None) => Ok(Course::Build(None)),
            Ok(Some(saved)) if saved.definition.is_only_copy() && !options.discard_upserts => {
                Err(would_lose_upserts(&keeping.name))
            }
            Ok(Some(saved)) if options.recache && saved.snapshot.version() <= recached_version => {
                build("--recache was given")
            }
            Ok(Some(saved)) => match keeping.objection(&saved.definition, &self.blueprint.provenance, self.layout()) {
                Some(reason) => build(&reason),
                None => Ok(Course::Reuse(saved.into())),
            },
            Err(error) if error.kind() == ErrorKind::Cancelled => Err(error),
            Err(_) if options.recache && options.discard_upserts => build("it was damaged"),
            Err(error) if options.recache && error.kind() == ErrorKind::DamagedCache => {
                Err(failed!(DamagedCache, "{error} --discard-upserts, since it cannot say whether it holds any"))
            }
            Err(error) => Err(error),
        }
    }

    /// Whether the saved version would be used, as things stand.
    pub(super) fn forecast_kept(&self, keeping: &Keeping, context: &Context) -> String {
        let name = &keeping.name;
        match self.judge(keeping, Saved::open(context.budget, name), u64::MAX) {
            Ok(Course::Reuse(_)) => format!("the saved cache {name:?} is up to date, and is reused"),
            Ok(Course::Build(None)) => format!("the table is read into a B+tree, and saved as {name:?}"),
            Ok(Course::Build(Some(reason))) => format!("the saved cache {name:?} is built again, because {reason}"),
            Err(error) => format!("the run would fail: {error}"),
        }
    }

    pub(super) fn open_kept(
        &self,
        keeping: &Keeping,
        memory: Reservation,
        threads: usize,
        context: &Context,
    ) -> Result<Opened> {
        let (name, budget) = (&keeping.name, context.budget);
        let files = named(budget, name)?;
        let first = Saved::open(budget, name);
        let first_version = first.iter().flatten().map(|saved| saved.snapshot.version()).sum();
        let is_damaged = first.is_err();
        match self.judge(keeping, first, first_version)? {
            Course::Reuse(saved) => return self.reuse(&saved, saved.definition.stored.clone(), memory, context),
            Course::Build(_) if is_damaged => files.remove(|| Ok::<_, Error>(()))?,
            Course::Build(_) => {}
        }
        let waiting =
            || context.observer.notice(&format!("waiting for another process that is writing the cache {name:?}"));
        let mut writer = files.writer(self.blueprint.table_bytes.unwrap_or(0), waiting)?;
        // Whoever held the lock may have built just what is needed.
        let reason = match self.judge(keeping, Saved::open(budget, name), first_version)? {
            Course::Reuse(saved) => return self.reuse(&saved, saved.definition.stored.clone(), memory, context),
            Course::Build(reason) => reason,
        };
        let started = SystemTime::now();
        let loading = self.loading(context);
        let store = writer.empty_store(self.config(&memory, &budget.tuning)?, memory)?;
        let loader = self.loader(store, loading.choice, threads);
        let buffers = self.read_into(&loader, threads, context)?;
        let was_sorting = loader.takes_any_order();
        let mut store = loader.finish_tree(buffers)?;
        let definition = Definition::new(self.layout(), self.blueprint.provenance.clone(), started);
        writer.format = definition.format();
        writer.commit(&mut store, &definition.to_bytes())?;
        let remark =
            reason.map_or(format!("saved as {name:?}"), |reason| format!("{name:?} was rebuilt because {reason}"));
        // A prepared lookup lives long, so its own copy of the pages should give way to the one that processes share.
        if self.is_prepared() {
            let saved = Saved::open_existing(budget, name)?;
            if strategy::maps(&budget.tuning, saved.snapshot.mapped_bytes(), store.memory_bytes()).choice {
                let mapped = self.reuse(&saved, saved.definition.stored.clone(), store.into_memory(), context)?;
                return Ok(Opened {
                    usage: CacheUse::Built,
                    remark: Some(remark),
                    was_sorted_here: was_sorting,
                    ..mapped
                });
            }
        }
        let index = Arc::new(SharedStore::new(store, budget.threads));
        Ok(Opened { remark: Some(remark), ..self.built(index, &loading, was_sorting) })
    }
}
