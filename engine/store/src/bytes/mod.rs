//! Byte strings, and the numbers in them.

mod fields;
mod order;
mod records;
pub mod varint;

pub(crate) use fields::{field, get_u16, get_u32, put, put_u16};
pub(crate) use order::{common_prefix, leading_bytes, leading_word};
pub use records::Records;

pub(crate) fn checksum(page: &[u8]) -> u32 {
    crc32fast::hash(page)
}
