use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use crate::{Error, Result};

/// The memory budget of a process. Whatever holds much memory reserves it here first, and stays inside it.
#[derive(Clone, Debug)]
pub struct Ledger {
    left: Arc<AtomicUsize>,
}

impl Ledger {
    pub fn new(limit_bytes: usize) -> Self {
        Self { left: Arc::new(limit_bytes.into()) }
    }

    pub fn left(&self) -> usize {
        self.left.load(Relaxed)
    }

    pub fn reserve(&self, bytes: usize, what: &'static str) -> Result<Reservation> {
        match self.left.fetch_update(Relaxed, Relaxed, |left| left.checked_sub(bytes)) {
            Ok(_) => Ok(Reservation { ledger: self.clone(), bytes }),
            Err(left) => Err(Error::Memory { what, needed: bytes, left }),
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
        self.ledger.left.fetch_add(self.bytes, Relaxed);
    }
}
