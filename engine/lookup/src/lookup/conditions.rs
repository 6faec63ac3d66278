//! From a lookup's options to how its table is cached and how a source row asks for its matches.

use super::comparisons::Comparisons;
use crate::batch::{Column, row};
use crate::cache::{KeyPart, Layout, OnNull};
use crate::convert::Recoding;
use crate::error::usage;
use crate::expr::Expression;
use crate::key::{Distance, Matching, Operand, Zones};
use crate::options::{KeyOptions, LookupOptions, NullBounds, OnMatch, OnMultiple, Operator};
use crate::syntax::{name_in_option, shell_word};
use crate::types::{Field, FieldNames, Kind};
use crate::{Result, options};

/// How to give a column of text a type.
pub fn type_hint(column: &str) -> String {
    let option = shell_word(&format!("{}=int", name_in_option(column)));
    format!("as in --type {option} (or decimal, date, timestamp, text)")
}

/// One side of the lookup.
#[derive(Clone, Copy)]
pub struct Side<'a> {
    pub fields: &'a [Field],
    pub names: &'a FieldNames,
}

/// How a condition is decided.
#[derive(Clone, Copy, PartialEq)]
pub enum Role {
    Equality,
    /// It bounds the first range column, and so the span of keys.
    Bound,
    /// The span lies on both sides of the value.
    Near,
    /// It is tested on each row of the span, against the check with this number.
    Check(usize),
}

pub struct Test {
    pub source: Operand,
    pub lookup: Operand,
    pub operator: Operator,
    pub role: Role,
}

pub struct Returned {
    /// In the table.
    pub column: usize,
    /// In the output.
    pub field: Field,
    /// Whether anything after the lookup reads it. Otherwise it is null, and matches may differ in it.
    pub is_needed: bool,
}

pub struct Conditions {
    /// The equalities come first, in the order of the key.
    pub tests: Vec<Test>,
    /// The source's sides that are expressions. They are numbered as columns after the source's own.
    pub computed: Vec<Expression>,
    /// The source's columns that are read, in the order of the conditions.
    pub source_columns: Vec<usize>,
    pub tolerance: Option<Distance>,
    /// For `near` and `within`: the check that holds each row's rank.
    pub rank: Option<usize>,
    pub reach: Option<(usize, bool)>,
    /// Whether the equalities make up the whole key.
    pub is_exact: bool,
    pub returned: Vec<Returned>,
    /// A row of the returned columns, for a kept miss.
    pub defaults: Vec<u8>,
}

pub struct Circumstances<'a> {
    /// What a name that is taken gets after it. `None` if the columns are not added to the source's.
    pub suffix: Option<&'a str>,
    pub is_database: bool,
    pub is_saved: bool,
}

impl Conditions {
    pub fn new(
        source: Side,
        table: Side,
        options: &LookupOptions,
        keys: &KeyOptions,
        circumstances: Circumstances,
    ) -> Result<(Self, Layout)> {
        let matching = keys.matching()?;
        let comparisons = Comparisons::new(source, table, options, keys)?;
        let tolerance = comparisons.tolerance(options)?;
        let Comparisons { mut tests, computed, source_columns } = comparisons;
        let on_null = if options.nulls_match || circumstances.is_saved { OnNull::First } else { OnNull::Drop };
        let equalities = tests
            .iter()
            .filter(|test| test.operator == Operator::Equal)
            .map(|test| KeyPart { operand: test.lookup.clone(), on_null });
        let mut layout =
            Layout::new(table.fields.to_vec(), equalities.collect(), Vec::new()).filtered(keys, table.names)?;
        let is_ranked = options.on.iter().any(|own| matches!(own.operator, Operator::Near | Operator::Within));
        let null_bounds = if is_ranked { Some(NullBounds::Skip) } else { options.null_bounds };
        for test in &mut tests[layout.equalities..] {
            test.role = Self::place(test, &mut layout, null_bounds);
        }
        let rank = is_ranked.then(|| {
            layout.checks.push(layout.key[layout.equalities].clone());
            layout.checks.len() - 1
        });

        let mut returned = Self::returned(&layout, source, table, options, circumstances.suffix)?;
        Self::order(&mut layout, table, options, matching)?;
        layout.check_declared_types();
        if circumstances.is_database
            && matches!(options.on_multiple, OnMultiple::First | OnMultiple::Last | OnMultiple::All)
        {
            for Returned { column, .. } in &returned {
                let operand = Operand::alone(table.fields, *column, Matching::default());
                layout
                    .key
                    .push(KeyPart { operand: Operand { most_bytes: usize::MAX, ..operand }, on_null: OnNull::Last });
            }
        }
        layout.store_too(returned.iter().map(|returned| returned.column));
        if circumstances.is_saved {
            layout.store_too(tests.iter().map(|test| test.lookup.column));
        }
        let (defaults, is_exact) = (Self::defaults(&mut returned, table, options, matching)?, layout.is_exact());
        Ok((
            Self {
                tests,
                computed,
                source_columns,
                tolerance,
                rank,
                reach: layout.reach,
                is_exact,
                returned,
                defaults,
            },
            layout,
        ))
    }

    pub fn is_near(&self) -> bool {
        self.tests.last().is_some_and(|test| test.role == Role::Near)
    }

    /// Follows the timestamps of a cache that is shared, whose layout takes the place of `own`.
    pub fn adopt_zones(&mut self, own: &Layout, shared: &Layout, follow: fn(&Zones) -> Zones) {
        for test in &mut self.tests {
            if let Some((_, part)) =
                own.parts().zip(shared.parts()).find(|(part, _)| part.operand.column == test.lookup.column)
            {
                let zones = follow(&part.operand.zones);
                zones.add(test.source.zones.seen());
                test.source.zones = zones.clone();
                test.lookup.zones = zones;
            }
        }
    }

    /// Makes room in the layout for a condition other than equality.
    fn place(test: &Test, layout: &mut Layout, null_bounds: Option<NullBounds>) -> Role {
        let on_null = match null_bounds {
            _ if !test.operator.is_range() => OnNull::Drop,
            None => OnNull::Fail,
            Some(NullBounds::Skip) => OnNull::Drop,
            Some(NullBounds::Open) if test.operator.is_upper_bound() => OnNull::Last,
            Some(NullBounds::Open) => OnNull::First,
        };
        let part = KeyPart { operand: test.lookup.clone(), on_null };
        if test.operator.is_range() {
            let is_same = |other: &KeyPart| {
                let (own, other_on_null, other) = (&part.operand, other.on_null, &other.operand);
                (other.column, other.encoding, other.block_end, other_on_null)
                    == (own.column, own.encoding, own.block_end, on_null)
            };
            if !layout.key[layout.equalities..].iter().any(is_same) {
                layout.key.push(part.clone());
                layout.compared += 1;
            }
            if is_same(&layout.key[layout.equalities]) {
                return if test.operator == Operator::Near { Role::Near } else { Role::Bound };
            }
            layout.reach.get_or_insert((layout.checks.len(), test.operator.is_upper_bound()));
        }
        layout.checks.push(part);
        Role::Check(layout.checks.len() - 1)
    }

    fn order(layout: &mut Layout, table: Side, options: &LookupOptions, matching: Matching) -> Result<()> {
        for name in options::Names::all(&options.order_by) {
            let operand = Operand::alone(
                table.fields,
                table.names.find(name)?,
                Matching { timezone: matching.timezone, ..Matching::default() },
            );
            let compared =
                layout.parts().find(|part| part.operand.column == operand.column && part.operand.kind() != Kind::Text);
            let operand = compared.map_or(operand, |part| part.operand.clone());
            if operand.is_undeclared_text() {
                return Err(usage!(
                    "--order-by {name} would sort text, where 10 < 9; say what it holds, {}",
                    type_hint(name)
                ));
            }
            layout.key.push(KeyPart {
                operand,
                on_null: if options.on_multiple == OnMultiple::Last { OnNull::First } else { OnNull::Last },
            });
            layout.compared += 1;
        }
        Ok(())
    }

    fn returned(
        layout: &Layout,
        source: Side,
        table: Side,
        options: &LookupOptions,
        suffix: Option<&str>,
    ) -> Result<Vec<Returned>> {
        if options.on_match == OnMatch::Drop {
            return Ok(Vec::new());
        }
        let asked = options.returned.iter().flat_map(|list| &list.0);
        let mut columns: Vec<_> = asked
            .map(|asked| Ok((table.names.find(&asked.column)?, asked.new_name.as_ref())))
            .collect::<Result<_>>()?;
        if columns.is_empty() {
            let is_key =
                |&column: &usize| layout.key[..layout.equalities].iter().any(|part| part.operand.column == column);
            columns.extend((0..table.fields.len()).filter(|column| !is_key(column)).map(|column| (column, None)));
        }
        let mut taken = FieldNames::new(if suffix.is_some() { source.fields } else { &[] }, "");
        let name_one = |(column, new_name): (usize, Option<&String>)| {
            let mut name = new_name.unwrap_or(&table.fields[column].name).clone();
            if new_name.is_some() && taken.has_exactly(&name) {
                return Err(usage!("the name {name:?} in --return is taken; choose another"));
            }
            if taken.has_exactly(&name) {
                name = format!("{name}_{}", suffix.unwrap_or("2"));
            }
            while taken.has_exactly(&name) {
                name = format!("{name}_{}", column + 1);
            }
            taken.push(&name);
            Ok(Returned { column, field: table.fields[column].renamed(name), is_needed: true })
        };
        columns.into_iter().map(name_one).collect()
    }

    /// A default may name its column as the output or as the table does.
    fn defaults(
        returned: &mut [Returned],
        table: Side,
        options: &LookupOptions,
        matching: Matching,
    ) -> Result<Vec<u8>> {
        let names = FieldNames::new(
            &returned.iter().map(|returned| returned.field.clone()).collect::<Vec<_>>(),
            "what the lookup returns",
        );
        let mut values = vec![None; returned.len()];
        for default in &options.defaults {
            let in_table = table
                .names
                .find(&default.column)
                .ok()
                .and_then(|column| returned.iter().position(|returned| returned.column == column));
            let place = names.find(&default.column).or_else(|error| in_table.ok_or(error))?;
            let field = &mut returned[place].field;
            let recoding = Recoding::new(&Field::text(&field.name), field, matching.timezone);
            let converted = recoding.apply(&Column::single(Some(default.value.as_bytes())))?;
            if let Some(bad) = converted.bad.first() {
                return Err(usage!("--default does not fit: {}", bad.reason));
            }
            // A value from outside has no place in the order of the categories.
            field.categories.take_if(|categories| !categories.contains(&default.value));
            values[place] = converted.cells.get(0).map(<[u8]>::to_vec);
        }
        let mut out = Vec::new();
        values.iter().for_each(|value| row::put(&mut out, value.as_deref()));
        Ok(out)
    }
}
