//! Looking into the cache folder.

use lookaside_store::btree::SharedStore;
use lookaside_store::bytes::Records;
use lookaside_store::commit::SavedCache;
use lookaside_store::probe::{Index, Scan, Span, StoreStats};

use super::layout::PartSignature;
use super::{Definition, Saved, named, would_lose_upserts};
use crate::batch::{Batch, CellsBuilder, Column, row};
use crate::budget::Budget;
use crate::engine::Engine;
use crate::error::{Doing, failed, usage};
use crate::key::{Matching, NULL_FIRST, Operand, make_successor, timezone};
use crate::options::{OutputOptions, Tuning};
use crate::origin::Origin;
use crate::sink::{Contents, Slot};
use crate::types::{Declared, Field};
use crate::{CacheUse, Counts, LookupStats, Result, Stats, workers};

/// What a saved cache is.
#[derive(Clone, Debug, serde::Serialize)]
pub struct CacheInfo {
    pub name: String,
    pub format: u64,
    /// How many commits it has had.
    pub version: u64,
    pub table: String,
    pub fingerprint: Option<String>,
    pub age_seconds: u64,
    /// Each as `COLUMN (TYPE)`.
    pub key: Vec<String>,
    pub columns: Vec<String>,
    pub filter: Option<String>,
    pub holds_upserts: bool,
    pub file_bytes: u64,
    pub store: StoreStats,
}

/// The saved caches of one folder.
pub struct Caches(Budget);

impl Caches {
    pub fn open(tuning: &Tuning) -> Result<Self> {
        let (_, budget) = Engine::sole(tuning)?.start(&Default::default())?;
        Ok(Self(budget))
    }

    /// The names in order, those of damaged caches too.
    pub fn names(&self) -> Result<Vec<String>> {
        let dir = self.0.lasting_disk()?.dir();
        if !dir.exists() {
            return Ok(Vec::new());
        }
        let ending = format!(".{}", SavedCache::INDEX_EXTENSION);
        let name = |entry: std::fs::DirEntry| Some(entry.file_name().to_str()?.strip_suffix(&ending)?.to_owned());
        let mut names: Vec<_> = dir.read_dir().doing("list", dir.display())?.flatten().filter_map(name).collect();
        names.retain(|name| !matches!(Saved::open(&self.0, name), Ok(None)));
        names.sort();
        Ok(names)
    }

    fn store(&self, name: &str) -> Result<(Saved, lookaside_store::btree::Store)> {
        let saved = Saved::open_existing(&self.0, name)?;
        let store = saved.store(&self.0, self.0.divide(&[None])?.remove(0))?;
        Ok((saved, store))
    }

    pub fn inspect(&self, name: &str) -> Result<CacheInfo> {
        let (Saved { snapshot, definition, .. }, store) = self.store(name)?;
        Ok(CacheInfo {
            name: name.into(),
            format: snapshot.format(),
            version: snapshot.version(),
            table: definition.provenance.table.clone(),
            fingerprint: definition.provenance.fingerprint.clone(),
            age_seconds: definition.age().as_secs(),
            key: definition.signature.key_names(),
            columns: definition.stored_fields().into_iter().map(|field| field.name).collect(),
            filter: definition.filter.clone(),
            holds_upserts: definition.is_only_copy(),
            file_bytes: named(&self.0, name)?.file_bytes(),
            store: store.stats(),
        })
    }

    /// Reads and checks every live page, and returns the number of rows.
    pub fn verify(&self, name: &str) -> Result<u64> {
        let (saved, mut store) = self.store(name)?;
        store.verify()?;
        Ok(saved.snapshot.entries())
    }

    pub fn remove(&self, name: &str, discard_upserts: bool) -> Result<()> {
        let files = named(&self.0, name)?;
        if !files.paths()[0].exists() {
            return Saved::open_existing(&self.0, name).map(drop);
        }
        files.remove(|| match Saved::open(&self.0, name) {
            _ if discard_upserts => Ok(()),
            Ok(Some(saved)) if saved.definition.is_only_copy() => Err(would_lose_upserts(name)),
            Ok(_) => Ok(()),
            Err(error) => Err(failed!(
                DamagedCache,
                "{error}. It cannot say whether it holds upserted rows, so removing it needs --discard-upserts"
            )),
        })
    }

    /// Writes the rows whose key starts with `values`.
    pub fn get(&self, name: &str, values: &[String], output: &OutputOptions) -> Result<Stats> {
        let started = std::time::Instant::now();
        let saved = Saved::open_existing(&self.0, name)?;
        let definition = &saved.definition;
        let zone =
            definition.signature.key.iter().find_map(|part| part.timezone.as_deref()).map(timezone).transpose()?;
        let contents =
            Contents { fields: definition.stored_fields(), origin: Origin::named(format!("cache:{name}")), zone };
        let sink = crate::output::open(output, &contents, &self.0)?;
        let store = saved.store(&self.0, self.0.divide(&[None])?.remove(0))?;
        let key = &definition.signature.key;
        let least = key.len().min(definition.equalities.max(1));
        if !(least..=key.len()).contains(&values.len()) {
            let columns: Vec<_> = key[..least].iter().map(|part| &part.column).collect();
            return Err(usage!("the key of {name:?} is {columns:?}, so get needs {least} values"));
        }
        let mut span = Span::default();
        for (value, part) in values.iter().zip(key) {
            span.low.extend(encoded(value, part, definition)?);
        }
        span.high.clone_from(&span.low);
        make_successor(&mut span.high, 0);

        let (store, mut scan, mut count) = (SharedStore::new(store, 1), Scan::new(span), 0);
        let next = || {
            let mut rows = Records::default();
            store.scan(&mut scan, &mut rows, self.0.portion.bytes)?;
            count += rows.len() as u64;
            Ok((!rows.is_empty()).then_some(rows))
        };
        workers::run(1, 1, next, |(): &mut (), rows, turn| {
            let mut cells = CellsBuilder::default();
            rows.iter()
                .flat_map(|row| row::cells(row).skip(definition.signature.checks.len()))
                .for_each(|cell| cells.push(cell));
            let batch = Batch::numbered(cells.finish_columns(definition.stored.len()), 1, rows.len());
            sink.write(&batch, Slot { turn, gate: 0, is_last_part: true })
        })?;
        sink.finish(false).and_then(|()| sink.publish())?;
        let counts = Counts { hits: count.min(1), misses: 1 - count.min(1), ..Counts::default() };
        let lookup = LookupStats {
            name: name.into(),
            counts,
            cache: CacheUse::Reused,
            store: store.stats(),
            ..LookupStats::default()
        };
        Ok(Stats { rows_in: 1, rows_out: count, lookups: vec![lookup], ..Stats::default() }.completed(&self.0, started))
    }
}

/// A value that a user has typed, as one part of a key.
fn encoded(value: &str, part: &PartSignature, definition: &Definition) -> Result<Vec<u8>> {
    let declared = Declared { format: part.format.clone(), ..Declared::new(part.read_as) };
    let marks = definition.fields.iter().find(|field| field.name == part.column).map(|field| field.marks);
    let field = Field { marks: marks.unwrap_or_default(), ..Field::declared_as(&part.column, declared) };
    let timezone = part.timezone.as_deref().map(timezone).transpose()?;
    let matching = Matching { trim: part.trim, ignore_case: part.ignore_case, normalize: part.normalize, timezone };
    let operand = Operand {
        encoding: part.encoding,
        is_padded: part.is_padded,
        block_end: part.block_end,
        ..Operand::alone(&[field], 0, matching)
    };
    let cell = Column::single(Some(value.as_bytes()).filter(|value| !value.is_empty()));
    let encoded = operand.encode(&Batch::numbered(vec![cell], 1, 1))?;
    match (encoded.bad.first(), encoded.values.get(0)) {
        (Some(bad), _) => Err(usage!("{}", bad.reason)),
        (None, []) => Ok(vec![NULL_FIRST]),
        (None, bytes) => Ok(bytes.to_vec()),
    }
}
