use super::ages::Ages;
use super::{Frame, Policy};
use crate::paging::PageId;

#[derive(Default)]
pub struct Lru(Ages);

impl Policy for Lru {
    fn admit(&mut self, frame: Frame, _: PageId) {
        self.0.add_newest(frame);
    }

    fn touch(&mut self, frame: Frame) {
        self.0.remove(frame);
        self.0.add_newest(frame);
    }

    fn evict(&mut self) -> Frame {
        let oldest = self.0.oldest();
        self.0.remove(oldest);
        oldest
    }

    fn truncate(&mut self, frames: usize) {
        self.0.truncate(frames);
    }
}
