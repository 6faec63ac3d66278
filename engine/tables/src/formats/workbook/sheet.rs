//! A sheet's cells that have a value, row by row.

use std::ops::Range;

use super::cell::Sort;
use crate::types::MOST_COLUMNS;

pub struct Cell {
    /// Where its text ends, and that of the next starts.
    end: u32,
    pub column: u16,
    pub sort: Sort,
}

pub struct Row {
    /// From zero.
    pub number: u32,
    pub cells: Range<u32>,
    /// Where the text of its first cell starts. Those of its cells count from here.
    start: usize,
}

#[derive(Default)]
pub struct Sheet {
    pub rows: Vec<Row>,
    cells: Vec<Cell>,
    text: Vec<u8>,
}

impl Sheet {
    /// `write` appends the value, and gives its sort. Without any text there is no cell.
    pub fn push(&mut self, (number, column): (u32, u32), write: impl FnOnce(&mut Vec<u8>) -> Sort) {
        let start = self.text.len();
        let sort = write(&mut self.text);
        if self.text.len() == start {
            return;
        }
        if self.rows.last().is_none_or(|row| row.number != number) {
            let first = self.cells.len() as u32;
            self.rows.push(Row { number, cells: first..first, start });
        }
        let row = self.rows.last_mut().expect("one was just added");
        row.cells.end += 1;
        let column = column.min(MOST_COLUMNS as u32 - 1) as u16;
        self.cells.push(Cell { end: (self.text.len() - row.start) as u32, column, sort });
    }

    pub fn finished(mut self) -> Self {
        self.rows.shrink_to_fit();
        self.cells.shrink_to_fit();
        self.text.shrink_to_fit();
        self
    }

    pub fn memory_bytes(&self) -> usize {
        size_of_val(&self.rows[..]) + size_of_val(&self.cells[..]) + self.text.len()
    }

    pub fn cells_of<'a>(&'a self, row: &'a Row) -> impl Iterator<Item = (&'a Cell, &'a [u8])> {
        let mut start = 0;
        self.cells[row.cells.start as usize..row.cells.end as usize].iter().map(move |cell| {
            let own = std::mem::replace(&mut start, cell.end as usize)..cell.end as usize;
            (cell, &self.text[row.start..][own])
        })
    }
}
