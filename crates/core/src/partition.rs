//! Partitions: their values, and where their files lie.

use std::fmt::Debug;
use std::sync::Arc;

use lakelatch_protocol::storage::Path;

use crate::types::{DataType, Field, TypeKind, escape_controls};
use crate::{CodecResult, Datum, PartitionSpec, corrupt, datum_text, invalid, quote};

/// A partition, as one value or null for each part of the [`PartitionSpec`].
///
/// Only these decide which partition a file is in. A folder does not, since several may share one.
pub type PartitionValues = Arc<[Option<Datum>]>;

/// How a format names the folders of data files.
pub trait FileLayout: Debug + Send + Sync {
    /// What a folder calls a null.
    fn null_name(&self) -> &str;

    /// Refuses a partition value under which some reader of the format would not find the files.
    fn check_value(&self, value: &Datum, kind: &TypeKind) -> CodecResult<()>;

    /// The folder that a partition's values imply, such as `a=1/b=x`. It is empty without columns.
    fn folder(&self, spec: &PartitionSpec, values: &[Option<Datum>]) -> CodecResult<String>;

    /// The folder for a partition's new files. It differs from [`folder`](Self::folder) only in a
    /// format that [records paths](crate::Capabilities::records_paths).
    fn new_folder(&self, spec: &PartitionSpec, values: &[Option<Datum>]) -> CodecResult<String>;

    /// The folder of a bucket within that of its partition, if buckets have folders.
    fn bucket_folder(&self, bucket: i32) -> CodecResult<Option<String>>;
}

/// A table's [`PartitionSpec`], with the [`FileLayout`] of its format.
#[derive(Clone, Debug)]
pub struct Partitioner {
    spec: PartitionSpec,
    layout: Arc<dyn FileLayout>,
}

/// Two are equal if they put the same rows together.
impl PartialEq for Partitioner {
    fn eq(&self, other: &Self) -> bool {
        self.spec == other.spec
    }
}

impl Partitioner {
    /// Partitions by `spec`, in the folders of `layout`.
    pub fn new(spec: PartitionSpec, layout: Arc<dyn FileLayout>) -> Self {
        Self { spec, layout }
    }

    /// The partition columns.
    pub fn spec(&self) -> &PartitionSpec {
        &self.spec
    }

    /// The [keys](PartitionSpec) of the partitioning. Not each is the name of a column.
    pub fn names(&self) -> &[String] {
        self.spec.keys()
    }

    /// The types of a partition's values.
    pub fn types(&self) -> &[DataType] {
        self.spec.types()
    }

    /// Refuses a partition that is not to be written, because some reader would not find its files.
    pub fn check(&self, values: &[Option<Datum>]) -> CodecResult<()> {
        if values.len() != self.types().len() {
            let (given, wanted) = (values.len(), self.types().len());
            return Err(invalid!("{given} partition values were given for {wanted} columns"));
        }
        self.spec.columns().zip(values).try_for_each(|((name, data_type), value)| {
            self.check_value(value.as_ref(), data_type)
                .map_err(|error| error.within(format_args!("partition column {}", quote(name))))
        })
    }

    /// The folder that a partition's values imply, without that of a bucket.
    pub fn folder(&self, values: &[Option<Datum>]) -> CodecResult<String> {
        self.layout.folder(&self.spec, values)
    }

    /// Where the file `name` lies, unless the metadata records another path for it.
    pub fn path(&self, values: &[Option<Datum>], bucket: i32, name: &str) -> CodecResult<Path> {
        let folder = self.with_bucket(self.folder(values)?, bucket)?;
        file_path(&folder, name)
    }

    /// The folder for the new files of a bucket.
    pub fn new_folder(&self, values: &[Option<Datum>], bucket: i32) -> CodecResult<Path> {
        self.with_bucket(self.layout.new_folder(&self.spec, values)?, bucket)
    }

    /// The partition for people, such as `day=2024-01-01/city=null`, safe for a terminal.
    pub fn display(&self, values: &[Option<Datum>]) -> String {
        let parts = self.spec.columns().zip(self.spec.fields()).zip(values);
        let parts = parts.map(|(((name, data_type), field), value)| {
            let text = match value {
                None => "null".to_owned(),
                Some(Datum::String(text)) if datum_text::needs_quotes(text) => format!("{text:?}"),
                Some(value) => field
                    .transform
                    .format_value(value, data_type)
                    .unwrap_or_else(|| format!("{value:?}")),
            };
            escape_controls(&format!("{name}={text}"))
        });
        parts.collect::<Vec<_>>().join("/")
    }

    /// Reads a user's value for the partition column at `index`: `3`, `true`, `1.50`,
    /// `2024-01-01`, `12:30` or `2024-01-01 12:30:00`. That of a transform is spelled as
    /// [`Transform::format_value`](crate::Transform::format_value) spells it.
    ///
    /// What a folder calls a null means null, and so does `null` unless the column is text.
    pub fn parse_value(&self, index: usize, value: &str) -> CodecResult<Option<Datum>> {
        let (name, data_type) = self
            .spec
            .columns()
            .nth(index)
            .ok_or_else(|| invalid!("no partition column {index}"))?;
        if value == self.layout.null_name() {
            return Ok(None);
        }
        let transform = self.spec.fields()[index].transform;
        match transform.parse_value(value, data_type) {
            None if value.trim().eq_ignore_ascii_case("null") => Ok(None),
            None => {
                let (value, name) = (quote(value), quote(name));
                let wanted = transform.describe_values(data_type);
                Err(invalid!("partition column {name} needs {wanted}, not {value}"))
            }
            datum => Ok(datum),
        }
    }

    /// The same, with only those partition columns that are among `fields`.
    pub(crate) fn within(&self, fields: &[Field]) -> Self {
        Self::new(self.spec.within(fields), self.layout.clone())
    }

    fn with_bucket(&self, folder: String, bucket: i32) -> CodecResult<Path> {
        let folder = if folder.is_empty() {
            Path::root()
        } else {
            Path::parse(&folder).map_err(|cause| invalid!("{cause}"))?
        };
        match self.layout.bucket_folder(bucket)? {
            Some(name) => file_path(&folder, &name),
            None => Ok(folder),
        }
    }

    fn check_value(&self, value: Option<&Datum>, data_type: &DataType) -> CodecResult<()> {
        // Python's readers turn each partition into their own values, and else fail on the whole
        // table.
        const DAYS: std::ops::RangeInclusive<i64> = -719_162..=2_932_896;
        const MILLIS_PER_DAY: i64 = 86_400_000;
        let value = match value {
            None if data_type.nullable => return Ok(()),
            None => return Err(invalid!("a null is not allowed in {data_type}")),
            Some(value) if value.fits(data_type) => value,
            Some(_) => return Err(invalid!("the value is not a {}", data_type.kind)),
        };
        let is_in_range = match *value {
            Datum::Date(days) => DAYS.contains(&days.into()),
            Datum::Timestamp { millis, .. } => DAYS.contains(&millis.div_euclid(MILLIS_PER_DAY)),
            Datum::Time(millis) => (0..MILLIS_PER_DAY).contains(&millis.into()),
            _ => true,
        };
        if !is_in_range {
            return Err(invalid!(
                "a date must lie in the years 1 to 9999, and a time within the day"
            ));
        }
        self.layout.check_value(value, &data_type.kind)
    }
}

/// Refuses a stored name that is not bare, since it could reach outside the table.
pub fn check_file_name(name: &str) -> CodecResult<()> {
    let separates = |character: char| character.is_control() || "/\\".contains(character);
    if matches!(name, "" | "." | "..") || name.contains(separates) {
        return Err(corrupt!("{} is not a bare file name", quote(name)));
    }
    Ok(())
}

fn file_path(folder: &Path, name: &str) -> CodecResult<Path> {
    check_file_name(name)?;
    folder.join(name).map_err(|cause| invalid!("{cause}"))
}
