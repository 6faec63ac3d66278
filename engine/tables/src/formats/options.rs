//! How files are read.

use clap::Args;
use clap::builder::NonEmptyStringValueParser;

use super::Format;
use crate::arguments::choice;
use crate::error::usage;
use crate::types::{NumberMarks, TypeOption};

pub fn delimiter(text: &str) -> Result<u8, String> {
    match text.as_bytes() {
        b"tab" | b"\\t" => Ok(b'\t'),
        &[byte] if !b"\"\r\n\0".contains(&byte) => Ok(byte),
        _ => Err("expected one ASCII character, or tab".into()),
    }
}

/// The character around a cell that holds a delimiter or a line end, if the file has one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Quote(pub Option<u8>);

fn punctuation(text: &str) -> Result<u8, String> {
    match text.as_bytes() {
        &[byte] if byte.is_ascii_punctuation() => Ok(byte),
        _ => Err("expected one ASCII punctuation mark".into()),
    }
}

fn quote(text: &str) -> Result<Quote, String> {
    match text {
        "none" => Ok(Quote(None)),
        _ => punctuation(text).map(|mark| Quote(Some(mark))).map_err(|problem| problem + ", or none"),
    }
}

fn thousands(text: &str) -> Result<char, String> {
    let mark = text.parse::<char>().ok().filter(|mark| !mark.is_alphanumeric() && !"+-".contains(*mark));
    mark.ok_or_else(|| "expected one character, such as a comma, a point, a space or an apostrophe".into())
}

fn encoding(label: &str) -> Result<&'static encoding_rs::Encoding, String> {
    let known = encoding_rs::Encoding::for_label_no_replacement(label.replace("latin-1", "latin1").as_bytes());
    known.ok_or_else(|| "expected a name such as utf-8, utf-16le, windows-1252 or shift_jis".into())
}

/// How to read a table.
#[derive(Args, Clone, Debug, Default)]
#[command(next_help_heading = "Reading (for one input only, put source- or lookup- before the name)")]
pub struct ReadOptions {
    /// The format, where the extension does not give it
    #[arg(long, value_parser = choice::<Format>())]
    pub format: Option<Format>,
    /// The cell separator [default: comma, semicolon, tab or pipe, whichever the header uses]
    #[arg(long, value_name = "CHAR", value_parser = delimiter)]
    pub delimiter: Option<u8>,
    /// What stands around a cell that holds a delimiter, or none [default: "]
    #[arg(long, value_name = "CHAR", value_parser = quote)]
    pub quote: Option<Quote>,
    /// What makes the quote, delimiter or line end after it part of the cell
    #[arg(long, value_name = "CHAR", value_parser = punctuation)]
    pub escape: Option<u8>,
    /// Pass over the lines that start with this
    #[arg(long, value_name = "PREFIX", allow_hyphen_values = true, value_parser = NonEmptyStringValueParser::new())]
    pub comment: Option<String>,
    /// The text encoding [default: UTF-8, or what a byte order mark says]
    #[arg(long, value_name = "NAME", value_parser = encoding)]
    pub encoding: Option<&'static encoding_rs::Encoding>,
    /// Text that means null, as an empty cell does
    #[arg(long, value_name = "TEXT", allow_hyphen_values = true)]
    pub null: Vec<String>,
    /// The first row is data, and the columns are column1, column2, ...
    #[arg(long)]
    pub no_header: bool,
    /// Lines to pass over before the header
    #[arg(long, value_name = "N")]
    pub skip_lines: Option<u64>,
    /// Lines to pass over at the end
    #[arg(long, value_name = "N")]
    pub skip_footer: Option<usize>,
    /// What a column holds: text, int, decimal[(P,S)], float, bool, date[:FORMAT], timestamp[:FORMAT], time, uuid,
    /// binary or ip
    #[arg(long = "type", id = "type", value_name = "COL=TYPE")]
    pub types: Vec<TypeOption>,
    /// Numbers are written as 2,5
    #[arg(long)]
    pub decimal_comma: bool,
    /// Numbers have this between their thousands, as in 1,000
    #[arg(long, value_name = "CHAR", value_parser = thousands)]
    pub thousands: Option<char>,
    /// A workbook's sheet [default: the one visible sheet that holds the conditions' columns]
    #[arg(long, value_name = "NAME")]
    pub sheet: Option<String>,
    /// Add a column with the path of each row's file
    #[arg(long, value_name = "NAME")]
    pub filename_column: Option<String>,
    /// What the job itself writes, which is no part of a folder that it reads.
    #[arg(skip)]
    pub passed_over: Vec<std::path::PathBuf>,
}

impl ReadOptions {
    /// These options, and those of `general` that they leave open. Types are not inherited: they name columns.
    pub fn or(&self, general: &Self) -> Self {
        Self {
            format: self.format.or(general.format),
            delimiter: self.delimiter.or(general.delimiter),
            encoding: self.encoding.or(general.encoding),
            null: [&self.null[..], &general.null].concat(),
            no_header: self.no_header || general.no_header,
            skip_lines: self.skip_lines.or(general.skip_lines),
            types: self.types.clone(),
            decimal_comma: self.decimal_comma || general.decimal_comma,
            quote: self.quote.or(general.quote),
            escape: self.escape.or(general.escape),
            comment: self.comment.clone().or_else(|| general.comment.clone()),
            skip_footer: self.skip_footer.or(general.skip_footer),
            thousands: self.thousands.or(general.thousands),
            sheet: self.sheet.clone().or_else(|| general.sheet.clone()),
            filename_column: self.filename_column.clone().or_else(|| general.filename_column.clone()),
            passed_over: [&self.passed_over[..], &general.passed_over].concat(),
        }
    }

    /// A point between thousands leaves the comma as the decimal mark.
    pub fn number_marks(&self) -> crate::Result<NumberMarks> {
        if self.decimal_comma && self.thousands == Some(',') {
            return Err(usage!(
                "a comma cannot be both the decimal mark and --thousands; give each for its own input, \
                 as in --source-decimal-comma --lookup-thousands ,"
            ));
        }
        Ok(NumberMarks { decimal_comma: self.decimal_comma || self.thousands == Some('.'), thousands: self.thousands })
    }
}
