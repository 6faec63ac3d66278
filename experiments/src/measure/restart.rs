use std::path::Path;
use std::time::Duration;

use anyhow::{Result, ensure};

use super::responses::Measured;
use super::subject::{Launcher, run_aside};
use crate::workload::Workload;

/// Kills an upsert halfway, runs it again, and compares its answers with those of a run that was left alone.
pub fn restart(workload: &Workload, source: &str, dir: &Path) -> Result<Measured> {
    let scratch = tempfile::tempdir_in(dir)?;
    let job = |name: &str| {
        let dir = scratch.path().display().to_string();
        toml::toml! { source = source cache-dir = dir [[lookup]] dynamic = true key = "k" sequence = "c1" cache = name }
    };
    let whole = run_aside(&job("whole"), workload)?;
    let mut victim = Launcher::default().start(&job("killed"), workload)?;
    std::thread::sleep(Duration::from_secs_f64(whole.stats.seconds / 2.0));
    victim.kill()?;
    ensure!(!victim.wait()?.success(), "the run ended before it could be killed");
    let again = run_aside(&job("killed"), workload)?;
    let [inserted, inserted_again] = [&whole, &again].map(|run| run.stats.lookups[0].counts.inserted);
    let differs = again.digest != whole.digest || inserted_again != inserted;
    Ok(Measured { figures: [("restart_differs".into(), f64::from(differs))].into(), ..Measured::default() })
}
