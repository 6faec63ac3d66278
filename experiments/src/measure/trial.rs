//! One trial: setting the scene for an arm, running it in fresh processes, and hearing the witnesses.

use std::collections::HashMap;
use std::io::Write;
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use hdrhistogram::Histogram;

use crate::measure::subject::{Order, Testimony};
use crate::measure::system::{Figures, Reading, device_name, evict, residency};
use crate::workload::fixtures::Fixtures;
use crate::workload::{Home, Place, Saved, Scenario, Tables, Workload};

/// The columns of trials.csv that hold numbers. docs/experiments.md defines them.
pub const RESPONSES: &str = "seconds build_seconds probe_seconds cpu_seconds peak_rss_bytes rows lookups reads reads_per_lookup reads_per_second \
    splits index_bytes data_bytes cache_bytes pool_bytes queries sorted_by_engine refused restart_differs residency \
    read_latency_p50_us read_latency_p99_us batch_latency_p50_us batch_latency_p99_us engine_read_bytes engine_write_bytes \
    process_read_bytes process_write_bytes device_read_bytes device_write_bytes disk_wait_seconds_each \
    r/s rkB/s rrqm/s r_await rareq-sz w/s wkB/s wrqm/s w_await wareq-sz aqu-sz %util iowait_seconds io_pressure_seconds \
    vmstat_pgpgin vmstat_pgpgout vmstat_pswpin vmstat_pswpout vmstat_pgmajfault vmstat_context_switches modelled_optimal_reads";

pub fn is_response(name: &str) -> bool {
    RESPONSES.split_whitespace().any(|response| response == name)
}

#[derive(Clone, Default)]
pub struct Measured {
    pub figures: Figures,
    pub digest: String,
    /// The I/O path obtained.
    pub io: String,
    /// How the witnesses disagree, if they do.
    pub flag: String,
}

pub struct Bench {
    pub fixtures: Fixtures,
    /// Scratch folders on tmpfs and on a dedicated disk, where there are such.
    pub tmpfs: Option<PathBuf>,
    pub dedicated: Option<PathBuf>,
    pub seed: u64,
    pub proxies: HashMap<u64, String>,
}

fn start(job: &toml::Table, workload: &Workload) -> Result<Child> {
    let digested = if workload.table.is_none() { vec!["n".into(), "c1".into()] } else { Vec::new() };
    // The environment keeps a password out of the process list.
    let order = serde_json::to_string(&Order { job: job.to_string(), digested, slowdown: workload.slowdown })?;
    let mut command = Command::new(std::env::current_exe()?);
    Ok(command
        .arg("trial")
        .env("LOOKASIDE_LAB_ORDER", order)
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()?)
}

fn hear(child: Child) -> Result<Testimony> {
    let output = child.wait_with_output()?;
    ensure!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr).trim());
    Ok(serde_json::from_slice(&output.stdout)?)
}

/// Direct writes of a mebibyte each, until told to stop.
fn compete(path: &Path, stop: &AtomicBool) -> Result<()> {
    let (file, buffer) = (
        std::fs::File::options().write(true).create(true).truncate(false).custom_flags(libc::O_DIRECT).open(path)?,
        vec![1u8; (1 << 20) + 4096],
    );
    let block = &buffer[buffer.as_ptr().align_offset(4096)..][..1 << 20];
    Ok((0..)
        .take_while(|_| !stop.load(Relaxed))
        .try_for_each(|number: u64| file.write_all_at(block, (number % 64) << 20))?)
}

impl Bench {
    /// What the arm needs and this machine lacks.
    pub fn lacks(&self, workload: &Workload) -> Option<&'static str> {
        match () {
            _ if workload.home == Home::Postgres && self.fixtures.postgres.is_none() => {
                Some("a PostgreSQL server, named with --postgres")
            }
            _ if workload.place == Place::Dedicated && self.dedicated.is_none() => {
                Some("a second physical disk, named with --cache-disk")
            }
            _ if workload.place == Place::Tmpfs && self.tmpfs.is_none() => Some("a tmpfs at /dev/shm"),
            _ if workload.scenario == Scenario::Fio && Command::new("fio").arg("--version").output().is_err() => {
                Some("fio")
            }
            _ => None,
        }
    }

    fn cache_dir(&self, workload: &Workload) -> PathBuf {
        [(Place::Tmpfs, &self.tmpfs), (Place::Dedicated, &self.dedicated)]
            .iter()
            .find_map(|(place, dir)| dir.as_ref().filter(|_| *place == workload.place))
            .unwrap_or(&self.fixtures.dir)
            .clone()
    }

    /// Makes the arm's tables and saved caches if need be. Returns a job for each process, and the caches' files.
    pub fn set_up(&mut self, workload: &Workload) -> Result<(Tables, Vec<toml::Table>, Vec<PathBuf>)> {
        let (mut tables, dir) = (self.fixtures.tables(workload)?, self.cache_dir(workload));
        if workload.round_trip_ms > 0.0 && workload.home == Home::Postgres {
            let key = workload.round_trip_ms.to_bits();
            if let std::collections::hash_map::Entry::Vacant(entry) = self.proxies.entry(key) {
                entry.insert(crate::measure::proxy::delayed(
                    &tables.lookup,
                    Duration::from_secs_f64(workload.round_trip_ms / 1e3),
                )?);
            }
            tables.lookup.clone_from(&self.proxies[&key]);
        }
        let (mut jobs, mut files) = (Vec::new(), Vec::new());
        for process in 0..workload.processes {
            let (mut name, mut bytes) = (
                String::new(),
                workload
                    .table
                    .as_ref()
                    .and_then(|path| std::fs::metadata(path).ok())
                    .map_or(workload.cache_bytes(), |file| file.len() as usize),
            );
            if workload.saved != Saved::No {
                let shape = ["page-size", "build"].map(|option| workload.options.get(option));
                let description = format!(
                    "{:?}",
                    (
                        &tables.lookup,
                        &dir,
                        workload.engine,
                        workload.returned,
                        workload.call,
                        shape,
                        workload.copies.then_some(process),
                        workload.refresh
                    )
                );
                let roomy =
                    Workload { pool: None, source_delay_ms: 0, slowdown: 0.0, qualifying: 1.0, ..workload.clone() };
                name = self
                    .fixtures
                    .once(description, |_, name| hear(start(&roomy.job(&tables, &dir, name, 0), &roomy)?).map(drop))?;
                let own = ["idx", "dat"].map(|ending| dir.join(format!("{name}.{ending}")));
                let caches = lookaside::Caches::open(&lookaside::options::Tuning {
                    cache_dir: Some(dir.clone()),
                    ..Default::default()
                })?;
                bytes = caches.inspect(&name).map(|info| (info.store.index.bytes + info.store.data.bytes) as usize)?;
                files.extend(own);
            }
            jobs.push(workload.job(&tables, &dir, &name, bytes));
        }
        Ok((tables, jobs, files))
    }

    pub fn run(&mut self, workload: &Workload) -> Result<Measured> {
        let ((tables, mut jobs, files), dir) = (self.set_up(workload)?, self.cache_dir(workload));
        match workload.scenario {
            Scenario::Fio => return fio(&files),
            Scenario::Restart => return restart(workload, &tables, &dir),
            _ => {}
        }
        // Inputs are warm, so that what the device reads is the cache.
        let warm = [&tables.source, &tables.lookup]
            .map(PathBuf::from)
            .into_iter()
            .filter(|path| path.is_file())
            .chain(files.iter().filter(|_| workload.saved == Saved::Warm).cloned());
        warm.filter(|path| residency(path).is_ok_and(|share| share < 1.0))
            .try_for_each(|path| std::io::copy(&mut std::fs::File::open(path)?, &mut std::io::sink()).map(drop))?;
        files
            .iter()
            .filter(|_| workload.saved == Saved::Cold && workload.place != Place::Tmpfs)
            .try_for_each(|file| evict(file))?;

        let (device, stop) = (device_name(&dir), &AtomicBool::new(false));
        let (before, testimonies, after, sort_seconds) = std::thread::scope(|scope| {
            let competitor =
                workload.competing_writer.then(|| scope.spawn(|| compete(&self.fixtures.dir.join("competitor"), stop)));
            let mut run = || {
                let before = Reading::take(device.as_deref())?;
                let sort_seconds = if workload.scenario == Scenario::SortSource {
                    sort_source(&tables, &dir, &mut jobs[0])?
                } else {
                    0.0
                };
                let stale = Workload { saved: Saved::Stale, pool: None, ..workload.clone() };
                let name = files.first().and_then(|file| file.file_stem()).unwrap_or_default().to_string_lossy();
                let refresher =
                    workload.refresh.then(|| start(&stale.job(&tables, &dir, &name, 0), &stale)).transpose()?;
                let mut children: Vec<_> = jobs.iter().map(|job| start(job, workload)).collect::<Result<_>>()?;
                for mut pipe in
                    children.iter_mut().filter_map(|child| child.stdin.take()).filter(|_| workload.source_delay_ms > 0)
                {
                    let text = std::fs::read(&tables.source)?;
                    scope.spawn(move || {
                        let (header, rows) =
                            text.split_at(text.iter().position(|&byte| byte == b'\n').map_or(0, |end| end + 1));
                        pipe.write_all(header)
                            .map(|()| std::thread::sleep(Duration::from_millis(workload.source_delay_ms)))
                            .and_then(|()| pipe.write_all(rows))
                    });
                }
                let testimonies: Vec<_> = children.into_iter().map(hear).collect();
                let after = Reading::take(device.as_deref())?;
                refresher.map(hear).transpose()?;
                anyhow::Ok((before, testimonies.into_iter().collect::<Result<Vec<_>>>()?, after, sort_seconds))
            };
            let outcome = run();
            stop.store(true, Relaxed);
            competitor.map(|thread| thread.join().expect("the competitor does not panic")).transpose().and(outcome)
        })?;
        ensure!(
            testimonies.iter().all(|other| other.digest == testimonies[0].digest),
            "the processes gave different answers"
        );
        let mut measured = summarise(&testimonies);
        let figures = &mut measured.figures;
        figures["seconds"] += sort_seconds;
        figures.extend(after.machine_since(&before));
        figures.extend(files.get(1).and_then(|data| residency(data).ok()).map(|share| ("residency".into(), share)));
        if let Some(device) = after.device_since(&before) {
            figures.insert(
                "disk_wait_seconds_each".into(),
                device["r_await"] * device["r/s"] * after.seconds_since(&before) / 1e3 / workload.processes as f64,
            );
            figures.extend(
                device.into_iter().map(|(name, value)| {
                    (if name.ends_with("_bytes") { format!("device_{name}") } else { name }, value)
                }),
            );
        }
        if workload.options.contains_key("eviction") && workload.table.is_none() {
            let (store, rows) =
                (testimonies[0].stats.lookups[0].store, crate::workload::fixtures::probed_rows(workload, self.seed));
            let [pages, frames] =
                [store.data.bytes, store.data.pool_bytes].map(|bytes| bytes as usize / store.page_size);
            let trace: Vec<_> = rows.iter().map(|row| row * pages / workload.lookup_rows).collect();
            figures
                .insert("modelled_optimal_reads".into(), crate::measure::model::belady_misses(&trace, frames) as f64);
        }
        // Only under O_DIRECT must the three agree. A megabyte allows for the filesystem's own reads.
        let engine = figures["engine_read_bytes"];
        let witnesses = [("process_read_bytes", 0.02), ("device_read_bytes", 0.05)]
            .into_iter()
            .filter(|_| testimonies[0].stats.io.direct && !workload.refresh);
        let dissent: Vec<_> = witnesses
            .filter(|&(name, share)| {
                figures.get(name).is_some_and(|bytes| (bytes - engine).abs() > share * engine + 1e6)
            })
            .map(|witness| witness.0)
            .collect();
        Ok(Measured { flag: dissent.join(" "), ..measured })
    }
}

/// Times are those of the slowest process, and counts are summed.
fn summarise(testimonies: &[Testimony]) -> Measured {
    let sum = |figure: &dyn Fn(&lookaside::Stats) -> u64| {
        testimonies.iter().map(|testimony| figure(&testimony.stats)).sum::<u64>() as f64
    };
    let of_lookups = |figure: fn(&lookaside::LookupStats) -> u64| sum(&|stats| stats.lookups.iter().map(figure).sum());
    let slowest = |seconds: &dyn Fn(&lookaside::Stats) -> f64| {
        testimonies.iter().map(|testimony| seconds(&testimony.stats)).fold(0.0, f64::max)
    };
    let phase = |name: &str| slowest(&|stats| stats.phase_seconds.get(name).copied().unwrap_or(0.0));
    let (lookups, reads) = (
        of_lookups(|lookup| lookup.counts.hits + lookup.counts.misses),
        of_lookups(|lookup| lookup.store.index.misses + lookup.store.data.misses),
    );
    let figures = [
        ("seconds", slowest(&|stats| stats.seconds)),
        ("build_seconds", phase("build")),
        ("probe_seconds", phase("probe")),
        ("peak_rss_bytes", sum(&|stats| stats.peak_rss_bytes)),
        ("rows", sum(&|stats| stats.rows_in)),
        ("lookups", lookups),
        ("reads", reads),
        ("reads_per_lookup", reads / lookups.max(1.0)),
        ("reads_per_second", sum(&|stats| stats.io.reads) / phase("probe").max(1e-9)),
        ("splits", of_lookups(|lookup| lookup.store.splits)),
        ("index_bytes", of_lookups(|lookup| lookup.store.index.bytes)),
        ("data_bytes", of_lookups(|lookup| lookup.store.data.bytes)),
        ("cache_bytes", of_lookups(|lookup| lookup.store.index.bytes + lookup.store.data.bytes)),
        ("pool_bytes", of_lookups(|lookup| lookup.store.index.pool_bytes + lookup.store.data.pool_bytes)),
        ("queries", of_lookups(|lookup| lookup.queries)),
        ("sorted_by_engine", of_lookups(|lookup| lookup.sorted_by_engine.into())),
        ("refused", f64::from(testimonies[0].was_refused)),
        ("engine_read_bytes", sum(&|stats| stats.io.read_bytes)),
        ("engine_write_bytes", sum(&|stats| stats.io.write_bytes)),
    ];
    let mut figures: Figures = figures.into_iter().map(|(name, value)| (name.into(), value)).collect();
    testimonies
        .iter()
        .flat_map(|testimony| &testimony.process)
        .for_each(|(name, value)| *figures.entry(name.clone()).or_default() += value);
    for name in ["read", "batch"] {
        let mut merged = Histogram::<u64>::new(2).expect("two digits are allowed");
        let buckets = testimonies.iter().flat_map(|Testimony { stats, .. }| {
            if name == "read" { &stats.io.read_latency_ns } else { &stats.batch_latency_ns }
        });
        buckets.for_each(|&(nanoseconds, count)| _ = merged.record_n(nanoseconds, count));
        figures.extend([50, 99].iter().filter(|_| !merged.is_empty()).map(|&percent| {
            (format!("{name}_latency_p{percent}_us"), merged.value_at_percentile(percent.into()) as f64 / 1e3)
        }));
    }
    let io = &testimonies[0].stats.io;
    Measured {
        figures,
        digest: format!("{:016x}", testimonies[0].digest),
        io: format!("{}{}", io.backend, if io.direct { " direct" } else { "" }),
        flag: String::new(),
    }
}

/// Sorts the source with `sort`, as a user would, and returns the time that it took.
fn sort_source(tables: &Tables, dir: &Path, job: &mut toml::Table) -> Result<f64> {
    let (started, sorted) = (Instant::now(), dir.join("sorted.csv"));
    // The header's key reads as zero, and so stays first.
    ensure!(
        Command::new("sort")
            .env("LC_ALL", "C")
            .args(["-t,", "-k2,2n", "-o"])
            .arg(&sorted)
            .arg(&tables.source)
            .status()?
            .success(),
        "sort failed"
    );
    job.insert("source".into(), sorted.display().to_string().into());
    Ok(started.elapsed().as_secs_f64())
}

/// Random direct reads of the same data file, one at a time.
fn fio(files: &[PathBuf]) -> Result<Measured> {
    let file = files.get(1).context("fio reads a saved cache")?.display().to_string().replace(':', "\\:");
    let options = "--name=raw --readonly --rw=randread --bs=4k --direct=1 --ioengine=psync --number_ios=10000 --output-format=json";
    let report: serde_json::Value = serde_json::from_slice(
        &Command::new("fio").args(options.split(' ')).arg(format!("--filename={file}")).output()?.stdout,
    )?;
    let rate = report["jobs"][0]["read"]["iops"].as_f64().context("fio gave no rate")?;
    Ok(Measured { figures: [("reads_per_second".into(), rate)].into(), ..Measured::default() })
}

/// Kills an upsert halfway, runs it again, and compares its answers with those of a run that was left alone.
fn restart(workload: &Workload, tables: &Tables, dir: &Path) -> Result<Measured> {
    let scratch = tempfile::tempdir_in(dir)?;
    let job = |name: &str| {
        let (source, dir) = (tables.source.clone(), scratch.path().display().to_string());
        toml::toml! { source = source cache-dir = dir [[lookup]] dynamic = true key = "k" sequence = "c1" cache = name }
    };
    let whole = hear(start(&job("whole"), workload)?)?;
    let mut victim = start(&job("killed"), workload)?;
    std::thread::sleep(Duration::from_secs_f64(whole.stats.seconds / 2.0));
    victim.kill()?;
    ensure!(!victim.wait()?.success(), "the run ended before it could be killed");
    let again = hear(start(&job("killed"), workload)?)?;
    let differs = again.digest != whole.digest
        || again.stats.lookups[0].counts.inserted != whole.stats.lookups[0].counts.inserted;
    Ok(Measured { figures: [("restart_differs".into(), f64::from(differs))].into(), ..Measured::default() })
}
