//! Reading a stream whose writer may pause.

use std::fs::File;
use std::io::{self, ErrorKind, Read};
use std::sync::Arc;
use std::time::Instant;

use lookaside_store::threads::Cancel;
use parking_lot::Mutex;
use rustix::event::{PollFd, PollFlags, Timespec, poll};

use crate::budget::CANCEL_PAUSE;

/// While it is set, a read that is still waiting at that time fails with [`ErrorKind::WouldBlock`].
pub type Deadline = Arc<Mutex<Option<Instant>>>;

pub struct Pipe {
    pub file: File,
    pub cancel: Cancel,
    pub deadline: Deadline,
}

impl Read for Pipe {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        let deadline = *self.deadline.lock();
        loop {
            let left = deadline.map_or(CANCEL_PAUSE, |deadline| deadline.saturating_duration_since(Instant::now()));
            let pause = Timespec::try_from(left.min(CANCEL_PAUSE)).ok();
            if poll(&mut [PollFd::new(&self.file, PollFlags::IN)], pause.as_ref())? > 0 {
                return self.file.read(out);
            }
            if left.is_zero() {
                return Err(ErrorKind::WouldBlock.into());
            }
            self.cancel.check().map_err(io::Error::other)?;
        }
    }
}
