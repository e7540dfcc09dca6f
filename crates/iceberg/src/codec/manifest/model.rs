//! The records of manifests and manifest lists.

use std::sync::Arc;

use lakelatch_core::{CodecResult, corrupt, quote};

use crate::codec::partitioning::StoredPartition;

/// A manifest, as a list describes it.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Manifest {
    /// Its absolute path.
    pub path: String,
    /// Its size in bytes.
    pub length: u64,
    /// The partitioning of all its files.
    pub spec_id: i32,
    /// Which files it lists.
    pub content: Content,
    /// That of the snapshot which added it.
    pub sequence_number: i64,
    /// The lowest of its live files.
    pub min_sequence_number: i64,
    /// The snapshot which added it.
    pub added_snapshot_id: i64,
    /// How many files and rows it has. Version 1 may leave that out.
    pub counts: Option<Counts>,
    /// For each partition field, the range of its values.
    pub partitions: Option<Vec<FieldSummary>>,
    /// The first id for the rows of those files that have none of their own.
    pub first_row_id: Option<i64>,
}

/// Which files a manifest lists.
#[derive(Clone, Copy, Debug, Default, Eq, Ord, PartialEq, PartialOrd)]
pub enum Content {
    /// Data files.
    #[default]
    Data = 0,
    /// Delete files and deletion vectors.
    Deletes = 1,
}

/// How many files and rows a manifest has with each [`Status`], indexed by that.
#[derive(Clone, Copy, Debug, Default, Eq, PartialEq)]
pub struct Counts {
    /// The files.
    pub files: [u64; 3],
    /// Their rows.
    pub rows: [u64; 3],
}

/// The values that a partition field has in a manifest.
#[derive(Clone, Debug, Default, Eq, PartialEq)]
pub struct FieldSummary {
    /// Whether one is null.
    pub contains_null: bool,
    /// Whether one is NaN, if that is known.
    pub contains_nan: Option<bool>,
    /// The lowest of the others.
    pub lower_bound: Option<Vec<u8>>,
    /// The highest of the others.
    pub upper_bound: Option<Vec<u8>>,
}

/// A file in a manifest. What is left out here is [inherited](live_entries) from the list.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Entry {
    /// What the manifest's snapshot did to it.
    pub status: Status,
    /// The snapshot that added it, or that deleted it.
    pub snapshot_id: Option<i64>,
    /// The age of its content, which decides which deletes apply to which data.
    pub sequence_number: Option<i64>,
    /// That of the snapshot which added it.
    pub file_sequence_number: Option<i64>,
    /// The id of its first row.
    pub first_row_id: Option<i64>,
    /// The file.
    pub file: Arc<ContentFile>,
}

/// What the snapshot that wrote a manifest did to a file.
#[derive(Clone, Copy, Debug, Default, Eq, PartialEq)]
pub enum Status {
    /// It kept it.
    Existing = 0,
    /// It added it.
    #[default]
    Added = 1,
    /// It removed it, so the file is no part of any snapshot that has this manifest.
    Deleted = 2,
}

/// What a file holds.
#[derive(Clone, Copy, Debug, Default, Eq, PartialEq)]
pub enum FileContent {
    /// Rows.
    #[default]
    Data = 0,
    /// Positions of deleted rows, in Parquet or as a deletion vector.
    PositionDeletes = 1,
    /// Values of deleted rows.
    EqualityDeletes = 2,
}

/// A data file, a delete file or a deletion vector. Its statistics are by the ids of columns.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct ContentFile {
    /// What it holds.
    pub content: FileContent,
    /// Its absolute path.
    pub path: String,
    /// Such as `PARQUET` or `PUFFIN`, in any letter case.
    pub format: String,
    /// Its partition.
    pub partition: StoredPartition,
    /// How many rows it holds or deletes.
    pub rows: u64,
    /// Its size in bytes.
    pub size: u64,
    /// The bytes of each column.
    pub column_sizes: Vec<(i32, i64)>,
    /// The values of each column, with nulls and NaNs.
    pub value_counts: Vec<(i32, i64)>,
    /// The nulls of each column.
    pub null_counts: Vec<(i32, i64)>,
    /// The NaNs of each column.
    pub nan_counts: Vec<(i32, i64)>,
    /// No value is lower, but for nulls and NaNs.
    pub lower_bounds: Vec<(i32, Vec<u8>)>,
    /// No value is higher, but for nulls and NaNs.
    pub upper_bounds: Vec<(i32, Vec<u8>)>,
    /// What decrypts it, if it is encrypted.
    pub key_metadata: Option<Vec<u8>>,
    /// Where its row groups begin.
    pub split_offsets: Vec<i64>,
    /// The columns by which equality deletes match.
    pub equality_ids: Vec<i32>,
    /// The order of its rows, if they have one.
    pub sort_order_id: Option<i32>,
    /// The one data file whose rows it deletes, if it says so.
    pub referenced_data_file: Option<String>,
    /// Where a deletion vector begins in its file.
    pub content_offset: Option<u64>,
    /// How many bytes a deletion vector has, with its frame.
    pub content_size: Option<u64>,
}

impl Counts {
    /// Those of a manifest with these entries.
    pub fn of(entries: &[Entry]) -> Self {
        let mut counts = Self::default();
        for entry in entries {
            let at = entry.status as usize;
            counts.files[at] += 1;
            counts.rows[at] = counts.rows[at].saturating_add(entry.file.rows);
        }
        counts
    }

    /// How many files are not deleted.
    pub fn live_files(&self) -> u64 {
        self.files[Status::Existing as usize].saturating_add(self.files[Status::Added as usize])
    }

    /// How many rows those have.
    pub fn live_rows(&self) -> u64 {
        self.rows[Status::Existing as usize].saturating_add(self.rows[Status::Added as usize])
    }
}

impl Entry {
    /// That of a file which the snapshot `snapshot_id` adds.
    pub fn added(snapshot_id: i64, file: ContentFile) -> Self {
        Self { snapshot_id: Some(snapshot_id), file: file.into(), ..Self::default() }
    }

    /// A [live](live_entries) entry as a later manifest keeps it.
    #[must_use]
    pub fn kept(self) -> Self {
        Self { status: Status::Existing, ..self }
    }

    /// A [live](live_entries) entry as the snapshot `snapshot_id` removes it. The bounds of a data
    /// file are left out, since they are values of deleted rows.
    #[must_use]
    pub fn deleted(mut self, snapshot_id: i64) -> Self {
        if self.file.content == FileContent::Data {
            let file = Arc::make_mut(&mut self.file);
            (file.lower_bounds, file.upper_bounds) = (Vec::new(), Vec::new());
        }
        Self { status: Status::Deleted, snapshot_id: Some(snapshot_id), ..self }
    }
}

impl ContentFile {
    /// Whether it is a deletion vector.
    pub fn is_vector(&self) -> bool {
        self.content == FileContent::PositionDeletes && self.format.eq_ignore_ascii_case("puffin")
    }

    /// Roughly how many bytes it takes in a manifest that is not compressed.
    pub fn weight(&self) -> usize {
        let counts = [&self.column_sizes, &self.value_counts, &self.null_counts, &self.nan_counts];
        let counts = counts.iter().map(|it| it.len()).sum::<usize>() + self.split_offsets.len();
        let bounds = self.lower_bounds.iter().chain(&self.upper_bounds).map(|it| it.1.len() + 4);
        64 + self.path.len() + 8 * counts + bounds.sum::<usize>()
    }
}

/// Those `entries` of a `manifest` that are not deleted, with all that they inherit from it.
pub fn live_entries(manifest: &Manifest, entries: &[Entry]) -> CodecResult<Vec<Entry>> {
    if manifest.counts.is_some_and(|it| it.live_files() > Counts::of(entries).live_files()) {
        return Err(corrupt!("it has fewer files than its manifest list records"));
    }
    let (mut live, mut next_row_id) = (Vec::with_capacity(entries.len()), manifest.first_row_id);
    for entry in entries.iter().filter(|entry| entry.status != Status::Deleted) {
        let (mut entry, path) = (entry.clone(), || quote(&entry.file.path));
        if (entry.file.content == FileContent::Data) != (manifest.content == Content::Data) {
            return Err(corrupt!("it lists {} among files of another kind", path()));
        }
        entry.snapshot_id.get_or_insert(manifest.added_snapshot_id);
        // All that was written under version 1 has the number 0.
        if entry.status == Status::Added || manifest.sequence_number == 0 {
            entry.sequence_number.get_or_insert(manifest.sequence_number);
            entry.file_sequence_number.get_or_insert(manifest.sequence_number);
        }
        if entry.sequence_number.is_none() {
            return Err(corrupt!("it has no sequence number for {}", path()));
        }
        if let (None, Some(first)) = (entry.first_row_id, next_row_id) {
            let next = first.checked_add_unsigned(entry.file.rows);
            next_row_id = Some(next.ok_or_else(|| corrupt!("{} has too many rows", path()))?);
            entry.first_row_id = Some(first);
        }
        live.push(entry);
    }
    Ok(live)
}
