//! Files that say which rows of data files no longer count.

use std::sync::Arc;

use lakelatch_protocol::storage::Path;

use crate::DataFile;

/// A Parquet file that deletes rows of data files, in a table with [`FieldIds`](crate::FieldIds).
#[derive(Clone, Debug, Eq, Ord, PartialEq, PartialOrd)]
pub struct DeleteFile {
    /// Where it is, below the table's folder.
    pub path: Path,
    /// Its size in bytes.
    pub size: u64,
    /// How many rows it holds.
    pub rows: u64,
    /// How it names the deleted rows.
    pub kind: DeleteKind,
}

/// How a [`DeleteFile`] names rows.
#[derive(Clone, Debug, Eq, Ord, PartialEq, PartialOrd)]
pub enum DeleteKind {
    /// By two columns.
    Positions {
        /// The id of the text that holds a data file's [location](UnresolvedFile::location).
        location_id: i32,
        /// The id of the `BIGINT` that holds a position in that file, from 0.
        position_id: i32,
    },
    /// By the values of the scalar fields with these ids. A null matches a null.
    Equality(Vec<i32>),
}

/// A data file with the delete files that apply to it, which only the format can tell.
///
/// Nothing but a format sees one. `lakelatch_data::DeleteResolver` turns it into a [`DataFile`] whose
/// deletion vector names all its deleted rows, and that is what the format lists.
#[derive(Clone, Debug)]
pub struct UnresolvedFile {
    /// The file, with its stored deletion vector if it has one.
    pub file: DataFile,
    /// What position delete files call it.
    pub location: String,
    /// The delete files that apply to it. There may be none.
    pub deletes: Vec<Arc<DeleteFile>>,
}
