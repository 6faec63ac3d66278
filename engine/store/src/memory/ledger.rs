use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use parking_lot::Mutex;

use crate::{Error, Result};

/// The memory budget of a process. Whatever holds much memory reserves it here first, and stays inside it.
#[derive(Clone, Debug)]
pub struct Ledger(Arc<Account>);

#[derive(Debug)]
struct Account {
    left: AtomicUsize,
    /// The part of a larger budget that this one is.
    whole: Mutex<Option<Reservation>>,
}

impl Ledger {
    pub fn new(limit_bytes: usize) -> Self {
        Self(Arc::new(Account { left: limit_bytes.into(), whole: Mutex::default() }))
    }

    /// A budget made of a reservation, which is given back when the last part of it is.
    pub fn within(whole: Reservation) -> Self {
        Self(Arc::new(Account { left: whole.bytes.into(), whole: Mutex::new(Some(whole)) }))
    }

    pub fn left(&self) -> usize {
        self.0.left.load(Relaxed)
    }

    pub fn reserve(&self, bytes: usize, what: &'static str) -> Result<Reservation> {
        match self.0.left.try_update(Relaxed, Relaxed, |left| left.checked_sub(bytes)) {
            Ok(_) => Ok(Reservation { ledger: self.clone(), bytes }),
            Err(left) => Err(Error::Memory { what, needed: bytes, left }),
        }
    }

    /// Gives all that is not reserved back to the larger budget.
    pub fn give_back_the_rest(&self) {
        if let Some(whole) = &mut *self.0.whole.lock() {
            drop(whole.split(self.0.left.swap(0, Relaxed)));
        }
    }
}

/// A part of the budget, given back when dropped.
#[derive(Debug)]
pub struct Reservation {
    ledger: Ledger,
    bytes: usize,
}

impl Reservation {
    pub fn bytes(&self) -> usize {
        self.bytes
    }

    /// Moves at most `bytes` into a reservation of their own.
    pub fn split(&mut self, bytes: usize) -> Self {
        let bytes = bytes.min(self.bytes);
        self.bytes -= bytes;
        Self { ledger: self.ledger.clone(), bytes }
    }

    pub fn merge(&mut self, mut other: Self) {
        self.bytes += std::mem::take(&mut other.bytes);
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        self.ledger.0.left.fetch_add(self.bytes, Relaxed);
    }
}
