//! A schema that holds every row of every file.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, mpsc};

use arrow::datatypes::{DataType, Field, Fields, Schema, SchemaRef};

use crate::error::{InputError, Result, quote};
use crate::kinds::{Kind, prefer_spelling};
use crate::names::fold;
use crate::open::{Content, open_source};
use crate::options::Format;
use crate::supply::kind_of;
use crate::survey::Survey;
use crate::{COLUMNS_MAX, InputOptions, OnRead, Source, parquet};

const EXTENSION_PREFIX: &str = "ARROW:extension:";

#[derive(Default)]
pub(crate) struct Column {
    pub(crate) name: String,
    pub(crate) kind: Kind,
    /// The column's types in Parquet files, without repeats.
    pub(crate) declared: Vec<DataType>,
    /// The metadata of its extension types there, without repeats.
    extensions: Vec<BTreeMap<String, String>>,
    /// Its kind in the text files and folders alone.
    pub(crate) text_kind: Kind,
    /// A value that can be read two ways, which matters unless the column ends up as text.
    pub(crate) open: Option<InputError>,
    note: Option<String>,
}

/// The columns of one file, and its format.
type Found = (Vec<Column>, Format);

/// The schema for a new table.
#[derive(Debug)]
pub struct Inferred {
    /// Every field is nullable. There is none if all files are empty and have no header.
    pub schema: SchemaRef,
    /// On columns that a few stray values turned into text, and on flags without an effect.
    pub notes: Vec<String>,
    /// Parquet declares its types, so its rows were not looked at.
    pub has_unread_rows: bool,
    /// Some file is JSON, where a column that is always null may not appear.
    pub is_sparse: bool,
}

/// Reads all of `sources`, several at a time, and unites their columns.
///
/// Notes on how each file is laid out come from [`crate::read`].
pub fn infer_schema(
    sources: &[Source],
    options: &InputOptions,
    progress: &OnRead,
) -> Result<Inferred> {
    infer_others(sources, options, progress, &|_, _| false)
}

/// The same, but a column of which the caller `knows` the type, by its position or name, gets none.
pub fn infer_others(
    sources: &[Source],
    options: &InputOptions,
    progress: &OnRead,
    knows: &dyn Fn(usize, &str) -> bool,
) -> Result<Inferred> {
    let (mut columns, formats) = all_columns(sources, options, progress)?;
    let has_unread_rows = columns.iter().any(|column| !column.declared.is_empty());
    let is_sparse = formats.contains(&Format::Json);
    for (_, column) in columns.iter_mut().enumerate().filter(|(at, it)| knows(*at, &it.name)) {
        *column = Column { name: std::mem::take(&mut column.name), ..Column::default() };
    }
    let mut notes: Vec<_> = columns.iter().filter_map(|column| column.note.clone()).collect();
    notes.extend(formats.into_iter().flat_map(|format| options.ignored(format)));
    let fields = columns.into_iter().map(|column| column.field(options));
    let schema = Arc::new(Schema::new(fields.collect::<Result<Vec<_>>>()?));
    Ok(Inferred { schema, notes, has_unread_rows, is_sparse })
}

pub(crate) fn all_columns(
    sources: &[Source],
    options: &InputOptions,
    progress: &OnRead,
) -> Result<(Vec<Column>, BTreeSet<Format>)> {
    let threads = std::thread::available_parallelism().map_or(1, usize::from);
    let next = AtomicUsize::new(0);
    let folders = sources.iter().flat_map(|source| &source.folders);
    let supplied = &folders.filter(|it| it.is_input).map(|it| fold(&it.column)).collect();
    std::thread::scope(|scope| {
        let (sender, receiver) = mpsc::sync_channel(threads);
        for _ in 0..threads.min(sources.len()) {
            let (sender, next) = (sender.clone(), &next);
            scope.spawn(move || {
                loop {
                    let index = next.fetch_add(1, Ordering::Relaxed);
                    let Some(source) = sources.get(index) else { break };
                    let columns = columns_of(source, options, progress).map(|(columns, format)| {
                        (with_folders(columns, source, supplied, options), format)
                    });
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
    })
}

/// Takes the files in the order given, whichever finishes first, so that column order is stable.
fn unite(
    results: mpsc::Receiver<(usize, Result<Found>)>,
) -> Result<(Vec<Column>, BTreeSet<Format>)> {
    let mut formats = BTreeSet::new();
    let mut united: Vec<Column> = Vec::new();
    let mut positions = HashMap::new();
    let (mut waiting, mut turn) = (HashMap::new(), 0);
    for (index, result) in results {
        waiting.insert(index, result);
        while let Some(result) = waiting.remove(&turn) {
            turn += 1;
            let (columns, format) = result?;
            formats.insert(format);
            for column in columns {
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
    Ok((united, formats))
}

/// Adds the columns among `supplied` that a file has only in the names of its folders.
fn with_folders(
    mut columns: Vec<Column>,
    source: &Source,
    supplied: &HashSet<String>,
    options: &InputOptions,
) -> Vec<Column> {
    // An empty file names no columns, and must not make a table of its folders alone.
    let folders = if columns.is_empty() { &[][..] } else { &source.folders };
    for folder in folders {
        let name = fold(&folder.column);
        if supplied.contains(&name) && !columns.iter().any(|column| fold(&column.name) == name) {
            let (name, kind) = (folder.column.clone(), kind_of(folder, options));
            columns.push(Column { name, text_kind: kind.clone(), kind, ..Column::default() });
        }
    }
    columns
}

fn columns_of(source: &Source, options: &InputOptions, progress: &OnRead) -> Result<Found> {
    let (content, _local) = open_source(source, options, progress.clone())?;
    let format = content.format();
    let survey = match content {
        Content::Csv(text) => Survey::csv(text, options, &|_| false)?,
        Content::Json(text) => Survey::json(text, options, &|_| false)?,
        Content::Parquet { file, counted } => {
            progress(if counted { 0 } else { source.size });
            let metadata = parquet::metadata(&file, &Fields::empty())?;
            let columns = metadata.schema().fields().iter().map(|it| Column::declared(it));
            return Ok((columns.collect(), format));
        }
    };
    let columns = survey.columns.iter().map(|(name, profile)| {
        let (evidence, mut open) = (profile.evidence(), None);
        let kind = profile.kind(&|text| survey.resolve(evidence, text), &mut open);
        let open = open.map(|error| error.in_column(name).in_file(&source.path));
        let note = profile
            .stray_note()
            .map(|note| format!("{:?}: column {} {note}", source.path, quote(name)));
        Column {
            name: name.clone(),
            text_kind: kind.clone(),
            kind,
            open,
            note,
            ..Column::default()
        }
    });
    Ok((columns.collect(), format))
}

impl Column {
    fn declared(field: &Field) -> Self {
        let metadata = field.metadata().iter().filter(|(key, _)| key.starts_with(EXTENSION_PREFIX));
        // Writers differ in whether they store empty metadata.
        let metadata = metadata.filter(|(_, value)| !value.is_empty());
        let extension: BTreeMap<_, _> =
            metadata.map(|(key, value)| (key.to_owned(), value.to_owned())).collect();
        Self {
            name: field.name().clone(),
            kind: Kind::of(field.data_type()),
            declared: Vec::from_iter(Some(field.data_type().clone()).filter(|it| !it.is_null())),
            extensions: Vec::from_iter(Some(extension).filter(|it| !it.is_empty())),
            ..Self::default()
        }
    }

    fn join(&mut self, other: Column) {
        prefer_spelling(&mut self.name, &other.name);
        self.kind.join(other.kind);
        self.text_kind.join(other.text_kind);
        self.note = self.note.take().or(other.note);
        self.open = self.open.take().or(other.open);
        for data_type in other.declared {
            if !self.declared.contains(&data_type) {
                self.declared.push(data_type);
            }
        }
        for extension in other.extensions {
            if !self.extensions.contains(&extension) {
                self.extensions.push(extension);
            }
        }
    }

    /// The column as the Parquet files alone have it.
    pub(crate) fn without_text(self) -> Self {
        let mut kind = Kind::Null;
        self.declared.iter().for_each(|data_type| kind.join(Kind::of(data_type)));
        Self { kind, text_kind: Kind::Null, open: None, ..self }
    }

    pub(crate) fn field(self, options: &InputOptions) -> Result<Field> {
        let united = self.kind.data_type(options.utc_offset.is_some() && self.declared.is_empty());
        let not_text = self.declared.iter().find(|declared| Kind::of(declared) != Kind::Text);
        let data_type = match (&self.declared[..], not_text, self.open) {
            ([only], Some(_), _) if matches!(self.text_kind, Kind::Null | Kind::Blank) => {
                only.clone()
            }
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
        let field = Field::new(&self.name, data_type, true);
        let Some(extension) = self.extensions.first() else { return Ok(field) };
        if self.extensions.len() > 1 || (self.declared.len() > 1 && not_text.is_some()) {
            let message = "the Parquet files give it different extension types or shapes; load \
                           them into separate tables, or give --schema";
            return Err(InputError::new(message).in_column(&self.name));
        }
        Ok(field.with_metadata(HashMap::from_iter(extension.clone())))
    }
}
