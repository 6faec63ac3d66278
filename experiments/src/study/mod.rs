//! Experiments: their files, their rounds of trials, and their verdicts.

pub mod experiment;
pub mod results;
pub mod run;
pub mod statistics;
pub mod verdict;
