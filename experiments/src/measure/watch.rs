//! iostat's figures for the life of one command.

use std::ffi::OsString;
use std::os::unix::process::ExitStatusExt;
use std::path::Path;

use anyhow::{Context, Result};

use crate::measure::system::{Reading, device_name, own_figures};

/// Returns the command's exit status.
pub fn watch(dir: &Path, json: Option<&Path>, command: &[OsString]) -> Result<u8> {
    dir.metadata().with_context(|| format!("cannot watch {}", dir.display()))?;
    let name = device_name(dir);
    let (own_before, before) = (own_figures()?, Reading::take(name.as_deref())?);
    let status = std::process::Command::new(&command[0])
        .args(&command[1..])
        .status()
        .with_context(|| format!("cannot run {}", command[0].display()))?;
    let (after, mut process) = (Reading::take(name.as_deref())?, own_figures()?);
    process.iter_mut().for_each(|(name, value)| *value -= own_before[name]);

    let seconds = after.seconds_since(&before);
    let device = name.zip(after.device_since(&before)).map(|(name, figures)| {
        let columns = || figures.iter().filter(|(name, _)| !name.ends_with("_bytes"));
        eprintln!("{:8}{}", "Device", columns().map(|(name, _)| format!(" {name:>10}")).collect::<String>());
        eprintln!("{name:8}{}", columns().map(|(_, value)| format!(" {value:>10.2}")).collect::<String>());
        let [read, written] = ["read_bytes", "write_bytes"].map(|name| figures[name] as u64);
        eprintln!(
            "{seconds:.2} s; the device read {} and wrote {}",
            bytesize::ByteSize(read),
            bytesize::ByteSize(written)
        );
        let mut device = serde_json::json!(figures);
        (device["name"], device["read_bytes"], device["write_bytes"]) = (name.into(), read.into(), written.into());
        device
    });
    if device.is_none() {
        eprintln!(
            "{seconds:.2} s; {} is on no block device (tmpfs, overlayfs or the like), so there are no device figures",
            dir.display()
        );
    }
    let code = status.code().or(status.signal().map(|signal| 128 + signal)).unwrap_or(1) as u8;
    let report = serde_json::json!({ "seconds": seconds, "exit_status": code, "device": device, "process": process, "machine": after.machine_since(&before) });
    json.map(|path| {
        std::fs::write(path, format!("{report:#}\n")).with_context(|| format!("cannot write {}", path.display()))
    })
    .transpose()?;
    Ok(code)
}
