//! Delete files that name rows by the values of some fields.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::hash::{BuildHasherDefault, DefaultHasher};
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::row::{RowConverter, Rows, SortField};
use futures::{StreamExt, TryStreamExt, stream};
use lakelatch_core::sync::REQUESTS_MAX;
use lakelatch_core::types::{DataType, Field, TypeKind, path_to};
use lakelatch_core::vector::Positions;
use lakelatch_core::{
    DataFile, DeleteFile, DeleteKind, Error, ErrorKind, Schema, UnresolvedFile, describe,
};
use lakelatch_protocol::storage::Storage;

use crate::read::{Result, read_delete_file};
use crate::route::descend;
use crate::{failed, read_file};

/// The keys of all equality delete files that apply to some data files.
pub(super) struct EqualityDeletes {
    /// The schema that the data files name.
    schema: Arc<Schema>,
    /// One for each list of fields.
    sets: Vec<KeySet>,
}

/// The keys of the delete files that compare the same fields.
struct KeySet {
    reader: KeyReader,
    numbers: BTreeMap<Arc<DeleteFile>, usize>,
    /// By Arrow's row encoding, the numbers of the files that hold a key. The hasher has no seed.
    keys: HashMap<Box<[u8]>, Vec<usize>, BuildHasherDefault<DefaultHasher>>,
}

/// Reads some fields from data files and from delete files, in one encoding.
struct KeyReader {
    /// One column for each field, with nothing in it but the way to that field.
    schema: Arc<Schema>,
    /// How many rows enclose each field.
    depths: Vec<usize>,
    converter: RowConverter,
}

impl EqualityDeletes {
    pub(super) async fn read(
        storage: &Arc<dyn Storage>,
        schema: &Arc<Schema>,
        older: &[Field],
        files: &[&UnresolvedFile],
    ) -> Result<Self> {
        let mut by_fields = BTreeMap::<_, BTreeSet<_>>::new();
        for delete in files.iter().flat_map(|file| &file.deletes) {
            if let DeleteKind::Equality(ids) = &delete.kind {
                by_fields.entry(ids).or_default().insert(delete);
            }
        }
        let mut sets = Vec::new();
        for (ids, deletes) in by_fields {
            let deletes = Vec::from_iter(deletes.into_iter().cloned());
            let reader = KeyReader::new(schema, older, ids, &deletes[0])?;
            sets.push(KeySet::read(storage, reader, deletes).await?);
        }
        Ok(Self { schema: schema.clone(), sets })
    }

    /// The positions of the rows of a file that its equality deletes name.
    pub(super) async fn matching(
        &self,
        storage: &Arc<dyn Storage>,
        unresolved: &UnresolvedFile,
    ) -> Result<Positions> {
        let whole = DataFile { deletes: None, ..unresolved.file.clone() };
        let mut found = Positions::new();
        for KeySet { reader, numbers, keys } in &self.sets {
            let own = BTreeSet::from_iter(unresolved.deletes.iter().flat_map(|it| numbers.get(it)));
            if own.is_empty() {
                continue;
            }
            let (written, columns) = (self.schema.clone(), Vec::from_iter(0..reader.depths.len()));
            let rows = read_file(storage.clone(), &whole, written, reader.schema.clone(), &columns);
            let (mut rows, mut position) = (rows.boxed(), 0);
            while let Some(batch) = rows.try_next().await? {
                for key in &reader.encode(&batch)? {
                    if keys.get(key.data()).is_some_and(|all| all.iter().any(|it| own.contains(it)))
                    {
                        found.insert(position);
                    }
                    position += 1;
                }
            }
        }
        Ok(found)
    }
}

impl KeySet {
    async fn read(
        storage: &Arc<dyn Storage>,
        reader: KeyReader,
        deletes: Vec<Arc<DeleteFile>>,
    ) -> Result<Self> {
        let mut keys = HashMap::<Box<[u8]>, Vec<usize>, _>::default();
        let mut reads = Vec::new();
        for delete in &deletes {
            reads.push(reader.keys_of(storage, delete));
        }
        let (mut reads, mut number) = (stream::iter(reads).buffered(REQUESTS_MAX), 0);
        while let Some(batches) = reads.try_next().await? {
            for key in batches.iter().flatten() {
                let holders = keys.entry(key.data().into()).or_default();
                if holders.last() != Some(&number) {
                    holders.push(number);
                }
            }
            number += 1;
        }
        drop(reads);
        Ok(Self { reader, numbers: deletes.into_iter().zip(0..).collect(), keys })
    }
}

impl KeyReader {
    /// For the fields with these `ids`, which `delete` compares.
    fn new(schema: &Schema, older: &[Field], ids: &[i32], delete: &DeleteFile) -> Result<Self> {
        let name = || describe(&delete.path);
        if ids.is_empty() {
            return Err(Error::corrupt(name(), "it deletes by equality, but of no field").into());
        }
        let (mut columns, mut depths, mut types) = (Vec::new(), Vec::new(), Vec::new());
        for &id in ids {
            let along = path_to(schema.fields(), id).or_else(|| path_to(older, id));
            let along = along.unwrap_or_default();
            let Some((leaf, rows)) = along.split_last().filter(|it| !it.0.data_type.is_nested())
            else {
                let message = format!(
                    "cannot apply {}: it deletes by the field {id}, which is no scalar of the \
                     table; compact the table with the tool that wrote it",
                    name()
                );
                return Err(Error::new(ErrorKind::Unsupported, message).into());
            };
            let bare = |of: &Field, kind| Field::new(of.id, &of.name, DataType::nullable(kind));
            let inner = bare(leaf, leaf.data_type.kind.clone());
            columns.push(rows.iter().rfold(inner, |it, row| bare(row, TypeKind::Row(vec![it]))));
            depths.push(rows.len());
            types.push(SortField::new(leaf.data_type.to_arrow()));
        }
        let schema = Arc::new(schema.project(&[]).with_extra_fields(&columns));
        Ok(Self { schema, depths, converter: RowConverter::new(types).map_err(failed)? })
    }

    async fn keys_of(&self, storage: &Arc<dyn Storage>, delete: &DeleteFile) -> Result<Vec<Rows>> {
        let columns = self.schema.fields().to_vec();
        let mut batches = read_delete_file(storage, delete, &self.schema, columns).await?;
        let mut keys = Vec::new();
        while let Some(batch) = batches.try_next().await? {
            keys.push(self.encode(&batch)?);
        }
        Ok(keys)
    }

    fn encode(&self, batch: &RecordBatch) -> Result<Rows> {
        let columns = batch.columns().iter().zip(&self.depths);
        let leaves = columns.map(|(column, depth)| descend(column, &vec![0; *depth]));
        let leaves = leaves.collect::<Result<Vec<_>, Error>>()?;
        Ok(self.converter.convert_columns(&leaves).map_err(failed)?)
    }
}
