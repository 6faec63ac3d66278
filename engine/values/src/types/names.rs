//! Finding a column by name.

use std::collections::HashMap;
use std::fmt::Display;

use super::{Field, TypeOption};
use crate::error::{Result, failed, shown, usage};

pub const MOST_COLUMNS: usize = 16_384;

pub fn check_column_count(columns: usize, table: impl Display) -> Result<()> {
    if columns > MOST_COLUMNS {
        Err(failed!(Limit, "{table} has more than {MOST_COLUMNS} columns, which is the limit"))
    } else {
        Ok(())
    }
}

/// Finds columns by their exact name, or else by one that differs only in case and outer spaces.
pub struct FieldNames {
    table: String,
    names: Vec<String>,
    by_loose_name: HashMap<String, Vec<usize>>,
}

impl FieldNames {
    pub fn loose(name: &str) -> String {
        name.trim().to_lowercase()
    }

    pub fn new(fields: &[Field], table: impl Display) -> Self {
        let mut names = Self { table: table.to_string(), names: Vec::new(), by_loose_name: HashMap::new() };
        for field in fields {
            names.push(&field.name);
        }
        names
    }

    pub fn push(&mut self, name: &str) {
        self.by_loose_name.entry(Self::loose(name)).or_default().push(self.names.len());
        self.names.push(name.into());
    }

    pub fn has(&self, name: &str) -> bool {
        self.by_loose_name.contains_key(&Self::loose(name))
    }

    pub fn has_exactly(&self, name: &str) -> bool {
        self.by_loose_name
            .get(&Self::loose(name))
            .is_some_and(|near| near.iter().any(|&column| self.names[column] == name))
    }

    pub fn find(&self, name: &str) -> Result<usize> {
        const MOST_LISTED: usize = 40;
        let Some(near) = self.by_loose_name.get(&Self::loose(name)) else {
            let listed: Vec<_> = self.names.iter().take(MOST_LISTED).map(|name| shown(name.as_bytes())).collect();
            let more = if self.names.len() > MOST_LISTED { ", …" } else { "" };
            return Err(usage!(
                "{} has no column {}; its columns are {}{more}",
                self.table,
                shown(name.as_bytes()),
                listed.join(", ")
            ));
        };
        let exact: Vec<_> = near.iter().copied().filter(|&column| self.names[column] == name).collect();
        match (&exact[..], &near[..]) {
            (&[column], _) | (_, &[column]) => Ok(column),
            _ => Err(usage!(
                "{name:?} is ambiguous in {}: columns {} and {} are {:?} and {:?}; give the exact name, or rename one",
                self.table,
                near[0] + 1,
                near[1] + 1,
                self.names[near[0]],
                self.names[near[1]]
            )),
        }
    }

    /// Gives the named columns their types. With `strict`, a name that is not here is an error.
    pub fn declare(&self, fields: &mut [Field], types: &[TypeOption], strict: bool) -> Result<()> {
        for option in types.iter().filter(|option| strict || self.has(&option.column)) {
            fields[self.find(&option.column)?].declared = Some(option.declared.clone());
        }
        Ok(())
    }
}
