use crate::Result;
use crate::batch::Batch;
use crate::batch::put_json_string;
use crate::convert::{Converted, JsonColumn};
use crate::formats::text::sink::Lines;
use crate::origin::Origin;
use crate::sink::Contents;

/// Writes each row as an object.
pub struct Objects {
    members: Vec<Member>,
    origin: Origin,
}

struct Member {
    /// All that stands between the last value and this one.
    label: Vec<u8>,
    json: JsonColumn,
}

impl Objects {
    pub fn new(contents: &Contents) -> Self {
        let mut members = Vec::new();
        for field in &contents.fields {
            let mut label = if members.is_empty() { Vec::new() } else { vec![b','] };
            put_json_string(&mut label, field.name.as_bytes());
            label.push(b':');
            members.push(Member { label, json: JsonColumn::new(field) });
        }
        Self { members, origin: contents.origin.clone() }
    }
}

impl Lines for Objects {
    fn rows(&self, batch: &Batch) -> Result<Vec<u8>> {
        let mut columns = Vec::new();
        for (column, member) in batch.columns.iter().zip(&self.members) {
            let Converted { cells, bad } = member.json.cells(column)?;
            if let Some(bad) = bad.first() {
                return Err(batch.failure(bad, &self.origin));
            }
            columns.push(cells);
        }
        let mut out = Vec::new();
        for row in 0..batch.len() {
            out.push(b'{');
            for (cells, member) in columns.iter().zip(&self.members) {
                out.extend_from_slice(&member.label);
                match cells.get(row) {
                    None => out.extend_from_slice(b"null"),
                    Some(cell) => member.json.put(cell, &mut out),
                }
            }
            out.extend_from_slice(b"}\n");
        }
        Ok(out)
    }
}
