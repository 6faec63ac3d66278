use std::path::Path;

use arrow_schema::DataType;

use super::BatchPart;
use crate::batch::{Batch, Column};
use crate::budget::Budget;
use crate::error::usage;
use crate::options::{OnBadRow, OutputOptions};
use crate::origin::Origin;
use crate::sink::{Contents, Sink, Slot};
use crate::types::{Field, FieldNames};
use crate::{Result, Table};

/// The rows that one step missed or could not read.
pub struct Rejects(pub Box<dyn Sink>);

impl Rejects {
    pub fn open(path: Option<&Path>, on_bad_row: OnBadRow, fields: &[Field], budget: &Budget) -> Result<Option<Self>> {
        let Some(path) = path else {
            return if on_bad_row == OnBadRow::Reject {
                Err(usage!("--on-bad-row reject needs --rejects FILE, so that no row is lost"))
            } else {
                Ok(None)
            };
        };
        let names = FieldNames::new(fields, "");
        let free = |name: &str| {
            std::iter::successors(Some(name.to_owned()), |name| Some(format!("{name}_rejects")))
                .find(|name| !names.has_exactly(name))
                .unwrap_or_default()
        };
        // A row may be here just because its value is not of the declared type.
        let as_read = fields.iter().map(|field| Field { declared: None, ..field.clone() });
        let added = [Field::written(free("line"), DataType::Int64), Field::text(free("reason"))];
        let contents =
            Contents { fields: as_read.chain(added).collect(), origin: Origin::named("the source"), zone: None };
        let table = if path == Path::new("-") { Table::Standard } else { Table::File(path.into()) };
        let output = OutputOptions { output: Some(table), ..OutputOptions::default() };
        Ok(Some(Self(crate::output::open(&output, &contents, budget)?)))
    }

    pub fn write<'a>(
        &self,
        batch: &Batch,
        rows: &[u32],
        reasons: impl Iterator<Item = &'a str>,
        part: BatchPart,
    ) -> Result<()> {
        let mut rejected = batch.take(rows)?;
        rejected
            .columns
            .push(Column::Cells(rejected.lines.iter().map(|&line| Some(Origin::own_line(line).to_string())).collect()));
        rejected.columns.push(Column::Cells(reasons.map(Some).collect()));
        self.0.write(&rejected, Slot { turn: part.turn, gate: part.gate + 1, is_last_part: part.is_last })
    }
}
