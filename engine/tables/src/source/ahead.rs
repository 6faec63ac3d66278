//! Decompressing on a thread of its own. It comes in bursts, during which the workers would otherwise have nothing.

use std::io::{self, Cursor, Read};

use crossbeam::channel::{self, RecvTimeoutError};
use lookaside_store::threads::Cancel;

use crate::Result;
use crate::budget::{Budget, CANCEL_PAUSE};

const SLOT_BYTES: usize = 256 << 10;

/// What `produce` sends, at most `slots` items ahead. Sending says whether more are wanted.
/// Once `cancel` is set it ends early, without waiting for the thread.
pub fn on_own_thread<T: Send + 'static>(
    slots: usize,
    cancel: Cancel,
    produce: impl FnOnce(&mut dyn FnMut(T) -> bool) + Send + 'static,
) -> impl Iterator<Item = T> + Send {
    let (sender, receiver) = channel::bounded(slots);
    let mut thread = Some(std::thread::spawn(move || produce(&mut |item| sender.send(item).is_ok())));
    std::iter::from_fn(move || {
        loop {
            match receiver.recv_timeout(CANCEL_PAUSE) {
                Ok(item) => return Some(item),
                Err(RecvTimeoutError::Timeout) if cancel.is_cancelled() => return None,
                Err(RecvTimeoutError::Timeout) => {}
                Err(RecvTimeoutError::Disconnected) => {
                    return thread.take()?.join().err().map(|panic| std::panic::resume_unwind(panic));
                }
            }
        }
    })
}

/// Memory for what has been read and is not yet wanted.
#[derive(Clone, Copy)]
pub struct Ahead {
    slots: usize,
}

impl Ahead {
    /// `None` where memory is tight, or a thread would not pay for a file of this size.
    pub fn reserve(budget: &Budget, file_bytes: u64) -> Result<Option<Self>> {
        let slots = (budget.limit_bytes / 64 / SLOT_BYTES).min(128);
        if slots < 16
            || budget.ledger.left() < budget.limit_bytes / 3 * 2
            || budget.threads == 1
            || file_bytes < 1 << 20
        {
            return Ok(None);
        }
        budget.hold((slots + 1) * SLOT_BYTES + 2 * budget.portion.row_bytes, "reading ahead")?;
        Ok(Some(Self { slots }))
    }

    /// The same items.
    pub fn items<T: Send + 'static>(
        self,
        items: impl Iterator<Item = T> + Send + 'static,
        bytes_of: fn(&T) -> usize,
    ) -> impl Iterator<Item = T> + Send {
        // A file never keeps its reader waiting for long.
        on_own_thread(self.slots, Cancel::default(), move |send| {
            // A large item takes its slots with empty messages.
            let fillers = |item: &T| (0..bytes_of(item) / (SLOT_BYTES + 1)).map(|_| None);
            items.flat_map(|item| fillers(&item).chain([Some(item)])).all(send);
        })
        .flatten()
    }

    pub fn bytes(self, mut input: impl Read + Send + 'static) -> impl Read + Send {
        let blocks = std::iter::from_fn(move || {
            let mut block = Vec::with_capacity(SLOT_BYTES);
            let len = input.by_ref().take(SLOT_BYTES as u64).read_to_end(&mut block);
            len.map(|len| (len > 0).then_some(block)).transpose()
        });
        Blocks { in_hand: Cursor::default(), rest: self.items(blocks, |_| 0) }
    }
}

struct Blocks<I> {
    in_hand: Cursor<Vec<u8>>,
    rest: I,
}

impl<I: Iterator<Item = io::Result<Vec<u8>>>> Read for Blocks<I> {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        if self.in_hand.position() == self.in_hand.get_ref().len() as u64 {
            self.in_hand = Cursor::new(self.rest.next().transpose()?.unwrap_or_default());
        }
        self.in_hand.read(out)
    }
}
