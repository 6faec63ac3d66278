//! The output's columns, as `--select` and `--drop` choose them.

use crate::Result;
use crate::error::usage;
use crate::options::{Names, RowOptions};
use crate::types::{Field, FieldNames};

/// Each of the output's columns: its place among `fields`, and what it then is. `None` if they are just those.
pub fn selected(options: &RowOptions, fields: &[Field]) -> Result<Option<Vec<(usize, Field)>>> {
    if options.select.is_empty() && options.drop.is_empty() {
        return Ok(None);
    }
    let names = FieldNames::new(fields, "the output");
    let mut chosen = Vec::new();
    let mut taken = FieldNames::new(&[], "");
    for wanted in options.select.iter().flat_map(|list| &list.0) {
        let column = names.find(&wanted.column)?;
        let name = wanted.new_name.as_ref().unwrap_or(&fields[column].name);
        if taken.has_exactly(name) {
            return Err(usage!("--select gives two columns the name {name:?}; rename one, as in COL=NEW"));
        }
        taken.push(name);
        chosen.push((column, fields[column].renamed(name)));
    }
    if options.select.is_empty() {
        chosen.extend(fields.iter().cloned().enumerate());
    }
    let dropped = Names::all(&options.drop).map(|name| names.find(name)).collect::<Result<Vec<_>>>()?;
    chosen.retain(|(column, _)| !dropped.contains(column));
    if chosen.is_empty() {
        return Err(usage!("--drop leaves the output no column"));
    }
    Ok(Some(chosen))
}
