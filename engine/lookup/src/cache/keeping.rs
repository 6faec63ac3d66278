//! Whether a saved cache is still good for a lookup.

use std::time::Duration;

use super::layout::Layout;
use super::saved::{Definition, Provenance};
use crate::Result;
use crate::error::usage;
use crate::input::{Input, OpenTable};
use crate::options::CacheOptions;
use crate::secrets::recorded_name;
use crate::table::FileStates;

impl Provenance {
    /// Of a file, this must be taken before it is read.
    pub fn of(input: &Input) -> Result<Self> {
        /// A file's times may come from a clock that ticks no faster than this.
        const TICK: Duration = Duration::from_millis(10);
        let FileStates { fingerprint, changed_at: changed } = input.table.file_states(&input.options.passed_over)?;
        // Once the tick has passed, any further change gets another ctime.
        if let Some(rest) = changed.and_then(|changed| TICK.checked_sub(changed.elapsed().ok()?)) {
            std::thread::sleep(rest);
        }
        Ok(Self { fingerprint, ..Self::without_fingerprint(input) })
    }

    pub fn without_fingerprint(input: &Input) -> Self {
        let options = &input.options;
        let mut reading = serde_json::json!({
            "table": input.db_table, "sql": input.db_sql.as_deref().map(crate::secrets::recorded), "format": options.format.map(|format| format as u8),
            "delimiter": options.delimiter, "encoding": options.encoding.map(|encoding| encoding.name()), "null": options.null,
            "no-header": options.no_header, "skip-lines": options.skip_lines, "decimal-comma": options.decimal_comma,
        });
        // These stand only where they are set, so that they do not change the name of a cache that has no use for them.
        let optional = [
            ("quote", options.quote.map(|quote| format!("{quote:?}"))),
            ("escape", options.escape.map(|escape| escape.to_string())),
            ("comment", options.comment.clone()),
            ("skip-footer", options.skip_footer.map(|lines| lines.to_string())),
            ("sheet", options.sheet.clone()),
            ("filename-column", options.filename_column.clone()),
            ("thousands", options.thousands.map(String::from)),
        ];
        for (name, value) in optional {
            if let Some(value) = value {
                reading[name] = value.into();
            }
        }
        Self {
            table: recorded_name(&input.table.identity()),
            reading: recorded_name(&reading.to_string()),
            fingerprint: None,
        }
    }

    /// A name that depends on the table and on `definition`, and not on the table's state.
    pub fn cache_name(&self, short_name: &str, definition: &impl serde::Serialize) -> String {
        let hash = xxhash_rust::xxh3::xxh3_64(
            serde_json::json!([self.table, self.reading, definition]).to_string().as_bytes(),
        );
        let stem: String = crate::secrets::without_environment(short_name)
            .chars()
            .map(|c| if c.is_ascii_alphanumeric() { c } else { '_' })
            .take(40)
            .collect();
        format!("{stem}-{hash:016x}")
    }
}

pub struct Keeping {
    pub name: String,
    pub options: CacheOptions,
}

impl Keeping {
    /// Adds what only an open table can say, and checks that changes to it can be seen.
    pub fn watch(provenance: &mut Provenance, options: &CacheOptions, table: &OpenTable) -> Result<()> {
        let reader = &table.reader;
        match (&table.database, &options.version_sql) {
            (Some(database), Some(query)) => provenance.fingerprint = Some(database.version(query)?),
            (Some(_), None) if options.max_age.is_none() => {
                return Err(usage!(
                    "changes to {} cannot be seen, so keeping its cache needs --version-sql QUERY or --max-age 6h",
                    reader.origin.name
                ));
            }
            (None, Some(_)) => {
                return Err(usage!("--version-sql is for databases, and {} is none", reader.origin.name));
            }
            _ => {}
        }
        Ok(())
    }

    /// Why the cache must be built again, if it must.
    pub fn objection(&self, saved: &Definition, new: &Provenance, layout: &Layout) -> Option<String> {
        let old = &saved.provenance;
        let types = |fields: &[crate::types::Field]| {
            fields.iter().map(|field| (field.name.clone(), field.data_type.clone(), field.form)).collect::<Vec<_>>()
        };

        Some(match () {
            _ if saved.upserts.is_some() => "it was a dynamic cache".into(),
            _ if saved.typing_edition != Definition::TYPING_EDITION => {
                "an earlier version read its values otherwise".into()
            }
            _ if old.table != new.table => format!("it was made from {}", old.table),
            _ if old.reading != new.reading => "the options for reading the table changed".into(),
            _ if old.fingerprint != new.fingerprint => "the table changed".into(),
            _ if self.options.max_age.is_some_and(|most| saved.age() > most) => "it was older than --max-age".into(),
            _ if new.fingerprint.is_none() && self.options.max_age.is_none() => {
                "changes to a pipe cannot be seen".into()
            }
            _ if types(&saved.fields) != types(&layout.fields) => "the table's columns changed".into(),
            _ if saved.signature != layout.signature() => "the definition of the key changed".into(),
            _ if saved.filter != layout.filter_text() => "the filter changed".into(),
            _ if layout.type_checks.declarations().any(|declaration| !saved.checked_types.contains(&declaration)) => {
                "it had not been checked against a --type".into()
            }
            _ if layout
                .filtered_columns()
                .any(|column| saved.fields[column].declared != layout.fields[column].declared) =>
            {
                "the filter's types changed".into()
            }
            _ => {
                // If it lacks none, there is no objection.
                let lacking = *layout.stored.iter().find(|column| saved.stored.binary_search(column).is_err())?;
                format!("it lacked the column {:?}", layout.fields[lacking].name)
            }
        })
    }
}
