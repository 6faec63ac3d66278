//! Experiments: their files, their rounds of trials, and their verdicts.

pub mod comparison;
pub mod curve;
pub mod experiment;
mod follow_up;
pub mod grid;
pub mod results;
pub mod run;
mod schedule;
pub mod statistics;
pub mod verdict;
