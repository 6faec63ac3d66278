//! The references to a data cache's pool, and how each policy would fare on them.

use std::collections::{BTreeSet, HashMap};
use std::num::NonZeroUsize;
use std::sync::{Arc, Mutex};

use lookaside::options::{Eviction, PageListener, ProbeMethod, Tuning};
use lookaside_store::choice::Choice;

use super::system::Figures;

/// The engine's policies, and last Belady's rule.
pub fn policy_names() -> impl Iterator<Item = &'static str> {
    Eviction::ALL.iter().map(|policy| policy.names[0]).chain(["belady"])
}

/// For each reference, the place of the next one to the same page.
pub fn next_uses(trace: &[u32]) -> Vec<Option<usize>> {
    let mut later = HashMap::new();
    let mut uses: Vec<_> = trace.iter().enumerate().rev().map(|(at, page)| later.insert(page, at)).collect();
    uses.reverse();
    uses
}

/// The fewest misses that any policy could have: the page to leave is the one that is wanted last.
fn belady_misses(trace: &[u32], frames: NonZeroUsize) -> u64 {
    // A resident page is known by when it is next wanted.
    let mut resident = BTreeSet::new();
    let mut misses = 0;
    for (at, next_use) in next_uses(trace).into_iter().enumerate() {
        if !resident.remove(&at) {
            misses += 1;
            if resident.len() == frames.get() {
                resident.pop_last();
            }
        }
        resident.insert(next_use.unwrap_or(trace.len() + at));
    }
    misses
}

/// In the order of [`policy_names`].
pub fn misses(trace: &[u32], frames: NonZeroUsize) -> Vec<u64> {
    let of_engine = Eviction::ALL.iter().map(|policy| policy.value.misses(trace, frames));
    of_engine.chain([belady_misses(trace, frames)]).collect()
}

#[derive(Clone, Default)]
pub struct Recording(Arc<Mutex<Vec<u32>>>);

impl Recording {
    /// A sweep goes round the pool, so a job that might choose one probes by batch instead.
    pub fn attach(tuning: &mut Tuning) -> Self {
        let recording = Self::default();
        let pages = recording.0.clone();
        tuning.page_listener =
            Some(PageListener(Arc::new(move |page| pages.lock().expect("no holder panics").push(page))));
        if tuning.probe != ProbeMethod::Row {
            tuning.probe = ProbeMethod::Batch;
        }
        recording
    }

    pub fn take(&self) -> Vec<u32> {
        std::mem::take(&mut self.0.lock().expect("no holder panics"))
    }

    /// What the engine itself missed, and what each policy misses of the same references in a pool of the same size.
    pub fn miss_ratios(&self, stats: &lookaside::Stats) -> Figures {
        let trace = self.take();
        let store = stats.lookups[0].store;
        let frames = NonZeroUsize::new(store.data.capacity_bytes as usize / store.page_size.max(1));
        let Some(frames) = frames.filter(|_| !trace.is_empty()) else { return Figures::new() };
        let names = policy_names().map(|policy| format!("miss_ratio_{policy}"));
        let counts = names.zip(misses(&trace, frames)).chain([("miss_ratio".into(), store.data.misses)]);
        counts.map(|(name, misses)| (name, misses as f64 / trace.len() as f64)).collect()
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::{Config, RngSeed};

    use super::*;

    /// Tries every choice of the page to leave.
    fn fewest_misses(trace: &[u32], resident: &[u32], frames: usize) -> u64 {
        let Some((&page, rest)) = trace.split_first() else { return 0 };
        if resident.contains(&page) {
            return fewest_misses(rest, resident, frames);
        }
        if resident.len() < frames {
            return 1 + fewest_misses(rest, &[resident, &[page]].concat(), frames);
        }
        let without = |leaving: usize| [&resident[..leaving], &resident[leaving + 1..], &[page]].concat();
        1 + (0..frames).map(|leaving| fewest_misses(rest, &without(leaving), frames)).min().unwrap()
    }

    proptest! {
        #![proptest_config(Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

        #[test]
        fn no_policy_beats_belady(trace in prop::collection::vec(prop_oneof![0..8u32, 0..200u32], 0..2000), frames in 1..64usize) {
            let misses = misses(&trace, frames.try_into().unwrap());
            prop_assert_eq!(misses.iter().min(), misses.last());
        }

        #[test]
        fn belady_is_the_best_of_all_choices(trace in prop::collection::vec(0..6u32, 0..14), frames in 1..4usize) {
            prop_assert_eq!(belady_misses(&trace, frames.try_into().unwrap()), fewest_misses(&trace, &[], frames));
        }
    }
}
