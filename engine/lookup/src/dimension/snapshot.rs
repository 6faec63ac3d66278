//! What is known of a source that is a full snapshot: its keys, and when it was taken.

use lookaside_store::sort::Merge;

use super::Columns;
use super::rows::{Intent, Rows};
use super::sorted::Sorted;
use crate::Result;
use crate::batch::{Batch, Column};
use crate::flow::Context;

/// The latest time among a snapshot's rows.
#[derive(Default)]
pub struct SnapshotTime {
    /// Empty until a row has come.
    pub encoded: Vec<u8>,
    /// As the end of a version.
    pub cell: Option<Vec<u8>>,
    /// Whether the rows have times of their own, so that the snapshot may have been taken at any time since.
    varies: bool,
    /// That of the latest snapshot before this run, if there was one.
    pub latest_before: Vec<u8>,
}

impl SnapshotTime {
    pub fn observe(&mut self, columns: &Columns, rows: &Rows) {
        let Some(timeline) = &columns.timeline else { return };
        for row in (0..rows.intents.len()).filter(|&row| rows.intents[row] != Intent::Nothing) {
            let time = rows.times.get(row);
            self.varies |= !self.encoded.is_empty() && time != self.encoded;
            if time > &self.encoded[..] {
                self.encoded = time.to_vec();
                self.cell = rows.incoming[timeline.end.column].get(row).map(<[u8]>::to_vec);
            }
        }
    }

    /// A constant gives the time even of a snapshot with no rows.
    pub fn settle(&mut self, columns: &Columns, context: &Context) -> Result<()> {
        let Some(timeline) = columns.timeline.as_ref().filter(|own| self.encoded.is_empty() && own.is_constant())
        else {
            return Ok(());
        };
        let time = timeline.effective.column(&Batch::numbered(Vec::new(), 1, 1), &context.origin, None)?;
        if let Some(way) = &columns.rules[timeline.end.column].way {
            let cells = way.apply(&time)?.cells;
            self.cell = cells.get(0).map(<[u8]>::to_vec);
            self.encoded = timeline.end.encode_column(&Column::Cells(cells))?.values.get(0).to_vec();
        }
        Ok(())
    }

    /// Whether a later snapshot has been loaded already.
    pub fn is_superseded(&self) -> bool {
        !self.varies && !self.encoded.is_empty() && self.encoded < self.latest_before
    }

    /// That of the latest snapshot, once this run has committed.
    pub fn latest(&self) -> &[u8] {
        self.encoded.as_slice().max(&self.latest_before)
    }
}

/// What a snapshot says of a key.
#[derive(Clone, Copy, PartialEq)]
pub enum Sighting {
    Present,
    /// The key has been deleted, and its row has a time from before that.
    BeforeItsDelete,
    Deleted,
}

impl Sighting {
    const ALL: [Self; 3] = [Self::Present, Self::BeforeItsDelete, Self::Deleted];

    pub fn record(self, key: &[u8], seen: &mut Sorted) -> Result<()> {
        seen.push(key, &[self as u8])
    }
}

/// The snapshot's keys, in order.
pub struct Seen {
    records: Merge,
    /// The last that was found.
    key: Vec<u8>,
    sighting: Option<Sighting>,
}

impl Seen {
    pub fn new(sorted: &mut Sorted) -> Result<Self> {
        let mut records = sorted.read()?;
        records.next_record()?;
        Ok(Self { records, key: Vec::new(), sighting: None })
    }

    /// The store's keys must be asked about in order. Each starts with the key of its row.
    pub fn of(&mut self, store_key: &[u8]) -> Result<Option<Sighting>> {
        self.sighting.take_if(|_| !store_key.starts_with(&self.key));
        while let Some(record) = self.records.current().filter(|record| record.key <= store_key) {
            let own = Sighting::ALL[usize::from(record.value[0])];
            // Every row is first recorded as present. Of anything more that is said of a key, the last counts.
            if store_key.starts_with(record.key) && (own != Sighting::Present || self.sighting.is_none()) {
                record.key.clone_into(&mut self.key);
                self.sighting = Some(own);
            }
            self.records.next_record()?;
        }
        Ok(self.sighting)
    }
}
