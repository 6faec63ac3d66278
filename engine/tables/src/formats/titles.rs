//! Telling a header from the titles above it, in text and in workbooks alike.

use crate::types::FieldNames;

/// The header is among so many of the first rows that have a value.
pub const MOST_TITLE_ROWS: usize = 50;

/// `wanted` are loose names.
pub fn holds_all(row: &[String], wanted: &[String]) -> bool {
    wanted.iter().all(|wanted| row.iter().any(|name| FieldNames::loose(name) == *wanted))
}

/// A header holds the wanted columns, and has more filled cells than any row above it.
pub fn header_among(rows: &[&[String]], wanted: &[String]) -> Option<usize> {
    let filled = |row: &[String]| row.iter().filter(|name| !name.trim().is_empty()).count();
    let may_be_header =
        |&at: &usize| rows[..at].iter().all(|title| filled(title) < filled(rows[at])) && holds_all(rows[at], wanted);
    let mut candidates = (0..rows.len()).filter(may_be_header);
    let first = candidates.next()?;
    // A title may hold the wanted names too. So may a row of data, which a number in it gives away.
    let has_number = |at: usize| rows[at].iter().any(|name| name.trim().parse::<f64>().is_ok());
    let fuller = candidates.find(|&at| !wanted.is_empty() && (rows[first].len() == 1 || !has_number(at)));
    Some(fuller.unwrap_or(first))
}
