//! Reading a folder's files one after another, and giving each batch the columns of the whole.

use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use super::partitions::partitions;
use crate::Result;
use crate::batch::{Batch, Column};
use crate::budget::Budget;
use crate::convert::Recoding;
use crate::error::failed;
use crate::formats::{FileOpener, ReadOptions};
use crate::origin::{Origin, Role};
use crate::source::ahead::Ahead;
use crate::source::{Piece, Pieces};
use crate::types::{Field, FieldNames};

/// A file's columns, and the place of each among the table's.
pub struct Shape {
    pub fields: Vec<Field>,
    pub untyped: Vec<usize>,
    pub places: Vec<usize>,
}

pub struct Member {
    pub path: PathBuf,
    pub shape: Arc<Shape>,
}

pub struct Files {
    pub options: ReadOptions,
    pub role: Role,
    pub root: PathBuf,
    pub wanted: Vec<String>,
    pub members: Vec<Member>,
    pub fields: Vec<Field>,
    pub names: FieldNames,
    pub origin: Origin,
    pub ahead: Option<Ahead>,
    pub budget: Budget,
    /// The most that any one file's reader holds.
    pub file_bytes: usize,
}

/// How the batches of one file become the table's.
struct Fitting {
    number: usize,
    /// The file's column for each of the table's, or one beyond its last.
    columns: Vec<usize>,
    /// By the table's column: a value that every row has, and the way to the table's type.
    constants: Vec<(usize, String)>,
    recodings: Vec<(usize, Recoding)>,
    own: Origin,
    whole: Origin,
}

impl Fitting {
    fn apply(&self, own: Batch) -> Result<Batch> {
        let mut batch = own.projected(&self.columns);
        for (column, text) in &self.constants {
            let cell = Column::single(Some(text.as_bytes())).cells()?;
            batch.columns[*column] = Column::Cells(cell.take(&vec![0; batch.len()]));
        }
        for (column, recoding) in &self.recodings {
            let converted = recoding.apply(&batch.columns[*column])?;
            batch.columns[*column] = Column::Cells(converted.cells);
            batch.mark_bad(converted.bad);
            batch.verbatim.take_if(|whole| *column < whole.columns);
        }
        batch.lines.iter_mut().for_each(|line| *line = Origin::line_in_file(self.number, *line));
        self.whole.skip(self.own.skipped_lines.swap(0, Relaxed));
        Ok(batch)
    }
}

impl Files {
    /// `columns` are the table's that must hold values.
    fn open(&self, number: usize, columns: &[usize]) -> Result<(Pieces, Arc<Fitting>)> {
        let Member { path, shape } = &self.members[number];
        let wanted: Vec<_> = self.wanted.iter().map(String::as_str).collect();
        // A reader may leave a quarter of what it is offered to others.
        let reader = FileOpener { options: &self.options, role: self.role }.open_named(
            path,
            path.display().to_string(),
            &wanted,
            &self.budget.for_one_file(self.file_bytes / 3 * 4 + 4),
        )?;
        if reader.fields != shape.fields {
            return Err(failed!(
                Io,
                "{} changed while it was being read; run again once it is complete",
                path.display()
            ));
        }
        let mut fitting = Fitting {
            number,
            columns: vec![usize::MAX; self.fields.len()],
            constants: Vec::new(),
            recodings: Vec::new(),
            own: reader.origin,
            whole: self.origin.clone(),
        };
        let mut recode = |place: usize, from: &Field| {
            let to = &self.fields[place];
            if (&from.data_type, from.form) != (&to.data_type, to.form) && columns.binary_search(&place).is_ok() {
                fitting.recodings.push((place, Recoding::new(from, to, None)));
            }
        };
        let mut read = Vec::new();
        for (column, (&place, field)) in shape.places.iter().zip(&shape.fields).enumerate() {
            let has_values = !shape.untyped.contains(&column) && !field.data_type.is_null();
            if has_values || field.data_type == self.fields[place].data_type {
                fitting.columns[place] = column;
                recode(place, field);
                read.extend(columns.binary_search(&place).ok().map(|_| column));
            }
        }
        // A file's own column comes before its folder's.
        for partition in partitions(&self.root, path) {
            let place = self.names.find(&partition.name)?;
            if let Some(value) = partition.value.filter(|_| !shape.places.contains(&place)) {
                fitting.constants.retain(|(own, _)| *own != place);
                fitting.constants.push((place, value));
                recode(place, &Field::text(&partition.name));
            }
        }
        if self.options.filename_column.is_some() {
            fitting.constants.push((self.fields.len() - 1, path.display().to_string()));
        }
        // Some column must be read for there to be rows.
        if read.is_empty() && !shape.fields.is_empty() {
            read.push(0);
        }
        Ok((reader.source.start(&read)?, fitting.into()))
    }

    pub fn pieces(self, columns: &[usize]) -> Pieces {
        let mut columns = columns.to_vec();
        columns.sort_unstable();
        let (ahead, piece_bytes) = (self.ahead, self.budget.portion.bytes);
        let (mut numbers, mut current) = (0..self.members.len(), None::<(Pieces, Arc<Fitting>)>);
        let mut next = move || -> Result<Option<Piece>> {
            loop {
                if let Some((pieces, fitting)) = &mut current
                    && let Some(piece) = pieces()?
                {
                    let fitting = fitting.clone();
                    return Ok(Some(Box::new(move || fitting.apply(piece()?))));
                }
                // The file is closed, and its memory given back, before the next is opened.
                if let Some((_, fitting)) = current.take() {
                    self.origin.skip(fitting.own.skipped_lines.swap(0, Relaxed));
                }
                let Some(number) = numbers.next() else { return Ok(None) };
                current = Some(self.open(number, &columns)?);
            }
        };
        let Some(ahead) = ahead else { return Box::new(next) };
        let mut has_failed = false;
        let all = std::iter::from_fn(move || {
            let piece = next().transpose().filter(|_| !has_failed)?;
            has_failed = piece.is_err();
            Some((piece, 2 * piece_bytes))
        });
        let mut pieces = ahead.items(all, |(_, bytes)| *bytes);
        Box::new(move || pieces.next().map(|(piece, _)| piece).transpose())
    }
}
