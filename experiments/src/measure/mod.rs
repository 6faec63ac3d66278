//! Running one trial, and hearing its witnesses.

pub mod model;
pub mod proxy;
pub mod subject;
pub mod system;
pub mod trial;
pub mod watch;
