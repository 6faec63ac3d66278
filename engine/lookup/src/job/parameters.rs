//! The values of a job file's `${name}`s.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};

use lookaside_values::parameters::Template;

use crate::options::Assignment;
use crate::secrets::keep_secret;

/// The keys whose values are SQL: the engine's expressions, or a database's.
const SQL_KEYS: [&str; 12] = [
    "delete-when",
    "effective",
    "filter",
    "lookup-sql",
    "on",
    "replace-where",
    "source-sql",
    "update-when",
    "value",
    "version-sql",
    "when",
    "where",
];

#[derive(Default)]
pub struct Parameters {
    given: BTreeMap<String, String>,
    /// From `[params]`. These may name the environment in their turn.
    pub defaults: BTreeMap<String, String>,
    used: RefCell<BTreeSet<String>>,
}

fn from_environment(name: &str) -> Result<String, String> {
    let variable =
        name.strip_prefix("env:").ok_or_else(|| format!("a default can use ${{env:NAME}}, and not ${{{name}}}"))?;
    let value = std::env::var_os(variable).ok_or_else(|| format!("the environment variable {variable} is not set"))?;
    let value = value.into_string().map_err(|_| format!("the environment variable {variable} is not UTF-8"))?;
    keep_secret(variable, &value);
    Ok(value)
}

impl Parameters {
    pub fn new(given: &[Assignment]) -> Self {
        Self { given: given.iter().map(|own| (own.column.clone(), own.value.clone())).collect(), ..Self::default() }
    }

    fn value(&self, name: &str) -> Result<String, String> {
        if name.starts_with("env:") {
            return from_environment(name);
        }
        self.used.borrow_mut().insert(name.into());
        match (self.given.get(name), self.defaults.get(name)) {
            (Some(value), _) => Ok(value.clone()),
            (_, Some(default)) => {
                let template = Template::parse(default)?;
                let values = template.names.iter().map(|name| from_environment(name)).collect::<Result<Vec<_>, _>>()?;
                Ok(template.filled(&values))
            }
            _ => Err(format!(
                "the parameter {name:?} is not set; give --param {name}=VALUE, or a default under [params], \
                 or write $${{ for those two characters"
            )),
        }
    }

    /// One of a key's values, with the parameters in their places.
    pub fn put_into(&self, key: &str, text: &str) -> Result<String, String> {
        let template = Template::parse(text)?;
        let values = template.names.iter().map(|name| self.value(name)).collect::<Result<Vec<_>, _>>()?;
        if SQL_KEYS.contains(&key) { template.filled_as_sql(&values) } else { Ok(template.filled(&values)) }
    }

    /// One that was given and that the file knows nothing of. It is likely to be misspelt.
    pub fn unknown(&self) -> Option<&String> {
        self.given.keys().find(|name| !self.used.borrow().contains(*name) && !self.defaults.contains_key(*name))
    }
}
