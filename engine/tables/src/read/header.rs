//! Finding a delimited file's header and delimiter, under any title lines.

use super::Input;
use super::chunks::{Chunk, Chunks};
use super::delimited::{Dialect, Scanner};
use crate::Result;
use crate::batch::{MOST_COLUMNS, Names, check_column_count};
use crate::error::failed;
use crate::options::Format;

const SAMPLE_BYTES: usize = 64 << 10;
const MOST_TITLE_ROWS: usize = 50;

/// A row that could be the header under one delimiter.
struct Candidate {
    dialect: Dialect,
    names: Vec<String>,
    bytes: std::ops::Range<usize>,
    holds_wanted: bool,
    /// Whether the rows sampled below it have as many cells.
    fits_rows: bool,
}

/// The first row that holds the wanted columns and has more filled cells than any above; else the first with a value.
fn candidate(sample: &[u8], dialect: Dialect, wanted: &[String]) -> Result<Option<Candidate>, (u64, &'static str)> {
    let (mut scanner, mut rows) = (Scanner::new(sample, dialect), Vec::<Candidate>::new());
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
            let holds_wanted = wanted.iter().all(|wanted| names.iter().any(|name| Names::loose(name) == *wanted));
            rows.push(Candidate {
                dialect,
                names,
                bytes: row.text[0] as usize..row.end,
                holds_wanted,
                fits_rows: true,
            });
        }
    }
    let filled = |row: &Candidate| row.names.iter().filter(|name| !name.trim().is_empty()).count();
    // A lone name above a wider row that has it too is a title.
    let wider = rows.iter().position(|row| row.holds_wanted && filled(row) > 1 && !wanted.is_empty());
    let header = wider.filter(|&wider| rows[..wider].iter().all(|title| title.names.len() == 1 || !title.holds_wanted));
    let header = header.or(rows.iter().position(|row| row.holds_wanted));
    let header = header.filter(|&header| rows[..header].iter().all(|title| filled(title) < filled(&rows[header])));
    let mut rows = rows.into_iter().skip(header.unwrap_or(0));
    Ok(rows
        .next()
        .map(|header| Candidate { fits_rows: rows.all(|row| row.names.len() == header.names.len()), ..header }))
}

/// Leaves `chunks` at the first row of data.
pub fn read(chunks: &mut Chunks, input: &Input, format: Format, wanted: &[&str]) -> Result<(Dialect, Vec<String>)> {
    let (options, name) = (&input.options, chunks.origin.name.clone());
    while !chunks.is_at_end && chunks.pending.len() < SAMPLE_BYTES && !chunks.pending.contains(&b'\n') {
        chunks.read_some(SAMPLE_BYTES)?;
    }
    refuse_binary(&chunks.pending, &name)?;
    // Old Mac programs end lines with a carriage return alone.
    let unended = &chunks.pending[..chunks.pending.len() - usize::from(chunks.is_at_end && !chunks.pending.is_empty())];
    if unended.contains(&b'\r') && !unended.contains(&b'\n') && !chunks.pending.ends_with(b"\r\n")
        || unended.iter().filter(|&&byte| byte == b'\r').count() > 1 && !unended.contains(&b'\n')
    {
        chunks.newline = b'\r';
        if chunks.is_at_end
            && let Some(last) = chunks.pending.last_mut()
        {
            *last = b'\r';
        }
        chunks
            .pending
            .truncate(chunks.pending.len() - usize::from(chunks.pending.ends_with(b"\r\r") && chunks.is_at_end));
    }
    chunks.skip_lines(options.skip_lines.unwrap_or(0))?;

    let usual = if options.decimal_comma && format == Format::Csv { b';' } else { format.delimiter() };
    let delimiters = options.delimiter.map_or_else(
        || [usual].into_iter().chain(b",;\t|".iter().copied().filter(|&other| other != usual)).collect(),
        |given| vec![given],
    );
    let wanted: Vec<_> = wanted.iter().filter(|_| !options.no_header).map(|name| Names::loose(name)).collect();
    let header = loop {
        let sample = &chunks.pending[..memchr::memrchr(chunks.newline, &chunks.pending).map_or(0, |end| end + 1)];
        let outcomes: Vec<_> = delimiters
            .iter()
            .map(|&delimiter| candidate(sample, Dialect { delimiter, newline: chunks.newline }, &wanted))
            .collect();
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
        if is_plain || chunks.is_at_end || (chunks.pending.len() >= SAMPLE_BYTES && !candidates.is_empty()) {
            if let [best, second, ..] = &candidates[..]
                && rank(best) == rank(second)
                && best.holds_wanted
                && second.names.len() > 1
                && best.names.len() > 1
                && best.dialect.delimiter != b'\t'
            {
                let [a, b] = [best, second].map(|header| char::from(header.dialect.delimiter));
                return Err(failed!("{name} could be separated by {a:?} or by {b:?}; say which with --delimiter"));
            }
            break match (candidates.into_iter().next(), problem) {
                (Some(header), _) => header,
                (None, Some((line, problem))) => {
                    return Err(failed!("{}: {problem}", chunks.origin.at(chunks.line + line)));
                }
                (None, None) => return Err(failed!("{name} is empty: it has not even a header")),
            };
        }
        if chunks.pending.len() < SAMPLE_BYTES { chunks.fill(SAMPLE_BYTES)? } else { chunks.fill_more()? }
    };
    check_column_count(header.names.len(), &name)?;
    Chunk { bytes: chunks.pending[..header.bytes.end].to_vec(), first_line: chunks.line }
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
fn refuse_binary(start: &[u8], name: &str) -> Result<()> {
    let advice = match start {
        [b'P', b'A', b'R', b'1', 0x15, ..] => "is Parquet; give --format parquet",
        [b'A', b'R', b'R', b'O', b'W', b'1', 0, ..] | [0xff, 0xff, 0xff, 0xff, ..] => {
            "is Arrow IPC; give --format arrow"
        }
        [0x1f, 0x8b, ..] | [0x28, 0xb5, 0x2f, 0xfd, ..] | [b'B', b'Z', b'h', _, b'1', b'A', b'Y', ..] => {
            "is compressed; unpack it, or let its name end in .gz, .zst or .bz2"
        }
        [b'P', b'K', 3, 4, ..] | [0xd0, 0xcf, 0x11, 0xe0, ..] => "is a workbook or an archive; save the sheet as CSV",
        _ if start.starts_with(b"SQLite format 3\0") => "is an SQLite database; name it as sqlite:FILE",
        [0, ..] | [_, 0, ..] => "has zero bytes, as UTF-16 does; give --encoding utf-16le or utf-16be",
        _ => return Ok(()),
    };
    Err(failed!("{name} {advice}"))
}
