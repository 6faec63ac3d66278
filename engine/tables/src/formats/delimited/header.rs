//! Finding a delimited file's header and delimiter, under any title lines.

use super::read::explained;
use crate::Result;
use crate::error::{failed, usage};
use crate::formats::FileInput;
use crate::formats::text::chunks::{Chunk, Chunks};
use crate::formats::text::scanner::{Dialect, Fault, Scanner};
use crate::formats::titles::{MOST_TITLE_ROWS, header_among, holds_all};
use crate::origin::Role;
use crate::types::{FieldNames, MOST_COLUMNS, check_column_count};

const SAMPLE_BYTES: usize = 64 << 10;

/// A row that could be the header under one delimiter.
struct Candidate {
    dialect: Dialect,
    names: Vec<String>,
    bytes: std::ops::Range<usize>,
    holds_wanted: bool,
    /// Whether the rows sampled below it have as many cells.
    fits_rows: bool,
}

/// The header under one delimiter, or else the first row with a value.
fn candidate(sample: &[u8], dialect: Dialect, wanted: &[String]) -> Result<Option<Candidate>, (u64, Fault)> {
    let (mut scanner, mut rows) = (Scanner::new(sample, &dialect), Vec::<Candidate>::new());
    while rows.len() < MOST_TITLE_ROWS {
        scanner.spans.clear();
        let row = match scanner.next_row() {
            Ok(Some(row)) => row,
            Err(problem) if rows.is_empty() => return Err((scanner.line, problem)),
            _ => break,
        };
        let cells = scanner.spans.iter().take(MOST_COLUMNS + 1);
        let names: Vec<String> = cells.map(|&span| String::from_utf8_lossy(scanner.cell(span)).into()).collect();
        if names.iter().any(|name| !name.trim().is_empty()) {
            rows.push(Candidate {
                dialect: dialect.clone(),
                names,
                bytes: row.text[0] as usize..row.end,
                holds_wanted: false,
                fits_rows: true,
            });
        }
    }
    let header = header_among(&Vec::from_iter(rows.iter().map(|row| &row.names[..])), wanted);
    let mut rows = rows.into_iter().skip(header.unwrap_or(0));
    let Some(header) = rows.next() else { return Ok(None) };
    let width = header.names.len();
    let fits = |row: Candidate| row.names.len() == width || row.names.get(width..) == Some(&[String::new()]);
    Ok(Some(Candidate { holds_wanted: holds_all(&header.names, wanted), fits_rows: rows.all(fits), ..header }))
}

/// Old Mac programs end lines with a carriage return alone.
fn settle_newline(chunks: &mut Chunks) {
    // The line feed at the very end of a short file may be one that the reader has added.
    let has_added_end = chunks.is_at_end && !chunks.pending.is_empty();
    let text = &chunks.pending[..chunks.pending.len() - usize::from(has_added_end)];
    let ends_with_both = chunks.pending.ends_with(b"\r\n");
    let inner = if ends_with_both { text.trim_ascii_end() } else { text };
    if text.contains(&b'\n') || !inner.contains(&b'\r') {
        return;
    }
    chunks.newline = b'\r';
    if has_added_end {
        chunks.pending.pop();
        if !ends_with_both {
            chunks.pending.push(b'\r');
        }
    }
}

/// The delimiter that a first line such as `sep=;` names for Excel.
fn named_delimiter(start: &[u8]) -> Option<u8> {
    let line = start.split(|byte| b"\r\n".contains(byte)).next()?;
    let line = line.strip_prefix(b"\"").and_then(|rest| rest.strip_suffix(b"\"")).unwrap_or(line);
    let (word, rest) = line.split_at_checked(4)?;
    let (&delimiter, padding) = rest.split_first()?;
    let is_mark = delimiter.is_ascii_punctuation() || b"\t ".contains(&delimiter);
    (word.eq_ignore_ascii_case(b"sep=") && is_mark && padding.iter().all(|&byte| byte == delimiter))
        .then_some(delimiter)
}

/// The dialects that the options leave possible, the likeliest first.
fn dialects(input: &FileInput, own_delimiter: u8, named: Option<u8>, newline: u8) -> Result<Vec<Dialect>> {
    let options = &input.options;
    let quote = options.quote.map_or(Some(b'"'), |quote| quote.0);
    // A quote that escapes itself is the usual doubling.
    let escape = options.escape.filter(|&escape| Some(escape) != quote);
    let usual = if options.decimal_comma && own_delimiter == b',' { b';' } else { own_delimiter };
    let mut delimiters = match options.delimiter.or(named) {
        Some(given) => vec![given],
        None => [usual].into_iter().chain(b",;\t|".iter().copied().filter(|&other| other != usual)).collect(),
    };
    delimiters.retain(|&delimiter| ![quote, escape].contains(&Some(delimiter)));
    if delimiters.is_empty() {
        return Err(usage!("the delimiter of {} cannot also be its --quote or --escape", input.name));
    }
    let comment = options.comment.as_deref().map(Into::into);
    let dialect = |delimiter| Dialect { delimiter, newline, quote, escape, comment: comment.clone() };
    Ok(delimiters.into_iter().map(dialect).collect())
}

/// Leaves `chunks` at the first row of data.
pub fn read(
    chunks: &mut Chunks,
    input: &FileInput,
    own_delimiter: u8,
    wanted: &[&str],
) -> Result<(Dialect, Vec<String>)> {
    let (options, name) = (&input.options, chunks.origin.name.clone());
    while !chunks.is_at_end && chunks.pending.len() < SAMPLE_BYTES && !chunks.pending.contains(&b'\n') {
        chunks.read_some(SAMPLE_BYTES)?;
    }
    refuse_binary(&chunks.pending, &name, input.role)?;
    settle_newline(chunks);
    let named = named_delimiter(&chunks.pending);
    chunks.skip_lines(options.skip_lines.unwrap_or(0).max(named.is_some().into()))?;

    let dialects = dialects(input, own_delimiter, named, chunks.newline)?;
    let wanted: Vec<_> = wanted.iter().filter(|_| !options.no_header).map(|name| FieldNames::loose(name)).collect();
    let header = loop {
        let sample = &chunks.pending[..memchr::memrchr(chunks.newline, &chunks.pending).map_or(0, |end| end + 1)];
        let outcomes: Vec<_> = dialects.iter().map(|dialect| candidate(sample, dialect.clone(), &wanted)).collect();
        let problem = outcomes[0].as_ref().err().copied();
        let mut candidates: Vec<_> = outcomes.into_iter().flatten().flatten().collect();
        // A header of one cell shows no delimiter, so then the usual one stands.
        let rank = |header: &Candidate| {
            let is_lone = header.names.len() == 1;
            (!header.holds_wanted, is_lone, header.bytes.start, !is_lone && !header.fits_rows)
        };
        candidates.sort_by_key(rank);
        // A pipe may be slow to give more than its header, and caches can be built meanwhile.
        let is_plain = candidates.first().is_some_and(|best| {
            !wanted.is_empty() && best.holds_wanted && best.bytes.start == 0 && best.names.len() > 1
        });
        // A live source has shown all that it has for now, and its rows are awaited.
        let is_likely = chunks.has_paused
            && candidates.first().is_some_and(|best| {
                let has_rows = best.bytes.end < sample.len() || options.no_header;
                has_rows && best.fits_rows && (best.holds_wanted || best.names.len() > 1)
            });
        if is_plain || is_likely || chunks.is_at_end || (chunks.pending.len() >= SAMPLE_BYTES && !candidates.is_empty())
        {
            if let [best, second, ..] = &candidates[..]
                && rank(best) == rank(second)
                && best.holds_wanted
                && second.names.len() > 1
                && best.names.len() > 1
                && best.dialect.delimiter != b'\t'
            {
                let [a, b] = [best, second].map(|header| char::from(header.dialect.delimiter));
                return Err(failed!(
                    Data,
                    "{name} could be separated by {a:?} or by {b:?}; say which with {}",
                    input.role.option("delimiter")
                ));
            }
            break match (candidates.into_iter().next(), problem) {
                (Some(header), _) => header,
                (None, Some((line, problem))) => {
                    return Err(failed!(
                        Data,
                        "{}: {}",
                        chunks.origin.at(chunks.line + line),
                        explained(problem, input.role)
                    ));
                }
                (None, None) => return Err(crate::Error::empty_file(name)),
            };
        }
        if chunks.pending.len() < SAMPLE_BYTES && !chunks.has_paused {
            chunks.fill(SAMPLE_BYTES, 0)?
        } else {
            chunks.fill_more()?
        }
    };
    check_column_count(header.names.len(), &name)?;
    Chunk { bytes: chunks.pending[..header.bytes.end].to_vec(), first_line: chunks.line, role: input.role }
        .check_utf8(&chunks.origin, chunks.newline)?;
    let first_line = chunks.line;
    chunks.consume(header.bytes.start);
    chunks.origin.skip(chunks.line - first_line);
    if options.no_header {
        return Ok((header.dialect, (1..=header.names.len()).map(|number| format!("column{number}")).collect()));
    }
    chunks.consume(header.bytes.len());
    Ok((header.dialect, header.names))
}

/// Says what a file is, where its columns would only look strange.
fn refuse_binary(start: &[u8], name: &str, role: Role) -> Result<()> {
    let (format, encoding) = (role.option("format"), role.option("encoding"));
    let advice = match start {
        [b'P', b'A', b'R', b'1', 0x15, ..] => format!("is Parquet; give {format} parquet"),
        [b'A', b'R', b'R', b'O', b'W', b'1', 0, ..] | [0xff, 0xff, 0xff, 0xff, ..] => {
            format!("is Arrow IPC; give {format} arrow")
        }
        [0x1f, 0x8b, ..] | [0x28, 0xb5, 0x2f, 0xfd, ..] | [b'B', b'Z', b'h', _, b'1', b'A', b'Y', ..] => {
            "is compressed; unpack it, or let its name end in .gz, .zst or .bz2".into()
        }
        [b'P', b'K', 3, 4, ..] | [0xd0, 0xcf, 0x11, 0xe0, ..] => {
            format!("is a workbook or an archive; for a workbook, give {format} xlsx")
        }
        _ if start.starts_with(b"SQLite format 3\0") => "is an SQLite database; name it as sqlite:FILE".into(),
        [0, ..] => format!("has zero bytes, as UTF-16 does; give {encoding} utf-16be"),
        [_, 0, ..] => format!("has zero bytes, as UTF-16 does; give {encoding} utf-16le"),
        _ => return Ok(()),
    };
    Err(failed!(Data, "{name} {advice}"))
}
