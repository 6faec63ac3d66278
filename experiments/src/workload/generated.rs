//! Generated tables. A generator sees only its own fields, and a file is kept under all of them, so a factor cannot
//! change a table without making a new file.

use std::fmt::Debug;
use std::io::{self, Write};

use fastrand::Rng;

use super::{Call, Order, Skew, Workload};

pub trait Generator: Debug {
    fn write_csv(&self, out: &mut dyn Write) -> io::Result<()>;
}

/// The keys leave gaps, into which misses fall.
fn key_of(row: usize) -> usize {
    7 * row + 3
}

fn arrange<T: Ord>(rows: &mut [T], order: Order, random: &mut Rng) {
    rows.sort_unstable();
    match order {
        Order::Sorted => {}
        Order::Reversed => rows.reverse(),
        Order::Random => random.shuffle(rows),
        Order::NearlySorted => {
            for _ in 0..rows.len() / 100 {
                rows.swap(random.usize(..rows.len()), random.usize(..rows.len()));
            }
        }
    }
}

#[derive(Debug)]
pub struct LookupTable {
    rows: usize,
    rows_per_key: usize,
    order: Order,
    columns: usize,
    width: usize,
    /// Whether the values stand in one column.
    is_joined: bool,
    seed: u64,
}

impl LookupTable {
    pub fn of(workload: &Workload, seed: u64) -> Self {
        let &Workload { lookup_rows: rows, rows_per_key, order, columns, width, call, .. } = workload;
        Self { rows, rows_per_key, order, columns, width, is_joined: call == Some(Call::Concatenated), seed }
    }

    pub fn value_names(&self) -> Vec<String> {
        if self.is_joined {
            vec!["joined".into()]
        } else {
            (1..=self.columns).map(|column| format!("c{column}")).collect()
        }
    }
}

impl Generator for LookupTable {
    fn write_csv(&self, out: &mut dyn Write) -> io::Result<()> {
        let mut rows: Vec<_> = (0..self.rows).map(|row| row / self.rows_per_key).collect();
        arrange(&mut rows, self.order, &mut Rng::with_seed(self.seed));
        writeln!(out, "k,{}", self.value_names().join(","))?;
        let mut line = Vec::new();
        for row in rows {
            line.clear();
            write!(line, "{}", key_of(row))?;
            for column in 0..self.columns {
                if column == 0 || !self.is_joined {
                    line.push(b',');
                }
                let start = line.len();
                write!(line, "{:016x}", xxhash_rust::xxh3::xxh3_64(&(row << 8 | column).to_le_bytes()))?;
                while line.len() < start + self.width {
                    line.extend_from_within(start..);
                }
                line.truncate(start + self.width);
            }
            line.push(b'\n');
            out.write_all(&line)?;
        }
        Ok(())
    }
}

#[derive(Debug)]
pub struct Source {
    rows: usize,
    keys: usize,
    order: Order,
    /// `None` for keys that are equally likely.
    zipf_exponent: Option<f64>,
    hot_set_moves: usize,
    miss_share: f64,
    seed: u64,
}

impl Source {
    pub fn of(workload: &Workload, seed: u64) -> Self {
        Self {
            rows: workload.source_rows,
            keys: workload.lookup_rows.div_ceil(workload.rows_per_key),
            order: workload.source_order,
            zipf_exponent: (workload.skew == Skew::Zipf).then_some(workload.zipf_exponent),
            hot_set_moves: workload.hot_set_moves,
            miss_share: workload.miss_share,
            seed,
        }
    }

    /// A rank from 1 on, whose chance falls with its power of `exponent`. This inverts the continuous distribution.
    fn zipf_rank(&self, exponent: f64, random: &mut Rng) -> usize {
        let (end, power) = (self.keys as f64 + 1.0, 1.0 - exponent);
        if power.abs() < 1e-6 {
            return end.powf(random.f64()) as usize;
        }
        (1.0 + random.f64() * (end.powf(power) - 1.0)).powf(1.0 / power) as usize
    }

    fn key(&self, row: usize, random: &mut Rng) -> usize {
        /// A prime, which scatters the ranks over the table.
        const STRIDE: usize = 2_654_435_761;
        if random.f64() < self.miss_share {
            return key_of(random.usize(..self.keys)) + 1;
        }
        let Some(exponent) = self.zipf_exponent else { return key_of(random.usize(..self.keys)) };
        let periods = self.hot_set_moves + 1;
        let shift = row * periods / self.rows * (self.keys / periods);
        key_of((self.zipf_rank(exponent, random) + shift).wrapping_mul(STRIDE) % self.keys)
    }
}

impl Generator for Source {
    fn write_csv(&self, out: &mut dyn Write) -> io::Result<()> {
        let mut random = Rng::with_seed(self.seed ^ 1);
        let mut rows: Vec<_> = (0..self.rows).map(|row| (self.key(row, &mut random), row)).collect();
        if self.order != Order::Random {
            arrange(&mut rows, self.order, &mut random);
        }
        writeln!(out, "n,k,q")?;
        rows.iter().try_for_each(|(key, number)| writeln!(out, "{number},{key},{}", number * 37 % 100))
    }
}

#[test]
fn a_higher_exponent_gives_the_first_rank_more_and_a_move_gives_another_key_its_place() {
    let source = |zipf_exponent, hot_set_moves| Source {
        rows: 20_000,
        keys: 1000,
        order: Order::Random,
        zipf_exponent: Some(zipf_exponent),
        hot_set_moves,
        miss_share: 0.0,
        seed: 1,
    };
    let share_of_first = |source: Source, rows: std::ops::Range<usize>| {
        let mut random = Rng::with_seed(1);
        let first = key_of(2_654_435_761 % 1000);
        rows.clone().filter(|&row| source.key(row, &mut random) == first).count() as f64 / rows.len() as f64
    };
    // The integrals of 1/x and of 1/x² from 1 to 2, over those from 1 to 1001.
    assert!((share_of_first(source(1.0, 0), 0..20_000) - 0.1003).abs() < 0.01);
    assert!((share_of_first(source(2.0, 0), 0..20_000) - 0.5005).abs() < 0.01);
    assert!(share_of_first(source(2.0, 1), 10_000..20_000) < 0.01);
}
