//! The files of a folder or a glob as one table.
//!
//! Each file is opened twice: once for its columns, and again when its turn comes. So only one is open while rows are read.

mod listing;
mod partitions;
mod reading;
mod union;

use std::sync::Arc;

pub use listing::{Folder, ListedFile};
use partitions::partitions;
use reading::{Files, Member, Shape};
use union::Union;

use crate::budget::Budget;
use crate::error::{failed, usage};
use crate::formats::{FileOpener, Format};
use crate::origin::{Origin, OriginFile};
use crate::source::Reader;
use crate::source::ahead::Ahead;
use crate::types::{Field, FieldNames};
use crate::{Result, workers};

/// What is kept of each file, besides its path.
const FILE_BYTES: usize = 400;

/// What opening a file has shown.
struct Survey {
    fields: Vec<Field>,
    untyped: Vec<usize>,
    has_lines: bool,
    rows: Option<u64>,
    bytes: Option<u64>,
    held_bytes: usize,
}

impl Survey {
    /// `None` for a file with nothing in it once it is decoded.
    fn of(file: &ListedFile, input: FileOpener, wanted: &[&str], budget: &Budget) -> Result<Option<Self>> {
        let left_before = budget.ledger.left();
        let Reader { fields, untyped, origin, rows, bytes, opening_bytes, .. } =
            match input.open_named(&file.path, file.path.display().to_string(), wanted, budget) {
                Err(error) if error.is_of_empty_file() => return Ok(None),
                opened => opened?,
            };
        Ok(Some(Self {
            fields,
            untyped,
            has_lines: origin.has_lines,
            rows,
            bytes,
            held_bytes: opening_bytes.max(left_before - budget.ledger.left()),
        }))
    }
}

/// A stray file would be read as CSV, and add its lines as columns.
fn check_formats(files: &[ListedFile], input: FileOpener) -> Result<()> {
    let stray = files.iter().find(|file| Format::of(&file.path).is_none());
    match stray.filter(|_| input.options.format.is_none() && files.iter().any(|file| Format::of(&file.path).is_some()))
    {
        Some(stray) => Err(usage!(
            "the name of {} gives no format, though those of the other files do; choose files with a quoted glob, or give {}",
            stray.path.display(),
            input.role.option("format")
        )),
        None => Ok(()),
    }
}

/// A file with none of the columns that the others are looked up by has lost its header, or is of another table.
fn check_headers(members: &[Member], wanted: &[&str], input: FileOpener) -> Result<()> {
    let loose: Vec<_> = wanted.iter().map(|name| FieldNames::loose(name)).collect();
    let has_wanted =
        |member: &Member| member.shape.fields.iter().any(|field| loose.contains(&FieldNames::loose(&field.name)));
    let stranger = members.iter().find(|member| !member.shape.fields.is_empty() && !has_wanted(member));
    match stranger.filter(|_| !input.options.no_header && members.iter().any(has_wanted)) {
        Some(stranger) => Err(failed!(
            Data,
            "{} has none of the columns {wanted:?}, which other files have; mend its header, or choose files with a quoted glob",
            stranger.path.display()
        )),
        None => Ok(()),
    }
}

/// The columns of all the files so far.
struct Gathered<'a> {
    union: Union<'a>,
    shapes: Vec<Arc<Shape>>,
    members: Vec<Member>,
    origins: Vec<OriginFile>,
    rows: Option<u64>,
    bytes: Option<u64>,
    held_bytes: usize,
}

impl Gathered<'_> {
    fn add(&mut self, file: &ListedFile, survey: Survey) -> Result<()> {
        let name = file.path.display().to_string();
        // Most files have the columns of one just before them.
        let is_same = |shape: &&Arc<Shape>| shape.fields == survey.fields && shape.untyped == survey.untyped;
        let shape = match self.shapes.iter().rev().take(8).find(is_same) {
            Some(shape) => shape.clone(),
            None => {
                let places = self.union.add(&name, &survey.fields, &survey.untyped)?;
                let shape = Arc::new(Shape { fields: survey.fields, untyped: survey.untyped, places });
                self.shapes.push(shape.clone());
                shape
            }
        };
        self.members.push(Member { path: file.path.clone(), shape });
        self.origins.push(OriginFile { name, has_lines: survey.has_lines });
        self.rows = self.rows.zip(survey.rows).map(|(sum, own)| sum + own);
        self.bytes = self.bytes.zip(survey.bytes).map(|(sum, own)| sum + own);
        self.held_bytes = self.held_bytes.max(survey.held_bytes);
        Ok(())
    }
}

/// `root` is the folder that the files were found in, and `wanted` is as for one file.
pub fn open(
    input: FileOpener,
    name: String,
    root: &std::path::Path,
    mut files: Vec<ListedFile>,
    wanted: &[&str],
    budget: &Budget,
) -> Result<Reader> {
    files.retain(|file| file.metadata.len() > 0);
    let nothing =
        || failed!(Io, "{name} has no file with anything in it; names that start with _ or . are passed over");
    if files.is_empty() {
        return Err(nothing());
    }
    check_formats(&files, input)?;
    budget.hold(files.iter().map(|file| FILE_BYTES + 3 * file.path.as_os_str().len()).sum(), "the list of files")?;
    let mut added: Vec<Field> = Vec::new();
    let mut added_names = FieldNames::new(&[], "");
    let of_folders = files.iter().flat_map(|file| partitions(root, &file.path)).map(|partition| partition.name);
    for name in of_folders {
        if !added_names.has(&name) {
            added_names.push(&name);
            added.push(Field::text(name));
        }
    }
    let wanted: Vec<_> = wanted.iter().copied().filter(|name| !added_names.has(name)).collect();
    let gathered = gather(input, &files, &wanted, budget)?;
    let Gathered { union, members, origins, rows, bytes, held_bytes, shapes } = gathered;
    if members.is_empty() {
        return Err(nothing());
    }
    check_headers(&members, &wanted, input)?;
    budget.hold(
        held_bytes + shapes.iter().map(|shape| shape.fields.len() * size_of::<Field>()).sum::<usize>(),
        "reading files",
    )?;

    let mut fields = union.into_fields();
    let in_files = FieldNames::new(&fields, "");
    fields.extend(added.into_iter().filter(|field| !in_files.has(&field.name)));
    if let Some(column) = &input.options.filename_column {
        if in_files.has(column) || added_names.has(column) {
            return Err(usage!("{name} has a column {column:?} already; give --filename-column another name"));
        }
        fields.push(Field::text(column));
    }
    let origin = Origin { files: origins.into(), ..Origin::named(&name) };
    let files = Files {
        options: input.options.clone(),
        role: input.role,
        root: root.into(),
        wanted: wanted.into_iter().map(String::from).collect(),
        members,
        names: FieldNames::new(&fields, &name),
        fields: fields.clone(),
        origin: origin.clone(),
        ahead: Ahead::reserve(budget, bytes.unwrap_or(0))?,
        budget: budget.for_one_file(0),
        file_bytes: held_bytes,
    };
    let reader = Reader::new(name, fields, move |columns| Ok(files.pieces(columns)));
    Ok(Reader { origin, rows, bytes, decoding_bytes: held_bytes, ..reader })
}

fn gather<'a>(input: FileOpener<'a>, files: &[ListedFile], wanted: &[&str], budget: &Budget) -> Result<Gathered<'a>> {
    const FILES_AT_ONCE: usize = 8;
    let gathered = parking_lot::Mutex::new(Gathered {
        union: Union::new(&input.options.types, input.role),
        shapes: Vec::new(),
        members: Vec::new(),
        origins: Vec::new(),
        rows: Some(0),
        bytes: Some(0),
        held_bytes: 0,
    });
    let threads = budget.threads.min(files.len()).min(4);
    let (mut groups, share) = (files.chunks(FILES_AT_ONCE.min(files.len() / threads)), budget.ledger.left() / threads);
    workers::run(
        threads,
        1,
        || Ok(groups.next()),
        |(): &mut (), group, turn| {
            budget.cancel.check()?;
            let survey = |file| Survey::of(file, input, wanted, &budget.for_one_file(share));
            let surveys = group.iter().map(survey).collect::<Result<Vec<_>>>()?;
            turn.wait(0)?;
            let mut filled = group.iter().zip(surveys).filter_map(|(file, survey)| Some((file, survey?)));
            filled.try_for_each(|(file, survey)| gathered.lock().add(file, survey))
        },
    )?;
    Ok(gathered.into_inner())
}
