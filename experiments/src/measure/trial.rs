//! One trial: running an arm in fresh processes, and hearing the witnesses.

use std::io::Write;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::process::{ChildStdin, Command};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};

use super::devices::{self, Aligned, open_direct};
use super::fio::Pattern;
use super::responses::{Measured, add_rates, summarise};
use super::scene::{Bench, Scene};
use super::subject::{Launcher, Testimony, hear, start_together};
use super::system::{
    Figures, Reading, device_name, evict, own_figures, own_figures_since, residency, wait_until_quiet,
};
use super::{pools, restart, series};
use crate::workload::{Place, Saved, Scenario, Workload};

/// Inputs are warm, so that what the device reads is the cache.
fn set_temperatures(workload: &Workload, scene: &Scene) -> Result<()> {
    let mut warm: Vec<_> = scene.tables.iter().map(|tables| PathBuf::from(&tables.source)).collect();
    match workload.saved {
        Saved::Warm => warm.extend(scene.cache_files.clone()),
        Saved::Cold if workload.place != Place::Tmpfs => scene.cache_files.iter().try_for_each(|file| evict(file))?,
        Saved::Cold | Saved::Stale | Saved::No => {}
    }
    warm.push(scene.tables[0].lookup.clone().into());
    for path in warm.iter().filter(|path| path.is_file()) {
        if residency(path)? < 1.0 {
            std::io::copy(&mut std::fs::File::open(path)?, &mut std::io::sink())?;
        }
    }
    Ok(())
}

/// Does `work` beside direct writes of a mebibyte each, and gives the figures of the writer's device.
fn beside_writer<T>(dir: &Path, work: impl FnOnce() -> Result<T>) -> Result<(T, Figures)> {
    let file = open_direct(&dir.join("competitor"))?;
    let stop = AtomicBool::new(false);
    let (has_written, first_write) = std::sync::mpsc::channel::<()>();
    let write = || {
        let block = Box::new(Aligned([1; 1 << 20]));
        file.write_all_at(&block.0, 0)?;
        drop(has_written);
        let mut numbers = (1u64..).take_while(|_| !stop.load(Relaxed));
        numbers.try_for_each(|number| file.write_all_at(&block.0, (number % 64) << 20))
    };
    std::thread::scope(|scope| {
        let writer = std::thread::Builder::new().stack_size(16 << 20).spawn_scoped(scope, write)?;
        let _ = first_write.recv();
        let sampled = series::sampled(device_name(dir).as_deref(), None, work);
        stop.store(true, Relaxed);
        writer.join().expect("the writer does not panic")?;
        let (outcome, readings) = sampled?;
        let figures = readings[1].device_since(&readings[0]).unwrap_or_default();
        Ok((outcome?, figures.into_iter().map(|(name, value)| (format!("writer_{name}"), value)).collect()))
    })
}

/// Sorts the source with `sort`, as a user would, and returns the time that it took.
fn sort_source(source: &str, dir: &Path, job: &mut toml::Table) -> Result<f64> {
    let started = Instant::now();
    let sorted = dir.join("sorted.csv");
    // The header's key reads as zero, and so stays first.
    let status =
        Command::new("sort").env("LC_ALL", "C").args(["-t,", "-k2,2n", "-o"]).arg(&sorted).arg(source).status()?;
    ensure!(status.success(), "sort failed");
    job.insert("source".into(), sorted.display().to_string().into());
    Ok(started.elapsed().as_secs_f64())
}

/// Sends a source's header, and after a pause its rows.
fn feed_slowly(mut pipe: ChildStdin, source: &str, pause: Duration) -> std::io::Result<()> {
    let text = std::fs::read(source)?;
    let (header, rows) = text.split_at(text.iter().position(|&byte| byte == b'\n').map_or(0, |end| end + 1));
    pipe.write_all(header)?;
    std::thread::sleep(pause);
    pipe.write_all(rows)
}

/// Runs all of a scene's jobs at once.
fn run_jobs(workload: &Workload, scene: &Scene, launcher: &Launcher) -> Result<Vec<Testimony>> {
    let mut children: Vec<_> = scene.jobs.iter().map(|job| launcher.start(job, workload)).collect::<Result<_>>()?;
    start_together(&mut children);
    let pause = Duration::from_millis(workload.source_delay_ms);
    let testimonies: Vec<_> = std::thread::scope(|scope| {
        for (child, tables) in children.iter_mut().zip(&scene.tables).filter(|_| !pause.is_zero()) {
            let pipe = child.stdin.take().expect("it was piped");
            // If this fails, so does the job, or its answer differs.
            scope.spawn(move || feed_slowly(pipe, &tables.source, pause));
        }
        children.into_iter().map(hear).collect()
    });
    let testimonies: Vec<_> = testimonies.into_iter().collect::<Result<_>>()?;
    let agree = workload.own_sources || testimonies.iter().all(|other| other.digest == testimonies[0].digest);
    ensure!(agree, "the processes gave different answers");
    Ok(testimonies)
}

fn kernel_figures(before: &Reading, after: &Reading) -> Figures {
    let mut figures = after.machine_since(before);
    for (name, value) in after.device_since(before).unwrap_or_default() {
        figures.insert(if name.ends_with("_bytes") { format!("device_{name}") } else { name }, value);
    }
    figures
}

/// The names of the figures that disagree with the engine's own, or with what was asked for.
fn dissent(workload: &Workload, measured: &Measured) -> String {
    let figures = &measured.figures;
    let differs = |name: &str, other: &str, share: f64, slack: f64| {
        figures
            .get(name)
            .zip(figures.get(other))
            .is_some_and(|(own, other)| (own - other).abs() > share * other + slack)
    };
    let mut names = Vec::new();
    // Only under O_DIRECT must the bytes read agree. A megabyte allows for the filesystem's own reads.
    if measured.obtained.get("page-cache").is_some_and(|setting| setting == "bypass") && !workload.refresh {
        let witnesses = [("process_read_bytes", 0.02), ("device_read_bytes", 0.05)];
        names.extend(
            witnesses.iter().filter(|(name, share)| differs(name, "engine_read_bytes", *share, 1e6)).map(|own| own.0),
        );
    }
    if differs("pool_obtained_bytes", "pool_asked_bytes", pools::TOLERANCE, 0.0) {
        names.push("pool_obtained_bytes");
    }
    names.join(" ")
}

impl Bench {
    pub fn run(&mut self, workload: &Workload) -> Result<Measured> {
        let mut scene = self.set_scene(workload)?;
        set_temperatures(workload, &scene)?;
        let records = tempfile::tempdir_in(self.disks.tmpfs.as_ref().unwrap_or(&self.disks.own))?;
        let launcher = Launcher {
            counter_log: (workload.interval_ms > 0).then(|| records.path().join("counters")),
            call_counts: workload.count_calls.then(|| records.path().join("calls")),
            waits: true,
        };
        let mut measured = match workload.scenario {
            Scenario::Restart => restart::restart(workload, &scene.tables[0].source, &scene.cache_dir)?,
            Scenario::Fio => {
                let file = scene.cache_files.get(1).context("fio reads a saved cache")?;
                Pattern::like(&workload.example_job(&scene.cache_dir)?.tuning, workload.source_rows, launcher)
                    .run(file)?
            }
            Scenario::SortSource => {
                let before = own_figures()?;
                let sort_seconds = sort_source(&scene.tables[0].source, records.path(), &mut scene.jobs[0])?;
                let sort_cpu_seconds = own_figures_since(&before)?["cpu_seconds"];
                let mut measured = self.run_among_others(workload, &scene, &launcher)?;
                measured.figures["seconds"] += sort_seconds;
                measured.figures["cpu_seconds"] += sort_cpu_seconds;
                measured
            }
            Scenario::Lookup | Scenario::SqlJoin => self.run_among_others(workload, &scene, &launcher)?,
        };
        measured.obtained.insert("device".into(), devices::label(&scene.cache_dir).into());
        if workload.refresh || measured.figures.get("engine_write_bytes").is_some_and(|&bytes| bytes > 32e6) {
            wait_until_quiet(device_name(&scene.cache_dir).as_deref())?;
        }
        Ok(measured)
    }

    /// Runs the jobs beside whatever is to compete with them.
    fn run_among_others(&self, workload: &Workload, scene: &Scene, launcher: &Launcher) -> Result<Measured> {
        let refresher = scene.refresh.as_ref().map(|job| Launcher::default().start(job, workload)).transpose()?;
        let writer_dir = self.disks.of_kind(workload.device, 0).filter(|_| workload.competing_writer);
        let outcome = match writer_dir {
            Some(dir) => beside_writer(dir, || measure_jobs(workload, scene, launcher)),
            None => measure_jobs(workload, scene, launcher).map(|measured| (measured, Figures::new())),
        };
        if let Some(refresher) = refresher {
            hear(refresher)?;
        }
        let (mut measured, of_writer) = outcome?;
        measured.figures.extend(of_writer);
        Ok(measured)
    }
}

fn measure_jobs(workload: &Workload, scene: &Scene, launcher: &Launcher) -> Result<Measured> {
    let interval = Some(Duration::from_millis(workload.interval_ms)).filter(|interval| !interval.is_zero());
    let device = device_name(&scene.cache_dir);
    let (testimonies, readings) = series::sampled(device.as_deref(), interval, || run_jobs(workload, scene, launcher))?;
    let mut measured = summarise(&testimonies?);
    let figures = &mut measured.figures;
    figures.extend(kernel_figures(&readings[0], &readings[readings.len() - 1]));
    figures.extend(scene.pool_bytes.map(|bytes| ("pool_asked_bytes".into(), bytes as f64)));
    figures.extend(launcher.system_calls()?.map(|calls| ("system_calls".into(), calls)));
    if let Some(data_file) = scene.cache_files.get(1) {
        figures.insert("residency".into(), residency(data_file)?);
    }
    add_rates(figures);
    if let Some(log) = &launcher.counter_log {
        measured.series = series::intervals(&readings, log);
    }
    if !workload.keep_histogram {
        measured.read_latencies.clear();
    }
    measured.flag = dissent(workload, &measured);
    Ok(measured)
}
