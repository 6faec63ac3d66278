//! The columns that an upsert's options ask for, and where the values of each come from.

use arrow_schema::DataType;

use crate::Result;
use crate::error::usage;
use crate::expr::Expression;
use crate::options::steps::Upsert;
use crate::options::{Action, Names, OnAbsent};
use crate::types::{Declared, Field, FieldNames, Kind};
use crate::value::Spelling;

#[derive(Clone, Copy, PartialEq)]
pub enum Supply {
    /// The source's column at this place.
    Source(usize),
    Sequence,
    ValidFrom,
    ValidTo,
    CurrentFlag,
    DeletedFlag,
    InferredFlag,
    /// A saved cache or the `--from` table has the column, and this upsert does not.
    Nothing,
}

#[derive(Default)]
pub struct Shape {
    /// As a new cache or table would have them.
    pub fields: Vec<Field>,
    pub supplies: Vec<Supply>,
    /// In the order of `--key`.
    pub key: Vec<usize>,
    /// Set if the rows are versions.
    pub effective: Option<Expression>,
}

impl Shape {
    pub fn new(upsert: &Upsert, source: &[Field]) -> Result<Self> {
        check_options(upsert)?;
        let options = &upsert.options;
        let names = FieldNames::new(source, "the source");
        let mut key: Vec<usize> = Vec::new();
        for name in Names::all(&options.key) {
            let place = names.find(name)?;
            if !key.contains(&place) {
                key.push(place);
            }
        }
        if key.is_empty() {
            return Err(usage!("an upsert needs a --key"));
        }
        let mut shape = Self::default();
        let mut time_column = None;
        if let Some(text) = &options.dimension.effective {
            let effective = Effective::compile(text, upsert, source, &names)?;
            time_column = effective.column.filter(|place| !key.contains(place));
            shape.effective = Some(effective.expression);
        }

        if let Some(name) = &options.sequence {
            if names.has(name) {
                return Err(usage!("the source already has a column {name:?}; give --sequence another name"));
            }
            shape.push(Field::written(name, DataType::Int64), Supply::Sequence);
        }
        let mut listed = Vec::new();
        for wanted in options.columns.iter().flat_map(|list| &list.0) {
            let place = names.find(&wanted.column)?;
            listed.push((place, wanted.new_name.as_ref().unwrap_or(&source[place].name)));
        }
        let others = if listed.is_empty() {
            Vec::from_iter((0..source.len()).filter(|&place| Some(place) != time_column))
        } else {
            Vec::from_iter(key.iter().copied().filter(|&place| listed.iter().all(|own| own.0 != place)))
        };
        for place in others {
            shape.push(source[place].clone(), Supply::Source(place));
        }
        for (place, name) in listed {
            shape.check_is_free(name, "--columns")?;
            shape.push(source[place].renamed(name), Supply::Source(place));
        }
        shape.key = key.iter().filter_map(|&place| shape.column_of(Supply::Source(place))).collect();
        shape.push_upkeep(upsert)?;
        Ok(shape)
    }

    fn push(&mut self, field: Field, supply: Supply) {
        self.fields.push(Field { nulls: Vec::new(), ..field });
        self.supplies.push(supply);
    }

    fn check_is_free(&self, name: &str, option: &str) -> Result<()> {
        if FieldNames::new(&self.fields, "").has(name) {
            return Err(usage!(
                "{option} names {name:?}, and the dimension gets another column of that name; \
                 choose another name, or choose the source's columns with --columns"
            ));
        }
        Ok(())
    }

    fn push_upkeep(&mut self, upsert: &Upsert) -> Result<()> {
        let upkeep = upsert.options.dimension.upkeep();
        let mut time = self.effective.as_ref().map_or(Field::text(""), |effective| effective.field.clone());
        if time.kind() == Kind::Text {
            time.declared = Some(Declared::new(Kind::Timestamp));
        }
        let flag = Field::written("", DataType::Boolean);
        let all = [
            ("--valid-from", upkeep.valid_from, &time, Supply::ValidFrom),
            ("--valid-to", upkeep.valid_to, &time, Supply::ValidTo),
            ("--current-flag", upkeep.current_flag, &flag, Supply::CurrentFlag),
            ("--deleted-flag", upkeep.deleted_flag, &flag, Supply::DeletedFlag),
            ("--inferred-flag", upkeep.inferred_flag, &flag, Supply::InferredFlag),
        ];
        for (option, name, field, supply) in all {
            if let Some(name) = name {
                self.check_is_free(&name, option)?;
                self.push(field.renamed(name), supply);
            }
        }
        Ok(())
    }

    pub fn column_of(&self, supply: Supply) -> Option<usize> {
        self.supplies.iter().position(|&own| own == supply)
    }

    pub fn key_names(&self) -> Vec<&str> {
        self.key.iter().map(|&column| self.fields[column].name.as_str()).collect()
    }
}

fn check_options(upsert: &Upsert) -> Result<()> {
    let (action, dimension) = (upsert.options.action, &upsert.options.dimension);
    let deletes_absent = dimension.on_absent == OnAbsent::Delete;
    let objection = if upsert.keys.filter.is_some() {
        "--filter is for static lookups; a dynamic cache must hold every row of its table"
    } else if action == Action::InsertOnly && (deletes_absent || dimension.delete_when.is_some()) {
        "--action insert-only deletes nothing, so it takes no --delete-when or --on-absent delete"
    } else if dimension.max_absent_rate.is_some() && !deletes_absent {
        "--max-absent-rate is for --on-absent delete"
    } else if dimension.effective.is_none() && !dimension.history.is_empty() {
        "--history needs --effective, to say when each change took effect"
    } else {
        return Ok(());
    };
    Err(usage!("{objection}"))
}

struct Effective {
    expression: Expression,
    /// The source's column, if it is no more than that.
    column: Option<usize>,
}

impl Effective {
    fn compile(text: &str, upsert: &Upsert, source: &[Field], names: &FieldNames) -> Result<Self> {
        let compile = |text: &str| upsert.keys.scope(source, names)?.compile(text, "--effective");
        let is = |text: &str, kind| text.contains('-') && Spelling::default().parse(text.trim(), kind).is_ok();
        // In SQL, 2026-01-05 would be a subtraction.
        let mut expression =
            if is(text, Kind::Timestamp) { compile(&crate::databases::literal(text.trim()))? } else { compile(text)? };
        if let Some(constant) =
            expression.constant_text().filter(|constant| constant.len() == 10 && is(constant, Kind::Date))
        {
            expression = compile(&format!("DATE {}", crate::databases::literal(constant)))?;
        }
        let (column, kind) = (expression.bare_column(), expression.field.kind());
        if kind != Kind::Text && !kind.is_dated() && !kind.is_number() {
            return Err(usage!("--effective is {}, and must be a date, a timestamp or a number", kind.name()));
        }
        // The dimension must not depend on how one night's file spells its dates.
        if column.is_some() && kind != Kind::Text {
            expression = compile(&format!("COALESCE({text}\n, NULL)"))?;
        }
        expression.field.name = column.map_or("--effective".into(), |column| source[column].name.clone());
        Ok(Self { expression, column })
    }
}
