//! Folders named `column=value`, in which Hive, Spark and DuckDB keep a column outside the files.

use std::ffi::OsStr;
use std::path::{Component, Path, PathBuf};

use percent_encoding::percent_decode;

use crate::names::fold;

/// A `column=value` folder above an input file.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Folder {
    /// The column's name, decoded.
    pub column: String,
    /// The value, decoded.
    pub value: String,
    /// Whether it is part of the input, and so gives a new table a column. Any other may be just
    /// the place where the input is kept, and fills only a column that the table has.
    pub is_input: bool,
}

impl Folder {
    pub(crate) fn parse(name: &OsStr, is_input: bool) -> Option<Self> {
        let (column, value) = name.to_str()?.split_once('=')?;
        let decode = |text: &str| match percent_decode(text.as_bytes()).decode_utf8() {
            Ok(decoded) => decoded.into_owned(),
            Err(_) => text.to_owned(),
        };
        let (column, value) = (decode(column), decode(value));
        (!column.trim().is_empty()).then_some(Self { column, value, is_input })
    }
}

/// The names of the folders above `path`, innermost first, as far as the path spells them out.
fn parents(path: &Path) -> impl Iterator<Item = &OsStr> {
    path.components().rev().skip(1).map_while(|component| match component {
        Component::Normal(name) => Some(name),
        _ => None,
    })
}

/// `relative`, which is the end of `path`, with the `column=value` folders right above it.
pub(crate) fn with_folders_above(path: &Path, relative: &Path) -> PathBuf {
    let above = parents(path).skip(parents(relative).count());
    let above: Vec<_> = above.take_while(|name| Folder::parse(name, true).is_some()).collect();
    above.into_iter().rev().chain(relative).collect()
}

/// The `column=value` folders in which the path of a `folder` ends, and a file's name below them.
pub(crate) fn ending_of(folder: &Path) -> PathBuf {
    with_folders_above(&folder.join("file"), Path::new("file"))
}

/// One folder for each column, outermost first. Of two with one name, the inner one counts.
///
/// `input` has the ends of the file's paths that belong to the input, and `whole` those paths in
/// full.
pub(crate) fn folders_of(input: [&Path; 2], whole: [&Path; 2]) -> Vec<Folder> {
    let own = input.into_iter().flat_map(parents).map(|name| (name, true));
    let others = whole.into_iter().flat_map(parents).map(|name| (name, false));
    let mut folders: Vec<Folder> = Vec::new();
    for folder in own.chain(others).filter_map(|(name, is_input)| Folder::parse(name, is_input)) {
        if !folders.iter().any(|known| fold(&known.column) == fold(&folder.column)) {
            folders.push(folder);
        }
    }
    folders.reverse();
    folders
}
