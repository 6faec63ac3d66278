//! Running one trial, and hearing its witnesses.

pub mod devices;
mod fio;
mod pools;
mod proxy;
pub mod responses;
mod restart;
mod scene;
pub mod series;
pub mod subject;
pub mod system;
pub mod traces;
mod trial;

pub use scene::Bench;
