//! Which deletes apply to which data files. Iceberg's spec: "Scan Planning".

use std::collections::{BTreeMap, HashMap};

use lakelatch_core::{CodecResult, DeleteFile, DeleteKind, corrupt, quote, unsupported};

use crate::codec::manifest::{ContentFile, Entry, FileContent};
use crate::codec::partitioning::{PartitionKey, Partitioning};
use crate::codec::{address, file};

/// The id of the column in which position deletes name a data file.
pub const LOCATION_ID: i32 = 2_147_483_546;
/// The id of the column in which they name one of its rows.
pub const POSITION_ID: i32 = 2_147_483_545;

/// The live delete files and vectors of a snapshot. Each is known by its position among them.
#[derive(Debug, Default)]
pub struct DeleteIndex<'a> {
    entries: Vec<&'a Entry>,
    /// Those that name one data file, by its path.
    by_path: HashMap<&'a str, Vec<usize>>,
    /// Those of a whole partition, by the id of its spec.
    by_partition: BTreeMap<i32, HashMap<PartitionKey, Vec<usize>>>,
    /// Equality deletes without a partition, which apply to all.
    global: Vec<usize>,
}

/// The deletes of one data file, as positions in a [`DeleteIndex`].
#[derive(Debug, Default, Eq, PartialEq)]
pub struct Applying {
    /// Its deletion vector.
    pub vector: Option<usize>,
    /// Its position delete files. It has none beside a vector, which has absorbed them.
    pub positions: Vec<usize>,
    /// Its equality delete files.
    pub equalities: Vec<usize>,
}

impl<'a> DeleteIndex<'a> {
    /// The index of [live](crate::codec::manifest::live_entries) entries, each with its partitioning.
    pub fn new(
        deletes: impl IntoIterator<Item = (&'a Partitioning, &'a Entry)>,
    ) -> CodecResult<Self> {
        let mut index = Self::default();
        for (at, (partitioning, entry)) in deletes.into_iter().enumerate() {
            let file = &*entry.file;
            let peers = match (file.content, named_file(file)) {
                (FileContent::PositionDeletes, Some(path)) => {
                    index.by_path.entry(path).or_default()
                }
                _ if file.is_vector() => {
                    return Err(corrupt!(
                        "a deletion vector in {} names no file",
                        quote(&file.path)
                    ));
                }
                (FileContent::EqualityDeletes, _) if partitioning.is_unpartitioned() => {
                    &mut index.global
                }
                _ => {
                    let of_spec = index.by_partition.entry(partitioning.spec.spec_id).or_default();
                    of_spec.entry(partitioning.key(&file.partition)?).or_default()
                }
            };
            peers.push(at);
            index.entries.push(entry);
        }
        Ok(index)
    }

    /// What applies to a live data file.
    pub fn applying(&self, partitioning: &Partitioning, data: &Entry) -> CodecResult<Applying> {
        let path = data.file.path.as_str();
        let of_partition = match self.by_partition.get(&partitioning.spec.spec_id) {
            Some(of_spec) => of_spec.get(&partitioning.key(&data.file.partition)?),
            None => None,
        };
        let candidates = [self.by_path.get(path), of_partition, Some(&self.global)];
        let mut applying = Applying::default();
        for &at in candidates.into_iter().flatten().flatten() {
            let Entry { sequence_number, file, .. } = self.entries[at];
            let age = data.sequence_number.cmp(sequence_number);
            match file.content {
                FileContent::EqualityDeletes if age.is_lt() => applying.equalities.push(at),
                FileContent::PositionDeletes if age.is_le() && file.is_vector() => {
                    let None = applying.vector.replace(at) else {
                        return Err(corrupt!("{} has two deletion vectors", quote(path)));
                    };
                }
                FileContent::PositionDeletes if age.is_le() && may_name(file, path) => {
                    applying.positions.push(at);
                }
                _ => {}
            }
        }
        if applying.vector.is_some() {
            applying.positions.clear();
        }
        Ok(applying)
    }
}

/// A delete file of the table at `location`, in Lakelatch's model.
pub fn describe(location: &str, deletes: &ContentFile) -> CodecResult<DeleteFile> {
    file::check_readable(deletes)?;
    let kind = match deletes.content {
        FileContent::EqualityDeletes if deletes.equality_ids.is_empty() => {
            return Err(unsupported!(
                "the deletes in {}, which name no columns",
                quote(&deletes.path)
            ));
        }
        FileContent::EqualityDeletes => DeleteKind::Equality(deletes.equality_ids.clone()),
        _ => DeleteKind::Positions { location_id: LOCATION_ID, position_id: POSITION_ID },
    };
    let path = address::relative(location, &deletes.path)?;
    Ok(DeleteFile { path, size: deletes.size, rows: deletes.rows, kind })
}

fn path_bounds(deletes: &ContentFile) -> Option<(&[u8], &[u8])> {
    let [lower, upper] = [&deletes.lower_bounds, &deletes.upper_bounds]
        .map(|bounds| bounds.iter().find(|(id, _)| *id == LOCATION_ID).map(|(_, it)| &it[..]));
    lower.zip(upper)
}

/// The only data file that position deletes name, if the manifest shows that there is but one.
fn named_file(deletes: &ContentFile) -> Option<&str> {
    deletes.referenced_data_file.as_deref().or_else(|| {
        let (lower, _) = path_bounds(deletes).filter(|(lower, upper)| lower == upper)?;
        str::from_utf8(lower).ok()
    })
}

fn may_name(deletes: &ContentFile, path: &str) -> bool {
    deletes.referenced_data_file.is_some()
        || path_bounds(deletes)
            .is_none_or(|(lower, upper)| (lower..=upper).contains(&path.as_bytes()))
}
