use std::ops::Range;

use crate::paging::PageSize;

/// A page's position in its file, counted in pages. The meta pages come first, so zero means nowhere.
pub type Place = u32;

/// Both files leave this much for the meta pages, which only the index file uses.
pub const HEADER_BYTES: u64 = 3 * 4096;

/// Which places of a file a writer may fill.
pub struct Space {
    page_size: PageSize,
    taken: Vec<u64>,
    /// Places that a committed version needs. They stay taken whatever this writer releases.
    protected: Vec<u64>,
    next: usize,
    released: usize,
}

fn set(bits: &mut Vec<u64>, index: usize) {
    if bits.len() <= index / 64 {
        bits.resize(index / 64 + 1, 0);
    }
    bits[index / 64] |= 1 << (index % 64);
}

fn get(bits: &[u64], index: usize) -> bool {
    bits.get(index / 64).is_some_and(|word| word >> (index % 64) & 1 == 1)
}

impl Space {
    pub fn new(page_size: PageSize) -> Self {
        let mut space = Self { page_size, taken: Vec::new(), protected: Vec::new(), next: 0, released: 0 };
        space.protect(0..HEADER_BYTES);
        space
    }

    /// Takes bytes, since an older version may have another page size.
    pub fn protect(&mut self, bytes: Range<u64>) {
        let page_bytes = self.page_size.bytes() as u64;
        for place in bytes.start / page_bytes..bytes.end.div_ceil(page_bytes) {
            set(&mut self.taken, place as usize);
            set(&mut self.protected, place as usize);
        }
    }

    /// Goes forward through the file, so that pages written together lie together,
    /// and starts over once an eighth of it has been released.
    pub fn allocate(&mut self) -> Place {
        if self.released > 64 + self.taken.len() * 8 {
            (self.next, self.released) = (0, 0);
        }
        while get(&self.taken, self.next) {
            self.next += 1;
        }
        set(&mut self.taken, self.next);
        self.next as Place
    }

    pub fn release(&mut self, place: Place) {
        let place = place as usize;
        if !get(&self.protected, place) {
            self.taken[place / 64] &= !(1 << (place % 64));
            self.released += 1;
        }
    }
}
