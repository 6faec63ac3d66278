use super::{Frame, assign};

#[derive(Clone, Copy, Default)]
struct Link {
    older: u32,
    newer: u32,
}

/// Frames in a ring by age. Link 0 joins its ends, and frame `n` has link `n + 1`.
pub struct Ages {
    links: Vec<Link>,
}

impl Default for Ages {
    fn default() -> Self {
        Self { links: vec![Link::default()] }
    }
}

impl Ages {
    /// There is at least one frame.
    pub fn oldest(&self) -> Frame {
        self.links[0].newer as usize - 1
    }

    pub fn newer_than(&self, frame: Frame) -> Option<Frame> {
        (self.links[frame + 1].newer as usize).checked_sub(1)
    }

    pub fn remove(&mut self, frame: Frame) {
        let Link { older, newer } = self.links[frame + 1];
        self.links[older as usize].newer = newer;
        self.links[newer as usize].older = older;
    }

    pub fn add_newest(&mut self, frame: Frame) {
        let older = std::mem::replace(&mut self.links[0].older, frame as u32 + 1);
        self.links[older as usize].newer = frame as u32 + 1;
        assign(&mut self.links, frame + 1, Link { older, newer: 0 });
    }

    pub fn truncate(&mut self, frames: usize) {
        (frames..self.links.len() - 1).for_each(|frame| self.remove(frame));
        self.links.truncate(frames + 1);
    }
}
