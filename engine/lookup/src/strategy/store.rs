//! Which kind of store a table gets.

use bytesize::ByteSize;
pub use lookaside_store::adaptive::Outcome;
use lookaside_store::adaptive::{Access, Prospect};
use lookaside_store::btree::{Config, SharedStore, Store};
use lookaside_store::paging::PageSize;
use lookaside_store::probe::Index;

use super::{Chosen, cost};
use crate::Result;
use crate::budget::{Limit, Workers};
use crate::error::usage;
use crate::options::{Backend, Build, ProbeMethod, Tuning};
use crate::stats::Decision;

/// What is known of a table and of its lookups before it is read.
#[derive(Clone, Copy, Debug, Default)]
pub struct TableUse {
    /// Whether equalities make up the whole key.
    pub is_exact: bool,
    pub is_saved: bool,
    /// Whether it has one lookup, whose rows could wait until the source has ended.
    pub has_one_connected_lookup: bool,
    pub table_bytes: Option<u64>,
    pub source_rows: Option<u64>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Loading {
    Tree(Build),
    /// A hash index if the rows fit, and else whatever the access allows.
    Adaptive(Access),
}

/// The first option that is about a B+tree's pools, which no other index would honour.
fn pool_option(tuning: &Tuning) -> Option<&'static str> {
    let options = [
        ("--index-cache", tuning.index_cache.0.is_some()),
        ("--data-cache", tuning.data_cache.0.is_some()),
        ("--eviction", tuning.eviction.is_some()),
        ("a page trace", tuning.page_listener.is_some()),
        ("--probe", matches!(tuning.probe, ProbeMethod::Row | ProbeMethod::Spill)),
    ];
    options.into_iter().find_map(|(option, is_given)| is_given.then_some(option))
}

pub fn loading(tuning: &Tuning, table: &TableUse) -> Chosen<Loading> {
    let tree = |reason: &str| Chosen::new(Loading::Tree(tuning.build), reason);
    let page_option = tuning.page_size.0.map(|_| "--page-size");
    if let Some(option) = (tuning.build != Build::Auto).then_some("--build").or(page_option).or(pool_option(tuning)) {
        return tree(&format!("{option} applies to a B+tree"));
    }
    if table.is_saved {
        return tree("a cache that is saved is a B+tree");
    }
    if !table.is_exact {
        return tree("ranges and ordered matches need the keys in order");
    }
    let most_rows = table.table_bytes.map_or(u64::MAX, |bytes| bytes / cost::LEAST_TABLE_BYTES_PER_PROBE);
    let (access, reason) = match table.source_rows {
        _ if tuning.probe != ProbeMethod::Auto => (Access::Batches, "--probe batch was given"),
        _ if !table.has_one_connected_lookup => (Access::Batches, "its probes cannot all wait for one pass"),
        None => (Access::Batches, "the source may be a slow stream, whose rows should not wait for its end"),
        Some(rows) if rows > most_rows => (Access::Batches, "the source dwarfs it, and may have popular keys"),
        Some(_) => (Access::OnePass, "the source can wait for one pass"),
    };
    Chosen::new(Loading::Adaptive(access), reason)
}

impl Chosen<Loading> {
    /// What a table of this size would become in `memory_bytes`.
    pub fn expected(
        &self,
        bytes: u64,
        rows: u64,
        starts_in_order: bool,
        memory_bytes: usize,
        threads: usize,
    ) -> Outcome {
        match self.choice {
            Loading::Tree(_) => Outcome::Tree,
            Loading::Adaptive(access) => {
                Prospect { bytes, rows, starts_in_order, memory_bytes, threads }.outcome(access)
            }
        }
    }

    /// What it did become.
    pub(crate) fn decision(&self, index: &dyn Index, was_sorted_here: bool, memory_bytes: usize) -> Decision {
        let (memory, reason) = (ByteSize(memory_bytes as u64), &self.reason);
        let reason = match self.choice {
            Loading::Tree(_) => reason.clone(),
            _ if !index.is_ordered() && index.fits() => {
                format!("a temporary cache on equalities, whose rows fit in {memory}")
            }
            _ if !index.is_ordered() => format!("its rows do not fit in {memory}, and {reason}"),
            _ if !was_sorted_here => format!("its rows came in order, and might not have fitted in {memory}"),
            Loading::Adaptive(Access::Batches) => format!("its rows do not fit a hash index in {memory}, and {reason}"),
            Loading::Adaptive(Access::OnePass) => {
                format!("its rows suit neither a hash index nor partitions in {memory}")
            }
        };
        Chosen::new((), reason).reported("store", index.name())
    }
}

/// Whether a saved cache is mapped. `mapped_bytes` is what that takes, if its files go through the kernel's cache.
pub fn maps(tuning: &Tuning, mapped_bytes: Option<usize>, memory_bytes: usize) -> Chosen<bool> {
    let queue_option = tuning.queue_depth.0.map(|_| "--queue-depth").or(tuning.ring.first().map(|_| "--ring"));
    let option = pool_option(tuning).or(queue_option).or((tuning.io != Backend::Auto).then_some("--io"));
    let memory = ByteSize(memory_bytes as u64);
    match (option, mapped_bytes) {
        (Some(option), _) => Chosen::new(false, format!("{option} applies to pools and their reads")),
        (_, None) => Chosen::new(false, "the saved cache bypasses the kernel's cache"),
        (_, Some(bytes)) if bytes > memory_bytes => {
            Chosen::new(false, format!("the saved cache does not fit in {memory}"))
        }
        _ => Chosen::new(true, format!("the saved cache fits in {memory}, so every process can share one copy")),
    }
}

/// The settings for a store of about `table_bytes` that has `memory_bytes`.
pub fn store_config(tuning: &Tuning, table_bytes: u64, memory_bytes: usize) -> Result<Config> {
    // The page table, at 16 bytes a page, gets at most an eighth of the memory.
    let roomy = (table_bytes.saturating_mul(128) / memory_bytes.max(1) as u64).clamp(4096, 65_536).next_power_of_two();
    let bytes = tuning.page_size.0.map_or(roomy, |size| size.0 as u64);
    Ok(Config {
        page_size: PageSize::new(bytes)
            .ok_or_else(|| usage!("--page-size must be a power of two from 4KiB to 64KiB"))?,
        eviction: tuning.eviction.unwrap_or_default(),
        index_pool_bytes: tuning.index_cache.0.map(|size| size.0),
        data_pool_bytes: tuning.data_cache.0.map(|size| size.0),
        has_reach: false,
    })
}

/// `--memory`, as given or as it would be chosen now.
pub fn limit_bytes(tuning: &Tuning) -> usize {
    tuning.memory.0.map_or_else(|| Limit::of(tuning).map_or(Limit::LEAST_BYTES, |limit| limit.bytes), |size| size.0)
}

/// What a limit leaves for the caches of a job on text files, and the job's threads.
pub fn cache_bytes(tuning: &Tuning, limit_bytes: usize) -> (usize, Workers) {
    let workers = Workers::under(limit_bytes, tuning);
    (limit_bytes.saturating_sub(Limit::PROGRAM_BYTES + workers.bytes), workers)
}

/// How many of a tree's pages of 4 KiB its pools hold, while so many threads probe it.
pub fn pool_pages(memory_bytes: usize, pages: usize, threads: usize) -> usize {
    Store::pool_pages(memory_bytes - SharedStore::readers_bytes(memory_bytes, threads), PageSize::MIN, pages)
}

/// Whether a dynamic cache is written again without its unused space. A third of it must have changed since the last
/// time, so this at most triples the cost of those changes.
pub fn repacks(unused_bytes: u64, page_bytes: u64) -> bool {
    unused_bytes > (page_bytes / 3).max(256 << 10)
}

/// Whether it is then written once more, so that its files can be cut short.
pub fn moves_to_front(file_bytes: u64, page_bytes: u64) -> bool {
    file_bytes > 2 * page_bytes + (1 << 20)
}
