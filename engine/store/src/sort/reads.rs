//! Reading a spill file's blocks ahead of their use.

use std::sync::Arc;

use super::run::Spill;
use crate::io::{ALIGNMENT, Direction, Queue, Transfer};
use crate::memory::Buffer;
use crate::{Error, Result};

/// A block in a spill file.
#[derive(Clone, Copy)]
pub struct Stored {
    pub offset: u64,
    pub len: u32,
    pub checksum: u32,
}

/// A block that has been asked for, and not yet taken.
pub struct Ticket {
    slot: usize,
    block: Stored,
}

impl Ticket {
    pub fn len(&self) -> usize {
        self.block.len as usize
    }
}

/// Blocks are asked for and taken in any order. Each holds a block of memory in between.
pub struct BlockReads {
    spill: Arc<Spill>,
    queue: Queue,
    /// By ticket: the block, once it has come.
    slots: Vec<Option<Buffer>>,
    free_slots: Vec<usize>,
}

impl BlockReads {
    pub fn new(spill: &Arc<Spill>) -> Self {
        Self { spill: spill.clone(), queue: Queue::new(&spill.disk), slots: Vec::new(), free_slots: Vec::new() }
    }

    pub fn ask(&mut self, block: Stored) -> Result<Ticket> {
        while self.queue.is_full() {
            self.collect()?;
        }
        let slot = self.free_slots.pop().unwrap_or_else(|| {
            self.slots.push(None);
            self.slots.len() - 1
        });
        let len = (block.len as usize).next_multiple_of(ALIGNMENT);
        let read = Transfer::new(&self.spill.file()?, Direction::Read, block.offset, Buffer::block()?, len);
        self.queue.submit(read.tagged(slot))?;
        Ok(Ticket { slot, block })
    }

    /// Starts what has been asked for, without waiting.
    pub fn kick(&mut self) {
        self.queue.kick();
    }

    /// Waits for a block, and checks it.
    pub fn take(&mut self, ticket: Ticket) -> Result<Buffer> {
        loop {
            if let Some(buffer) = self.slots[ticket.slot].take() {
                self.free_slots.push(ticket.slot);
                self.spill.check(&buffer[..ticket.len()], ticket.block.checksum)?;
                return Ok(buffer);
            }
            self.collect()?;
        }
    }

    fn collect(&mut self) -> Result<()> {
        let read = self.queue.reap()?.ok_or_else(|| Error::damaged(self.spill.disk.dir(), "a read went missing"))?;
        self.slots[read.tag] = Some(read.buffer);
        Ok(())
    }
}
