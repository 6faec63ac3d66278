//! The references that a policy sees, on their way out and on their way back in.

use super::{Eviction, Frame, Policy, assign};
use crate::io::PageListener;
use crate::paging::PageId;

/// A policy that tells a listener of each reference.
pub(super) struct Traced {
    pub policy: Box<dyn Policy>,
    pub listener: PageListener,
    /// By frame.
    pub pages: Vec<PageId>,
}

impl Policy for Traced {
    fn admit(&mut self, frame: Frame, page: PageId) {
        assign(&mut self.pages, frame, page);
        self.listener.tell(page.0);
        self.policy.admit(frame, page);
    }

    fn touch(&mut self, frame: Frame) {
        self.listener.tell(self.pages[frame].0);
        self.policy.touch(frame);
    }

    fn evict(&mut self) -> Frame {
        self.policy.evict()
    }

    fn truncate(&mut self, frames: usize) {
        self.pages.truncate(frames);
        self.policy.truncate(frames);
    }
}

impl Eviction {
    /// How many references of a trace miss a pool of `frames` that starts empty. It takes memory for each number
    /// up to the greatest page's.
    pub fn misses(self, trace: &[u32], frames: std::num::NonZeroUsize) -> u64 {
        let mut policy = self.implementation();
        let mut frame_of = vec![None::<u32>; trace.iter().max().map_or(0, |&last| last as usize + 1)];
        let mut tenants: Vec<u32> = Vec::new();
        let mut misses = 0;
        for &page in trace {
            if let Some(frame) = frame_of[page as usize] {
                policy.touch(frame as Frame);
                continue;
            }
            misses += 1;
            let frame = if tenants.len() < frames.get() { tenants.len() } else { policy.evict() };
            if let Some(&evicted) = tenants.get(frame) {
                frame_of[evicted as usize] = None;
            }
            assign(&mut tenants, frame, page);
            frame_of[page as usize] = Some(frame as u32);
            policy.admit(frame, PageId(page));
        }
        misses
    }
}
