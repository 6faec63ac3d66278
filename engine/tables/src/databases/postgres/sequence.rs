//! The sequence behind a serial or identity column. It only ever moves forward, and as far as the role's grants allow.

use super::Postgres;
use crate::Result;
use crate::databases::{Sequence, literal};
use crate::error::failed;

/// Without the right to set a sequence, it is advanced a number at a time.
const MOST_STEPS: i64 = 100_000_000;

impl Postgres {
    fn may(&mut self, privilege: &str, sequence: &str) -> Result<bool> {
        Ok(self
            .cell(&format!("SELECT 1 WHERE has_sequence_privilege({}, '{privilege}')", literal(sequence)))?
            .is_some())
    }

    fn number(&mut self, query: &str) -> Result<Option<i64>> {
        Ok(self.cell(query)?.and_then(|text| text.parse().ok()))
    }

    /// `None` if the role may not look at it.
    fn highest_given(&mut self, name: &str) -> Result<Option<i64>> {
        if self.may("SELECT", name)? {
            return self.number(&format!("SELECT last_value - (NOT is_called)::int FROM {name}"));
        }
        if !self.may("USAGE", name)? {
            return Ok(None);
        }
        // Until it is used, only using it shows where it starts. That number is then this run's first.
        self.number(&format!("SELECT coalesce(pg_sequence_last_value({0}), nextval({0}) - 1)", literal(name)))
    }

    pub(super) fn sequence_of(&mut self, table: &str, column: &str) -> Result<Option<Sequence>> {
        let (table, column) = (literal(table), literal(column));
        let in_default = format!(
            "SELECT p.refobjid FROM pg_attribute a JOIN pg_attrdef d ON (d.adrelid, d.adnum) = (a.attrelid, a.attnum) \
             JOIN pg_depend p ON (p.classid, p.objid) = ('pg_attrdef'::regclass, d.oid) \
             WHERE a.attrelid = to_regclass({table}) AND a.attname = {column}"
        );
        let found = self.cell(&format!(
            "SELECT seqrelid::regclass FROM pg_sequence WHERE seqincrement > 0 \
             AND (seqrelid = to_regclass(pg_get_serial_sequence({table}, {column})) OR seqrelid IN ({in_default}))"
        ))?;
        let Some(name) = found else { return Ok(None) };
        Ok(Some(Sequence { highest: self.highest_given(&name)?.unwrap_or(0), name }))
    }

    pub(super) fn advance_sequence(&mut self, sequence: &Sequence, highest: i64) -> Result<()> {
        let (name, text, database) = (&sequence.name, literal(&sequence.name), self.name.clone());
        let needs = |privileges: &str| {
            failed!(
                Database,
                "the sequence {name} in {database} must be moved past the new keys, or a later INSERT would repeat one; \
                 GRANT {privileges} ON SEQUENCE {name} to this role"
            )
        };
        let current = self.highest_given(name)?.ok_or_else(|| needs("USAGE, SELECT"))?;
        if current >= highest {
            return Ok(());
        }
        if self.may("UPDATE", name)? {
            return self.cell(&format!("SELECT setval({text}, {highest})")).map(drop);
        }
        if !self.may("USAGE", name)? || highest.saturating_sub(current) > MOST_STEPS {
            return Err(needs("USAGE, UPDATE"));
        }
        let step = format!("(SELECT seqincrement FROM pg_sequence WHERE seqrelid = to_regclass({text}))");
        self.cell(&format!("SELECT max(nextval({text})) FROM generate_series({current}::int8 + 1, {highest}, {step})"))
            .map(drop)
    }
}
