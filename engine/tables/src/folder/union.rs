//! The columns of several files as those of one table.

use arrow_schema::{DataType, TimeUnit};
use foldhash::HashMap;

use crate::Result;
use crate::error::failed;
use crate::origin::Role;
use crate::types::{Field, FieldNames, Form, Kind, TypeOption, check_column_count};

struct Member {
    field: Field,
    /// The file that gave it its type. `None` while it has had only nulls.
    typed_by: Option<String>,
}

/// Columns in the order of their first appearance.
pub struct Union<'a> {
    members: Vec<Member>,
    by_loose_name: HashMap<String, Vec<usize>>,
    /// A column that has one of these becomes text where its files disagree.
    types: &'a [TypeOption],
    role: Role,
}

impl<'a> Union<'a> {
    pub fn new(types: &'a [TypeOption], role: Role) -> Self {
        Self { members: Vec::new(), by_loose_name: HashMap::default(), types, role }
    }

    /// Returns the place of each of a file's columns. `untyped` are those that have only nulls.
    pub fn add(&mut self, file: &str, fields: &[Field], untyped: &[usize]) -> Result<Vec<usize>> {
        let mut places = Vec::with_capacity(fields.len());
        for (column, field) in fields.iter().enumerate() {
            let has_type = !untyped.contains(&column) && field.data_type != DataType::Null;
            let namesakes = self.by_loose_name.entry(FieldNames::loose(&field.name)).or_default();
            let free = || namesakes.iter().copied().filter(|place| !places.contains(place));
            let exact = free().find(|&place| self.members[place].field.name == field.name);
            let is_unclaimed = |&place: &usize| fields.iter().all(|own| own.name != self.members[place].field.name);
            let place = exact.or_else(|| free().find(is_unclaimed)).unwrap_or(self.members.len());
            if place == self.members.len() {
                namesakes.push(place);
                self.members.push(Member { field: field.clone(), typed_by: has_type.then(|| file.into()) });
            } else if has_type {
                self.widen(place, file, field)?;
            }
            places.push(place);
        }
        check_column_count(self.members.len(), file)?;
        Ok(places)
    }

    fn widen(&mut self, place: usize, file: &str, field: &Field) -> Result<()> {
        let Member { field: own, typed_by } = &mut self.members[place];
        let Some(earlier_file) = typed_by else {
            *own = field.renamed(&own.name);
            *typed_by = Some(file.into());
            return Ok(());
        };
        let is_declared =
            self.types.iter().any(|option| FieldNames::loose(&option.column) == FieldNames::loose(&own.name));
        // Widening could round an integer that the declared type holds.
        let may_round = own.kind().is_number() && own.kind().is_float() != field.kind().is_float();
        *own = united(own, field).filter(|_| !(is_declared && may_round)).or_else(|| is_declared.then(|| Field::text(&own.name))).ok_or_else(|| {
            let (name, [first, second]) = (&own.name, [&*own, field].map(type_name));
            failed!(
                Data,
                "the column {name:?} is {first} in {earlier_file} and {second} in {file}; say what it holds, as in {} {name}=text",
                self.role.option("type")
            )
        })?;
        Ok(())
    }

    pub fn into_fields(self) -> Vec<Field> {
        self.members.into_iter().map(|member| member.field).collect()
    }
}

fn type_name(field: &Field) -> String {
    if field.form == Form::Native { field.data_type.to_string() } else { field.kind().name().into() }
}

/// A field that holds the values of both, and has the first one's name. An integer that a float would round is a bad row.
fn united(a: &Field, b: &Field) -> Option<Field> {
    if (&a.data_type, a.form, &a.declared) == (&b.data_type, b.form, &b.declared) {
        return Some(Field { categories: a.categories.clone().filter(|_| a.categories == b.categories), ..a.clone() });
    }
    let form = if a.form == Form::Native && b.form == Form::Native { Form::Native } else { Form::Text };
    let of = |data_type| Some(Field { form, ..Field::written(&a.name, data_type) });
    let either = |test: fn(&Field) -> bool| test(a) || test(b);
    let is_nested = |field: &Field| field.value_type().is_nested() || field.form == Form::Json;
    match (a.kind(), b.kind()) {
        _ if either(|field| field.form == Form::Json) => Some(Field { form: Form::Json, ..Field::text(&a.name) }),
        _ if either(is_nested) => None,
        (Kind::Int, Kind::Int) if !either(|field| *field.value_type() == DataType::UInt64) => of(DataType::Int64),
        (x, y) if x.is_number() && y.is_number() => {
            let is_exact = either(|field| field.kind() == Kind::Decimal) || !(x.is_float() || y.is_float());
            if is_exact { Some(Field::number(&a.name)) } else { of(DataType::Float64) }
        }
        (Kind::Date, Kind::Date) => of(DataType::Date32),
        (x, y) if x.is_dated() && y.is_dated() => of(united_timestamps(a.value_type(), b.value_type())?),
        (Kind::Time, Kind::Time) => of(DataType::Time64(TimeUnit::Nanosecond)),
        (Kind::Bool, Kind::Bool) => of(DataType::Boolean),
        (Kind::Binary, Kind::Binary) => of(DataType::Binary),
        (Kind::Text, Kind::Text) if !either(|field| !field.value_type().is_string()) => Some(Field::text(&a.name)),
        _ => None,
    }
}

/// An instant and a clock's reading have no common type. A date is a clock's reading.
fn united_timestamps(a: &DataType, b: &DataType) -> Option<DataType> {
    let [(unit_a, zone_a), (unit_b, zone_b)] = [a, b].map(|own| match own {
        DataType::Timestamp(unit, zone) => (*unit, zone.clone()),
        _ => (TimeUnit::Second, None),
    });
    let zone = match (zone_a, zone_b) {
        (a, b) if a == b => a,
        (Some(_), Some(_)) => Some("UTC".into()),
        _ => return None,
    };
    Some(DataType::Timestamp(unit_a.max(unit_b), zone))
}
