//! The one limit on memory, and what is set aside from it before any table is opened.

use bytesize::ByteSize;

use super::machine::available_bytes;
use super::{MIB, MOST_ROW_BYTES, Portion};
use crate::Result;
use crate::error::failed;
use crate::tuning::Tuning;

/// `--memory`, as given or as chosen.
#[derive(Clone, Copy, Debug)]
pub struct Limit {
    pub bytes: usize,
    pub(super) available_bytes: usize,
}

impl Limit {
    pub const LEAST_BYTES: usize = 32 * MIB;
    /// The program's own code, stacks and small allocations.
    pub const PROGRAM_BYTES: usize = 17 * MIB;

    pub fn of(tuning: &Tuning) -> Result<Self> {
        let available_bytes = available_bytes();
        let bytes = tuning.memory.0.map_or((available_bytes / 2).max(Self::LEAST_BYTES), |size| size.0);
        let [limit, available, least] = [bytes, available_bytes, Self::LEAST_BYTES].map(|bytes| ByteSize(bytes as u64));
        if bytes > available_bytes {
            return Err(failed!(Unavailable, "--memory {limit} is more than the {available} that is available"));
        }
        if bytes < Self::LEAST_BYTES {
            return Err(failed!(Memory, "--memory {limit} is too little; the least is {least}"));
        }
        Ok(Self { bytes, available_bytes })
    }
}

/// The threads of one piece of work.
#[derive(Clone, Copy)]
pub struct Workers {
    pub threads: usize,
    pub portion: Portion,
    /// What they take together.
    pub bytes: usize,
    /// The part of that which is not room for very long rows.
    pub batch_bytes: usize,
}

impl Workers {
    /// A thread's stack, and what malloc keeps for it.
    const THREAD_BYTES: usize = 256 << 10;

    pub fn under(limit_bytes: usize, tuning: &Tuning) -> Self {
        let cores = std::thread::available_parallelism().map_or(1, usize::from);
        let threads = tuning.threads.0.map_or(cores.min(limit_bytes / (16 * MIB)).max(1), usize::from);
        let bytes = (limit_bytes / 256 / threads).clamp(16 << 10, 256 << 10);
        let row_bytes = (limit_bytes / 32 / threads).clamp(bytes, MOST_ROW_BYTES);
        // A worker has a batch in several forms at once, or a few copies of one very long row.
        let together = |worker_bytes: usize| {
            let further_threads_bytes = threads.saturating_sub(2).saturating_mul(Self::THREAD_BYTES);
            threads.saturating_mul(worker_bytes).saturating_add(further_threads_bytes)
        };
        let portion = Portion { bytes, rows: bytes / 32, row_bytes, memory_per_row_byte: threads.saturating_mul(32) };
        Self { threads, portion, bytes: together((32 * bytes).max(6 * row_bytes)), batch_bytes: together(32 * bytes) }
    }
}
