//! How tables are read and written.

use std::marker::PhantomData;
use std::path::Path;

use clap::builder::NonEmptyStringValueParser;
use clap::{ArgAction, ArgMatches, Args, Command, FromArgMatches, ValueEnum};

use super::TypeOption;
use crate::Table;
use crate::error::usage;
use crate::types::NumberMarks;

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub enum Format {
    Csv,
    Tsv,
    /// JSON Lines
    #[value(aliases = ["ndjson", "json"])]
    Jsonl,
    #[value(alias = "pq")]
    Parquet,
    /// Arrow IPC
    #[value(aliases = ["ipc", "feather", "arrows"])]
    Arrow,
}

impl Format {
    /// By a file's extension, under that of any compression.
    pub fn of(path: &Path) -> Option<Self> {
        Self::from_str(crate::compression::Compression::strip(path).extension()?.to_str()?, true).ok()
    }

    pub fn delimiter(self) -> u8 {
        if self == Self::Tsv { b'\t' } else { b',' }
    }
}

fn delimiter(text: &str) -> Result<u8, String> {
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
    #[arg(long)]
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

pub trait Prefix {
    const PREFIX: &str;
}

/// [`ReadOptions`] under names with a prefix.
#[derive(Clone, Debug, Default)]
pub struct Prefixed<P>(pub ReadOptions, PhantomData<Box<P>>);

impl<P: Prefix> Args for Prefixed<P> {
    fn augment_args(command: Command) -> Command {
        super::command::<ReadOptions>().get_arguments().fold(command, |command, argument| {
            let name = format!("{}-{}", P::PREFIX, argument.get_long().unwrap_or_default());
            command.arg(argument.clone().id(&name).long(name).hide(true))
        })
    }

    fn augment_args_for_update(command: Command) -> Command {
        Self::augment_args(command)
    }
}

impl<P: Prefix> FromArgMatches for Prefixed<P> {
    fn from_arg_matches(matches: &ArgMatches) -> Result<Self, clap::Error> {
        let mut arguments = Vec::new();
        for argument in super::command::<ReadOptions>().get_arguments() {
            let long = argument.get_long().unwrap_or_default();
            let id = format!("{}-{long}", P::PREFIX);
            if matches!(argument.get_action(), ArgAction::SetTrue) {
                arguments.extend(matches.get_flag(&id).then(|| format!("--{long}")));
            } else {
                arguments.extend(
                    matches.get_raw(&id).into_iter().flatten().map(|raw| format!("--{long}={}", raw.display())),
                );
            }
        }
        Ok(Self(super::parse(arguments)?, PhantomData))
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), clap::Error> {
        Self::from_arg_matches(matches).map(|new| *self = new)
    }
}

/// What applies to the source alone.
#[derive(Args, Clone, Debug, Default)]
#[command(next_help_heading = "Databases")]
pub struct SourceOptions {
    /// The source's table in its database
    #[arg(long, value_name = "TABLE", conflicts_with = "source_sql")]
    pub source_table: Option<String>,
    /// A query that gives the source
    #[arg(long, value_name = "QUERY", allow_hyphen_values = true)]
    pub source_sql: Option<String>,
    #[command(flatten)]
    pub read: Prefixed<SourceOptions>,
}

impl Prefix for SourceOptions {
    const PREFIX: &str = "source";
}

/// What applies to the lookup table alone.
#[derive(Args, Clone, Debug, Default)]
#[command(next_help_heading = "Databases")]
pub struct LookupTableOptions {
    /// The lookup table's name in its database
    #[arg(long, value_name = "TABLE", conflicts_with = "lookup_sql")]
    pub lookup_table: Option<String>,
    /// A query that gives the lookup table
    #[arg(long, value_name = "QUERY", allow_hyphen_values = true)]
    pub lookup_sql: Option<String>,
    #[command(flatten)]
    pub read: Prefixed<LookupTableOptions>,
}

impl Prefix for LookupTableOptions {
    const PREFIX: &str = "lookup";
}

/// Where the rows go.
#[derive(Args, Clone, Debug, Default)]
#[command(next_help_heading = "Output")]
pub struct OutputOptions {
    /// A file, sqlite:FILE or postgres://... [default: standard output]
    #[arg(short, long, value_name = "OUT", value_parser = Table::parser())]
    pub output: Option<Table>,
    /// The output's format [default: by its extension, else csv]
    #[arg(long, value_name = "FORMAT")]
    pub output_format: Option<Format>,
    /// The output's cell separator
    #[arg(long, value_name = "CHAR", value_parser = delimiter)]
    pub output_delimiter: Option<u8>,
    /// The database table to add the rows to, which is created if need be
    #[arg(long, value_name = "TABLE")]
    pub output_table: Option<String>,
}
