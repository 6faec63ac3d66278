//! Choosing among the rows on either side of a value, for `near` and `within`.
//!
//! Each stored row has a *rank*: its value, or its block. The best rank is found first, and the rows that have it are
//! then subject to the lookup's policy as any matches are.

use std::borrow::Cow;

use lookaside_store::bytes::Records;
use lookaside_store::probe::{Found, Index, Probes, Scan, Span};

use super::ask::Asked;
use super::conditions::{Conditions, Role};
use crate::Result;
use crate::batch::row;
use crate::key::{Distance, NULL_FIRST, make_successor};

/// The first row of a span that passes the checks.
pub struct Closest<'a> {
    pub stored: Cow<'a, [u8]>,
    /// Whether it is known that no other row has its rank.
    pub is_alone: bool,
}

/// What the store has said of a batch's probes.
#[derive(Clone, Copy)]
pub struct Neighbours<'a> {
    pub below: &'a Found,
    /// For `near`.
    pub above: Option<&'a Found>,
}

pub struct Ranking<'a> {
    pub conditions: &'a Conditions,
    pub asked: &'a Asked,
    pub store: &'a dyn Index,
    /// Where a stored row has its rank.
    pub place: usize,
}

impl Ranking<'_> {
    /// A probe asks for the best row, and for the next, which shows whether the best has an equal.
    pub const ROWS_ASKED: usize = 2;

    fn rank<'r>(&self, stored: &'r [u8]) -> &'r [u8] {
        row::cells(stored).nth(self.place).flatten().unwrap_or_default()
    }

    pub fn closest<'f>(&self, row: usize, probe: usize, found: Neighbours<'f>) -> Result<Option<Closest<'f>>> {
        let below = self.first(row, probe, &self.asked.probes, found.below)?;
        let Some(found_above) = found.above else { return Ok(below) };
        let (below, above) = match (below, self.first(row, probe, &self.asked.above, found_above)?) {
            (Some(below), Some(above)) => (below, above),
            (below, above) => return Ok(below.or(above)),
        };
        let near = self.conditions.tests.len() - 1;
        let (encoding, value) = (self.conditions.tests[near].lookup.encoding, self.asked.values[near].values.get(row));
        let is_above = Distance::is_closer_above(encoding, self.rank(&below.stored), value, self.rank(&above.stored));
        Ok(Some(if is_above { above } else { below }))
    }

    #[inline]
    fn first<'f>(&self, row: usize, probe: usize, probes: &Probes, found: &'f Found) -> Result<Option<Closest<'f>>> {
        let passes = |stored: &&[u8]| self.conditions.passes_checks(self.asked, row, stored);
        if let Some(mut rows) = found.rows(probe) {
            let Some(first) = rows.next() else { return Ok(None) };
            if passes(&first) {
                let is_alone = rows.next().is_none_or(|second| self.rank(second) != self.rank(first));
                return Ok(Some(Closest { stored: first.into(), is_alone }));
            }
        }
        self.first_by_scan(row, probes.span(probe))
    }

    #[cold]
    fn first_by_scan(&self, row: usize, span: Span) -> Result<Option<Closest<'static>>> {
        let passes = |stored: &&[u8]| self.conditions.passes_checks(self.asked, row, stored);
        let (mut scan, mut rows) = (Scan::new(span), Records::default());
        loop {
            self.store.scan(&mut scan, &mut rows, 1024)?;
            let first = rows.iter().find(passes);
            if first.is_some() || rows.is_empty() {
                return Ok(first.map(|first| Closest { stored: first.to_vec().into(), is_alone: false }));
            }
        }
    }

    /// The span of all the rows that have the rank of `stored`.
    pub fn equals(&self, row: usize, stored: &[u8], reverse: bool) -> Span {
        let mut low = Vec::new();
        let tests = self.conditions.tests.iter().zip(&self.asked.values);
        for (_, encoded) in tests.take_while(|(test, _)| test.role == Role::Equality) {
            let value = encoded.values.get(row);
            low.extend_from_slice(if value.is_empty() { &[NULL_FIRST] } else { value });
        }
        low.extend_from_slice(self.rank(stored));
        let mut high = low.clone();
        make_successor(&mut high, 0);
        Span { low, high, reach: 0, reverse }
    }
}
