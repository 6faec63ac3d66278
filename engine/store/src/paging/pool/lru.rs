use super::{Frame, Policy, assign};
use crate::paging::PageId;

#[derive(Clone, Copy, Default)]
struct Link {
    older: u32,
    newer: u32,
}

/// A ring of frames by age. Link 0 joins its ends, and frame `n` has link `n + 1`.
pub struct Lru {
    links: Vec<Link>,
}

impl Default for Lru {
    fn default() -> Self {
        Self { links: vec![Link::default()] }
    }
}

impl Lru {
    fn unlink(&mut self, frame: Frame) {
        let Link { older, newer } = self.links[frame + 1];
        self.links[older as usize].newer = newer;
        self.links[newer as usize].older = older;
    }

    fn make_newest(&mut self, frame: Frame) {
        let older = std::mem::replace(&mut self.links[0].older, frame as u32 + 1);
        self.links[older as usize].newer = frame as u32 + 1;
        assign(&mut self.links, frame + 1, Link { older, newer: 0 });
    }
}

impl Policy for Lru {
    fn admit(&mut self, frame: Frame, _: PageId) {
        self.make_newest(frame);
    }

    fn touch(&mut self, frame: Frame) {
        self.unlink(frame);
        self.make_newest(frame);
    }

    fn evict(&mut self) -> Frame {
        let oldest = self.links[0].newer as usize - 1;
        self.unlink(oldest);
        oldest
    }

    fn truncate(&mut self, frames: usize) {
        (frames..self.links.len() - 1).for_each(|frame| self.unlink(frame));
        self.links.truncate(frames + 1);
    }
}
