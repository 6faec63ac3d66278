//! Setting the scene for an arm: its tables, its saved caches, and the memory that gives it its pools.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use anyhow::{Result, anyhow};
use lookaside::Caches;
use lookaside::options::Tuning;

use super::devices::Disks;
use super::pools::{self, CacheSize};
use super::responses::pool_capacity;
use super::subject::run_aside;
use crate::workload::fixtures::Fixtures;
use crate::workload::{Engine, Home, Memory, Saved, Scenario, Setting, Tables, Workload};

/// What lasts from trial to trial.
pub struct Bench {
    pub(super) fixtures: Fixtures,
    pub disks: Disks,
    /// By the database and the round trip.
    proxies: HashMap<String, String>,
    /// By the job that was first tried.
    corrected_limits: HashMap<String, u64>,
}

/// An arm that is ready to run.
pub struct Scene {
    pub cache_dir: PathBuf,
    /// One for each process.
    pub jobs: Vec<toml::Table>,
    /// The job that rebuilds the first one's cache meanwhile.
    pub refresh: Option<toml::Table>,
    /// Those of each process.
    pub tables: Vec<Tables>,
    /// Of each saved cache, the index file and then the data file.
    pub cache_files: Vec<PathBuf>,
    pub pool_bytes: Option<u64>,
}

fn files_of(dir: &Path, cache: &str) -> [PathBuf; 2] {
    ["idx", "dat"].map(|ending| dir.join(format!("{cache}.{ending}")))
}

fn has_program(name: &str) -> bool {
    Command::new(name).arg("--version").output().is_ok()
}

impl Bench {
    pub fn new(disks: Disks, seed: u64, postgres: Option<String>) -> Self {
        let fixtures = Fixtures::new(&disks.own, seed, postgres);
        Self { fixtures, disks, proxies: HashMap::new(), corrected_limits: HashMap::new() }
    }

    /// What the arm needs and this machine lacks.
    pub fn lacks(&self, workload: &Workload) -> Option<String> {
        let cache_dir = match self.disks.cache_dir(workload) {
            Ok(dir) => dir,
            Err(need) => return Some(need.into()),
        };
        if workload.home == Home::Postgres && self.fixtures.postgres.is_none() {
            return Some("a PostgreSQL server, named with --postgres".into());
        }
        if workload.scenario == Scenario::Fio && !has_program("fio") {
            return Some("fio".into());
        }
        if workload.count_calls && !has_program("strace") {
            return Some("strace".into());
        }
        let Tuning { io, ring, page_cache, cache_dir, .. } = workload.example_job(cache_dir).ok()?.tuning;
        let refusal = Caches::open(&Tuning { io, ring, page_cache, cache_dir, ..Tuning::default() }).err()?.to_string();
        let reason = refusal.split(';').next().filter(|reason| !reason.contains('/')).unwrap_or("it has no direct I/O");
        Some(format!("another machine or disk ({reason})"))
    }

    fn tables(&mut self, workload: &Workload, process: usize) -> Result<Tables> {
        let mut tables = self.fixtures.tables(workload, process)?;
        if workload.round_trip_ms > 0.0 && workload.home == Home::Postgres {
            let key = format!("{} {}", tables.lookup, workload.round_trip_ms);
            if !self.proxies.contains_key(&key) {
                let round_trip = Duration::from_secs_f64(workload.round_trip_ms / 1e3);
                self.proxies.insert(key.clone(), super::proxy::delayed(&tables.lookup, round_trip)?);
            }
            tables.lookup.clone_from(&self.proxies[&key]);
        }
        Ok(tables)
    }

    /// Builds the workload's cache on the run's own disk, unless the very same job has. Returns its name.
    fn master_cache(&mut self, workload: &Workload) -> Result<String> {
        let mut builder = Workload {
            engine: Engine::Defaults,
            scenario: Scenario::Lookup,
            saved: Saved::Warm,
            source_rows: 1,
            source_delay_ms: 0,
            qualifying: 1.0,
            lookups: 1,
            ..workload.clone()
        };
        let ignored =
            ["memory", "index-cache", "data-cache", "probe", "io", "ring", "queue-depth", "page-cache", "eviction"];
        builder.options.retain(|option, _| !ignored.contains(&option) && option != "threads" && option != "mode");
        let method = if workload.engine == Engine::Classic { "insert" } else { "bulk" };
        builder.options.entry("build").or_insert(method.into());
        if workload.home != Home::File {
            builder.options.entry("max-age").or_insert("1year".into());
        }
        let tables = self.tables(&builder, 0)?;
        let dir = self.disks.own.clone();
        let job =
            |cache_name: &str| builder.job(&Setting { tables: &tables, cache_dir: &dir, cache_name, memory: None });
        let mut identity = job("");
        identity.remove("source");
        self.fixtures.once(identity.to_string(), |_, name| run_aside(&job(name), &builder).map(drop))
    }

    fn size_of(&self, master: &str) -> Result<CacheSize> {
        let tuning = Tuning { cache_dir: Some(self.disks.own.clone()), ..Tuning::default() };
        let store = Caches::open(&tuning)?.inspect(master)?.store;
        Ok(CacheSize { index_bytes: store.index.bytes, data_bytes: store.data.bytes })
    }

    /// The cache that one process reads. It is a copy if it is on another disk, or if its arm writes to it.
    fn saved_cache(&mut self, workload: &Workload, dir: &Path, process: usize) -> Result<String> {
        let master = self.master_cache(workload)?;
        let copy = if workload.copies { process } else { 0 };
        let is_rewritten = workload.refresh || workload.saved == Saved::Stale;
        if dir == self.disks.own && copy == 0 && !is_rewritten {
            return Ok(master);
        }
        self.fixtures.once(format!("{master} {dir:?} {copy} {is_rewritten}"), |fixtures, name| {
            for (from, to) in files_of(&fixtures.dir, &master).iter().zip(files_of(dir, name)) {
                std::fs::copy(from, &to)?;
                std::fs::File::open(to)?.sync_all()?;
            }
            Ok(())
        })
    }

    /// What the engine holds besides its pools depends on the job, so the defaults' limit is tried and put right.
    fn corrected(&mut self, workload: &Workload, setting: Setting, first: Memory, pool_bytes: u64) -> Result<Memory> {
        let job = |memory| workload.job(&Setting { memory: Some(memory), ..setting });
        let key = job(first).to_string();
        if let Some(&limit_bytes) = self.corrected_limits.get(&key) {
            return Ok(Memory { limit_bytes, ..first });
        }
        let mut memory = first;
        for _ in 0..3 {
            let Some(obtained) = pool_capacity(&run_aside(&job(memory), workload)?.stats) else { break };
            let shortfall = pool_bytes as f64 - obtained as f64;
            if shortfall.abs() < pools::TOLERANCE / 2.0 * pool_bytes as f64 {
                break;
            }
            // The workers take about a fifth of any further memory.
            memory.limit_bytes = ((memory.limit_bytes as f64 + 1.25 * shortfall) as u64).max(pools::LEAST_LIMIT_BYTES);
        }
        self.corrected_limits.insert(key, memory.limit_bytes);
        Ok(memory)
    }

    /// The pools that the arm asks for, and the settings that give them.
    fn memory(&mut self, workload: &Workload, setting: Setting) -> Result<Option<(u64, Memory)>> {
        let Some(share) = workload.pool else { return Ok(None) };
        let master = self.master_cache(workload)?;
        let size = self.size_of(&master)?;
        let pool_bytes = (share * size.bytes() as f64) as u64;
        let mut memory =
            pools::memory_for(workload, pool_bytes, size, &workload.example_job(setting.cache_dir)?.tuning);
        if workload.engine == Engine::Defaults && workload.scenario == Scenario::Lookup {
            let mut pilot = Workload { source_delay_ms: 0, ..workload.clone() };
            if workload.saved != Saved::No {
                pilot.options.insert("probe".into(), "batch".into());
            }
            memory = self.corrected(&pilot, setting, memory, pool_bytes)?;
        }
        Ok(Some((pool_bytes, memory)))
    }

    pub(super) fn set_scene(&mut self, workload: &Workload) -> Result<Scene> {
        let cache_dir = self.disks.cache_dir(workload).map_err(|need| anyhow!("it needs {need}"))?.clone();
        let mut scene = Scene {
            cache_dir,
            jobs: Vec::new(),
            refresh: None,
            tables: Vec::new(),
            cache_files: Vec::new(),
            pool_bytes: None,
        };
        let mut memory = None;
        for process in 0..workload.processes {
            let tables = self.tables(workload, process)?;
            let mut name = String::new();
            if workload.saved != Saved::No {
                name = self.saved_cache(workload, &scene.cache_dir, process)?;
                scene.cache_files.extend(files_of(&scene.cache_dir, &name));
            }
            let setting = Setting { tables: &tables, cache_dir: &scene.cache_dir, cache_name: &name, memory: None };
            if process == 0 {
                (scene.pool_bytes, memory) = self.memory(workload, setting)?.unzip();
                scene.refresh =
                    workload.refresh.then(|| Workload { saved: Saved::Stale, ..workload.clone() }.job(&setting));
            }
            scene.jobs.push(workload.job(&Setting { memory, ..setting }));
            scene.tables.push(tables);
        }
        Ok(scene)
    }
}
