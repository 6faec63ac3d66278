//! A run's writes to the cache, folded into one statement's worth for each row of the target.

use super::sorted::Sorted;
use crate::Result;
use crate::batch::row;

/// In the order in which a target is given them, so that no unique index is broken on the way.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Write {
    Delete,
    /// An update of nothing but the flags and the end of a version.
    Close,
    Update,
    /// An insert for a key that the target does not have.
    NewKey,
    NewVersion,
}

impl Write {
    const ALL: [Self; 5] = [Self::Delete, Self::Close, Self::Update, Self::NewKey, Self::NewVersion];

    pub fn is_insert(self) -> bool {
        self >= Self::NewKey
    }
}

#[derive(Clone, Copy)]
pub struct RowChange<'a> {
    pub write: Write,
    /// As it now is, or as it was before a delete.
    pub row: &'a [u8],
    /// The cell of the version's start, as it was.
    pub old_start: Option<&'a [u8]>,
    /// That of the source row which caused it.
    pub line: u64,
}

impl<'a> RowChange<'a> {
    fn encode(&self, out: &mut Vec<u8>) {
        out.push(self.write as u8);
        out.extend_from_slice(&self.line.to_le_bytes());
        row::put(out, self.old_start);
        out.extend_from_slice(self.row);
    }

    fn decode(bytes: &'a [u8]) -> Self {
        let (line, cells) = bytes[1..].split_first_chunk().expect("written by encode");
        let old_start = row::cells(cells).next().flatten();
        let row_at = row::spans(cells, 0).next().map_or(0, |[_, end]| end as usize).max(1);
        Self { write: Write::ALL[bytes[0] as usize], row: &cells[row_at..], old_start, line: u64::from_le_bytes(*line) }
    }
}

/// What the writes to one row have come to so far.
#[derive(Default)]
struct Folded {
    write: Option<Write>,
    /// That of the first write, which gives inserts their order.
    serial: u64,
    first: Vec<u8>,
    /// Empty if there has been only one.
    last: Vec<u8>,
}

/// Takes a change, and its place among all.
type TakeChange<'a> = &'a mut dyn FnMut(RowChange, u64) -> Result<()>;

impl Folded {
    fn add(&mut self, record: &[u8], serial: u64, take: TakeChange) -> Result<()> {
        let change = RowChange::decode(record);
        match (self.write, change.write) {
            (earlier, Write::Delete) => {
                self.write = None;
                if !earlier.is_some_and(Write::is_insert) {
                    take(change, serial)?;
                }
            }
            (None, write) => {
                self.write = Some(write);
                self.serial = serial;
                record.clone_into(&mut self.first);
                self.last.clear();
            }
            (Some(earlier), write) => {
                self.write = Some(earlier.max(write));
                record.clone_into(&mut self.last);
            }
        }
        Ok(())
    }

    fn flush(&mut self, take: TakeChange) -> Result<()> {
        let Some(write) = self.write.take() else { return Ok(()) };
        let first = RowChange::decode(&self.first);
        let last = if self.last.is_empty() { first } else { RowChange::decode(&self.last) };
        take(RowChange { write, old_start: first.old_start, ..last }, self.serial)
    }
}

pub struct ChangeLog {
    pub records: Sorted,
    pub by_sequence: Option<BySequence>,
    identity: Vec<u8>,
    record: Vec<u8>,
}

/// For a target that is in the order of its surrogate keys, and whose old rows are therefore best changed in that order.
#[derive(Clone, Copy)]
pub struct BySequence {
    pub column: usize,
    /// Every row above this is new.
    pub highest_before_run: i64,
}

impl BySequence {
    fn of_old_row(self, stored: &[u8]) -> Option<i64> {
        let number = str::from_utf8(row::cells(stored).nth(self.column)??).ok()?.parse().ok()?;
        (number <= self.highest_before_run).then_some(number)
    }
}

impl ChangeLog {
    pub fn new(records: Sorted) -> Self {
        Self { records, by_sequence: None, identity: Vec::new(), record: Vec::new() }
    }

    /// `identity` is the same for every write to one row, and sorts as the target's key does.
    pub fn push(&mut self, identity: &[u8], change: RowChange) -> Result<()> {
        self.record.clear();
        change.encode(&mut self.record);
        self.identity.clear();
        let number = self.by_sequence.and_then(|own| own.of_old_row(change.row));
        self.identity.push(u8::from(number.is_none()));
        match number {
            Some(number) => self.identity.extend_from_slice(&number.to_be_bytes()),
            None => self.identity.extend_from_slice(identity),
        }
        self.records.push(&self.identity, &self.record)
    }

    /// Gives at most a delete and one other change for each row.
    pub fn fold(&mut self, take: TakeChange) -> Result<()> {
        let mut records = self.records.read()?;
        let (mut identity, mut folded) = (Vec::new(), Folded::default());
        while let Some(record) = records.next_record()? {
            if record.key != identity {
                folded.flush(take)?;
                record.key.clone_into(&mut identity);
            }
            folded.add(record.value, record.batch, take)?;
        }
        folded.flush(take)
    }
}
