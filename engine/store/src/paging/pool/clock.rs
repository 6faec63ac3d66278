use super::{Frame, Policy, assign};
use crate::paging::PageId;

#[derive(Default)]
pub struct Clock {
    referenced: Vec<bool>,
    hand: Frame,
}

impl Policy for Clock {
    fn admit(&mut self, frame: Frame, _: PageId) {
        assign(&mut self.referenced, frame, false);
    }

    fn touch(&mut self, frame: Frame) {
        self.referenced[frame] = true;
    }

    fn evict(&mut self) -> Frame {
        loop {
            let frame = self.hand % self.referenced.len();
            self.hand = frame + 1;
            if !std::mem::take(&mut self.referenced[frame]) {
                return frame;
            }
        }
    }

    fn truncate(&mut self, frames: usize) {
        self.referenced.truncate(frames);
    }
}
