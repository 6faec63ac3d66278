//! Compiling intervals, and the functions of dates and timestamps.
//!
//! There is no type for a length of time. One is a number of seconds, which is marked so that it is never taken for a
//! number of days.

use std::time::UNIX_EPOCH;

use sqlparser::ast::{self, Expr};

use super::{Compiler, Typed};
use crate::error::{Result, usage};
use crate::expr::arithmetic::Arithmetic;
use crate::expr::calendar::{Interval, Part, Unit};
use crate::expr::typing::field_of_declared;
use crate::expr::{Function, Node};
use crate::types::{Declared, Kind};
use crate::value::{Moment, Value};

fn constant_text(expression: &Expr) -> Option<&str> {
    match expression {
        Expr::Value(ast::ValueWithSpan {
            value: ast::Value::SingleQuotedString(text) | ast::Value::Number(text, _),
            ..
        }) => Some(text),
        _ => None,
    }
}

fn interval_of(given: &ast::Interval) -> Result<Interval> {
    let unit = given.leading_field.as_ref().map(ToString::to_string).unwrap_or_default();
    let text = constant_text(&given.value).filter(|_| given.last_field.is_none());
    text.and_then(|text| Interval::parse(&format!("{text} {unit}"))).ok_or_else(|| {
        usage!("{given} is not an interval such as INTERVAL '1 day 12 hours'; the units are {}", Unit::NAMES)
    })
}

impl Typed {
    fn duration(self) -> Self {
        Self { is_duration: true, ..self }
    }

    /// A function that gives a timestamp of the operand's own sort, or a date for a date if `keeps_dates`.
    fn moved(self, function: Function, others: Vec<Self>, keeps_dates: bool) -> Self {
        let kind = if self.kind() == Some(Kind::Date) && keeps_dates { Kind::Date } else { Kind::Timestamp };
        Self::applying(function, [self].into_iter().chain(others).collect(), kind)
    }
}

impl Compiler<'_> {
    /// An operand that text is read for as a timestamp.
    fn dated(&mut self, expression: &Expr) -> Result<Typed> {
        let mut operand = self.node(expression)?;
        self.read_as(&mut operand, Kind::Timestamp);
        Ok(operand)
    }

    pub(super) fn current(&mut self, kind: Kind) -> Typed {
        let microseconds = self.scope.now.duration_since(UNIX_EPOCH).unwrap_or_default().as_micros();
        let now = Moment::utc(1000 * microseconds as i128);
        let today = self.scope.timezone.map_or(now, |zone| now.seen_from(zone)).clock_reading().day_and_time().0;
        let value = if kind == Kind::Date { Value::Date(today) } else { Value::Timestamp(now) };
        self.times_read.extend(value.clone().into_text().map(String::from));
        let field = field_of_declared(&Declared { is_zoned: kind == Kind::Timestamp, ..Declared::new(kind) });
        Typed::with_field(Node::Constant(value), Some(field))
    }

    pub(super) fn interval(&mut self, given: &ast::Interval) -> Result<Typed> {
        let seconds = interval_of(given)?.seconds();
        let seconds = seconds.ok_or_else(|| usage!("{given} has no one length; it can only be added to a date"))?;
        Ok(Typed::constant(seconds).duration())
    }

    pub(super) fn extract(&mut self, name: &str, from: &Expr) -> Result<Typed> {
        let unknown = || usage!("EXTRACT takes {}, dow, isodow, doy, isoyear and epoch, and not {name}", Unit::NAMES);
        let part = Part::named(name).ok_or_else(unknown)?;
        match self.dated(from)? {
            length if length.is_duration && part == Part::Epoch => Ok(Typed { is_duration: false, ..length }),
            length if length.is_duration => Err(usage!("{from} is a length of time, which has only an epoch")),
            operand => Ok(Typed::applying(Function::Extract(part), vec![operand], part.kind())),
        }
    }

    pub(super) fn truncate(&mut self, unit: &Expr, operand: &Expr) -> Result<Typed> {
        let own = constant_text(unit).and_then(Unit::named);
        let unit = own.ok_or_else(|| usage!("DATE_TRUNC takes one of {} in quotes, and not {unit}", Unit::NAMES))?;
        Ok(self.dated(operand)?.moved(Function::Truncate(unit), Vec::new(), true))
    }

    /// `left + right` or `left - right`.
    pub(super) fn sum(&mut self, left: &Expr, operation: Arithmetic, right: &Expr) -> Result<Typed> {
        let is_subtraction = operation == Arithmetic::Subtract;
        if matches!(left, Expr::Interval(_)) && !matches!(right, Expr::Interval(_)) && !is_subtraction {
            return self.sum(right, operation, left);
        }
        let mut first = self.node(left)?;
        if let Expr::Interval(given) = right
            && first.kind().is_none_or(|kind| kind.is_dated() || kind == Kind::Text)
        {
            let interval = interval_of(given)?;
            let by = if is_subtraction { interval.negated() } else { interval };
            self.read_as(&mut first, Kind::Timestamp);
            return Ok(first.moved(Function::Shift(by), Vec::new(), by.nanoseconds == 0));
        }
        let mut second = self.node(right)?;
        let is_dated = |operand: &Typed| operand.kind().is_some_and(Kind::is_dated);
        let is_timestamp = |operand: &Typed| operand.kind() == Some(Kind::Timestamp);
        let takes_timestamp = is_timestamp(&second) || (is_timestamp(&first) && is_dated(&second));
        if is_subtraction && takes_timestamp {
            self.read_as(&mut first, Kind::Timestamp);
            return Ok(Typed::applying(Function::Elapsed, vec![first, second], Kind::Decimal).duration());
        }
        if first.is_duration && is_dated(&second) && !is_subtraction {
            std::mem::swap(&mut first, &mut second);
        }
        match (first.is_duration, second.is_duration) {
            (false, false) | (true, true) => Ok(self.arithmetic(operation, vec![first, second])),
            (false, true) if is_dated(&first) || first.kind() == Some(Kind::Text) => {
                let seconds = self.arithmetic(operation, vec![Typed::constant(Value::Int(0)), second]);
                self.read_as(&mut first, Kind::Timestamp);
                Ok(first.moved(Function::Later, vec![seconds], false))
            }
            _ => {
                Err(usage!("{left} and {right} mix a length of time with something else; take EXTRACT(EPOCH FROM ...)"))
            }
        }
    }
}
