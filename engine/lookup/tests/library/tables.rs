//! Tables whose every answer can be worked out from its key.

use std::path::PathBuf;
use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::types::Int64Type;
use arrow_array::{ArrayRef, Int64Array, RecordBatch};
use lookaside::options::{Auto, Size, Tuning};
use lookaside::{Engine, Lookup, Observer, Prepared, Table};

/// A folder with the table `t.csv`, whose keys are the numbers below `rows` in a scattered order.
pub struct Folder {
    dir: tempfile::TempDir,
    pub rows: i64,
}

pub fn value(key: i64, edition: usize) -> String {
    format!("{edition}-{key:080}")
}

pub fn keys(keys: impl IntoIterator<Item = i64>) -> RecordBatch {
    RecordBatch::try_from_iter([("k", Arc::new(Int64Array::from_iter_values(keys)) as ArrayRef)]).unwrap()
}

impl Folder {
    pub fn with_rows(rows: i64) -> Self {
        let folder = Self { dir: tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap(), rows };
        folder.write_edition(0);
        folder
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.dir.path().join(name)
    }

    pub fn write_edition(&self, edition: usize) {
        let line = |row| row * 7919 % self.rows;
        let lines: String = (0..self.rows).map(line).map(|key| format!("{key},{}\n", value(key, edition))).collect();
        std::fs::write(self.path("new.csv"), format!("k,v\n{lines}")).unwrap();
        std::fs::rename(self.path("new.csv"), self.path("t.csv")).unwrap();
    }

    pub fn tuning(&self, mebibytes: usize) -> Tuning {
        Tuning { memory: Auto(Some(Size(mebibytes << 20))), cache_dir: Some(self.path("caches")), ..Tuning::default() }
    }

    pub fn lookup(&self, cache: Option<&str>) -> Lookup {
        let mut lookup = Lookup::new(Table::new(self.path("t.csv")), &["k"]).unwrap();
        lookup.cache.cache = cache.map(str::to_owned);
        lookup
    }

    pub fn prepare(&self, tuning: &Tuning, cache: Option<&str>) -> Prepared {
        let engine = Engine::new(tuning).unwrap();
        engine.prepare(&self.lookup(cache), &keys([]).schema(), &Observer::default()).unwrap()
    }

    /// One lookup for each kind of store, with the name that the stats give that kind.
    pub fn each_store(&self) -> Vec<(&'static str, Prepared)> {
        let roomy = self.tuning(512);
        let small_pools = Tuning { data_cache: Auto(Some(Size(256 << 10))), ..roomy.clone() };
        let builder = self.prepare(&roomy, Some("saved"));
        vec![
            ("hashed", self.prepare(&roomy, None)),
            ("tree", self.prepare(&small_pools, None)),
            ("tree", self.prepare(&small_pools, Some("saved"))),
            ("mapped", builder),
        ]
    }

    /// Probes random keys, a tenth of which miss. Every hit must be right and of one edition, which is returned.
    pub fn probe_checked(&self, lookup: &Prepared, random: &mut fastrand::Rng) -> usize {
        let asked = keys((0..300).map(|_| random.i64(0..self.rows * 11 / 10)));
        let answer = lookup.probe(&asked).unwrap();
        assert_eq!(&answer["k"], &asked["k"]);
        let values = answer["v"].as_string::<i32>();
        let edition = values.iter().flatten().next().unwrap().split('-').next().unwrap().parse().unwrap();
        for (&key, found) in answer["k"].as_primitive::<Int64Type>().values().iter().zip(values) {
            assert_eq!(found, (key < self.rows).then(|| value(key, edition)).as_deref());
        }
        edition
    }
}
