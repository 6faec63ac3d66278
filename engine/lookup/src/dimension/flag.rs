//! A column that an upsert sets to true or false, in whatever way that column writes them.

use super::way::{TargetColumn, Way};
use crate::Result;
use crate::batch::row;
use crate::convert::Reading;
use crate::databases::identifier;
use crate::error::usage;
use crate::types::Field;
use crate::value::parse_bool;

/// The first that a column can hold is used, unless a target has one of the others already.
const SPELLINGS: [[&str; 2]; 8] = [
    ["true", "false"],
    ["Y", "N"],
    ["1", "0"],
    ["y", "n"],
    ["T", "F"],
    ["TRUE", "FALSE"],
    ["True", "False"],
    ["yes", "no"],
];

pub struct Flag {
    pub column: usize,
    yes: Vec<u8>,
    no: Vec<u8>,
    reading: Reading,
}

impl Flag {
    pub fn new(column: usize, field: &Field, target: Option<TargetColumn>) -> Result<Self> {
        let way = Way::new(&Field::text(&field.name), field, target, None);
        let mut spellings = SPELLINGS;
        if let Some(TargetColumn { table, column }) = target {
            let first_rows = format!("SELECT {} AS flag FROM {} LIMIT 100", identifier(&field.name), table.from);
            let query = format!("SELECT flag FROM ({first_rows}) AS first_rows WHERE flag IS NOT NULL LIMIT 1");
            let present = table.connection.lock().first_cell(&query)?.unwrap_or_default();
            let is_too_long = |spelling: &[&str; 2]| column.is_meant_for_one_character() && spelling[0].len() > 1;
            spellings.sort_by_key(|spelling| (!spelling.contains(&present.as_str()), is_too_long(spelling)));
        }
        for [yes, no] in spellings {
            if let (Ok(yes), Ok(no)) = (way.constant(yes)?, way.constant(no)?) {
                return Ok(Self { column, yes, no, reading: Reading::of(field) });
            }
        }
        Err(usage!("the column {:?} is {}, which cannot hold a flag", field.name, field.kind().name()))
    }

    pub fn cell(&self, truth: bool) -> Option<&[u8]> {
        Some(if truth { &self.yes } else { &self.no })
    }

    /// A null is not set.
    pub fn is_set_in(&self, stored: &[u8]) -> bool {
        match row::cells(stored).nth(self.column).flatten() {
            Some(cell) if cell != self.no => {
                let text = || self.reading.value(cell).ok()?.into_text();
                cell == self.yes || text().and_then(|text| parse_bool(text.trim())) == Some(true)
            }
            _ => false,
        }
    }
}
