//! Loading a new dynamic cache from a table.

use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering::Relaxed};

use lookaside_store::btree::{Loader, Store};

use super::Columns;
use crate::batch::{Batch, Column, row};
use crate::cache::{KeyPart, load};
use crate::convert::Recoding;
use crate::error::{failed, shown};
use crate::flow::Context;
use crate::source::{Piece, Reader};
use crate::types::{Field, FieldNames};
use crate::{Error, Result};

/// Makes the cache's rows of the table's.
pub struct Filling {
    /// For each of the cache's columns: the table's, and the way from it.
    columns: Vec<(usize, Recoding)>,
    sequence: Option<usize>,
    highest: AtomicI64,
}

impl Filling {
    pub fn new(cache: &Columns, from: &Reader) -> Result<Self> {
        let names = FieldNames::new(&from.fields, &from.origin.name);
        let mut columns = Vec::new();
        for (column, field) in cache.layout.fields.iter().enumerate() {
            let place = names.find(&field.name)?;
            let own = Field { declared: None, ..from.fields[place].clone() };
            // But for the sequence, the cache has the table's own cells.
            let recoding = Recoding::new(&own, if Some(column) == cache.sequence { field } else { &own }, None);
            columns.push((place, recoding));
        }
        Ok(Self { columns, sequence: cache.sequence, highest: 0.into() })
    }

    pub fn convert(&self, batch: Batch) -> Result<Batch> {
        let mut converted = Batch { bad: batch.bad, ..Batch::new(Vec::new(), batch.lines) };
        for (column, (place, recoding)) in self.columns.iter().enumerate() {
            let own = recoding.apply(&batch.columns[*place])?;
            if Some(column) == self.sequence {
                let numbers = own.cells.iter().flatten().filter_map(|cell| str::from_utf8(cell).ok()?.parse().ok());
                self.highest.fetch_max(numbers.max().unwrap_or(0), Relaxed);
            }
            converted.columns.push(Column::Cells(own.cells));
            converted.mark_bad(own.bad);
        }
        Ok(converted)
    }
}

impl Columns {
    /// Loads a table into an empty store. Also returns the highest value of the sequence.
    pub fn fill(&self, store: Store, from: Reader, context: &Context) -> Result<(Store, i64)> {
        let filling = Arc::new(Filling::new(self, &from)?);
        let mut pieces = from.source.start(&Vec::from_iter(filling.columns.iter().map(|column| column.0)))?;
        let shared = filling.clone();
        let converted = move || {
            let filling = shared.clone();
            Ok(pieces()?.map(|piece| -> Piece { Box::new(move || filling.convert(piece()?)) }))
        };
        let threads = context.budget.threads;
        let loader = Loader::new(store, context.budget.tuning.build, threads).into();
        let buffers = load(&loader, &self.layout, &from.origin, Box::new(converted), threads, context)?;
        Ok((loader.finish_tree(buffers)?, filling.highest.load(Relaxed)))
    }

    /// Rows with a null in the key may repeat, if they can never be found.
    pub fn check_unique(&self, store: &mut Store, table: &str) -> Result<()> {
        if !store.has_duplicates() {
            return Ok(());
        }
        let mut previous = Vec::new();
        store.for_each::<Error>(|key, stored, _| {
            if previous != key {
                key.clone_into(&mut previous);
                return Ok(());
            }
            let cells: Vec<_> = row::cells(stored).collect();
            let mut texts = Vec::new();
            for (part, KeyPart { operand, .. }) in self.layout.key.iter().enumerate() {
                match Column::single(cells[operand.column]).text(operand.field())?.get(0) {
                    Some(text) => texts.push(shown(text)),
                    None if self.nulls_match || part >= self.layout.equalities => texts.push("null".into()),
                    None => return Ok(()),
                }
            }
            let texts = texts.join(", ");
            let needs = match self.timeline {
                Some(_) => "no two versions of a key may start together",
                None => "a dynamic cache needs one row for each, or --effective if they are versions",
            };
            Err(failed!(Data, "{table} has duplicate keys, such as {texts}; {needs}"))
        })
    }
}
