//! A dynamic cache's columns: where the values of each come from, and what a change in it means.

use std::sync::Arc;

use arrow_schema::DataType;

use super::flag::Flag;
use super::shape::{Shape, Supply};
use super::timeline::{Timeline, declare_time};
use super::way::{TargetColumn, Way, adapt, as_written_from};
use crate::Result;
use crate::cache::{KeyPart, Layout, OnNull};
use crate::convert::Reading;
use crate::databases::DatabaseTable;
use crate::error::usage;
use crate::expr::Expression;
use crate::key::{Matching, Operand};
use crate::options::steps::Upsert;
use crate::options::{Action, Names, Operator, UpsertOptions};
use crate::types::{Field, FieldNames, Kind};

/// What it means when the source has another value in a column.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Purpose {
    Key,
    /// A new version.
    History,
    /// An update.
    Value,
    /// Nothing by itself.
    Ignored,
    /// The source has no value for it.
    Own,
}

pub struct Rule {
    pub supply: Supply,
    pub purpose: Purpose,
    pub keeps_on_null: bool,
    /// Reads the cache's cells, to compare them.
    pub reading: Reading,
    /// For the source's column, or for the time of a change.
    pub way: Option<Way>,
}

pub struct Columns {
    /// The store's key is the upsert's, and then the start of the version if there are versions.
    pub layout: Layout,
    /// Encode the key of a source row, from its cells as the cache would have them.
    pub keys: Vec<Operand>,
    /// One for each of the cache's columns.
    pub rules: Vec<Rule>,
    pub sequence: Option<usize>,
    /// Those outside the key that come from the source, in the source's order.
    pub values: Vec<usize>,
    pub timeline: Option<Timeline>,
    pub current_flag: Option<Flag>,
    pub deleted_flag: Option<Flag>,
    pub inferred_flag: Option<Flag>,
    pub update_when: Option<Expression>,
    pub delete_when: Option<Expression>,
    pub matching: Matching,
    pub nulls_match: bool,
    /// What the upsert adds to each row.
    pub added: Vec<Field>,
}

/// What the columns are made from.
pub struct Sides<'a> {
    pub source: &'a [Field],
    pub shape: Shape,
    pub cache: Vec<Field>,
    pub cache_names: &'a FieldNames,
    pub target: Option<&'a Arc<DatabaseTable>>,
}

impl Columns {
    pub fn new(upsert: &Upsert, sides: Sides) -> Result<Self> {
        let Sides { source, shape, cache: mut fields, cache_names, target } = sides;
        let options = &upsert.options;
        let matching = upsert.keys.matching()?;
        let source_names = FieldNames::new(source, "the source");
        let mut rules = rules(options, &shape, &fields, cache_names, &source_names)?;
        let places = match target {
            Some(table) => places_in(table, &fields)?,
            None => Vec::new(),
        };
        let behind = |column: usize| target.map(|table| TargetColumn { table, column: &table.columns[places[column]] });

        let mut keys = Vec::new();
        let mut parts = Vec::new();
        for (column, (field, rule)) in fields.iter_mut().zip(&mut rules).enumerate() {
            let given = match (rule.supply, &shape.effective) {
                (Supply::Source(place), _) => {
                    adapt(field, &source[place], behind(column), rule.purpose == Purpose::Key);
                    &source[place]
                }
                (Supply::ValidFrom | Supply::ValidTo, Some(effective)) => {
                    declare_time(field, &effective.field, target.is_some());
                    &effective.field
                }
                (Supply::Sequence, _) => {
                    *field = Field::written(&field.name, DataType::Int64);
                    rule.reading = Reading::of(field);
                    continue;
                }
                _ => continue,
            };
            rule.way = Some(Way::new(given, field, behind(column), matching.timezone));
            rule.reading = Reading::of(&as_written_from(field, given));
            if let (Purpose::Key, Supply::Source(place)) = (rule.purpose, rule.supply) {
                let cached = Operand::reading(Reading::of(field), column, matching);
                let (_, cached) = Operand::pair(Operand::alone(source, place, matching), Operator::Equal, cached)?;
                keys.push(key_of_source_rows(&cached, given));
                parts.push(KeyPart { operand: cached, on_null: OnNull::First });
            }
        }

        let column_of = |supply| rules.iter().position(|rule| rule.supply == supply);
        let flag =
            |supply| column_of(supply).map(|column| Flag::new(column, &fields[column], behind(column))).transpose();
        let mut timeline = None;
        if let (Some(effective), Some(start), Some(end)) =
            (shape.effective, column_of(Supply::ValidFrom), column_of(Supply::ValidTo))
        {
            let timeline = timeline.insert(Timeline::new(effective, &fields, [start, end], matching)?);
            if let Some(text) = &options.dimension.open_end {
                timeline.set_open_end(text, behind(end))?;
            }
        }
        let mut columns = Self {
            sequence: column_of(Supply::Sequence),
            values: values(&rules),
            current_flag: flag(Supply::CurrentFlag)?,
            deleted_flag: flag(Supply::DeletedFlag)?,
            inferred_flag: flag(Supply::InferredFlag)?,
            layout: layout(fields, parts, timeline.as_ref()),
            timeline,
            keys,
            rules,
            update_when: None,
            delete_when: None,
            matching,
            nulls_match: options.nulls_match,
            added: Vec::new(),
        };
        if target.is_none() {
            columns.layout.check_declared_types();
        }
        columns.added = columns.added_fields(options, &source_names)?;
        if let Some(text) = &options.update_when {
            columns.update_when = Some(columns.update_condition(text, upsert, source)?);
        }
        if let Some(text) = &options.dimension.delete_when {
            columns.delete_when = Some(upsert.keys.scope(source, &source_names)?.compile(text, "--delete-when")?);
        }
        Ok(columns)
    }

    fn added_fields(&self, options: &UpsertOptions, source_names: &FieldNames) -> Result<Vec<Field>> {
        let fields = &self.layout.fields;
        let flag_name = options.flag_column.as_deref().unwrap_or("new_lookup_row");
        let mut added: Vec<_> = self.sequence.iter().map(|&column| fields[column].clone()).collect();
        added.push(Field::written(flag_name, DataType::Int32));
        if options.old_values {
            added.extend(
                self.values.iter().map(|&column| fields[column].renamed(format!("old_{}", fields[column].name))),
            );
        }
        if added.iter().filter(|field| field.name == flag_name).count() > 1 {
            return Err(usage!("--flag-column names {flag_name:?}, and the upsert adds another column of that name"));
        }
        match added.iter().find(|field| source_names.has_exactly(&field.name)) {
            Some(Field { name, .. }) => {
                let remedy =
                    if name == flag_name { "rename it, or give this upsert --flag-column NAME" } else { "rename it" };
                Err(usage!("the source or an earlier step has a column {name:?}, which the upsert adds; {remedy}"))
            }
            None => Ok(added),
        }
    }

    /// An expression over the source's columns and then the cache's, as `old.COL`.
    fn update_condition(&self, text: &str, upsert: &Upsert, source: &[Field]) -> Result<Expression> {
        let mut both = source.to_vec();
        for (field, rule) in self.layout.fields.iter().zip(&self.rules) {
            both.push(rule.reading.field.renamed(format!("old.{}", field.name)));
        }
        upsert.keys.scope(&both, &FieldNames::new(&both, "the source"))?.compile(text, "--update-when")
    }

    pub fn has(&self, purpose: Purpose) -> bool {
        self.rules.iter().any(|rule| rule.purpose == purpose)
    }

    /// Whether some columns have history, and others are overwritten.
    pub fn has_both_types(&self) -> bool {
        self.has(Purpose::History) && self.has(Purpose::Value)
    }

    pub fn flags(&self) -> impl Iterator<Item = &Flag> {
        [&self.current_flag, &self.deleted_flag, &self.inferred_flag].into_iter().flatten()
    }

    /// The source's columns that are read, among the `width` that it has.
    pub fn source_columns(&self, width: usize) -> impl Iterator<Item = usize> {
        let supplied = self
            .rules
            .iter()
            .filter_map(|rule| if let Supply::Source(place) = rule.supply { Some(place) } else { None });
        let effective = self.timeline.iter().map(|timeline| &timeline.effective);
        let expressions = effective.chain(&self.update_when).chain(&self.delete_when);
        supplied.chain(expressions.flat_map(Expression::columns).filter(move |&place| place < width))
    }
}

/// One for each of the cache's `fields`, as yet without its way.
fn rules(
    options: &UpsertOptions,
    shape: &Shape,
    fields: &[Field],
    cache_names: &FieldNames,
    source_names: &FieldNames,
) -> Result<Vec<Rule>> {
    let rule = |field| Rule {
        supply: Supply::Nothing,
        purpose: Purpose::Own,
        keeps_on_null: false,
        reading: Reading::of(field),
        way: None,
    };
    let mut rules: Vec<_> = fields.iter().map(rule).collect();
    for (own, (field, &supply)) in shape.fields.iter().zip(&shape.supplies).enumerate() {
        let rule = &mut rules[cache_names.find(&field.name)?];
        rule.supply = supply;
        if let Supply::Source(_) = supply {
            rule.purpose = if shape.key.contains(&own) { Purpose::Key } else { Purpose::Value };
        }
    }
    // By its name in the dimension, or else in the source.
    let find = |rules: &[Rule], option: &str, name: &str| {
        if let Some(column) = cache_names.find(name).ok().filter(|&column| rules[column].purpose != Purpose::Own) {
            return Ok(column);
        }
        let supply = Supply::Source(source_names.find(name)?);
        let column = rules.iter().position(|rule| rule.supply == supply);
        column.ok_or_else(|| usage!("{option} names {name:?}, which does not go to the dimension; add it to --columns"))
    };
    for name in Names::all(&options.keep_on_null) {
        let column = find(&rules, "--keep-on-null", name)?;
        rules[column].keeps_on_null = true;
    }
    for name in Names::all(&options.ignore_changes) {
        let column = find(&rules, "--ignore-changes", name)?;
        if rules[column].purpose == Purpose::Value {
            rules[column].purpose = Purpose::Ignored;
        }
    }
    // An insert-only upsert opens no second version, and its source need not have these columns.
    for name in Names::all(&options.dimension.history).filter(|_| options.action != Action::InsertOnly) {
        let column = find(&rules, "--history", name)?;
        if matches!(rules[column].purpose, Purpose::Key | Purpose::Ignored) {
            return Err(usage!("--history names {name:?}, which is in --key or --ignore-changes too"));
        }
        rules[column].purpose = Purpose::History;
    }
    Ok(rules)
}

fn values(rules: &[Rule]) -> Vec<usize> {
    let with_place = |(column, rule): (usize, &Rule)| match rule.supply {
        Supply::Source(place) if rule.purpose != Purpose::Key => Some((place, column)),
        _ => None,
    };
    let mut values: Vec<_> = rules.iter().enumerate().filter_map(with_place).collect();
    values.sort_unstable();
    values.into_iter().map(|(_, column)| column).collect()
}

fn layout(fields: Vec<Field>, key: Vec<KeyPart>, timeline: Option<&Timeline>) -> Layout {
    let stored = (0..fields.len()).collect();
    let mut layout = Layout::new(fields, key, stored);
    layout.key.extend(timeline.map(|timeline| KeyPart { operand: timeline.start.clone(), on_null: OnNull::First }));
    layout.compared = layout.key.len();
    layout
}

/// The table's column for each of the cache's, which were named after them.
pub fn places_in(table: &DatabaseTable, fields: &[Field]) -> Result<Vec<usize>> {
    let names = FieldNames::new(&Vec::from_iter(table.columns.iter().map(|column| column.field.clone())), &table.name);
    fields.iter().map(|field| names.find(&field.name)).collect()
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
