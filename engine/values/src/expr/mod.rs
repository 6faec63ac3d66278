//! SQL expressions, evaluated a batch at a time. A branch sees only the rows that reach it.

mod compile;
mod function;
mod value;

use arrow_array::timezone::Tz;
pub use compile::Scope;
use function::Function;
use value::{Outcome, Value};

use crate::Result;
use crate::batch::{Batch, Cells, Column, Field};
use crate::error::failed;
use crate::origin::Origin;

enum Node {
    Constant(Value<'static>),
    /// By its place among the columns that the expression uses.
    Column(usize),
    Apply(Function, Vec<Node>),
    /// AND if the flag is false, else OR: the truth that settles the answer.
    Junction(bool, Vec<Node>),
    Case(Vec<(Node, Node)>, Box<Node>),
    Coalesce(Vec<Node>),
    Call {
        lookup: usize,
        column: usize,
        field: Box<Field>,
        arguments: Vec<Node>,
    },
}

/// Answers calls of an unconnected lookup with one of its returned columns.
pub type Calls<'a> = &'a (dyn Fn(usize, usize, Batch) -> Result<Column> + Sync);

pub struct Expression {
    root: Node,
    columns: Vec<(usize, Field)>,
    timezone: Option<Tz>,
    /// What its values are, as a column.
    pub field: Field,
}

struct Evaluation<'a> {
    expression: &'a Expression,
    cells: &'a [Cells],
    lines: &'a [u64],
    origin: &'a Origin,
    calls: Calls<'a>,
}

impl Expression {
    /// The columns that it reads.
    pub fn columns(&self) -> impl Iterator<Item = usize> {
        self.columns.iter().map(|column| column.0)
    }

    fn with_rows<T>(
        &self,
        batch: &Batch,
        origin: &Origin,
        calls: Option<Calls>,
        then: impl FnOnce(&Evaluation, &[u32]) -> Result<T>,
    ) -> Result<T> {
        let cells: Vec<_> =
            self.columns.iter().map(|(column, field)| batch.columns[*column].values(field)).collect::<Result<_>>()?;
        let calls = calls.unwrap_or(&|_, _, _| unreachable!("the scope had no lookups"));
        then(
            &Evaluation { expression: self, cells: &cells, lines: &batch.lines, origin, calls },
            &Vec::from_iter(0..batch.len() as u32),
        )
    }

    /// The rows for which it is true.
    pub fn select(&self, batch: &Batch, origin: &Origin, calls: Option<Calls>) -> Result<Vec<u32>> {
        self.with_rows(batch, origin, calls, |evaluation, rows| {
            let truths = evaluation.truths(&self.root, rows)?;
            Ok(rows.iter().zip(truths).filter(|(_, truth)| *truth == Some(true)).map(|(&row, _)| row).collect())
        })
    }

    pub fn column(&self, batch: &Batch, origin: &Origin, calls: Option<Calls>) -> Result<Column> {
        self.with_rows(batch, origin, calls, |evaluation, rows| evaluation.written(&self.root, rows))
    }
}

impl<'a> Evaluation<'a> {
    fn each<T>(&self, rows: &[u32], mut work: impl FnMut(usize) -> Outcome<T>) -> Result<Vec<T>> {
        let located = |at: usize, problem| failed!("{}: {problem}", self.origin.at(self.lines[rows[at] as usize]));
        (0..rows.len()).map(|at| work(at).map_err(|problem| located(at, problem))).collect()
    }

    fn written(&self, node: &'a Node, rows: &[u32]) -> Result<Column> {
        if let &Node::Column(column) = node {
            return Ok(Column::Cells(self.cells[column].take(rows)));
        }
        let texts: Vec<_> = self.values(node, rows)?.into_iter().map(Value::into_text).collect();
        Ok(Column::Cells(texts.iter().map(|text| text.as_deref()).collect()))
    }

    fn truths(&self, node: &'a Node, rows: &[u32]) -> Result<Vec<Option<bool>>> {
        let mut values = self.values(node, rows)?.into_iter();
        self.each(rows, |_| values.next().unwrap_or(Value::Null).truth())
    }

    fn values(&self, node: &'a Node, rows: &[u32]) -> Result<Vec<Value<'a>>> {
        let at = |positions: &[usize]| positions.iter().map(|&position| rows[position]).collect::<Vec<_>>();
        // The answer so far, and the positions that are still undecided.
        let start = |value| (vec![value; rows.len()], Vec::from_iter(0..rows.len()));
        match node {
            _ if rows.is_empty() => Ok(Vec::new()),
            Node::Constant(Value::Text(text, _)) => Ok(vec![Value::text(&**text); rows.len()]),
            Node::Constant(value) => Ok(vec![value.clone(); rows.len()]),
            &Node::Column(column) => self.each(rows, |at| {
                Value::of_cell(self.cells[column].get(rows[at] as usize), &self.expression.columns[column].1)
            }),
            Node::Apply(function, operands) => {
                let mut operands: Vec<_> =
                    operands.iter().map(|node| self.values(node, rows).map(Vec::into_iter)).collect::<Result<_>>()?;
                self.each(rows, |_| {
                    function.apply(operands.iter_mut().filter_map(Iterator::next), self.expression.timezone)
                })
            }
            &Node::Junction(settling, ref operands) => {
                let (mut out, mut open) = start(Value::Bool(!settling));
                for operand in operands {
                    let mut truths = self.truths(operand, &at(&open))?.into_iter();
                    open.retain(|&position| {
                        let truth = truths.next().flatten();
                        if truth != Some(!settling) {
                            out[position] = truth.map_or(Value::Null, Value::Bool);
                        }
                        truth != Some(settling)
                    });
                }
                Ok(out)
            }
            Node::Case(branches, otherwise) => {
                let (mut out, mut open) = start(Value::Null);
                for (condition, result) in branches {
                    let (mut truths, taken): (_, Vec<_>);
                    truths = self.truths(condition, &at(&open))?.into_iter();
                    (taken, open) = open.into_iter().partition(|_| truths.next() == Some(Some(true)));
                    taken
                        .iter()
                        .zip(self.values(result, &at(&taken))?)
                        .for_each(|(&position, value)| out[position] = value);
                }
                open.iter()
                    .zip(self.values(otherwise, &at(&open))?)
                    .for_each(|(&position, value)| out[position] = value);
                Ok(out)
            }
            Node::Coalesce(choices) => {
                let (mut out, mut open) = start(Value::Null);
                for choice in choices {
                    open.iter()
                        .zip(self.values(choice, &at(&open))?)
                        .for_each(|(&position, value)| out[position] = value);
                    open.retain(|&position| matches!(out[position], Value::Null));
                }
                Ok(out)
            }
            Node::Call { lookup, column, field, arguments } => {
                let columns = arguments.iter().map(|argument| self.written(argument, rows)).collect::<Result<_>>()?;
                let lines = rows.iter().map(|&row| self.lines[row as usize]).collect();
                let cells = (self.calls)(*lookup, *column, Batch { columns, lines, verbatim: None })?.values(field)?;
                self.each(rows, |at| Value::of_cell(cells.get(at), field).map(Value::into_owned))
            }
        }
    }
}

impl Value<'_> {
    fn into_owned(self) -> Value<'static> {
        match self {
            Self::Text(text, has_comma) => Value::Text(text.into_owned().into(), has_comma),
            Self::Null => Value::Null,
            Self::Bool(value) => Value::Bool(value),
            Self::Int(value) => Value::Int(value),
            Self::Decimal(value) => Value::Decimal(value),
            Self::Float(value) => Value::Float(value),
            Self::Time(moment, is_date) => Value::Time(moment, is_date),
        }
    }
}
