//! What a table is partitioned by: columns, or transforms of them.

use crate::schema_change::paths;
use crate::transform::{parse_call, spell_call};
use crate::types::{DataType, Field, TypeKind, path_to, position};
use crate::{CodecResult, Transform, invalid, quote, unsupported};

/// Where one of a partition's values comes from.
#[derive(Clone, Debug, Eq, PartialEq)]
pub struct PartitionField {
    /// The id of the column, or of the field of a row, that is transformed.
    pub source_id: i32,
    /// The name of the column, and then those of the fields that lead to the source.
    pub path: Vec<String>,
    /// What makes the partition's value of the source's.
    pub transform: Transform,
}

/// What a table is partitioned by, outermost first. There may be nothing.
///
/// Each part has a *key*: a column's name, a path such as `address.zip`, or a transform in Spark's
/// spelling, such as `day(ts)` or `bucket(16, id)`. A key equals a column's name only if the
/// partition's value is that very column's.
#[derive(Clone, Debug, Default)]
pub struct PartitionSpec {
    keys: Vec<String>,
    types: Vec<DataType>,
    fields: Vec<PartitionField>,
}

/// Two are equal if they have the same keys and types, however their columns are numbered.
impl PartialEq for PartitionSpec {
    fn eq(&self, other: &Self) -> bool {
        self.keys == other.keys && self.types == other.types
    }
}

impl Eq for PartitionSpec {}

impl PartitionSpec {
    /// Partitioning by the columns `names` of a table with `fields`, in a format without transforms.
    pub fn new(fields: &[Field], names: &[String]) -> CodecResult<Self> {
        let mut spec = Self::default();
        for key in names {
            let column = position(fields, "partition", key).map_err(|error| match parse_call(key) {
                Some(_) => unsupported!(
                    "the partition transform {} in this table format; partition by a column that \
                     holds such values, or choose a format with transforms",
                    quote(key)
                ),
                None => error,
            })?;
            spec.push(fields, &[&fields[column]], Transform::Identity)?;
        }
        Ok(spec)
    }

    /// Partitioning by a user's `keys`, which may be transforms and paths into rows.
    ///
    /// A key that is a column's name means that column, whatever it looks like.
    pub fn parse(fields: &[Field], keys: &[String]) -> CodecResult<Self> {
        let mut spec = Self::default();
        for key in keys {
            let (transform, along) = match (position(fields, "partition", key), parse_call(key)) {
                (Ok(column), _) => (Transform::Identity, vec![&fields[column]]),
                (Err(_), Some(call)) => {
                    let (transform, path) = call?;
                    (transform, follow(fields, path)?)
                }
                (Err(_), None) if key.contains(['.', '`']) => {
                    (Transform::Identity, follow(fields, key)?)
                }
                (Err(error), None) => return Err(error),
            };
            spec.push(fields, &along, transform)?;
        }
        Ok(spec)
    }

    /// Partitioning as a format stores it: the id of each source among `fields`, and its transform.
    pub fn of_sources(fields: &[Field], sources: &[(i32, Transform)]) -> CodecResult<Self> {
        let mut spec = Self::default();
        for &(id, transform) in sources {
            let along = path_to(fields, id).ok_or_else(|| {
                invalid!(
                    "the partition source with the id {id} is no column, and no field of a row"
                )
            })?;
            spec.push(fields, &along, transform)?;
        }
        Ok(spec)
    }

    /// The key of each part, and the type of its values.
    pub fn columns(&self) -> impl Iterator<Item = (&String, &DataType)> {
        self.keys.iter().zip(&self.types)
    }

    /// The key of each part.
    pub fn keys(&self) -> &[String] {
        &self.keys
    }

    /// The type of each part's values.
    pub fn types(&self) -> &[DataType] {
        &self.types
    }

    /// The source and the transform of each part.
    pub fn fields(&self) -> &[PartitionField] {
        &self.fields
    }

    /// Which part a user's `key` means. A transform may have any of its spellings.
    pub fn position(&self, key: &str) -> Option<usize> {
        self.keys.iter().position(|own| own == key).or_else(|| {
            let (transform, path) = parse_call(key)?.ok()?;
            let has_path = |own: &[String], is_same: fn(&str, &str) -> bool| {
                let names = paths::names(path);
                matches!(own, [column] if is_same(column, path))
                    || (own.len() == names.len()
                        && own.iter().zip(&names).all(|(own, name)| is_same(own, name)))
            };
            let find = |is_same| {
                let mut fields = self.fields.iter();
                fields.position(|it| it.transform == transform && has_path(&it.path, is_same))
            };
            find(|own, name| own == name)
                .or_else(|| find(|own, name| own.to_lowercase() == name.to_lowercase()))
        })
    }

    /// Whether a user's `keys` describe this very partitioning.
    pub fn is_described_by(&self, keys: &[String]) -> bool {
        keys.iter().map(|key| self.position(key)).eq((0..self.keys.len()).map(Some))
    }

    /// Whether some part depends on the column of this name, or on a field inside it.
    pub fn depends_on(&self, column: &str) -> bool {
        self.fields.iter().any(|field| field.path[0] == column)
    }

    /// The same, with only those parts whose columns are among `fields`.
    pub(crate) fn within(&self, fields: &[Field]) -> Self {
        let mut kept = Self::default();
        for ((key, data_type), field) in self.columns().zip(&self.fields) {
            if fields.iter().any(|column| column.name == field.path[0]) {
                kept.keys.push(key.clone());
                kept.types.push(data_type.clone());
                kept.fields.push(field.clone());
            }
        }
        kept
    }

    /// Adds a part whose source is the last of the fields `along` a path from one of the `columns`.
    fn push(
        &mut self,
        columns: &[Field],
        along: &[&Field],
        transform: Transform,
    ) -> CodecResult<()> {
        let Some(source) = along.last() else { return Err(invalid!("a partition key is empty")) };
        let path: Vec<_> = along.iter().map(|field| field.name.clone()).collect();
        let key = key_of(columns, &path, transform)?;
        let (name, kind) = (quote(&key), &source.data_type.kind);
        if source.data_type.is_nested() {
            return Err(invalid!("partition column {name} is {kind}; choose a scalar column"));
        }
        // A table that has dropped a transform twice holds two void ones.
        if self.keys.contains(&key) && transform != Transform::Void {
            return Err(invalid!("partition column {name} is named twice"));
        }
        let nullable = along.iter().any(|field| field.data_type.nullable);
        let result = transform.result_type(&DataType { kind: kind.clone(), nullable });
        self.types
            .push(result.map_err(|error| error.within(format_args!("partition key {name}")))?);
        self.keys.push(key);
        self.fields.push(PartitionField { source_id: source.id, path, transform });
        Ok(())
    }
}

/// Names get backticks if they need them, or if the key would else be the name of a column.
fn key_of(columns: &[Field], path: &[String], transform: Transform) -> CodecResult<String> {
    if let (Transform::Identity, [column]) = (transform, path) {
        return Ok(column.clone());
    }
    let spell = |quotes_all: bool| {
        let names = path.iter().map(|name| {
            let is_word = name.chars().all(|it| it.is_alphanumeric() || it == '_')
                && !name.starts_with(|it: char| it.is_ascii_digit());
            if is_word && !quotes_all {
                name.clone()
            } else {
                format!("`{}`", name.replace('`', "``"))
            }
        });
        spell_call(transform, &names.collect::<Vec<_>>().join("."))
    };
    let is_free = |key: &String| columns.iter().all(|column| column.name != *key);
    [false, true].map(spell).into_iter().find(is_free).ok_or_else(|| {
        unsupported!(
            "a column with the name of the partition key {}; rename it",
            quote(&spell(true))
        )
    })
}

/// The fields along a user's path, which leads through rows alone.
fn follow<'a>(columns: &'a [Field], path: &str) -> CodecResult<Vec<&'a Field>> {
    if let Some(column) = columns.iter().find(|it| it.name == path && !path.contains('`')) {
        return Ok(vec![column]);
    }
    let (mut along, mut fields) = (Vec::<&Field>::new(), columns);
    for name in paths::names(path) {
        if let Some(parent) = along.last() {
            let TypeKind::Row(inner) = &parent.data_type.kind else {
                let (path, parent) = (quote(path), quote(&parent.name));
                return Err(invalid!(
                    "partition column {path} lies in {parent}, which is no ROW; choose another"
                ));
            };
            fields = inner;
        }
        let at = paths::position(fields, &name);
        along.push(&fields[at.map_or_else(|| position(fields, "partition", &name), Ok)?]);
    }
    Ok(along)
}
