//! JSON Lines. Values are kept as they were written, so no number loses a digit.
//!
//! The columns and their types come from a first pass over a file, or from the start of a pipe.

use std::collections::VecDeque;
use std::fs::File;
use std::io::Seek;
use std::sync::Arc;

use arrow_buffer::Buffer;
use arrow_schema::DataType;
use foldhash::HashMap;
use parking_lot::Mutex;

use super::array::ElementLines;
use super::line::{BOOL, FLOAT, INT, LONG_INT, LONG_NUMBER, Member, NESTED, STRING, Sorts, take_line};
use crate::batch::{Batch, Cells, Column, NULL};
use crate::budget::Budget;
use crate::error::{Doing, ErrorKind, FailingAs, failed, shown};
use crate::formats::FileInput;
use crate::formats::text::chunks::{Chunk, Chunks};
use crate::origin::Origin;
use crate::source::{Piece, Reader};
use crate::types::{Field, Form, check_column_count};
use crate::{Result, workers};

/// How much of a pipe decides its columns, unless it is live and pauses sooner.
const SURVEYED_CHUNKS: usize = 8;
const NUMBERS: Sorts = INT | LONG_INT | FLOAT | LONG_NUMBER;

/// A field for values of these sorts, and all the sorts that it can hold.
fn field(name: &str, sorts: Sorts) -> (Field, Sorts) {
    let choices = [
        (STRING, DataType::Utf8),
        (BOOL, DataType::Boolean),
        (INT | LONG_INT, DataType::Int64),
        (INT | FLOAT, DataType::Float64),
    ];
    match choices.into_iter().find(|(held, _)| sorts & !held == 0) {
        Some((held, data_type)) => (Field::written(name, data_type), held),
        None if sorts & !NUMBERS == 0 => (Field::number(name), NUMBERS),
        None => (Field { form: Form::Json, ..Field::text(name) }, Sorts::MAX),
    }
}

/// Shows `visit` each object's line and members, and returns the number of empty lines.
fn each_object<'a>(
    chunk: &'a Chunk,
    origin: &Origin,
    mut visit: impl FnMut(u64, &[Member<'a>]) -> Result<()>,
) -> Result<u64> {
    let Ok(mut text) = simdutf8::basic::from_utf8(&chunk.bytes) else {
        return chunk.check_utf8(origin, b'\n').map(|()| 0);
    };
    let (mut members, mut empty, mut line) = (Vec::new(), 0, chunk.first_line);
    while !text.is_empty() {
        if let Some(rest) = text.trim_start_matches([' ', '\t', '\r']).strip_prefix('\n') {
            (text, empty) = (rest, empty + 1);
        } else {
            text = take_line(text, &mut members).map_err(|error| {
                let problem =
                    error.to_string().replace(" at line 1 column 0", "").replace("at line 1 column", "at column");
                let has_bare_returns = text.lines().next().is_some_and(|line| line.contains("}\r{"));
                let hint =
                    if has_bare_returns { "; its lines end in carriage returns, and need line feeds" } else { "" };
                failed!(Data, "{}: {problem}{hint}", origin.at(line))
            })?;
            visit(line, &members)?;
        }
        line += 1;
    }
    Ok(empty)
}

/// Columns in order of first appearance.
#[derive(Default)]
struct Columns {
    list: Vec<(String, Sorts)>,
    by_name: HashMap<String, usize>,
}

impl Columns {
    /// Most objects have their members in one order, so `position` is tried first.
    #[inline]
    fn find(&self, name: &str, position: usize) -> Option<usize> {
        if self.list.get(position).is_some_and(|column| column.0 == name) {
            Some(position)
        } else {
            self.by_name.get(name).copied()
        }
    }

    #[inline]
    fn note(&mut self, name: &str, position: usize, sorts: Sorts) {
        match self.find(name, position) {
            Some(column) => self.list[column].1 |= sorts,
            None => {
                self.by_name.insert(name.into(), self.list.len());
                self.list.push((name.into(), sorts));
            }
        }
    }

    fn survey(&mut self, chunk: &Chunk, origin: &Origin) -> Result<()> {
        let note_all = |_, members: &[Member]| {
            members.iter().enumerate().for_each(|(position, member)| self.note(&member.name, position, member.sort));
            check_column_count(self.list.len(), &origin.name)
        };
        each_object(chunk, origin, note_all).map(drop)
    }

    /// Each column's sorts are here those that it can hold.
    fn parse(&self, mut chunk: Chunk, origin: &Origin) -> Result<Batch> {
        let (mut spans, mut lines, mut unescaped) = (Vec::new(), Vec::new(), Vec::new());
        let empty = each_object(&chunk, origin, |line, members| {
            let first = spans.len();
            spans.resize(first + self.list.len(), NULL);
            lines.push(line);
            for (position, &Member { ref name, value, sort, has_escapes }) in members.iter().enumerate() {
                let Some(column) = self.find(name, position).filter(|&column| sort & !self.list[column].1 == 0) else {
                    let (place, value) = (origin.at(line), shown(value.as_bytes()));
                    return Err(failed!(
                        Data,
                        "{place}: nothing like {value} came under {name:?} in the first lines, which set a pipe's columns; read it from a file"
                    ));
                };
                if spans[first + column] != NULL {
                    return Err(failed!(Data, "{}: {name:?} comes twice in one object", origin.at(line)));
                }
                let start = (value.as_ptr() as usize - chunk.bytes.as_ptr() as usize) as u32;
                spans[first + column] = match (sort, self.list[column].1) {
                    (0, _) => NULL,
                    (STRING, STRING) if has_escapes => {
                        let start = (chunk.bytes.len() + unescaped.len()) as u32;
                        let text: String =
                            serde_json::from_str(value).failing_as(ErrorKind::Data, "read", origin.at(line))?;
                        unescaped.extend_from_slice(text.as_bytes());
                        [start, start + text.len() as u32]
                    }
                    (STRING, STRING) => [start + 1, start + value.len() as u32 - 1],
                    _ => [start, start + value.len() as u32],
                };
            }
            Ok(())
        })?;
        origin.skip(empty);
        chunk.bytes.extend_from_slice(&unescaped);
        let columns =
            Cells::columns(Buffer::from_vec(chunk.bytes), spans, self.list.len()).map(Column::Cells).collect();
        Ok(Batch::new(columns, lines))
    }
}

pub fn open(input: &FileInput, mut file: File, budget: &Budget) -> Result<Reader> {
    let wanted = input.wanted;
    let name = input.name.to_owned();
    let open_chunks = |file: &File| {
        let mut chunks = Chunks::open(input, file.try_clone().doing("read", &name)?, budget)?;
        chunks.skip_lines(input.options.skip_lines.unwrap_or(0))?;
        let is_array = chunks.first_mark()? == Some(b'[');
        Ok::<_, crate::Error>(if is_array { chunks.rewritten(ElementLines::new) } else { chunks })
    };
    let (start, mut chunks) = (file.stream_position(), open_chunks(&file)?);
    let (mut columns, mut surveyed, mut rows) = (Columns::default(), VecDeque::new(), None);
    if let (Ok(start), Some(_)) = (start, chunks.total_bytes) {
        let (origin, all) = (chunks.origin.clone(), Mutex::new(&mut columns));
        workers::run(
            budget.threads,
            1,
            || chunks.next_chunk(),
            |(): &mut (), chunk, turn| {
                let mut seen = Columns::default();
                seen.survey(&chunk, &origin)?;
                turn.wait(0)?;
                let mut all = all.lock();
                seen.list.iter().enumerate().for_each(|(position, (name, sorts))| all.note(name, position, *sorts));
                check_column_count(all.list.len(), &origin.name)
            },
        )?;
        rows = Some(chunks.line);
        file.seek(std::io::SeekFrom::Start(start)).doing("read", &name)?;
        chunks = open_chunks(&file)?;
    } else {
        while surveyed.len() < SURVEYED_CHUNKS
            && (columns.list.is_empty() || !chunks.has_paused)
            && let Some(chunk) = chunks.next_chunk()?
        {
            columns.survey(&chunk, &chunks.origin)?;
            surveyed.push_back(chunk);
        }
    }
    // A table without rows cannot say what its columns are.
    if columns.list.is_empty() {
        wanted.iter().for_each(|name| columns.note(name, usize::MAX, 0));
    }
    let is_sample = surveyed.len() == SURVEYED_CHUNKS || chunks.has_paused;
    let untyped = (0..columns.list.len()).filter(|&column| columns.list[column].1 == 0).collect();
    let mut fields = Vec::new();
    for (name, sorts) in &mut columns.list {
        // In a pipe, a column that has been null so far may yet hold anything, and one of floats any number.
        let expected = match *sorts {
            0 if is_sample => NESTED,
            seen if is_sample && seen & FLOAT != 0 => seen | LONG_NUMBER,
            // A few lines that happen to have whole numbers say little of the next.
            seen if chunks.has_paused && seen & NUMBERS != 0 => seen | LONG_NUMBER,
            _ => *sorts,
        };
        let (field, held) = field(name, expected);
        fields.push(field);
        *sorts = held;
    }
    chunks.limit_cells(columns.list.len());
    let (origin, bytes, columns) = (chunks.origin.clone(), chunks.total_bytes, Arc::new(columns));
    let next = move || {
        let (columns, origin) = (columns.clone(), chunks.origin.clone());
        let chunk = surveyed.pop_front().map_or_else(|| chunks.next_chunk(), |chunk| Ok(Some(chunk)))?;
        Ok(chunk.map(|chunk| Box::new(move || columns.parse(chunk, &origin)) as Piece))
    };
    Ok(Reader { origin, bytes, rows, untyped, ..Reader::new(name, fields, |_| Ok(Box::new(next))) })
}
