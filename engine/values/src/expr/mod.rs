//! SQL expressions, evaluated a batch at a time. A branch sees only the rows that reach it.

mod arithmetic;
mod calendar;
mod compile;
mod evaluate;
mod function;
mod like;
mod parse;
mod text;
mod typing;

use arrow_array::timezone::Tz;
pub use compile::Scope;
use evaluate::Evaluation;
use function::Function;

use crate::batch::{Batch, Cells, Column};
use crate::convert::Reading;
use crate::error::Result;
use crate::origin::Origin;
use crate::types::Field;
use crate::value::Value;

enum Node {
    Constant(Value<'static>),
    /// By its place among the expression's inputs.
    Input(usize),
    Apply(Function, Vec<Node>),
    /// AND, which false settles, or OR, which true settles.
    Junction {
        settled_by: bool,
        operands: Vec<Node>,
    },
    Case {
        branches: Vec<Branch>,
        otherwise: Box<Node>,
    },
    Coalesce(Vec<Node>),
    Call {
        call: Call,
        reading: Box<Reading>,
        arguments: Vec<Node>,
    },
}

impl Node {
    fn most_bytes(&self, inputs: &[usize], rows: usize) -> usize {
        let of = |node: &Self| node.most_bytes(inputs, rows);
        match self {
            Self::Constant(Value::Text(text, _)) => rows * text.len(),
            Self::Constant(_) => rows * size_of::<u64>(),
            Self::Input(input) => inputs[*input],
            Self::Apply(Function::Md5, operands) => of(&operands[0]).max(32 * rows),
            Self::Apply(Function::Pad { .. }, operands) => match operands[1] {
                Self::Constant(Value::Int(len)) => of(&operands[0]) + rows * text::MOST_PADDED.min(len as usize),
                _ => of(&operands[0]) + rows * text::MOST_PADDED,
            },
            Self::Apply(Function::Replace, operands) => text::REPLACED_GROWTH * operands.iter().map(of).sum::<usize>(),
            Self::Apply(_, operands) | Self::Call { arguments: operands, .. } => operands.iter().map(of).sum(),
            Self::Junction { operands, .. } | Self::Coalesce(operands) => operands.iter().map(of).max().unwrap_or(0),
            Self::Case { branches, otherwise } => branches
                .iter()
                .map(|branch| of(&branch.condition).max(of(&branch.result)))
                .fold(of(otherwise), usize::max),
        }
    }
}

struct Branch {
    condition: Node,
    result: Node,
}

/// A column of the batch, and what it is read as.
struct Input {
    column: usize,
    reading: Reading,
}

/// An unconnected lookup, by the number that its scope gave it, and one of the columns that it returns.
#[derive(Clone, Copy)]
pub struct Call {
    pub lookup: usize,
    pub column: usize,
}

/// Answers a call for a batch of arguments.
pub type Calls<'a> = &'a dyn Fn(Call, Batch) -> Result<Column>;

pub struct Expression {
    root: Node,
    inputs: Vec<Input>,
    timezone: Option<Tz>,
    /// What its values are, as a column.
    pub field: Field,
    /// The values that `CURRENT_DATE` and `CURRENT_TIMESTAMP` have in it.
    pub times_read: Vec<String>,
}

impl Expression {
    /// The columns that it reads.
    pub fn columns(&self) -> impl Iterator<Item = usize> {
        self.inputs.iter().map(|input| input.column)
    }

    /// The column that it is, if it is no more than that.
    pub fn bare_column(&self) -> Option<usize> {
        if let Node::Input(input) = self.root { Some(self.inputs[input].column) } else { None }
    }

    /// The text that it is, if it is no more than that.
    pub fn constant_text(&self) -> Option<&str> {
        if let Node::Constant(Value::Text(text, _)) = &self.root { Some(text) } else { None }
    }

    /// About the most that evaluating it on a batch makes, besides what its calls return.
    pub fn most_bytes(&self, batch: &Batch) -> usize {
        let inputs: Vec<_> = self.inputs.iter().map(|input| batch.columns[input.column].value_bytes()).collect();
        self.root.most_bytes(&inputs, batch.len())
    }

    fn input_cells(&self, batch: &Batch) -> Result<Vec<Cells>> {
        self.inputs.iter().map(|input| input.reading.cells(&batch.columns[input.column])).collect()
    }

    /// The rows for which it is true. Those that are known to be bad are not among them.
    pub fn select(&self, batch: &Batch, origin: &Origin, calls: Option<Calls>) -> Result<Vec<u32>> {
        self.select_among(batch.good_rows(), batch, origin, calls)
    }

    /// Those of `rows` for which it is true.
    pub fn select_among(
        &self,
        mut rows: Vec<u32>,
        batch: &Batch,
        origin: &Origin,
        calls: Option<Calls>,
    ) -> Result<Vec<u32>> {
        let evaluation = Evaluation { expression: self, batch, cells: &self.input_cells(batch)?, origin, calls };
        let mut truths = evaluation.truths(&self.root, &rows)?.into_iter();
        rows.retain(|_| truths.next() == Some(Some(true)));
        Ok(rows)
    }

    /// Its value for each row, which is null for one that is known to be bad.
    pub fn column(&self, batch: &Batch, origin: &Origin, calls: Option<Calls>) -> Result<Column> {
        self.column_for(&batch.good_rows(), batch, origin, calls)
    }

    /// Its value for each of `rows`, which are in order, and null for the batch's others.
    pub fn column_for(&self, rows: &[u32], batch: &Batch, origin: &Origin, calls: Option<Calls>) -> Result<Column> {
        let evaluation = Evaluation { expression: self, batch, cells: &self.input_cells(batch)?, origin, calls };
        let column = evaluation.written(&self.root, rows)?;
        if rows.len() == batch.len() {
            return Ok(column);
        }
        let values = column.cells()?;
        let mut cells = vec![None; batch.len()];
        for (&row, value) in rows.iter().zip(values.iter()) {
            cells[row as usize] = value;
        }
        Ok(Column::Cells(cells.into_iter().collect()))
    }
}
