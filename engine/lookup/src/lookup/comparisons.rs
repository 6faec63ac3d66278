//! From each `--on` to the comparisons that decide it.

use super::conditions::{Role, Side, Test, type_hint};
use crate::Result;
use crate::convert::Reading;
use crate::error::usage;
use crate::expr::Expression;
use crate::key::{BlockEnd, Distance, Operand};
use crate::options::{Condition, KeyOptions, LookupOptions, Operator};

/// A lookup's comparisons, none of which has its role yet.
pub struct Comparisons {
    /// The equalities come first, in the order of the table's columns.
    pub tests: Vec<Test>,
    /// The source's sides that are expressions. They are numbered as columns after the source's own.
    pub computed: Vec<Expression>,
    /// The source's columns that the conditions read, in their order.
    pub source_columns: Vec<usize>,
}

impl Comparisons {
    pub fn new(source: Side, table: Side, options: &LookupOptions, keys: &KeyOptions) -> Result<Self> {
        let mut all = Self { tests: Vec::new(), computed: Vec::new(), source_columns: Vec::new() };
        for condition in &options.on {
            let own = all.source_operand(condition, source, keys)?;
            let lookup = Operand::alone(table.fields, table.names.find(&condition.lookup)?, keys.matching()?);
            let is_computed = own.column >= source.fields.len();
            all.add(condition, own, is_computed, lookup)?;
        }
        if all.tests.is_empty() {
            return Err(usage!("a lookup needs a condition; give one with --on"));
        }
        let others: Vec<_> = options.on.iter().filter(|condition| condition.operator != Operator::Equal).collect();
        if let Some(ranked) = others.iter().find(|own| matches!(own.operator, Operator::Near | Operator::Within))
            && others.len() > 1
        {
            return Err(usage!("{} can be combined only with equalities", ranked.operator.symbol()));
        }
        // The order in which equalities are given does not change the cache.
        all.tests.sort_by_key(|test| if test.operator == Operator::Equal { test.lookup.column } else { usize::MAX });
        Ok(all)
    }

    fn source_operand(&mut self, condition: &Condition, source: Side, keys: &KeyOptions) -> Result<Operand> {
        let (text, matching) = (&condition.source, keys.matching()?);
        let missing = match source.names.find(text) {
            Ok(column) => {
                self.note_columns([column]);
                return Ok(Operand::alone(source.fields, column, matching));
            }
            Err(error) if !condition.may_be_expression || source.names.has(text) => return Err(error),
            Err(missing) => missing,
        };
        let expression = match keys.scope(source.fields, source.names)?.compile(text, "--on") {
            Ok(expression) => expression,
            Err(error) if text.contains(['(', '\'', '|', '.']) => return Err(error),
            Err(_) => return Err(missing),
        };
        // A name such as 2024 or true reads as a constant too.
        if expression.columns().next().is_none() && expression.times_read.is_empty() && !text.contains('\'') {
            return Err(missing);
        }
        self.note_columns(expression.columns());
        let reading = Reading::of(&expression.field.renamed(text));
        self.computed.push(expression);
        Ok(Operand::reading(reading, source.fields.len() + self.computed.len() - 1, matching))
    }

    fn note_columns(&mut self, columns: impl IntoIterator<Item = usize>) {
        for column in columns {
            if !self.source_columns.contains(&column) {
                self.source_columns.push(column);
            }
        }
    }

    fn add(&mut self, condition: &Condition, source: Operand, is_computed: bool, lookup: Operand) -> Result<()> {
        let operator = condition.operator;
        if operator == Operator::Within {
            for (operator, end) in
                [(Operator::GreaterOrEqual, BlockEnd::First), (Operator::LessOrEqual, BlockEnd::Last)]
            {
                let (source, lookup) = Operand::pair_with_blocks(&source, &lookup, end);
                self.tests.push(Test { source, lookup, operator, role: Role::Equality });
            }
            return Ok(());
        }
        let (source, lookup) = Operand::pair(source, operator, lookup)?;
        let (a, b, symbol) = (&condition.source, &condition.lookup, operator.symbol());
        if operator.is_range() && source.is_undeclared_text() && lookup.is_undeclared_text() {
            return Err(usage!(
                "{a} {symbol} {b} compares text with text, where 10 < 9; say what they hold, {}",
                type_hint(if is_computed { b } else { a })
            ));
        }
        if operator == Operator::Near && !Distance::exists_for(lookup.encoding) {
            return Err(usage!("{a} near {b} needs numbers, dates or times, and has {}", lookup.encoding.name()));
        }
        self.tests.push(Test { source, lookup, operator, role: Role::Equality });
        Ok(())
    }

    /// How far a match may lie from the source's value.
    pub fn tolerance(&self, options: &LookupOptions) -> Result<Option<Distance>> {
        let Some(text) = &options.tolerance else { return Ok(None) };
        let ranges: Vec<_> = self.tests.iter().filter(|test| test.operator.is_range()).collect();
        let encoding = match ranges[..] {
            [test] if Distance::exists_for(test.lookup.encoding) => test.lookup.encoding,
            _ => return Err(usage!("--tolerance needs near or just one inequality, on numbers, dates or times")),
        };
        if encoding.is_number() {
            let wrong =
                || usage!("--tolerance {text} must be a number that is not negative, since numbers are compared");
            return Distance::of_number(text).map(Some).ok_or_else(wrong);
        }
        let wrong = || usage!("--tolerance {text} must be a length of time, such as 500ms, 2s, 15min, 6h or 3d");
        // Months and years have no one length.
        let mut units = text.split(|c: char| !c.is_alphabetic());
        if units.any(|unit| unit == "M" || unit.starts_with("month") || unit.starts_with('y')) {
            return Err(wrong());
        }
        Ok(Some(Distance::of_time(humantime::parse_duration(text).map_err(|_| wrong())?)))
    }
}
