//! SQL expressions, evaluated a batch at a time. A branch sees only the rows that reach it.

mod arithmetic;
mod compile;
mod evaluate;
mod function;
mod like;
mod parse;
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
}

impl Expression {
    /// The columns that it reads.
    pub fn columns(&self) -> impl Iterator<Item = usize> {
        self.inputs.iter().map(|input| input.column)
    }

    /// About the most that evaluating it on a batch makes, besides what its calls return. No function gives more than
    /// its arguments have together.
    pub fn most_bytes(&self, batch: &Batch) -> usize {
        let inputs: Vec<_> = self.inputs.iter().map(|input| batch.columns[input.column].value_bytes()).collect();
        self.root.most_bytes(&inputs, batch.len())
    }

    fn input_cells(&self, batch: &Batch) -> Result<Vec<Cells>> {
        self.inputs.iter().map(|input| input.reading.cells(&batch.columns[input.column])).collect()
    }

    /// The rows for which it is true. Those that are known to be bad are not among them.
    pub fn select(&self, batch: &Batch, origin: &Origin, calls: Option<Calls>) -> Result<Vec<u32>> {
        let evaluation = Evaluation { expression: self, batch, cells: &self.input_cells(batch)?, origin, calls };
        let mut rows = batch.good_rows();
        let mut truths = evaluation.truths(&self.root, &rows)?.into_iter();
        rows.retain(|_| truths.next() == Some(Some(true)));
        Ok(rows)
    }

    /// Its value for each row, which is null for one that is known to be bad.
    pub fn column(&self, batch: &Batch, origin: &Origin, calls: Option<Calls>) -> Result<Column> {
        let evaluation = Evaluation { expression: self, batch, cells: &self.input_cells(batch)?, origin, calls };
        let column = evaluation.written(&self.root, &batch.good_rows())?;
        if batch.bad.is_empty() {
            return Ok(column);
        }
        let good = column.cells()?;
        let mut good = good.iter();
        let cell = |row| if batch.problem(row).is_some() { None } else { good.next().flatten() };
        Ok(Column::Cells((0..batch.len()).map(cell).collect()))
    }
}
