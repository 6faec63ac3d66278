//! Where each declared type of the stream's columns is checked.
//!
//! A column is checked as soon as it has its type, with three exceptions. One that a lookup compares is left to that
//! lookup, whose `when` and `on-bad-row` then apply. And one that a later step replaces is checked in its new values.
//! A filter that does not read a column comes before its check.

use crate::convert::Checks;
use crate::types::Field;

struct Declaration {
    /// The step on whose entry it is checked.
    step: usize,
    column: usize,
    field: Field,
}

#[derive(Default)]
pub struct Declarations {
    /// Those that a later step may still take over.
    open: Vec<Declaration>,
    settled: Vec<Declaration>,
    /// The types that single steps gave. Later steps do not see them, and the output does.
    for_output: Vec<(usize, Field)>,
}

impl Declarations {
    pub fn check(&mut self, step: usize, column: usize, field: &Field) {
        if field.needs_checking() {
            self.open.push(Declaration { step, column, field: field.clone() });
        }
    }

    pub fn declared_by_step(&mut self, step: usize, column: usize, field: &Field) {
        self.check(step, column, field);
        self.for_output.push((column, field.clone()));
    }

    /// A lookup reads the column as this field. Its own type takes the place of any other.
    pub fn compared(&mut self, column: usize, field: &Field) {
        self.open.retain(|open| open.column != column || field.declared.is_none());
    }

    /// `step` is a filter that reads these columns.
    pub fn filtered(&mut self, step: usize, read: &[usize]) {
        for open in self.open.iter_mut().filter(|open| open.step == step && !read.contains(&open.column)) {
            open.step += 1;
        }
    }

    /// An upsert keeps every column as it now is, so none can be left to a later step.
    pub fn stored(&mut self) {
        self.settled.append(&mut self.open);
    }

    /// A step before `step` has added the column, or replaced it.
    pub fn computed(&mut self, step: usize, column: usize, field: &Field) {
        self.open.retain(|open| open.column != column);
        self.for_output.retain(|(own, _)| *own != column);
        self.check(step, column, field);
    }

    pub fn type_output(&self, output: &mut [Field]) {
        for (column, field) in &self.for_output {
            output[*column].declared.clone_from(&field.declared);
        }
    }

    /// The checks for each step, and then for the output.
    pub fn checks(self, steps: usize) -> Vec<Checks> {
        let mut checks = vec![Checks::default(); steps + 1];
        for Declaration { step, column, field } in self.settled.into_iter().chain(self.open) {
            checks[step].push(column, &field);
        }
        checks
    }
}
