//! What the formats that have a row to a line share.

pub mod chunks;
mod footer;
mod pipe;
pub mod scanner;
pub mod sink;
