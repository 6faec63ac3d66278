//! A dynamic cache's columns: how the source's values get into each, and how two of them compare.

use std::sync::{Arc, Weak};

use arrow_schema::DataType;

use super::target::Roles;
use crate::batch::{Batch, Cells, Column};
use crate::cache::{KeyPart, Layout, OnNull};
use crate::convert::{Converted, Reading, Recoding};
use crate::databases::{DatabaseTable, DbColumn, Storing};
use crate::error::usage;
use crate::expr::{Expression, Scope};
use crate::key::{Matching, Operand};
use crate::options::Operator;
use crate::options::steps::Upsert;
use crate::types::{Declared, Field, FieldNames, Kind};
use crate::{Result, options};

/// The way of a source's column into one of the cache's.
enum Way {
    Recoding(Box<Recoding>),
    /// The cache holds what the target would give back. The connection must close with the target.
    Storing(Box<Storing>, Weak<DatabaseTable>),
}

pub struct Rule {
    /// A key or the sequence, which an update leaves alone.
    pub is_fixed: bool,
    pub is_ignored: bool,
    pub keeps_on_null: bool,
    /// Reads the cache's cells, to compare them.
    pub reading: Reading,
    /// The source's column, which the sequence lacks.
    source: Option<(usize, Way)>,
}

pub struct Columns {
    pub layout: Layout,
    /// Encode the key of a source row, from its cells as the cache would have them.
    pub keys: Vec<Operand>,
    /// One for each of the cache's columns.
    pub rules: Vec<Rule>,
    pub sequence: Option<usize>,
    /// Those that are neither key nor sequence, in the source's order.
    pub values: Vec<usize>,
    pub update_when: Option<Expression>,
    pub matching: Matching,
    /// What the upsert adds to each row.
    pub added: Vec<Field>,
}

/// What the columns are made from.
pub struct Sides<'a> {
    pub source: &'a [Field],
    pub cache: Vec<Field>,
    pub cache_names: &'a FieldNames,
    pub target: Option<&'a Arc<DatabaseTable>>,
}

impl Columns {
    pub fn new(upsert: &Upsert, sides: Sides) -> Result<Self> {
        let Sides { source, cache: mut fields, cache_names, target } = sides;
        let options = &upsert.options;
        let matching = upsert.keys.matching()?;
        let source_names = FieldNames::new(source, "the source");
        let listed = |lists| {
            let find = |name| source_names.find(name).and_then(|_| cache_names.find(name));
            options::Names::all(lists).map(find).collect::<Result<Vec<_>>>()
        };
        let key = listed(&options.key)?;
        let ignored = listed(&options.ignore_changes)?;
        let kept = listed(&options.keep_on_null)?;
        if key.is_empty() {
            return Err(usage!("an upsert needs a --key"));
        }
        let sequence = options.sequence.as_ref().map(|name| cache_names.find(name)).transpose()?;
        let db_columns = match target {
            Some(table) => Some((table, db_columns(table, &fields)?)),
            None => None,
        };

        let mut rules = Vec::new();
        let mut keys = Vec::new();
        let mut parts = Vec::new();
        for (column, field) in fields.iter_mut().enumerate() {
            let is_key = key.contains(&column);
            let mut rule = Rule {
                is_fixed: is_key || Some(column) == sequence,
                is_ignored: ignored.contains(&column),
                keeps_on_null: kept.contains(&column),
                reading: Reading::of(field),
                source: None,
            };
            if Some(column) == sequence {
                *field = Field::written(&field.name, DataType::Int64);
                rules.push(rule);
                continue;
            }
            let place = source_names.find(&field.name)?;
            let given = &source[place];
            let way = match &db_columns {
                Some((table, all)) => {
                    adopt_spelling(field, given, &all[column]);
                    let storing = Storing { from: given.clone(), to: all[column].clone(), zone: matching.timezone };
                    Way::Storing(storing.into(), Arc::downgrade(table))
                }
                None => {
                    make_room(field, given, is_key);
                    Way::Recoding(Recoding::new(given, &as_written_from(field, given), matching.timezone).into())
                }
            };
            rule.reading = Reading::of(&as_written_from(field, given));
            rule.source = Some((place, way));
            rules.push(rule);
            if is_key {
                let cached = Operand::reading(Reading::of(field), column, matching);
                let (_, cached) = Operand::pair(Operand::alone(source, place, matching), Operator::Equal, cached)?;
                keys.push(key_of_source_rows(&cached, given));
                parts.push(KeyPart { operand: cached, on_null: OnNull::First });
            }
        }

        let mut values: Vec<_> = (0..fields.len()).filter(|&column| !rules[column].is_fixed).collect();
        values.sort_by_key(|&column| rules[column].source.as_ref().map(|source| source.0));
        let stored = (0..fields.len()).collect();
        let mut layout = Layout::new(fields, parts, stored);
        if target.is_none() {
            layout.check_declared_types();
        }
        let mut columns =
            Self { layout, keys, rules, sequence, values, update_when: None, matching, added: Vec::new() };
        columns.added = columns.added_fields(options.old_values, &source_names)?;
        if let Some(text) = &options.update_when {
            columns.update_when = Some(columns.condition(text, source)?);
        }
        Ok(columns)
    }

    fn added_fields(&self, has_old_values: bool, source_names: &FieldNames) -> Result<Vec<Field>> {
        let fields = &self.layout.fields;
        let mut added: Vec<_> = self.sequence.iter().map(|&column| fields[column].clone()).collect();
        added.push(Field::written("new_lookup_row", DataType::Int32));
        if has_old_values {
            added.extend(
                self.values.iter().map(|&column| fields[column].renamed(format!("old_{}", fields[column].name))),
            );
        }
        match added.iter().find(|field| source_names.has_exactly(&field.name)) {
            Some(taken) => {
                Err(usage!("the source already has a column {:?}, which the upsert adds; rename it", taken.name))
            }
            None => Ok(added),
        }
    }

    /// An expression over the source's columns and then the cache's, as `old.COL`.
    fn condition(&self, text: &str, source: &[Field]) -> Result<Expression> {
        let mut both = source.to_vec();
        for (field, rule) in self.layout.fields.iter().zip(&self.rules) {
            let own = if rule.source.is_some() { &rule.reading.field } else { field };
            both.push(own.renamed(format!("old.{}", field.name)));
        }
        let names = &FieldNames::new(&both, "the source");
        Scope { fields: &both, names, timezone: self.matching.timezone, lookups: None }.compile(text, "--update-when")
    }

    pub fn roles_in(&self, table: &DatabaseTable) -> Result<Roles> {
        let mut all = db_columns(table, &self.layout.fields)?;
        if let Some(sequence) = self.sequence {
            all[sequence].field = self.layout.fields[sequence].clone();
        }
        let key = self.keys.iter().map(|operand| operand.column).collect();
        Ok(Roles { all, key, values: self.values.clone(), sequence: self.sequence })
    }

    /// The source's rows as the cache would have them, with nulls for the sequence. Those that it cannot have are bad.
    pub fn incoming(&self, batch: &Batch) -> Result<Batch> {
        let mut incoming = Batch { bad: batch.bad.clone(), ..Batch::new(Vec::new(), batch.lines.clone()) };
        for rule in &self.rules {
            let Converted { cells, bad } = match &rule.source {
                Some((place, Way::Recoding(recoding))) => recoding.apply(&batch.columns[*place])?,
                Some((place, Way::Storing(storing, table))) => {
                    storing.apply(&batch.columns[*place], &table.upgrade().expect("the target is open").connection)?
                }
                None => Cells::nulls(batch.len()).into(),
            };
            incoming.columns.push(Column::Cells(cells));
            incoming.mark_bad(bad);
        }
        Ok(incoming)
    }
}

/// The table's column for each of the cache's, which were named after them.
fn db_columns(table: &DatabaseTable, fields: &[Field]) -> Result<Vec<DbColumn>> {
    let names = FieldNames::new(&Vec::from_iter(table.columns.iter().map(|column| column.field.clone())), &table.name);
    fields.iter().map(|field| Ok(table.columns[names.find(&field.name)?].clone())).collect()
}

/// A target's column of text gets the source's values as they are spelled, so it is read as the source is.
fn adopt_spelling(field: &mut Field, given: &Field, column: &DbColumn) {
    if field.own_kind() != Kind::Text || field.has_plain_spelling {
        return;
    }
    field.declared = field.declared.take().or(given.declared.clone());
    field.marks = if column.holds_plain_numbers() { Default::default() } else { given.marks };
}

/// A cache outlives the file that its columns came from, whose first rows or categories need not hold for the next.
fn make_room(field: &mut Field, given: &Field, is_key: bool) {
    field.categories.take_if(|own| Some(&*own) != given.categories.as_ref());
    if !is_key && field.own_kind() == Kind::Text && given.declared.as_ref().is_some_and(|own| own.kind == Kind::Text) {
        field.declared.clone_from(&given.declared);
    }
    let is_guessed_number = field.holds_text() && matches!(field.data_type, DataType::Int64 | DataType::Float64);
    if !is_key && is_guessed_number && given.own_kind().is_number() && given.own_kind() != field.own_kind() {
        *field = Field { declared: field.declared.clone(), ..Field::number(&field.name) };
    }
}

/// A column of untyped text, as it is when it holds the values of a typed source.
fn as_written_from(field: &Field, given: &Field) -> Field {
    let is_untyped = field.declared.is_none() && field.own_kind() == Kind::Text && field.holds_text();
    let declared = match given.kind() {
        Kind::Text => None,
        _ if !is_untyped => None,
        Kind::Float32 => Some(Declared::new(Kind::Float)),
        kind => Some(Declared::new(kind)),
    };
    Field { declared: declared.or(field.declared.clone()), ..field.clone() }
}

/// The cache's operand, whose complaints and null markers are those of the source's column.
fn key_of_source_rows(cached: &Operand, given: &Field) -> Operand {
    let mut operand = cached.clone();
    operand.reading.field.role = given.role;
    // A marker with white space around it is still there after the conversion.
    if cached.field().own_kind() == Kind::Text && given.own_kind() == Kind::Text {
        operand.reading.field.nulls.clone_from(&given.nulls);
    }
    operand
}
