//! The real binary, run in scratch folders.

mod caches;
mod cases;
mod columnar;
mod connections;
mod crashes;
mod databases;
mod docs;
mod files;
mod jobs;
mod model;
mod public_data;
mod scale;
mod scratch;
mod surroundings;
