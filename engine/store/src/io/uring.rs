#![expect(unsafe_code, reason = "hands buffers to the kernel")]

use std::io;

use io_uring::{IoUring, Probe, opcode, types::Fd};

use super::{Completion, Direction, Driver, IoPath, Transfer};

pub const PATH: IoPath = IoPath {
    name: "io_uring",
    default_depth: 128,
    refusal: Uring::refusal,
    open: |depth| Ok(Box::new(Uring::new(depth)?)),
};

/// Requests wait for this many companions before a system call is spent on them.
const SUBMIT_TOGETHER: usize = 16;

/// One ring. It has no set-up flags, because its owner moves between threads,
/// and no registered buffers, which would count against the memlock limit.
pub struct Uring {
    ring: IoUring,
    /// The transfers that the kernel may be touching, by `user_data`.
    slots: Vec<Option<Transfer>>,
    free_slots: Vec<usize>,
}

impl Uring {
    pub fn new(depth: usize) -> io::Result<Self> {
        let entries = depth.next_power_of_two() as u32;
        // From Linux 5.19, a completion need not interrupt a thread that will ask for it anyway.
        let ring = IoUring::builder().setup_coop_taskrun().build(entries).or_else(|_| IoUring::new(entries))?;
        Ok(Self { ring, slots: Vec::new(), free_slots: Vec::new() })
    }

    /// Why io_uring cannot be used, if it cannot.
    pub fn refusal() -> Option<String> {
        let mut probe = Probe::new();
        match IoUring::new(1).and_then(|ring| ring.submitter().register_probe(&mut probe)) {
            Ok(()) => (!probe.is_supported(opcode::Read::CODE)).then(|| "the kernel is older than 5.6".to_owned()),
            Err(error) => Some(error.to_string()),
        }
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
                    panic!("io_uring_enter refused a valid ring: error {code:?}");
                }
            }
        }
    }
}

impl Driver for Uring {
    fn submit(&mut self, mut transfer: Transfer) {
        let slot = self.free_slots.pop().unwrap_or_else(|| {
            self.slots.push(None);
            self.slots.len() - 1
        });
        let (fd, start, len) = (Fd(transfer.file.raw_fd()), transfer.buffer.as_mut_ptr(), transfer.len as u32);
        let entry = match transfer.direction {
            Direction::Read => opcode::Read::new(fd, start, len).offset(transfer.offset).build(),
            Direction::Write => opcode::Write::new(fd, start, len).offset(transfer.offset).build(),
        };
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
        let transfer = self.slots[slot].take().expect("each slot completes once");
        self.free_slots.push(slot);
        match usize::try_from(result) {
            Ok(done) if done == transfer.len => (transfer, Ok(())),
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

impl Drop for Uring {
    /// Closing a ring does not wait for its requests.
    fn drop(&mut self) {
        for _ in self.free_slots.len()..self.slots.len() {
            self.wait();
        }
    }
}
