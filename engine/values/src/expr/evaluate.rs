use super::arithmetic::{Outcome, truth};
use super::{Branch, Call, Calls, Expression, Node};
use crate::batch::{Batch, Cells, CellsBuilder, Column};
use crate::convert::Reading;
use crate::error::{Result, failed};
use crate::origin::Origin;
use crate::value::{Moment, Value};

/// One expression on one batch. Each step takes the rows that it is wanted for, and gives a value for each.
pub struct Evaluation<'a> {
    pub expression: &'a Expression,
    pub batch: &'a Batch,
    /// For each of the expression's inputs.
    pub cells: &'a [Cells],
    pub origin: &'a Origin,
    pub calls: Option<Calls<'a>>,
}

/// Instants are in UTC inside an expression, and a CHAR has lost its padding.
#[inline]
fn read<'a>(reading: &Reading, cell: Option<&'a [u8]>) -> Outcome<Value<'a>> {
    let Some(cell) = cell else { return Ok(Value::Null) };
    let padding = if reading.field.is_padded { cell.iter().rev().take_while(|&&byte| byte == b' ').count() } else { 0 };
    match reading.value(&cell[..cell.len() - padding]) {
        Ok(Value::Timestamp(moment)) if moment.offset.is_some() => {
            Ok(Value::Timestamp(Moment::utc(moment.nanoseconds)))
        }
        Ok(value) => Ok(value),
        Err(problem) => Err(reading.complaint(cell, &problem, None)),
    }
}

/// The values of a node whose rows are decided a few at a time.
struct Deciding<'a, 'r> {
    rows: &'r [u32],
    values: Vec<Value<'a>>,
    /// The positions in `rows` that are still undecided.
    open: Vec<usize>,
}

impl<'a, 'r> Deciding<'a, 'r> {
    fn new(rows: &'r [u32], start: Value<'a>) -> Self {
        Self { rows, values: vec![start; rows.len()], open: (0..rows.len()).collect() }
    }

    fn rows_at(&self, positions: &[usize]) -> Vec<u32> {
        positions.iter().map(|&position| self.rows[position]).collect()
    }

    fn open_rows(&self) -> Vec<u32> {
        self.rows_at(&self.open)
    }
}

fn scatter<'a>(values: Vec<Value<'a>>, positions: &[usize], all: &mut [Value<'a>]) {
    for (&position, value) in positions.iter().zip(values) {
        all[position] = value;
    }
}

impl<'a> Evaluation<'a> {
    /// `work` is given each position in `rows`.
    #[inline]
    fn each<T>(&self, rows: &[u32], mut work: impl FnMut(usize) -> Outcome<T>) -> Result<Vec<T>> {
        let mut outcomes = Vec::with_capacity(rows.len());
        for (position, &row) in rows.iter().enumerate() {
            match work(position) {
                Ok(outcome) => outcomes.push(outcome),
                Err(problem) => {
                    return Err(failed!(Data, "{}: {problem}", self.origin.at(self.batch.lines[row as usize])));
                }
            }
        }
        Ok(outcomes)
    }

    /// A bare column is passed on as it is, and any other value is written out.
    pub fn written(&self, node: &'a Node, rows: &[u32]) -> Result<Column> {
        if let &Node::Input(input) = node {
            return self.batch.columns[self.expression.inputs[input].column].take(rows);
        }
        let mut cells = CellsBuilder::with_capacity(8 * rows.len(), rows.len());
        for value in self.values(node, rows)? {
            if value.is_null() { cells.push(None) } else { cells.write(|out| value.write(out)) }
        }
        Ok(Column::Cells(cells.finish()))
    }

    pub fn truths(&self, node: &'a Node, rows: &[u32]) -> Result<Vec<Option<bool>>> {
        let mut values = self.values(node, rows)?.into_iter();
        self.each(rows, |_| truth(values.next().unwrap_or(Value::Null)))
    }

    fn values(&self, node: &'a Node, rows: &[u32]) -> Result<Vec<Value<'a>>> {
        match node {
            _ if rows.is_empty() => Ok(Vec::new()),
            Node::Constant(Value::Text(text, _)) => Ok(vec![Value::text(&**text); rows.len()]),
            Node::Constant(value) => Ok(vec![value.clone(); rows.len()]),
            &Node::Input(input) => {
                let reading = &self.expression.inputs[input].reading;
                self.each(rows, |at| read(reading, self.cells[input].get(rows[at] as usize)))
            }
            Node::Apply(function, operands) => {
                let mut operands: Vec<_> =
                    operands.iter().map(|node| self.values(node, rows).map(Vec::into_iter)).collect::<Result<_>>()?;
                let zone = self.expression.timezone;
                self.each(rows, |_| function.apply(operands.iter_mut().filter_map(Iterator::next), zone))
            }
            Node::Junction { settled_by, operands } => self.junction(*settled_by, operands, rows),
            Node::Case { branches, otherwise } => self.case(branches, otherwise, rows),
            Node::Coalesce(choices) => self.coalesce(choices, rows),
            Node::Call { call, reading, arguments } => self.call(*call, reading, arguments, rows),
        }
    }

    fn junction(&self, settled_by: bool, operands: &'a [Node], rows: &[u32]) -> Result<Vec<Value<'a>>> {
        let mut deciding = Deciding::new(rows, Value::Bool(!settled_by));
        for operand in operands {
            let truths = self.truths(operand, &deciding.open_rows())?;
            for (position, truth) in std::mem::take(&mut deciding.open).into_iter().zip(truths) {
                if truth != Some(!settled_by) {
                    deciding.values[position] = truth.map_or(Value::Null, Value::Bool);
                }
                if truth != Some(settled_by) {
                    deciding.open.push(position);
                }
            }
        }
        Ok(deciding.values)
    }

    fn case(&self, branches: &'a [Branch], otherwise: &'a Node, rows: &[u32]) -> Result<Vec<Value<'a>>> {
        let mut deciding = Deciding::new(rows, Value::Null);
        for branch in branches {
            let mut truths = self.truths(&branch.condition, &deciding.open_rows())?.into_iter();
            let taken: Vec<usize> = deciding.open.extract_if(.., |_| truths.next() == Some(Some(true))).collect();
            scatter(self.values(&branch.result, &deciding.rows_at(&taken))?, &taken, &mut deciding.values);
        }
        scatter(self.values(otherwise, &deciding.open_rows())?, &deciding.open, &mut deciding.values);
        Ok(deciding.values)
    }

    fn coalesce(&self, choices: &'a [Node], rows: &[u32]) -> Result<Vec<Value<'a>>> {
        let mut deciding = Deciding::new(rows, Value::Null);
        for choice in choices {
            scatter(self.values(choice, &deciding.open_rows())?, &deciding.open, &mut deciding.values);
            deciding.open.retain(|&position| deciding.values[position].is_null());
        }
        Ok(deciding.values)
    }

    fn call(&self, call: Call, reading: &Reading, arguments: &'a [Node], rows: &[u32]) -> Result<Vec<Value<'a>>> {
        let columns = arguments.iter().map(|argument| self.written(argument, rows)).collect::<Result<_>>()?;
        let lines = rows.iter().map(|&row| self.batch.lines[row as usize]).collect();
        let answer = self.calls.expect("a scope without lookups compiles no call");
        let cells = reading.cells(&answer(call, Batch::new(columns, lines))?)?;
        self.each(rows, |at| read(reading, cells.get(at)).map(Value::into_owned))
    }
}
