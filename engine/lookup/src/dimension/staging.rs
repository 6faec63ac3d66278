//! Getting a run's changes into its target: they gather in temporary tables, and each of those takes one statement.

use std::collections::BTreeMap;

use super::changes::{RowChange, Write};
use super::columns::{Columns, places_in};
use crate::Result;
use crate::batch::{Batch, CellsBuilder, row};
use crate::databases::{Connection, DatabaseTable, DbColumn, Transaction, identifier, name_list};
use crate::error::failed;
use crate::flow::Context;

/// The start that a version has in the target.
const OLD_START: &str = "lookaside_start";
/// An insert's place among all, and whether its key is new.
const SERIAL: &str = "lookaside_serial";
const IS_NEW: &str = "lookaside_is_new";

/// The table's columns that the upsert writes, and what it does with each. Places are those in the cache.
struct Roles {
    all: Vec<DbColumn>,
    key: Vec<usize>,
    /// Those by which a row is found, with its start as it was.
    identity: Vec<usize>,
    start: Option<usize>,
    /// Those that a [`Write::Close`] sets, and those that an update does.
    closed: Vec<usize>,
    updated: Vec<usize>,
    has_sequence: bool,
    is_keyed_by_sequence: bool,
}

impl Roles {
    fn new(columns: &Columns, table: &DatabaseTable, is_keyed_by_sequence: bool) -> Result<Self> {
        let places = places_in(table, &columns.layout.fields)?;
        let mut all: Vec<_> = places.iter().map(|&place| table.columns[place].clone()).collect();
        if let Some(sequence) = columns.sequence {
            all[sequence].field = columns.layout.fields[sequence].clone();
        }
        let timeline = columns.timeline.as_ref();
        let start = timeline.map(|timeline| timeline.start.column);
        let closed: Vec<_> = timeline
            .map(|timeline| timeline.end.column)
            .into_iter()
            .chain(columns.flags().map(|flag| flag.column))
            .collect();
        // The start is in an index, which setting it to the same value would rewrite.
        let moved = start.filter(|_| columns.inferred_flag.is_some());
        let key: Vec<_> = columns.keys.iter().map(|operand| operand.column).collect();
        Ok(Self {
            all,
            identity: if is_keyed_by_sequence { Vec::from_iter(columns.sequence) } else { key.clone() },
            key,
            start: start.filter(|_| !is_keyed_by_sequence),
            is_keyed_by_sequence,
            updated: columns.values.iter().chain(&closed).copied().chain(moved).collect(),
            closed,
            has_sequence: columns.sequence.is_some(),
        })
    }

    fn name(&self, column: usize) -> String {
        identifier(&self.all[column].field.name)
    }

    /// Those that such a write sets.
    fn written(&self, write: Write) -> &[usize] {
        match write {
            Write::Close => &self.closed,
            Write::Update => &self.updated,
            Write::Delete | Write::NewKey | Write::NewVersion => &[],
        }
    }
}

/// The changes that one statement makes.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
struct Group {
    write: Write,
    /// Which of the key's columns, and the start, are null. An index serves `IS NULL` and `=`, but not their union.
    nulls: Vec<bool>,
}

struct Staged {
    table: String,
    columns: Vec<DbColumn>,
    /// The cache's columns that it starts with.
    cached: Vec<usize>,
    cells: CellsBuilder,
    lines: Vec<u64>,
    rows: u64,
}

pub struct Staging<'a> {
    table: &'a DatabaseTable,
    transaction: &'a Transaction,
    context: &'a Context<'a>,
    roles: Roles,
    groups: BTreeMap<Group, Staged>,
    /// That of the latest change.
    group: Group,
    waiting_bytes: usize,
    has_new_keys: bool,
}

impl<'a> Staging<'a> {
    pub fn new(
        columns: &Columns,
        table: &'a DatabaseTable,
        transaction: &'a Transaction,
        is_keyed_by_sequence: bool,
        context: &'a Context<'a>,
    ) -> Result<Self> {
        Ok(Self {
            table,
            transaction,
            context,
            roles: Roles::new(columns, table, is_keyed_by_sequence)?,
            groups: BTreeMap::new(),
            group: Group { write: Write::Delete, nulls: Vec::new() },
            waiting_bytes: 0,
            has_new_keys: false,
        })
    }

    pub fn push(&mut self, change: RowChange, serial: u64) -> Result<()> {
        let cells: Vec<_> = row::cells(change.row).collect();
        let is_insert = change.write.is_insert();
        // One statement makes all the inserts, so that they keep their order.
        self.group.write = if is_insert { Write::NewKey } else { change.write };
        self.group.nulls.clear();
        if !is_insert {
            self.group.nulls.extend(self.roles.identity.iter().map(|&column| cells[column].is_none()));
            self.group.nulls.extend(self.roles.start.map(|_| change.old_start.is_none()));
        }
        if !self.groups.contains_key(&self.group) {
            self.groups.insert(self.group.clone(), self.create(self.group.write)?);
        }
        let staged = self.groups.get_mut(&self.group).expect("just added");
        let bytes_before = staged.cells.memory_bytes();
        staged.cached.iter().for_each(|&column| staged.cells.push(cells[column]));
        if is_insert {
            self.has_new_keys |= change.write == Write::NewKey;
            staged.cells.push(Some(itoa::Buffer::new().format(serial).as_bytes()));
            staged.cells.push(Some(if change.write == Write::NewKey { b"1" } else { b"0" }));
        } else if self.roles.start.is_some() {
            staged.cells.push(change.old_start);
        }
        staged.lines.push(change.line);
        self.waiting_bytes += staged.cells.memory_bytes() - bytes_before;
        if self.waiting_bytes >= self.context.budget.portion.bytes { self.flush() } else { Ok(()) }
    }

    fn create(&self, write: Write) -> Result<Staged> {
        let roles = &self.roles;
        let cached = if write.is_insert() {
            Vec::from_iter(0..roles.all.len())
        } else {
            [&roles.identity, roles.written(write)].concat()
        };
        let mut columns: Vec<_> = cached.iter().map(|&column| roles.all[column].clone()).collect();
        let mut selected = name_list(&columns);
        if write.is_insert() {
            selected += &format!(", CAST(0 AS bigint) AS {SERIAL}, CAST(0 AS integer) AS {IS_NEW}");
        } else if let Some(start) = roles.start {
            selected += &format!(", {} AS {OLD_START}", roles.name(start));
            let mut column = roles.all[start].clone();
            column.field.name = OLD_START.into();
            columns.push(column);
        }
        let (table, mut connection) = (self.transaction.temporary_name(), self.table.connection.lock());
        connection.create_temporary(&table, &format!("SELECT {selected} FROM {} LIMIT 0", self.table.from))?;
        if write.is_insert() {
            columns.extend(connection.describe(&table, &[])?.drain(cached.len()..));
        }
        Ok(Staged { table, columns, cached, cells: CellsBuilder::default(), lines: Vec::new(), rows: 0 })
    }

    fn flush(&mut self) -> Result<()> {
        self.context.check_cancelled()?;
        for staged in self.groups.values_mut().filter(|staged| !staged.lines.is_empty()) {
            let columns = std::mem::take(&mut staged.cells).finish_columns(staged.columns.len());
            let batch = Batch::new(columns, std::mem::take(&mut staged.lines));
            staged.rows += batch.len() as u64;
            self.table.connection.lock().insert(&staged.table, &staged.columns, &batch, &self.context.origin)?;
        }
        self.waiting_bytes = 0;
        Ok(())
    }

    pub fn apply(mut self) -> Result<()> {
        self.flush()?;
        let connection = &mut **self.table.connection.lock();
        for (group, staged) in &self.groups {
            self.context.check_cancelled()?;
            connection.analyze(&staged.table)?;
            if group.write.is_insert() {
                self.insert(staged, connection)?;
            } else {
                self.change(group, staged, connection)?;
            }
        }
        Ok(())
    }

    /// Updates or deletes rows, of which each staged one must name just one.
    fn change(&self, group: &Group, staged: &Staged, connection: &mut dyn Connection) -> Result<()> {
        let DatabaseTable { from: table, name, dialect, .. } = self.table;
        let roles = &self.roles;
        let key = roles.identity.iter().map(|&column| (roles.name(column), roles.name(column)));
        let identity = key.chain(roles.start.map(|start| (roles.name(start), OLD_START.into())));
        let (mut tests, mut own_names, mut staged_names) = (Vec::new(), Vec::new(), Vec::new());
        for ((own, staged), &is_null) in identity.zip(&group.nulls) {
            if is_null {
                tests.push(format!("t.{own} IS NULL"));
            } else {
                own_names.push(format!("t.{own}"));
                staged_names.push(format!("c.{staged}"));
            }
        }
        let (what, statement) = if group.write == Write::Delete {
            if !own_names.is_empty() {
                let [own, given] = [own_names, staged_names].map(|names| names.join(", "));
                tests.push(format!("({own}) IN (SELECT {given} FROM {} AS c)", staged.table));
            }
            ("deletes", format!("DELETE FROM {table} AS t"))
        } else {
            tests.extend(own_names.iter().zip(&staged_names).map(|(own, given)| format!("{own} = {given}")));
            let assignment = |&column: &usize| format!("{0} = c.{0}", roles.name(column));
            let assignments = Vec::from_iter(roles.written(group.write).iter().map(assignment)).join(", ");
            let strictly = dialect.strict_conflicts();
            ("updates", format!("UPDATE {strictly}{table} AS t SET {assignments} FROM {} AS c", staged.table))
        };
        let changed = connection.execute(&format!("{statement} WHERE {}", tests.join(" AND ")))?;
        if changed != staged.rows {
            return Err(failed!(
                Database,
                "{} {what} would change {changed} rows of {name}: it takes keys to be equal that this run does not; \
                 try --ignore-case or --trim",
                staged.rows
            ));
        }
        Ok(())
    }

    fn insert(&self, staged: &Staged, connection: &mut (dyn Connection + 'static)) -> Result<()> {
        let DatabaseTable { from: table, name, dialect, .. } = self.table;
        let has_same_key = self.roles.key.iter().map(|&column| format!("t.{0} = c.{0}", self.roles.name(column)));
        let has_same_key = Vec::from_iter(has_same_key).join(" AND ");
        // Under a LIMIT, a planner that expects an early match would compare every pair of rows.
        let clashes = format!("{} AS c JOIN {table} AS t ON {has_same_key} WHERE c.{IS_NEW} = 1", staged.table);
        if self.has_new_keys && connection.count(&clashes)? > 0 {
            return Err(failed!(
                Database,
                "a new key equals one that {name} has, once its column's collation is applied; try --ignore-case or --trim"
            ));
        }
        let names = name_list(&self.roles.all);
        let overriding = if self.roles.has_sequence { dialect.own_generated_values() } else { "" };
        // Where the surrogate keys give the rows their order, adding them as they were staged walks the key's index once.
        let is_small_addition = self.table.rows.is_some_and(|rows| rows > 2 * staged.rows);
        let order = if self.roles.is_keyed_by_sequence && is_small_addition {
            String::new()
        } else {
            format!("ORDER BY {SERIAL}")
        };
        let inserted = connection.execute(&format!(
            "INSERT {}INTO {table} ({names}) {overriding}SELECT {names} FROM {} {order}",
            dialect.strict_conflicts(),
            staged.table
        ))?;
        if inserted != staged.rows {
            return Err(failed!(
                Database,
                "{name} took {inserted} of {} new rows; a trigger or a conflict clause dropped the rest",
                staged.rows
            ));
        }
        Ok(())
    }
}
