//! Gives a file's rows the values of its `column=value` folders.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, RecordBatch, RecordBatchOptions, Scalar, UInt32Array};
use arrow::compute::kernels::{cmp::distinct, zip::zip};
use arrow::compute::{cast, is_null, take};
use arrow::datatypes::{Field, FieldRef, Fields, Schema, SchemaRef};

use crate::columns::Group;
use crate::conventions::Convention;
use crate::error::{InputError, Result, quote};
use crate::folders::Folder;
use crate::kinds::Kind;
use crate::names::Names;
use crate::options::{DecimalMark, InputOptions};
use crate::profile::{Observer, Profile};
use crate::records::Cell;
use crate::values::Parser;

/// The names that Hive and Paimon give the folder of null.
const NULL_FOLDERS: [&str; 2] = ["__HIVE_DEFAULT_PARTITION__", "__DEFAULT_PARTITION__"];

/// What a batch has of one of the table's columns.
#[derive(Clone, Copy)]
pub(crate) enum Presence {
    Nowhere,
    /// A column that is null wherever the file gives no value.
    Gaps(usize),
    /// A column of the file.
    Whole(usize),
}

/// The columns of the table that a file's folders name.
pub(crate) struct Supply {
    columns: Vec<Supplied>,
    /// The columns that its folders name and the table lacks.
    unknown: Vec<String>,
}

struct Supplied {
    position: usize,
    field: FieldRef,
    folder: Folder,
    /// An array of one. A value that does not fit is a fault only once it is needed.
    value: Result<ArrayRef>,
    is_used: bool,
    is_contradicted: bool,
}

impl Supply {
    pub(crate) fn new(folders: &[Folder], options: &InputOptions, target: &Fields) -> Self {
        let mut supply = Self { columns: Vec::new(), unknown: Vec::new() };
        if folders.is_empty() {
            return supply;
        }
        let names = Names::new(target);
        for folder in folders {
            match names.find(&folder.column) {
                Ok(position) => {
                    let field = Arc::new(Field::clone(&target[position]).with_nullable(true));
                    let (value, folder) = (parse(folder, &field, options), folder.clone());
                    let (is_used, is_contradicted) = (false, false);
                    let supplied =
                        Supplied { position, field, folder, value, is_used, is_contradicted };
                    supply.columns.push(supplied);
                }
                Err(_) if folder.is_input => supply.unknown.push(folder.column.clone()),
                Err(_) => {}
            }
        }
        supply
    }

    /// The positions of its columns in the table.
    pub(crate) fn positions(&self) -> Vec<usize> {
        self.columns.iter().map(|column| column.position).collect()
    }

    /// `target` as the file alone must fit it: it may lack the columns that are supplied.
    pub(crate) fn relax(&self, target: &SchemaRef) -> SchemaRef {
        let mut fields = target.fields().to_vec();
        for column in &self.columns {
            fields[column.position] = column.field.clone();
        }
        Arc::new(Schema::new_with_metadata(fields, target.metadata().clone()))
    }

    /// Completes `rows`. Values in the file stand, since they may be finer than the folder's.
    pub(crate) fn fill(
        &mut self,
        rows: RecordBatch,
        place: impl Fn(usize) -> Presence,
    ) -> Result<RecordBatch> {
        if self.columns.is_empty() {
            return Ok(rows);
        }
        let (schema, mut arrays, count) = rows.into_parts();
        let mut fields = schema.fields().to_vec();
        for column in &mut self.columns {
            match place(column.position) {
                Presence::Nowhere => {
                    fields.push(column.field.clone());
                    arrays.push(column.repeated(count)?);
                }
                Presence::Gaps(at) if arrays[at].null_count() == count => {
                    arrays[at] = column.repeated(count)?;
                }
                Presence::Gaps(at) if arrays[at].null_count() > 0 => {
                    arrays[at] =
                        zip(&is_null(&arrays[at])?, &column.repeated(count)?, &arrays[at])?;
                    column.compare(&arrays[at]);
                }
                Presence::Gaps(at) | Presence::Whole(at) => column.compare(&arrays[at]),
            }
        }
        let options = RecordBatchOptions::new().with_row_count(Some(count));
        Ok(RecordBatch::try_new_with_options(Arc::new(Schema::new(fields)), arrays, &options)?)
    }

    pub(crate) fn file_notes(&self) -> impl Iterator<Item = String> {
        self.columns.iter().filter(|column| column.is_contradicted).map(|column| {
            format!(
                "has other values in column {} than the {} of its folder; kept the file's",
                quote(column.field.name()),
                quote(&column.folder.value)
            )
        })
    }

    /// Notes that are the same for many files.
    pub(crate) fn shared_notes(&self) -> impl Iterator<Item = String> {
        let unknown = self.unknown.iter().map(|name| {
            format!(
                "the table has no column {}, so the folders' values for it are left out",
                quote(name)
            )
        });
        let outside = self.columns.iter().filter(|it| it.is_used && !it.folder.is_input);
        unknown.chain(outside.map(|column| {
            format!("took column {} from a folder above the input", quote(column.field.name()))
        }))
    }
}

impl Supplied {
    fn repeated(&mut self, count: usize) -> Result<ArrayRef> {
        self.is_used = true;
        Ok(take(&self.value.clone()?, &UInt32Array::from_value(0, count), None)?)
    }

    fn compare(&mut self, given: &ArrayRef) {
        let is_equal = |value: &ArrayRef| {
            let differences =
                cast(given, value.data_type()).and_then(|it| distinct(&it, &Scalar::new(value)));
            differences.is_ok_and(|differences| differences.true_count() == 0)
        };
        self.is_contradicted |= self.folder.is_input && !self.value.as_ref().is_ok_and(is_equal);
    }
}

/// DuckDB spells the folder of null `NULL`. Words such as `NA` are values, as a program wrote them.
fn is_null_folder(value: &str, options: &InputOptions) -> bool {
    NULL_FOLDERS.contains(&value)
        || (options.nulls.is_empty() && value == "NULL")
        || options.nulls.iter().any(|null| null == value)
}

/// The flags for dates hold for folders too. A program wrote their numbers, with a point.
fn folder_options(options: &InputOptions) -> InputOptions {
    let (decimal, nulls) = (Some(DecimalMark::Point), vec![String::new()]);
    InputOptions { decimal, nulls, ..options.clone() }
}

fn parse(folder: &Folder, field: &FieldRef, options: &InputOptions) -> Result<ArrayRef> {
    let parse = || {
        let mut group = Group::new(&Fields::from([field.clone()]), 0)?;
        let mut parser = Parser::new(None, &folder_options(options), vec![field.name().clone()]);
        match is_null_folder(&folder.value, options) {
            true => group.columns[0].push_null()?,
            false => group.columns[0]
                .push_cell(Cell { text: &folder.value, quoted: true }, &mut parser)?,
        }
        Ok(group.finish()?.remove(0))
    };
    parse().map_err(|error: InputError| {
        InputError::new(format!("in its folder's name, {error}")).in_column(&folder.column)
    })
}

/// The narrowest kind that gives a folder's value back as it is spelled.
pub(crate) fn kind_of(folder: &Folder, options: &InputOptions) -> Kind {
    let value = folder.value.as_str();
    if value.is_empty() || is_null_folder(value, options) {
        return Kind::Null;
    }
    let (options, mut profile, mut open) = (&folder_options(options), Profile::default(), None);
    profile.cell(
        Cell { text: value, quoted: true },
        &mut Observer { options, line: 0, scratch: String::new(), fields: 0 },
    );
    // Versions 1.10 and 1.1 are two folders, and must stay two values.
    let prints_back = value.parse::<i64>().is_ok_and(|number| number.to_string() == value)
        || value.parse::<f64>().is_ok_and(|it| it.is_finite() && format!("{it:?}") == value);
    match profile.kind(&|_| Convention::default(), &mut open) {
        kind @ Kind::Number(_) if prints_back => kind,
        kind @ (Kind::Boolean | Kind::Moment(_)) if open.is_none() => kind,
        _ => Kind::Text,
    }
}
