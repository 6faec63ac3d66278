//! iostat's figures for the life of one command.

use std::ffi::OsString;
use std::os::unix::process::ExitStatusExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result};
use bytesize::ByteSize;
use serde_json::{Value, json};

use crate::measure::devices;
use crate::measure::series::{Interval, intervals, sampled};
use crate::measure::system::{Figures, device_name, own_figures, own_figures_since};

#[derive(clap::Args)]
pub struct Options {
    /// A folder on the device to watch
    #[arg(long, default_value = ".")]
    dir: PathBuf,
    /// Also give the figures of each interval of so many seconds, beside the engine's own counters
    #[arg(long, value_name = "SECONDS", value_parser = interval)]
    interval: Option<Duration>,
    /// Write the figures here too
    #[arg(long, value_name = "FILE")]
    json: Option<PathBuf>,
    /// Draw the intervals here
    #[arg(long, value_name = "FILE", requires = "interval")]
    svg: Option<PathBuf>,
    #[arg(last = true, required = true)]
    command: Vec<OsString>,
}

fn interval(text: &str) -> Result<Duration, &'static str> {
    let seconds = text.parse().ok().filter(|seconds| (0.05..=86_400.0).contains(seconds));
    seconds.map(Duration::from_secs_f64).ok_or("expected a number of seconds, from 0.05 to a day's")
}

fn print_intervals(series: &[Interval]) {
    let columns = [
        "r/s",
        "rkB/s",
        "r_await",
        "wkB/s",
        "aqu-sz",
        "%util",
        "%io_pressure",
        "engine_r/s",
        "engine_wkB/s",
        "source_rows/s",
    ];
    let present = || columns.iter().filter(|&&name| series[0].figures.contains_key(name));
    eprintln!("{:>8} {:6}{}", "seconds", "phase", present().map(|name| format!(" {name:>13}")).collect::<String>());
    for Interval { seconds, phase, figures } in series {
        let cells: String = present().map(|&name| format!(" {:>13.2}", figures.get(name).unwrap_or(&0.0))).collect();
        eprintln!("{seconds:>8.2} {phase:6}{cells}");
    }
}

/// Prints the figures of the whole time, and returns them.
fn report_device(name: &str, label: &str, figures: &Figures, seconds: f64) -> Value {
    let columns = || figures.iter().filter(|(name, _)| !name.ends_with("_bytes"));
    eprintln!("{:8}{}", "Device", columns().map(|(name, _)| format!(" {name:>10}")).collect::<String>());
    eprintln!("{name:8}{}", columns().map(|(_, value)| format!(" {value:>10.2}")).collect::<String>());
    let [read, written] = ["read_bytes", "write_bytes"].map(|name| figures[name] as u64);
    eprintln!("{seconds:.2} s; the {label} read {} and wrote {}", ByteSize(read), ByteSize(written));
    let mut device = json!(figures);
    device["name"] = name.into();
    device["label"] = label.into();
    device["read_bytes"] = read.into();
    device["write_bytes"] = written.into();
    device
}

/// Ctrl-C is for the command alone, so that its figures are still reported.
#[expect(unsafe_code, reason = "signal has no safe wrapper")]
fn outlive(command: &mut std::process::Command) -> std::io::Result<std::process::ExitStatus> {
    let mut child = command.spawn()?;
    // SAFETY: ignoring a signal installs no handler.
    unsafe { libc::signal(libc::SIGINT, libc::SIG_IGN) };
    child.wait()
}

fn write(path: &Path, text: String) -> Result<()> {
    std::fs::write(path, text).with_context(|| format!("cannot write {}", path.display()))
}

/// Returns the command's exit status.
pub fn watch(options: &Options) -> Result<u8> {
    let Options { dir, interval, command, .. } = options;
    dir.metadata().with_context(|| format!("cannot watch {}", dir.display()))?;
    let name = device_name(dir);
    // In memory if possible, so that the log is no part of what is watched.
    let counter_log = tempfile::NamedTempFile::new_in("/dev/shm").or_else(|_| tempfile::NamedTempFile::new())?;
    let mut child = std::process::Command::new(&command[0]);
    child.args(&command[1..]);
    if interval.is_some() {
        child.env(lookaside::Counters::LOG_VARIABLE, counter_log.path());
    }
    let own_before = own_figures()?;
    let (status, readings) = sampled(name.as_deref(), *interval, || outlive(&mut child))?;
    let status = status.with_context(|| format!("cannot run {}", command[0].display()))?;
    let process = own_figures_since(&own_before)?;

    let series = interval.map(|_| intervals(&readings, counter_log.path()));
    series.iter().for_each(|series| print_intervals(series));
    let (before, after) = (&readings[0], &readings[readings.len() - 1]);
    let seconds = after.seconds_since(before);
    let device = name.zip(after.device_since(before));
    let device = device.map(|(name, figures)| report_device(&name, devices::label(dir), &figures, seconds));
    if device.is_none() {
        let dir = dir.display();
        eprintln!(
            "{seconds:.2} s; {dir} is on no block device (tmpfs, overlayfs or the like), so there are no device figures"
        );
    }
    let code = status.code().or(status.signal().map(|signal| 128 + signal)).unwrap_or(1) as u8;
    if let Some(path) = &options.json {
        let machine = after.machine_since(before);
        let report = json!({
            "seconds": seconds, "exit_status": code, "device": device, "process": process, "machine": machine, "intervals": series,
        });
        write(path, format!("{report:#}\n"))?;
    }
    if let Some((path, series)) = options.svg.as_ref().zip(series) {
        write(path, crate::report::series::panels(&series)?)?;
    }
    Ok(code)
}
