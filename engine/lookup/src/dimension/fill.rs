//! Loading a new dynamic cache from a table.

use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering::Relaxed};

use lookaside_store::btree::{Loader, Store};

use super::Columns;
use crate::batch::{Batch, Column, row};
use crate::cache::load;
use crate::convert::Recoding;
use crate::error::{failed, shown};
use crate::flow::Context;
use crate::source::{Piece, Reader};
use crate::types::{Field, FieldNames};
use crate::{Error, Result};

/// Makes the cache's rows of the table's.
struct Filling {
    /// For each of the cache's columns: the table's, and the way from it.
    columns: Vec<(usize, Recoding)>,
    sequence: Option<usize>,
    highest: AtomicI64,
}

impl Filling {
    fn convert(&self, batch: Batch) -> Result<Batch> {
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
        let names = FieldNames::new(&from.fields, &from.origin.name);
        let mut columns = Vec::new();
        for (column, field) in self.layout.fields.iter().enumerate() {
            let place = names.find(&field.name)?;
            let own = Field { declared: None, ..from.fields[place].clone() };
            // But for the sequence, the cache has the table's own cells.
            let recoding = Recoding::new(&own, if Some(column) == self.sequence { field } else { &own }, None);
            columns.push((place, recoding));
        }
        let mut pieces = from.source.start(&Vec::from_iter(columns.iter().map(|column| column.0)))?;
        let filling = Arc::new(Filling { columns, sequence: self.sequence, highest: 0.into() });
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

    /// Rows with a null in the key can never be found, so they may repeat.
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
            for operand in self.layout.key.iter().map(|part| &part.operand) {
                let text = Column::single(cells[operand.column]).text(operand.field())?;
                let Some(text) = text.get(0) else { return Ok(()) };
                texts.push(shown(text));
            }
            let texts = texts.join(", ");
            Err(failed!(Data, "{table} has duplicate keys, such as {texts}; a dynamic cache needs one row for each"))
        })
    }
}
