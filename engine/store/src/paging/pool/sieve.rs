//! SIEVE (Zhang et al., NSDI 2024): a hand moves from old pages to new, and pages that it spares keep their places.

use super::ages::Ages;
use super::{Frame, Policy, assign};
use crate::paging::PageId;

#[derive(Default)]
pub struct Sieve {
    ages: Ages,
    visited: Vec<bool>,
    /// `None` stands for the oldest frame.
    hand: Option<Frame>,
}

impl Policy for Sieve {
    fn admit(&mut self, frame: Frame, _: PageId) {
        assign(&mut self.visited, frame, false);
        self.ages.add_newest(frame);
    }

    fn touch(&mut self, frame: Frame) {
        self.visited[frame] = true;
    }

    fn evict(&mut self) -> Frame {
        loop {
            let frame = self.hand.unwrap_or_else(|| self.ages.oldest());
            self.hand = self.ages.newer_than(frame);
            if !std::mem::take(&mut self.visited[frame]) {
                self.ages.remove(frame);
                return frame;
            }
        }
    }

    fn truncate(&mut self, frames: usize) {
        self.ages.truncate(frames);
        self.visited.truncate(frames);
        self.hand = self.hand.filter(|&frame| frame < frames);
    }
}
