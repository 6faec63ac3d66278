//! Reads that copy from a mapping of the file, so that page faults do the I/O. Writes are blocking calls.

use std::collections::VecDeque;
use std::io;
use std::sync::Arc;

use super::{Completion, Direction, DiskConfig, DiskFile, Driver, IoPath, PageCache, Transfer};
use crate::memory::Mapping;

pub const PATH: IoPath =
    IoPath { name: "mmap", default_depth: 1, can_be_direct: false, refusal, open: |_, _| Ok(Box::<Mmap>::default()) };

fn refusal(config: &DiskConfig) -> Option<String> {
    if config.page_cache == PageCache::Bypass {
        return Some("a mapping cannot bypass the kernel's cache".into());
    }
    let mapping = std::fs::File::open("/proc/self/exe").and_then(|program| Mapping::new(&program, 1));
    mapping.err().map(|error| format!("it needs Linux 5.14 ({error})"))
}

#[derive(Default)]
struct Mmap {
    waiting: VecDeque<Transfer>,
    /// How many of the first that wait have had their reads started.
    announced: usize,
    mapped: Option<(Arc<DiskFile>, Mapping)>,
}

/// A mapping that holds the transfer's range: the last one if it does.
fn mapping_for<'a>(last: &'a mut Option<(Arc<DiskFile>, Mapping)>, transfer: &Transfer) -> io::Result<&'a Mapping> {
    let end = transfer.range().end;
    last.take_if(|(file, mapping)| !Arc::ptr_eq(file, &transfer.file) || mapping.bytes().len() < end);
    if let Some((_, mapping)) = last {
        return Ok(mapping);
    }
    let file = transfer.file.as_real().ok_or(io::ErrorKind::Unsupported)?;
    let len = file.metadata()?.len() as usize;
    if len < end {
        return Err(io::ErrorKind::UnexpectedEof.into());
    }
    Ok(&last.insert((transfer.file.clone(), Mapping::new(file, len)?)).1)
}

impl Mmap {
    fn read(&mut self, transfer: &mut Transfer) -> io::Result<()> {
        let range = transfer.range();
        let mapping = mapping_for(&mut self.mapped, transfer)?;
        mapping.populate(range.clone())?;
        transfer.buffer[..transfer.len].copy_from_slice(&mapping.bytes()[range.clone()]);
        // Pages that stayed mapped would count towards the memory limit.
        mapping.release_around(range)
    }
}

impl Driver for Mmap {
    fn submit(&mut self, transfer: Transfer) {
        self.waiting.push_back(transfer);
    }

    fn kick(&mut self) {
        for transfer in self.waiting.iter().skip(self.announced).filter(|own| own.direction == Direction::Read) {
            // A failure will be met again when the transfer's turn comes.
            if let Ok(mapping) = mapping_for(&mut self.mapped, transfer) {
                mapping.read_ahead(transfer.range());
            }
        }
        self.announced = self.waiting.len();
    }

    fn reap(&mut self) -> Completion {
        if self.waiting.len() > 1 {
            self.kick();
        }
        let mut transfer = self.waiting.pop_front().expect("one is in flight");
        self.announced = self.announced.saturating_sub(1);
        if transfer.direction == Direction::Read && self.read(&mut transfer).is_ok() {
            return (transfer, Ok(()));
        }
        // For a read that failed, the blocking call finds the cause.
        transfer.perform()
    }
}
