//! The library as a program that embeds it would use it.

mod cancelling;
mod prepared;
mod sharing;
mod tables;
