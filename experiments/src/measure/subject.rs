//! The fresh process in which a trial's job runs, through the library's public interface.

use std::time::{Duration, Instant};

use anyhow::Result;
use arrow_array::cast::AsArray;
use serde::{Deserialize, Serialize};

use crate::measure::system::{Figures, own_figures};

#[derive(Serialize, Deserialize)]
pub struct Order {
    pub job: String,
    /// The columns that make up the answer, or none for all.
    pub digested: Vec<String>,
    /// Time to waste, as a share of the time taken.
    pub slowdown: f64,
}

#[derive(Default, Serialize, Deserialize)]
pub struct Testimony {
    pub stats: lookaside::Stats,
    /// Does not depend on the order of the rows.
    pub digest: u64,
    pub process: Figures,
    pub was_refused: bool,
}

pub fn perform(order: &Order) -> Result<Testimony> {
    let (job, before, started) =
        (lookaside::Job::from_toml(&order.job, "trial".as_ref())?, own_figures()?, Instant::now());
    let (mut digest, mut hashes) = (0u64, Vec::new());
    let outcome = job.stream(|batch| {
        hashes.clear();
        hashes.resize(batch.num_rows(), 0);
        for (_, column) in batch
            .schema()
            .fields()
            .iter()
            .zip(batch.columns())
            .filter(|(field, _)| order.digested.is_empty() || order.digested.contains(field.name()))
        {
            let text = arrow_cast::cast(column, &arrow_schema::DataType::Utf8)?;
            hashes.iter_mut().zip(text.as_string::<i32>()).for_each(|(hash, cell)| {
                *hash = xxhash_rust::xxh3::xxh3_64_with_seed(cell.unwrap_or("\0").as_bytes(), *hash)
            });
        }
        digest = hashes.iter().fold(digest, |sum, &hash| sum.wrapping_add(hash));
        Ok(())
    });
    let mut stats = match outcome {
        Err(error)
            if error.kind() == lookaside::ErrorKind::Unavailable && error.to_string().contains("is available") =>
        {
            return Ok(Testimony { was_refused: true, ..Testimony::default() });
        }
        outcome => outcome?,
    };
    let until = started + Duration::from_secs_f64(started.elapsed().as_secs_f64() * (1.0 + order.slowdown));
    while Instant::now() < until {}
    stats.seconds = started.elapsed().as_secs_f64();
    let process = own_figures()?.into_iter().map(|(name, value)| (name.clone(), value - before[&name])).collect();
    Ok(Testimony { stats, digest, process, was_refused: false })
}
