#![expect(unsafe_code, reason = "hands buffers to the kernel")]

use std::io;
use std::sync::Arc;

use io_uring::types::{Fd, Fixed};
use io_uring::{IoUring, opcode, squeue};

use super::RingFeature;
use crate::io::{ALIGNMENT, Completion, Direction, DiskFile, Driver, Transfer};
use crate::memory::Buffer;

/// The most that one ring registers.
pub const REGISTERED_BYTES: usize = 128 * ALIGNMENT;
/// How long a polling thread goes on without work before it sleeps.
const POLLING_IDLE_MS: u32 = 10;
/// Requests wait for this many companions before a system call is spent on them.
const SUBMIT_TOGETHER: usize = 16;

pub struct Ring {
    ring: IoUring,
    /// The transfers that the kernel may be touching, by `user_data`.
    slots: Vec<Option<Transfer>>,
    free_slots: Vec<usize>,
    /// A page for each of the first slots. Transfers own buffers that come and go, so reads land here and are copied.
    registered_pages: Option<Buffer>,
    /// Whether the next file is to be registered. Only the first is, since a queue seldom sees another.
    wants_file: bool,
    registered_file: Option<Arc<DiskFile>>,
}

impl Ring {
    pub fn new(depth: usize, features: &[RingFeature]) -> io::Result<Self> {
        let mut entries = depth.next_power_of_two() as u32;
        let mut builder = IoUring::builder();
        for feature in features {
            match feature {
                RingFeature::Sqpoll => {
                    builder.setup_sqpoll(POLLING_IDLE_MS);
                    // The polling thread may post a completion before it gives back the request's entry.
                    entries *= 2;
                }
                RingFeature::DeferTaskrun => _ = builder.setup_single_issuer().setup_defer_taskrun(),
                RingFeature::Iopoll => _ = builder.setup_iopoll(),
                RingFeature::Buffers | RingFeature::Files => {}
            }
        }
        // From Linux 5.19, a completion need not interrupt a thread that will ask for it anyway.
        let ring = builder.clone().setup_coop_taskrun().build(entries).or_else(|_| builder.build(entries))?;
        let mut own = Self {
            ring,
            slots: Vec::new(),
            free_slots: Vec::new(),
            registered_pages: None,
            wants_file: features.contains(&RingFeature::Files),
            registered_file: None,
        };
        if own.wants_file {
            own.ring.submitter().register_files(&[-1])?;
        }
        if features.contains(&RingFeature::Buffers) {
            let mut pages = Buffer::mapped(REGISTERED_BYTES.min(depth * ALIGNMENT)).map_err(io::Error::other)?;
            let whole = libc::iovec { iov_base: pages.as_mut_ptr().cast(), iov_len: pages.len() };
            // SAFETY: the buffer does not move with its handle, and is dropped after the ring and its requests.
            unsafe { own.ring.submitter().register_buffers(&[whole]) }?;
            own.registered_pages = Some(pages);
        }
        Ok(own)
    }

    /// Where the kernel puts this transfer's bytes, if not in its own buffer.
    fn registered_page(&mut self, slot: usize, transfer: &Transfer) -> Option<*mut u8> {
        let pages = self.registered_pages.as_mut()?;
        let suits =
            transfer.direction == Direction::Read && transfer.len == ALIGNMENT && slot < pages.len() / ALIGNMENT;
        suits.then(|| pages.address_at(slot * ALIGNMENT))
    }

    fn is_registered(&mut self, file: &Arc<DiskFile>) -> bool {
        if std::mem::take(&mut self.wants_file)
            && self.ring.submitter().register_files_update(0, &[file.raw_fd()]).is_ok()
        {
            self.registered_file = Some(file.clone());
        }
        self.registered_file.as_ref().is_some_and(|own| Arc::ptr_eq(own, file))
    }

    fn entry(&mut self, slot: usize, transfer: &mut Transfer) -> squeue::Entry {
        let page = self.registered_page(slot, transfer);
        let (start, len, offset) = (transfer.buffer.as_mut_ptr(), transfer.len as u32, transfer.offset);
        // The library takes the two kinds of file through a trait that cannot be named here.
        macro_rules! on {
            ($file:expr) => {
                match (transfer.direction, page) {
                    (Direction::Read, Some(page)) => opcode::ReadFixed::new($file, page, len, 0).offset(offset).build(),
                    (Direction::Read, None) => opcode::Read::new($file, start, len).offset(offset).build(),
                    (Direction::Write, _) => opcode::Write::new($file, start, len).offset(offset).build(),
                }
            };
        }
        if self.is_registered(&transfer.file) { on!(Fixed(0)) } else { on!(Fd(transfer.file.raw_fd())) }
    }

    /// Returns the slot and result of the next completion.
    fn wait(&mut self) -> (usize, i32) {
        loop {
            if let Some(entry) = self.ring.completion().next() {
                return (entry.user_data() as usize, entry.result());
            }
            // Success does not mean that a completion came, so the loop looks again either way.
            match self.ring.submit_and_wait(1).map_err(|error| error.raw_os_error()) {
                Ok(_) | Err(Some(libc::EINTR)) => {}
                Err(Some(libc::EAGAIN | libc::EBUSY | libc::ENOMEM)) => std::thread::yield_now(),
                Err(code) => {
                    // The kernel may still write to the buffers, so they must never be reused.
                    std::mem::take(&mut self.slots).leak();
                    std::mem::forget(self.registered_pages.take());
                    panic!("io_uring_enter refused a valid ring: error {code:?}");
                }
            }
        }
    }
}

impl Driver for Ring {
    fn submit(&mut self, mut transfer: Transfer) {
        let slot = self.free_slots.pop().unwrap_or_else(|| {
            self.slots.push(None);
            self.slots.len() - 1
        });
        let entry = self.entry(slot, &mut transfer);
        self.slots[slot] = Some(transfer);
        // SAFETY: the slot keeps the file open and the buffer, which holds `len` bytes and does not move with its
        // handle, alive until the completion is reaped. `drop` reaps what is left.
        unsafe { self.ring.submission().push(&entry.user_data(slot as u64)) }.expect("the queue keeps to its depth");
        if self.ring.submission().len() >= SUBMIT_TOGETHER {
            self.kick();
        }
    }

    fn kick(&mut self) {
        // On failure the entries stay queued, and `wait` submits them.
        if !self.ring.submission().is_empty() {
            let _ = self.ring.submit();
        }
    }

    fn reap(&mut self) -> Completion {
        let (slot, result) = self.wait();
        let mut transfer = self.slots[slot].take().expect("each slot completes once");
        self.free_slots.push(slot);
        match usize::try_from(result) {
            Ok(done) if done == transfer.len => {
                if let Some(page) = self.registered_page(slot, &transfer) {
                    // SAFETY: the slot's page has been filled, and no request has it now.
                    transfer.buffer[..done].copy_from_slice(unsafe { std::slice::from_raw_parts(page, done) });
                }
                (transfer, Ok(()))
            }
            // A short transfer may leave a misaligned remainder, and a request is cancelled when the thread that
            // submitted it exits. A blocking call repeats it whole, and finds the cause if there is one.
            Ok(_) => transfer.perform(),
            Err(_) if matches!(-result, libc::EAGAIN | libc::EINTR | libc::ECANCELED | libc::EFAULT) => {
                transfer.perform()
            }
            Err(_) => (transfer, Err(io::Error::from_raw_os_error(-result))),
        }
    }
}

impl Drop for Ring {
    /// Closing a ring does not wait for its requests.
    fn drop(&mut self) {
        for _ in self.free_slots.len()..self.slots.len() {
            self.wait();
        }
    }
}
