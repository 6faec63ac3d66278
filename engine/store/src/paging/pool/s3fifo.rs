//! S3-FIFO (Yang et al., SOSP 2023): new pages pass through a small queue, and only those used again stay.

use std::collections::VecDeque;

use super::{Frame, Policy, assign};
use crate::paging::PageId;

const MAX_USES: u8 = 3;

#[derive(Default)]
pub struct S3Fifo {
    small: VecDeque<u32>,
    main: VecDeque<u32>,
    /// By frame: its page, and its uses since it last moved.
    tenants: Vec<(PageId, u8)>,
    /// Pages lately dropped from the small queue, plus one. A hash table that forgets by overwriting.
    ghosts: Vec<u32>,
}

impl S3Fifo {
    fn ghost(&mut self, page: PageId) -> Option<&mut u32> {
        let slot = (u64::from(page.0.wrapping_mul(0x9E37_79B9)) * self.ghosts.len() as u64) >> 32;
        self.ghosts.get_mut(slot as usize)
    }
}

impl Policy for S3Fifo {
    fn admit(&mut self, frame: Frame, page: PageId) {
        assign(&mut self.tenants, frame, (page, 0));
        let returning = self.ghost(page).is_some_and(|ghost| *ghost == page.0 + 1);
        if returning { &mut self.main } else { &mut self.small }.push_back(frame as u32);
    }

    fn touch(&mut self, frame: Frame) {
        let uses = &mut self.tenants[frame].1;
        *uses = MAX_USES.min(*uses + 1);
    }

    fn evict(&mut self) -> Frame {
        self.ghosts.resize(self.tenants.len(), 0);
        loop {
            let from_small = self.main.is_empty() || self.small.len() * 10 > self.tenants.len();
            let queue = if from_small { &mut self.small } else { &mut self.main };
            let frame = queue.pop_front().expect("the pool is not empty") as Frame;
            let (page, uses) = self.tenants[frame];
            if uses == 0 {
                if let Some(ghost) = self.ghost(page).filter(|_| from_small) {
                    *ghost = page.0 + 1;
                }
                return frame;
            }
            self.tenants[frame].1 = if from_small { 0 } else { uses - 1 };
            self.main.push_back(frame as u32);
        }
    }

    fn truncate(&mut self, frames: usize) {
        self.small.retain(|&frame| (frame as usize) < frames);
        self.main.retain(|&frame| (frame as usize) < frames);
        self.tenants.truncate(frames);
    }
}
