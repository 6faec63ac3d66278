//! Each entry's reach, with a link to the last entry before it that reaches further.
//!
//! Going back from a probe's place, one link passes over every entry that falls as short as this one. Intervals that
//! seldom overlap take two steps, and so does one long interval behind a million short ones.

use crate::btree::index::node::Node;
use crate::memory::{Buffer, prefetch};
use crate::probe::Reach;

#[derive(Clone, Copy, bytemuck::Pod, bytemuck::Zeroable)]
#[repr(C, packed(4))]
struct Link {
    reach: Reach,
    /// The entries from this one on, up to the link's own, reach no further than it does.
    no_further_from: u32,
}

pub struct Reaches(Buffer);

impl Reaches {
    pub const ENTRY_BYTES: usize = size_of::<Link>();

    pub fn of(leaves: &[Node], entries: usize) -> Option<Self> {
        let mut buffer = Buffer::mapped(entries * Self::ENTRY_BYTES).ok()?;
        let links: &mut [Link] = bytemuck::cast_slice_mut(&mut buffer);
        let reaches = leaves.iter().flat_map(|leaf| (0..leaf.len()).map(|entry| leaf.reach(entry)));
        for (entry, reach) in reaches.enumerate() {
            let mut from = entry;
            while from > 0 && { links[from - 1].reach } <= reach {
                from = links[from - 1].no_further_from as usize;
            }
            links[entry] = Link { reach, no_further_from: from as u32 };
        }
        Some(Self(buffer))
    }

    /// Asks for what a search from `end` looks at first.
    #[inline]
    pub fn prefetch(&self, end: usize) {
        prefetch(&self.0, (end * Self::ENTRY_BYTES).saturating_sub(1));
        prefetch(&self.0, end.saturating_sub(2) * Self::ENTRY_BYTES);
    }

    /// Shows `take` the entries before `end` that reach far enough, last first, for as long as `is_inside` and `take`
    /// agree. Returns false if it gave up, on intervals that are nested too deeply for links to help.
    #[inline]
    pub fn search(
        &self,
        mut end: usize,
        least: Reach,
        is_inside: impl Fn(usize) -> bool,
        mut take: impl FnMut(usize) -> bool,
    ) -> bool {
        let (links, mut steps_left): (&[Link], _) = (bytemuck::cast_slice(&self.0), 48);
        while end > 0 && is_inside(end - 1) && steps_left > 0 {
            let Link { reach, no_further_from } = links[end - 1];
            if reach < least {
                (end, steps_left) = (no_further_from as usize, steps_left - 1);
            } else if take(end - 1) {
                (end, steps_left) = (end - 1, steps_left + 8);
            } else {
                break;
            }
        }
        steps_left > 0
    }
}
