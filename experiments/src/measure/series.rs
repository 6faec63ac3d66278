//! iostat's columns and the engine's own counters, interval by interval.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::mpsc::{RecvTimeoutError, channel};
use std::time::{Duration, Instant};

use anyhow::Result;
use lookaside::Counters;
use serde::{Deserialize, Serialize};

use super::system::{Figures, Reading};

#[derive(Clone, Serialize, Deserialize)]
pub struct Interval {
    /// When it ended, from the start.
    pub seconds: f64,
    /// `build` or `probe`, or empty if no engine was running.
    pub phase: String,
    #[serde(flatten)]
    pub figures: Figures,
}

/// Reads the kernel's counters before `work`, after it, and meanwhile at each `interval`.
pub fn sampled<T>(
    device: Option<&str>,
    interval: Option<Duration>,
    work: impl FnOnce() -> T,
) -> Result<(T, Vec<Reading>)> {
    let mut readings = vec![Reading::take(device)?];
    let started = Instant::now();
    let (running, stopped) = channel::<()>();
    let sample = move |interval: Duration| {
        let is_due = |number: &u32| {
            let wait = (interval * *number).saturating_sub(started.elapsed());
            stopped.recv_timeout(wait) == Err(RecvTimeoutError::Timeout)
        };
        (1..).take_while(is_due).map(|_| Reading::take(device)).collect::<Result<Vec<_>>>()
    };
    std::thread::scope(|scope| {
        let sampler = interval.map(|interval| scope.spawn(move || sample(interval)));
        let outcome = work();
        drop(running);
        if let Some(sampler) = sampler {
            readings.extend(sampler.join().expect("the sampler does not panic")?);
        }
        readings.push(Reading::take(device)?);
        Ok((outcome, readings))
    })
}

/// The lines of each process, in order.
struct EngineLog(BTreeMap<u32, Vec<Counters>>);

impl EngineLog {
    fn read(path: &Path) -> Self {
        let mut processes = BTreeMap::<_, Vec<_>>::new();
        // A command that is not the engine leaves no file, and one that is killed may leave half a line.
        for line in std::fs::read_to_string(path).unwrap_or_default().lines() {
            if let Ok(counters) = serde_json::from_str::<Counters>(line) {
                processes.entry(counters.process).or_default().push(counters);
            }
        }
        Self(processes)
    }

    /// The sum over the processes of a counter at a moment. Between two lines, it is taken to rise evenly.
    fn total(&self, counter: fn(&Counters) -> u64, unix_seconds: f64) -> f64 {
        let at = |lines: &Vec<Counters>| {
            let (before, after) = lines.split_at(lines.partition_point(|line| line.unix_seconds <= unix_seconds));
            let Some(last) = before.last() else { return 0.0 };
            let Some(next) = after.first() else { return counter(last) as f64 };
            let share = (unix_seconds - last.unix_seconds) / (next.unix_seconds - last.unix_seconds);
            counter(last) as f64 + share * counter(next).saturating_sub(counter(last)) as f64
        };
        self.0.values().map(at).sum()
    }

    /// That of most of the lines which were written in a time.
    fn phase(&self, time: std::ops::Range<f64>) -> &'static str {
        let mut lines = Vec::new();
        for own in self.0.values() {
            let [start, end] =
                [time.start, time.end].map(|moment| own.partition_point(|line| line.unix_seconds < moment));
            lines.extend(&own[start..end.max(start)]);
        }
        match lines.iter().filter(|line: &&&Counters| line.is_building).count() {
            _ if lines.is_empty() => "",
            building if 2 * building > lines.len() => "build",
            _ => "probe",
        }
    }
}

/// The intervals between readings, with what the engine wrote to `counter_log` meanwhile.
pub fn intervals(readings: &[Reading], counter_log: &Path) -> Vec<Interval> {
    type Rate = (&'static str, fn(&Counters) -> u64, f64);
    const ENGINE_RATES: [Rate; 5] = [
        ("engine_r/s", |counters| counters.reads, 1.0),
        ("engine_rkB/s", |counters| counters.read_bytes, 1024.0),
        ("engine_wkB/s", |counters| counters.write_bytes, 1024.0),
        ("lookup_rows/s", |counters| counters.lookup_rows, 1.0),
        ("source_rows/s", |counters| counters.source_rows, 1.0),
    ];
    let log = EngineLog::read(counter_log);
    let interval = |[start, end]: &[Reading; 2]| {
        let seconds = end.seconds_since(start);
        let mut figures = end.device_since(start).unwrap_or_default();
        figures.retain(|name, _| !name.ends_with("_bytes"));
        if let Some(stalled) = end.machine_since(start).get("io_pressure_seconds") {
            figures.insert("%io_pressure".into(), (100.0 * stalled / seconds).min(100.0));
        }
        for (name, counter, unit) in ENGINE_RATES.iter().filter(|_| !log.0.is_empty()) {
            let change = log.total(*counter, end.unix_seconds) - log.total(*counter, start.unix_seconds);
            figures.insert((*name).into(), change / unit / seconds);
        }
        figures.values_mut().for_each(|value| *value = (*value * 100.0).round() / 100.0);
        let phase = log.phase(start.unix_seconds..end.unix_seconds).into();
        Interval { seconds: (end.seconds_since(&readings[0]) * 1e4).round() / 1e4, phase, figures }
    };
    readings.array_windows().map(interval).collect()
}
