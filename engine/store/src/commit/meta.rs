//! The meta page: everything needed to open one version. Its fields are little-endian 64-bit words.

use std::path::Path;

use crate::btree::index::Shape;
use crate::bytes::{checksum, get_u32};
use crate::paging::table::{Entry, TableRoot};
use crate::paging::{PageId, PageSize, RowId};
use crate::{Error, Result};

/// The latest format. All have the same pages, and differ in what a definition may say.
pub const LATEST_FORMAT: u64 = 2;
pub const META_BYTES: usize = 4096;
pub const META_COPIES: usize = 3;
const MAGIC: &[u8; 8] = b"LOOKASID";
const NONE: u64 = u64::MAX;

/// The pages of one version.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Version {
    /// Zero before the first commit.
    pub number: u64,
    pub page_size: PageSize,
    /// The index file's and the data file's.
    pub roots: [TableRoot; 2],
}

impl Version {
    pub fn file_bytes(&self, file: usize) -> u64 {
        u64::from(self.roots[file].end) * self.page_size.bytes() as u64
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Meta {
    /// The least that a program must know to read it rightly.
    pub format: u64,
    pub version: Version,
    pub shape: Shape,
    pub tail: Option<PageId>,
    pub definition: RowId,
    /// Earlier versions that readers may still hold, oldest first.
    pub history: Vec<Version>,
}

impl Meta {
    pub const MOST_HISTORY: usize = 32;

    pub fn unwritten() -> Self {
        let version = Version { number: 0, page_size: PageSize::MIN, roots: Default::default() };
        Self {
            format: 1,
            version,
            shape: Shape::default(),
            tail: None,
            definition: RowId::default(),
            history: Vec::new(),
        }
    }

    pub fn encode(&self) -> Vec<u8> {
        let Shape { root, height, has_reach, has_duplicates, entries, splits, used_bytes } = self.shape;
        let flags = u64::from(has_reach) | u64::from(has_duplicates) << 1;
        let mut words = vec![u64::from_le_bytes(*MAGIC), self.format];
        words.extend([root.0.into(), height.into(), flags, entries, splits, used_bytes]);
        words.push(self.tail.map_or(NONE, |page| page.0.into()));
        words.extend([self.definition.page.0.into(), self.definition.slot.into(), self.history.len() as u64]);
        for version in [&self.version].into_iter().chain(&self.history) {
            words.extend([version.number, version.page_size.bytes() as u64]);
            for TableRoot { entry, ids, live_pages, end } in version.roots {
                words.extend([entry.place, entry.checksum, ids, live_pages, end].map(u64::from));
            }
        }
        let mut page: Vec<u8> = words.into_iter().flat_map(u64::to_le_bytes).collect();
        page.resize(META_BYTES - 4, 0);
        page.extend(checksum(&page).to_le_bytes());
        page
    }

    pub fn has_magic(page: &[u8]) -> bool {
        page.starts_with(MAGIC)
    }

    /// `None` for a page that is torn or damaged; an error for one of a later format.
    pub fn decode(page: &[u8], path: &Path) -> Result<Option<Self>> {
        if !Self::has_magic(page) || checksum(&page[..META_BYTES - 4]) != get_u32(page, META_BYTES - 4) {
            return Ok(None);
        }
        let mut words = page.as_chunks().0.iter().skip(1).map(|word| u64::from_le_bytes(*word));
        match words.next() {
            Some(format @ 1..=LATEST_FORMAT) => Ok(Self::from_words(format, &mut words)),
            format => {
                let detail = format!(
                    "has cache format {}, and this Lookaside reads up to format {LATEST_FORMAT}; upgrade it, or use another cache name",
                    format.unwrap_or(0)
                );
                Err(Error::Foreign { path: path.to_owned(), detail })
            }
        }
    }

    fn from_words(format: u64, words: &mut impl Iterator<Item = u64>) -> Option<Self> {
        fn next<T: TryFrom<u64>>(words: &mut impl Iterator<Item = u64>) -> Option<T> {
            words.next()?.try_into().ok()
        }
        let (root, height, flags): (_, _, u64) = (PageId(next(words)?), next(words)?, next(words)?);
        let (has_reach, has_duplicates) = (flags & 1 != 0, flags & 2 != 0);
        let (entries, splits, used_bytes) = (next(words)?, next(words)?, next(words)?);
        let shape = Shape { root, height, has_reach, has_duplicates, entries, splits, used_bytes };
        let tail = u32::try_from(words.next()?).ok().map(PageId);
        let definition = RowId { page: PageId(next(words)?), slot: next(words)? };
        let earlier = next(words).filter(|&count| count <= Self::MOST_HISTORY)?;
        let mut version = || {
            let (number, page_size) = (next(words).filter(|&n| n < 1 << 62)?, PageSize::new(next(words)?)?);
            let mut root = || {
                let entry = Entry { place: next(words)?, checksum: next(words)? };
                let root = TableRoot { entry, ids: next(words)?, live_pages: next(words)?, end: next(words)? };
                // Ids are given out a block at a time, and each block holds a page.
                (root.live_pages <= root.end && root.ids / 16 <= root.live_pages).then_some(root)
            };
            Some(Version { number, page_size, roots: [root()?, root()?] })
        };
        let (version, history) = (version()?, (0..earlier).map(|_| version()).collect::<Option<_>>()?);
        (height <= 64).then_some(Self { format, version, shape, tail, definition, history })
    }
}
