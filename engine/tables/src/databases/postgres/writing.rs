//! Getting cells into a table.

use std::io::Write;

use postgres::error::SqlState;

use super::{Postgres, checked, copy, storage};
use crate::Result;
use crate::batch::{BadRow, Batch, Cells};
use crate::convert::Converted;
use crate::databases::{DbColumn, Storing, literal, name_list};
use crate::error::shown;
use crate::origin::Origin;

fn texts(cells: &Cells) -> Vec<Option<String>> {
    cells.iter().map(|cell| cell.map(|cell| String::from_utf8_lossy(cell).into_owned())).collect()
}

/// Whether the server objects to a value, rather than to the statement.
fn is_about_data(error: &postgres::Error) -> bool {
    error.code().is_some_and(|code| code.code().starts_with("22") || *code == SqlState::SYNTAX_ERROR)
}

/// The row that COPY had reached. The words around the number depend on the server's language.
fn copied_row(error: &postgres::Error) -> Option<usize> {
    let place = error.as_db_error()?.where_()?.lines().find(|line| line.starts_with("COPY "))?;
    let (_, rest) = place.split_once(", ")?;
    rest.split(|c: char| !c.is_ascii_digit()).find(|digits| !digits.is_empty())?.parse::<usize>().ok()?.checked_sub(1)
}

impl Postgres {
    pub(super) fn insert_rows(
        &mut self,
        table: &str,
        columns: &[DbColumn],
        batch: &Batch,
        origin: &Origin,
    ) -> Result<()> {
        let (names, cells) = (name_list(columns), batch.cells()?);
        if !self.takes_copy(table)? {
            return self.insert_from_arrays(table, columns, &cells);
        }
        let mut writer = checked(self.client.copy_in(&format!("COPY {table} ({names}) FROM STDIN")), &self.name)?;
        checked(writer.write_all(&copy::text(&cells, batch.len())), &self.name)?;
        let outcome = writer.finish();
        let line = outcome.as_ref().err().and_then(copied_row).and_then(|row| batch.lines.get(row));
        checked(outcome, &self.name).map(drop).map_err(|error| match line {
            Some(&line) => error.at(origin.at(line)),
            None => error,
        })
    }

    /// COPY refuses a view, and a table under row-level security.
    fn takes_copy(&mut self, table: &str) -> Result<bool> {
        if !self.takes_copy.contains_key(table) {
            let test = "relkind = 'v' OR row_security_active(oid)";
            let refuses =
                self.cell(&format!("SELECT 1 FROM pg_class WHERE oid = to_regclass({}) AND ({test})", literal(table)))?;
            self.takes_copy.insert(table.into(), refuses.is_none());
        }
        Ok(self.takes_copy[table])
    }

    /// Like COPY, it gives an identity column the value that it is given.
    fn insert_from_arrays(&mut self, table: &str, columns: &[DbColumn], cells: &[Cells]) -> Result<()> {
        let each = |part: &dyn Fn(usize) -> String| Vec::from_iter((1..=columns.len()).map(part)).join(", ");
        let statement = format!(
            "INSERT INTO {table} ({}) OVERRIDING SYSTEM VALUE SELECT {} FROM unnest({}) AS given ({})",
            name_list(columns),
            each(&|number| format!("CAST(c{number} AS {})", storage(&columns[number - 1]).plain_type)),
            each(&|number| format!("${number}::text[]")),
            each(&|number| format!("c{number}")),
        );
        let statement = self.prepared(&statement)?;
        let arrays: Vec<_> = cells.iter().map(texts).collect();
        let parameters: Vec<_> = arrays.iter().map(|array| array as _).collect();
        checked(self.client.execute(&statement, &parameters), &self.name).map(drop)
    }

    /// Each value as the server writes it once it is stored. One that it refuses, rounds or cuts makes a bad row.
    pub(super) fn read_by_server(&mut self, storing: &Storing, given: Converted) -> Result<Converted> {
        let super::Storage { sql_type, plain_type, .. } = storage(&storing.to);
        let (stored, unlimited) = (format!("CAST(v AS {sql_type})"), format!("CAST(v AS {plain_type})"));
        let is_kept = match plain_type.as_str() {
            "money" => {
                format!("CASE WHEN v ~ '^ *[-+]?[0-9]*[.][0-9]+ *$' THEN v::numeric = {stored}::numeric ELSE true END")
            }
            "name" | "\"char\"" => format!("concat({stored}) = v"),
            "interval" if sql_type == plain_type => "v !~ '[.][0-9]{6}0*[1-9]'".into(),
            "time with time zone" if sql_type == plain_type => "v !~ '[.][0-9]{6}0*[1-9]' AND v ~ '[-+Zz]'".into(),
            _ if sql_type != plain_type => format!("{stored} = {unlimited}"),
            _ => "true".into(),
        };
        let statement = self.prepared(&format!(
            "SELECT CASE WHEN {is_kept} THEN concat({stored}) END FROM unnest($1::text[]) WITH ORDINALITY AS given (v, n) ORDER BY n"
        ))?;
        let Converted { cells, mut bad } = given;
        let values = texts(&cells);
        let mut written = vec![None; values.len()];
        let mut refuse = |row: usize, objection: String| {
            let value = shown(cells.get(row).unwrap_or_default());
            bad.push(BadRow { row, reason: format!("column {:?}: {value} {objection}", storing.from.name) });
        };
        // One bad value fails a whole statement, so a part that fails is halved.
        let mut parts = vec![Vec::from_iter((0..values.len()).filter(|&row| values[row].is_some()))];
        while let Some(mut rows) = parts.pop() {
            let part: Vec<_> = rows.iter().map(|&row| &values[row]).collect();
            match self.attempt(|client| client.query(&statement, &[&part]))? {
                Ok(answers) => {
                    for (&row, answer) in rows.iter().zip(answers) {
                        written[row] = answer.get::<_, Option<String>>(0);
                        if written[row].is_none() {
                            refuse(row, format!("would be rounded, cut or guessed at by {sql_type}"));
                        }
                    }
                }
                Err(error) if is_about_data(&error) && rows.len() > 1 => {
                    parts.extend([rows.split_off(rows.len() / 2), rows])
                }
                Err(error) if is_about_data(&error) && rows.len() == 1 => {
                    let cause = error.as_db_error().map_or("", |error| error.message());
                    refuse(rows[0], format!("is not a value of {sql_type}: {cause}"));
                }
                Err(error) => return checked(Err(error), &self.name),
            }
        }
        bad.sort();
        Ok(Converted { cells: written.into_iter().collect(), bad })
    }
}
