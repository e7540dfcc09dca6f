//! A schema that holds every row of every file.

use std::collections::HashMap;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, mpsc};

use arrow::datatypes::{DataType, Field, Metadata, Schema, SchemaRef};

use crate::error::{InputError, Result, quote};
use crate::kinds::{Kind, prefer_spelling};
use crate::names::fold;
use crate::open::{Content, open};
use crate::survey::Survey;
use crate::{COLUMNS_MAX, InputOptions, Progress, Source, parquet};

struct Column {
    name: String,
    kind: Kind,
    /// The column's types in Parquet files, without repeats.
    declared: Vec<DataType>,
    in_text: bool,
    /// Its Arrow extension type, if a Parquet file gives one.
    extension: Metadata,
    /// A value that can be read two ways, which matters unless the column ends up as text.
    open: Option<InputError>,
    note: Option<String>,
}

/// The schema for a new table.
#[derive(Debug)]
pub struct Inferred {
    /// Every field is nullable. There is none if all files are empty and have no header.
    pub schema: SchemaRef,
    /// On columns that a few stray values turned into text.
    pub notes: Vec<String>,
    /// Parquet declares its types, so its rows were not looked at.
    pub has_unread_rows: bool,
}

/// Reads all of `sources`, several at a time, and unites their columns.
///
/// Notes on how each file is laid out come from [`crate::read`].
pub fn infer_schema(
    sources: &[Source],
    options: &InputOptions,
    progress: &Progress,
) -> Result<Inferred> {
    let threads = std::thread::available_parallelism().map_or(1, usize::from);
    let next = AtomicUsize::new(0);
    let columns = std::thread::scope(|scope| {
        let (sender, receiver) = mpsc::sync_channel(threads);
        for _ in 0..threads.min(sources.len()) {
            let (sender, next) = (sender.clone(), &next);
            scope.spawn(move || {
                loop {
                    let index = next.fetch_add(1, Ordering::Relaxed);
                    let Some(source) = sources.get(index) else { break };
                    let columns = columns_of(source, options, progress);
                    if sender
                        .send((index, columns.map_err(|error| error.in_file(&source.path))))
                        .is_err()
                    {
                        break;
                    }
                }
            });
        }
        drop(sender);
        unite(receiver)
    })?;
    let has_unread_rows = columns.iter().any(|column| !column.declared.is_empty());
    let notes = columns.iter().filter_map(|column| column.note.clone()).collect();
    let fields = columns.into_iter().map(|column| column.field(options));
    let schema = Arc::new(Schema::new(fields.collect::<Result<Vec<_>>>()?));
    Ok(Inferred { schema, notes, has_unread_rows })
}

/// Takes the files in the order given, whichever finishes first, so that column order is stable.
fn unite(results: mpsc::Receiver<(usize, Result<Vec<Column>>)>) -> Result<Vec<Column>> {
    let mut united: Vec<Column> = Vec::new();
    let mut positions = HashMap::new();
    let (mut waiting, mut turn) = (HashMap::new(), 0);
    for (index, result) in results {
        waiting.insert(index, result);
        while let Some(result) = waiting.remove(&turn) {
            turn += 1;
            for column in result? {
                let position = *positions.entry(fold(&column.name)).or_insert(united.len());
                match united.get_mut(position) {
                    Some(known) => known.join(column),
                    None => united.push(column),
                }
            }
            if united.len() > COLUMNS_MAX {
                return Err(InputError::new(format!(
                    "the files have more than {COLUMNS_MAX} columns"
                )));
            }
        }
    }
    Ok(united)
}

fn columns_of(source: &Source, options: &InputOptions, progress: &Progress) -> Result<Vec<Column>> {
    let survey = match open(&source.path, options, progress.clone())? {
        Content::Csv(text) => Survey::csv(text, options, &|_| false)?,
        Content::Json(text) => Survey::json(text, options, &|_| false)?,
        Content::Parquet { file, counted } => {
            progress(if counted { 0 } else { source.size });
            let column = |field: &Arc<Field>| Column {
                name: field.name().clone(),
                kind: Kind::of(field.data_type()),
                declared: Vec::from_iter(
                    Some(field.data_type().clone()).filter(|known| !known.is_null()),
                ),
                extension: extension_of(field),
                in_text: false,
                open: None,
                note: None,
            };
            return Ok(parquet::metadata(&file)?.schema().fields().iter().map(column).collect());
        }
    };
    let columns = survey.columns.iter().map(|(name, profile)| {
        let (evidence, mut open) = (profile.evidence(), None);
        let kind = profile.kind(&|text| survey.settle(evidence, text), &mut open);
        let open = open.map(|error| error.in_column(name).in_file(&source.path));
        let note = profile
            .stray_note()
            .map(|note| format!("{:?}: column {} {note}", source.path, quote(name)));
        Column {
            name: name.clone(),
            in_text: kind != Kind::Null,
            kind,
            declared: Vec::new(),
            extension: Metadata::default(),
            open,
            note,
        }
    });
    Ok(columns.collect())
}

/// The metadata that names a field's extension type.
fn extension_of(field: &Field) -> Metadata {
    field.metadata().iter().filter(|(key, _)| key.starts_with("ARROW:extension:")).collect()
}

impl Column {
    fn join(&mut self, other: Column) {
        // The first one counts, and writing refuses the files that have another.
        if self.extension.is_empty() {
            self.extension = other.extension;
        }
        prefer_spelling(&mut self.name, &other.name);
        self.kind.join(other.kind);
        self.in_text |= other.in_text;
        self.note = self.note.take().or(other.note);
        self.open = self.open.take().or(other.open);
        for data_type in other.declared {
            if !self.declared.contains(&data_type) {
                self.declared.push(data_type);
            }
        }
    }

    fn field(self, options: &InputOptions) -> Result<Field> {
        let united = self.kind.data_type(options.utc_offset.is_some() && self.declared.is_empty());
        let not_text = self.declared.iter().find(|declared| Kind::of(declared) != Kind::Text);
        let data_type = match (&self.declared[..], not_text, self.open) {
            ([only], Some(_), _) if !self.in_text => only.clone(),
            (_, Some(declared), _) if united == DataType::Utf8 => {
                let message = format!(
                    "it is {declared} in a Parquet file, and no type holds both that and the other \
                     files' values; load the files into separate tables"
                );
                return Err(InputError::new(message).in_column(&self.name));
            }
            (_, _, Some(error)) if united != DataType::Utf8 => return Err(error),
            _ => united,
        };
        let is_storage = self.declared.contains(&data_type) || data_type == DataType::Utf8;
        let extension = if is_storage { self.extension } else { Metadata::default() };
        Ok(Field::new(self.name, data_type, true).with_metadata(extension))
    }
}
