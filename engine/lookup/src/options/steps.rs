//! All that describes one lookup.

use clap::Args;

use super::{CacheOptions, KeyOptions, LookupOptions, LookupTableOptions, TypeOption, UpsertOptions};
use crate::error::usage;
use crate::{Result, Table};

/// A static lookup.
#[derive(Args, Clone, Debug)]
pub struct Lookup {
    /// The lookup table: a file, -, sqlite:FILE, postgres://... or cache:NAME
    #[arg(value_name = "LOOKUP", value_parser = Table::parser())]
    pub table: Table,
    #[command(flatten)]
    pub options: LookupOptions,
    #[command(flatten)]
    pub keys: KeyOptions,
    #[command(flatten)]
    pub cache: CacheOptions,
    #[command(flatten)]
    pub table_options: LookupTableOptions,
    /// Otherwise the file's stem, or the table's or cache's name.
    #[arg(skip)]
    pub name: Option<String>,
    /// Types for the columns of either side, besides the job's.
    #[arg(skip)]
    pub types: Vec<TypeOption>,
    /// Makes the lookup unconnected: a function of these arguments, called from expressions as `:LKP.name(...)`.
    #[arg(skip)]
    pub args: Option<Vec<String>>,
    /// Whether to build the cache while the source starts. By default a connected lookup does.
    #[arg(skip)]
    pub prebuild: Option<bool>,
}

impl Lookup {
    /// A lookup with default options. Each condition is `COL` or `SOURCE_COL OP LOOKUP_COL`.
    pub fn new(table: Table, conditions: &[&str]) -> Result<Self> {
        let on = conditions
            .iter()
            .map(|text| text.parse().map_err(|problem| usage!("{text:?}: {problem}")))
            .collect::<Result<_>>()?;
        Ok(Self {
            table,
            options: LookupOptions { on, ..LookupOptions::default() },
            keys: KeyOptions::default(),
            cache: CacheOptions::default(),
            table_options: LookupTableOptions::default(),
            name: None,
            types: Vec::new(),
            args: None,
            prebuild: None,
        })
    }

    pub(crate) fn short_name(&self) -> String {
        self.name.clone().or(self.table_options.lookup_table.clone()).unwrap_or_else(|| self.table.short_name())
    }

    /// Whether its cache is saved.
    pub(crate) fn is_kept(&self) -> bool {
        self.cache.cache.is_some() || self.cache.persistent
    }

    /// Gives the lookup `zone` unless it has one, and each of its `timestamptz` columns the lookup's.
    pub(crate) fn inherit_timezone(&mut self, zone: Option<&String>) {
        self.keys.timezone = self.keys.timezone.take().or(zone.cloned());
        place_in_zone(self.types.iter_mut().chain(&mut self.table_options.read.0.types), self.keys.timezone.as_ref());
    }
}

pub(crate) fn place_in_zone<'a>(types: impl IntoIterator<Item = &'a mut TypeOption>, zone: Option<&String>) {
    for option in types.into_iter().filter(|option| option.declared.is_zoned) {
        option.declared.zone = zone.cloned();
    }
}

/// A dynamic lookup.
#[derive(Args, Clone, Debug, Default)]
#[group(skip)]
pub struct Upsert {
    #[command(flatten)]
    pub options: UpsertOptions,
    #[command(flatten)]
    pub keys: KeyOptions,
    #[command(flatten)]
    pub cache: CacheOptions,
    /// For the table in `from`.
    #[command(flatten)]
    pub table_options: LookupTableOptions,
    #[arg(skip)]
    pub name: Option<String>,
    #[arg(skip)]
    pub types: Vec<TypeOption>,
}

impl Upsert {
    /// As for a static lookup.
    pub(crate) fn inherit_timezone(&mut self, zone: Option<&String>) {
        self.keys.timezone = self.keys.timezone.take().or(zone.cloned());
        place_in_zone(self.types.iter_mut().chain(&mut self.table_options.read.0.types), self.keys.timezone.as_ref());
    }
}
