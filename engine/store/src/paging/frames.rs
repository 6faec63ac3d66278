use super::PageId;
use super::mapped::CheckedPages;
use super::pool::{Frame, Pool};

/// Pages that are all in memory and stay where they are, so that a frame's number can be kept in place of a page's id.
#[derive(Clone, Copy)]
pub enum Frames<'a> {
    Pool(&'a Pool),
    Mapped(&'a CheckedPages),
}

impl<'a> Frames<'a> {
    #[inline]
    pub fn frame(self, page: PageId) -> Option<Frame> {
        match self {
            Self::Pool(pool) => pool.frame(page),
            Self::Mapped(pages) => pages.place(page).map(|place| place as Frame),
        }
    }

    #[inline(always)]
    pub fn bytes(self, frame: Frame) -> &'a [u8] {
        match self {
            Self::Pool(pool) => pool.bytes(frame),
            Self::Mapped(pages) => pages.bytes(frame as u32),
        }
    }
}
