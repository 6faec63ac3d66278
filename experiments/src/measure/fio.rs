//! fio, reading a file in the way that a workload's engine would.

use std::path::Path;

use anyhow::{Context, Result, ensure};
use lookaside::options::{Backend, PageCache, ProbeMethod, RingFeature, Tuning};

use super::responses::{Measured, PERCENTILES, add_rates};
use super::subject::Launcher;
use super::system::{Figures, own_figures, own_figures_since};

/// Random reads of 4 KiB.
pub struct Pattern {
    options: Vec<String>,
    launcher: Launcher,
}

impl Pattern {
    pub fn for_a_second(depth: usize) -> Self {
        let options = format!("--ioengine=libaio --direct=1 --iodepth={depth} --time_based --runtime=1");
        Self { options: options.split(' ').map(str::to_owned).collect(), launcher: Launcher::default() }
    }

    /// So many reads by the I/O path of `tuning`.
    pub fn like(tuning: &Tuning, reads: usize, launcher: Launcher) -> Self {
        let is_lone = tuning.probe == ProbeMethod::Row;
        let depth = |usual| tuning.queue_depth.0.map_or(if is_lone { 1 } else { usual }, usize::from);
        let (engine, threads, depth) = match tuning.io {
            Backend::Pread => ("psync", depth(16), 1),
            Backend::Mmap => ("mmap", depth(1), 1),
            Backend::Auto | Backend::Uring => ("io_uring", tuning.threads.0.map_or(1, usize::from), depth(128)),
        };
        let mut options = vec![
            format!("--ioengine={engine}"),
            format!("--numjobs={threads}"),
            format!("--iodepth={depth}"),
            // The engine submits sixteen at a time, and reaps all that are ready.
            format!("--iodepth_batch_submit={}", depth.min(16)),
            format!("--iodepth_batch_complete_max={depth}"),
            format!("--io_size={}", reads.div_ceil(threads) * 4096),
            format!("--direct={}", u8::from(tuning.page_cache == PageCache::Bypass)),
        ];
        let flag = |feature: &RingFeature| match feature {
            RingFeature::Buffers => Some("--fixedbufs"),
            RingFeature::Files => Some("--registerfiles"),
            RingFeature::Sqpoll => Some("--sqthread_poll=1"),
            RingFeature::Iopoll => Some("--hipri"),
            // fio has no switch for it.
            RingFeature::DeferTaskrun => None,
        };
        options.extend(tuning.ring.iter().filter_map(flag).map(str::to_owned));
        Self { options, launcher }
    }

    pub fn run(&self, file: &Path) -> Result<Measured> {
        let common = "--name=raw --readonly --rw=randread --bs=4k --thread --group_reporting --randrepeat=0 --invalidate=0 \
            --lat_percentiles=1 --clocksource=clock_gettime --disk_util=0 --output-format=json";
        let name = format!("--filename={}", file.display().to_string().replace(':', "\\:"));
        // What fio costs with nothing to read is taken off, as the engine's start-up is.
        let run = |more: &[&str]| {
            let before = own_figures()?;
            let mut command = self.launcher.command("fio".as_ref());
            let output = command.args(common.split_whitespace()).arg(&name).args(&self.options).args(more).output()?;
            ensure!(output.status.success(), "fio failed: {}", String::from_utf8_lossy(&output.stderr).trim());
            anyhow::Ok((output.stdout, own_figures_since(&before)?["cpu_seconds"], self.launcher.system_calls()?))
        };
        let (_, idle_cpu_seconds, idle_calls) = run(&["--parse-only"])?;
        let (report, cpu_seconds, calls) = run(&[])?;
        let start = report.iter().position(|&byte| byte == b'{').context("fio gave no report")?;
        let report: serde_json::Value = serde_json::from_slice(&report[start..])?;
        let number = |path: &str| report.pointer(&format!("/jobs/0/read/{path}")).and_then(|value| value.as_f64());
        let mut figures = Figures::new();
        figures.insert("read_requests".into(), number("total_ios").context("fio gave no count")?);
        figures.insert("reads_per_second".into(), number("iops").context("fio gave no rate")?);
        figures.insert("cpu_seconds".into(), cpu_seconds - idle_cpu_seconds);
        figures.extend(calls.zip(idle_calls).map(|(calls, idle)| ("system_calls".into(), calls - idle)));
        for (name, percent) in PERCENTILES {
            let nanoseconds = number(&format!("lat_ns/percentile/{percent:.6}"));
            figures.extend(nanoseconds.map(|nanoseconds| (format!("read_latency_{name}_us"), nanoseconds / 1e3)));
        }
        add_rates(&mut figures);
        Ok(Measured { figures, ..Measured::default() })
    }
}
