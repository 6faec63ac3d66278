//! A database's columns, and the way of values into them.

use std::any::Any;
use std::sync::Arc;

use arrow_array::timezone::Tz;
use parking_lot::Mutex;

use super::Connection;
use crate::Result;
use crate::batch::{Cells, Column};
use crate::convert::Converted;
use crate::types::Field;
use crate::value::Value;

/// What a column can hold, in its own database's terms.
pub(super) trait Storage: Any + Send + Sync {
    /// Cells as the column would give them back, as far as the engine can tell.
    fn convert(&self, storing: &Storing, column: &Column) -> Result<Converted>;

    /// Whether only the database can say how a value will read back.
    fn is_opaque(&self) -> bool {
        false
    }

    /// Whether a predicate on the column is sure to find every row with a key.
    fn can_seek(&self) -> bool;

    /// A key or a bound as the database reads it, or `None` if no value of the column can equal it.
    fn key_text(&self, key: Value, is_bound: bool) -> Option<String>;

    /// Whether a column that is read as text stores numbers as such, however a user's text spells them.
    fn holds_plain_numbers(&self) -> bool {
        false
    }

    /// Whether it is declared for one character, where the database would not refuse more.
    fn is_meant_for_one_character(&self) -> bool {
        false
    }

    /// Rewrites cells that were fetched, where other programs would not read the database's own spelling.
    fn respell(&self, cells: Cells) -> Cells {
        cells
    }
}

#[derive(Clone)]
pub struct DbColumn {
    pub field: Field,
    pub(super) storage: Arc<dyn Storage>,
}

impl DbColumn {
    pub fn holds_plain_numbers(&self) -> bool {
        self.storage.holds_plain_numbers()
    }

    pub fn is_meant_for_one_character(&self) -> bool {
        self.storage.is_meant_for_one_character()
    }

    pub(super) fn own_storage<S: Storage>(&self) -> &S {
        (&*self.storage as &dyn Any).downcast_ref().expect("a connection is given only its own columns")
    }
}

/// The way of one column's values into a column of a database.
#[derive(Clone)]
pub struct Storing {
    pub from: Field,
    pub to: DbColumn,
    /// That of timestamps without an offset.
    pub zone: Option<Tz>,
}

impl Storing {
    /// Cells as the column would give them back, or equal to those, which are what [`Connection::insert`] takes.
    /// The connection is used only for a type that the engine does not know.
    pub fn apply(&self, column: &Column, connection: &Mutex<Box<dyn Connection>>) -> Result<Converted> {
        let converted = self.to.storage.convert(self, column)?;
        if self.to.storage.is_opaque() { connection.lock().as_stored(self, converted) } else { Ok(converted) }
    }
}
