//! The real binary, run in scratch folders.

mod caches;
mod cases;
mod columnar;
mod connections;
mod crashes;
mod database;
mod databases;
mod docs;
mod files;
mod guards;
mod hints;
mod jobs;
mod memory;
mod model;
mod modes;
mod public_data;
mod round_trip;
mod scale;
mod scratch;
mod secrets;
mod surroundings;
mod targets;
mod values;
