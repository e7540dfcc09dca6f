//! Turns the delete files of a data file into a deletion vector, which all else understands.

mod equality;
mod positions;

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

use futures::future::BoxFuture;
use futures::{StreamExt, TryStreamExt, stream};
use lakelatch_core::sync::{REQUESTS_MAX, lock};
use lakelatch_core::types::Field;
use lakelatch_core::vector::Positions;
use lakelatch_core::{DataFile, DeletionVector, Schema, UnresolvedFile};
use lakelatch_protocol::storage::{Path, Storage};
use xxhash_rust::xxh3::Xxh3;

use self::equality::EqualityDeletes;
use super::deleted_rows;
use super::read::Result;

/// A data file, its stored vector, and a digest of its delete files. These decide its deleted rows.
type Inputs = (Path, Option<DeletionVector>, u128);

/// Finds the rows that delete files take out of a table's data files.
///
/// A format keeps one for each table, and passes each snapshot's files through it when it lists
/// them. It remembers its last answers, so a file is read again only if its deletes have changed.
#[derive(Debug, Default)]
pub struct DeleteResolver {
    known: Mutex<BTreeMap<Inputs, Option<DeletionVector>>>,
}

impl DeleteResolver {
    /// All `files` of one snapshot, in order, each with a vector of all its deleted rows. That is
    /// the stored one unless delete files add to it, and else an inline one.
    ///
    /// `schema` has [`FieldIds`](lakelatch_core::FieldIds), and the partitioning of the files.
    /// Equality deletes still apply after their fields are dropped, so a field that `schema` lacks
    /// is sought among `older` columns, newest first. The initial defaults and the name mapping of
    /// `schema` must cover those too.
    ///
    /// Each delete file is read once. The keys of all equality deletes are held in memory, and the
    /// key columns of the data files to which they apply are read.
    pub fn resolve<'a>(
        &'a self,
        storage: &'a Arc<dyn Storage>,
        schema: &'a Arc<Schema>,
        older: &'a [Field],
        files: Vec<UnresolvedFile>,
    ) -> BoxFuture<'a, Result<Vec<DataFile>>> {
        Box::pin(async move {
            let inputs = Vec::from_iter(files.iter().map(inputs_of));
            let (mut answers, mut open) = (BTreeMap::new(), BTreeMap::new());
            {
                let known = lock(&self.known);
                for (file, inputs) in files.iter().zip(&inputs) {
                    let Some(inputs) = inputs else { continue };
                    if let Some(vector) = known.get(inputs) {
                        answers.insert(inputs.clone(), vector.clone());
                    } else {
                        open.insert(inputs.clone(), file);
                    }
                }
            }
            let (keys, open): (Vec<_>, Vec<_>) = open.into_iter().unzip();
            answers.extend(keys.into_iter().zip(vectors(storage, schema, older, &open).await?));
            let resolved =
                files.into_iter().zip(inputs).map(|(UnresolvedFile { file, .. }, key)| {
                    match key.and_then(|key| answers.get(&key)) {
                        Some(vector) => DataFile { deletes: vector.clone(), ..file },
                        None => file,
                    }
                });
            let resolved = resolved.collect();
            *lock(&self.known) = answers;
            Ok(resolved)
        })
    }
}

fn inputs_of(UnresolvedFile { file, deletes, .. }: &UnresolvedFile) -> Option<Inputs> {
    if deletes.is_empty() {
        return None;
    }
    let mut paths = Vec::from_iter(deletes.iter().map(|it| it.path.as_str()));
    paths.sort_unstable();
    let mut digest = Xxh3::new();
    for path in paths {
        digest.update(&path.len().to_le_bytes());
        digest.update(path.as_bytes());
    }
    Some((file.path.clone(), file.deletes.clone(), digest.digest128()))
}

async fn vectors(
    storage: &Arc<dyn Storage>,
    schema: &Arc<Schema>,
    older: &[Field],
    files: &[&UnresolvedFile],
) -> Result<Vec<Option<DeletionVector>>> {
    let by_position = positions::read(storage, schema, files).await?;
    let by_equality = EqualityDeletes::read(storage, schema, older, files).await?;
    let mut each = Vec::new();
    for (file, named) in files.iter().zip(by_position) {
        each.push(vector(storage, &by_equality, file, named));
    }
    stream::iter(each).buffered(REQUESTS_MAX).try_collect().await
}

/// The vector of a file in which position deletes have `named` some rows.
async fn vector(
    storage: &Arc<dyn Storage>,
    by_equality: &EqualityDeletes,
    unresolved: &UnresolvedFile,
    named: Positions,
) -> Result<Option<DeletionVector>> {
    let stored = deleted_rows(&**storage, &unresolved.file).await?;
    let all = named | by_equality.matching(storage, unresolved).await? | &stored;
    Ok(match all.len() == stored.len() {
        true => unresolved.file.deletes.clone(),
        false => Some(DeletionVector::inline(&all)),
    })
}
