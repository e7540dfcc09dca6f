//! Telling which format's table a folder holds, from the names of its files.

use std::path::Path;

use futures::future::join_all;
use lakelatch_format::Files;

use super::formats::{self, TableFormat};

/// The file that gives a table of some format away.
#[derive(Clone, Copy)]
pub(super) struct Marker {
    pub(super) format: &'static str,
    /// The folder that holds it, right below the table's.
    pub(super) folder: &'static str,
    pub(super) is_match: fn(&str) -> bool,
}

/// In the order of the formats, since a table of an earlier one can also carry a later one's metadata.
fn markers() -> impl Iterator<Item = Marker> {
    formats::ALL.into_iter().map(TableFormat::marker).chain(UNSUPPORTED)
}

const UNSUPPORTED: [Marker; 3] = [
    Marker { format: "Hudi", folder: ".hoodie", is_match: |name| name == "hoodie.properties" },
    Marker { format: "Lance", folder: "_versions", is_match: |name| name.ends_with(".manifest") },
    Marker {
        format: "Spark Streaming",
        folder: "_spark_metadata",
        is_match: |name| name.starts_with(|first: char| first.is_ascii_digit()),
    },
];

/// The name of the format whose table a local folder is, such as `Paimon`, `Delta` or `Iceberg`.
/// A folder that cannot be listed counts as empty.
pub fn format_of_folder(folder: &Path) -> Option<&'static str> {
    let is_there = |marker: &Marker| {
        let files = std::fs::read_dir(folder.join(marker.folder)).into_iter().flatten().flatten();
        files.map(|file| file.file_name()).any(|name| name.to_str().is_some_and(marker.is_match))
    };
    markers().find(is_there).map(|marker| marker.format)
}

/// If the file at `path` gives a table away: the path of that table's folder, and its format.
pub fn table_of_file(path: &str) -> Option<(&str, &'static str)> {
    let (inner, name) = path.rsplit_once('/')?;
    let (table, folder) = inner.rsplit_once('/').unwrap_or(("", inner));
    markers().find(|it| it.folder == folder && (it.is_match)(name)).map(|it| (table, it.format))
}

/// Like [`format_of_folder`], on any store.
pub(crate) async fn format_of(files: &Files) -> Option<&'static str> {
    format_at(files, "").await
}

/// A table within a folder, and its format. It looks two levels down, as far as from a warehouse to
/// its tables, and in a bounded number of folders.
pub(crate) async fn table_within(files: &Files) -> Option<(String, &'static str)> {
    const FOLDERS_MAX: usize = 64;
    let mut level = vec![String::new()];
    for _ in 0..2 {
        let listings =
            join_all(level.iter().map(|it| files.list(it.trim_end_matches('/'), ""))).await;
        let below = level.iter().zip(&listings).flat_map(|(prefix, listing)| {
            let names = listing.iter().flat_map(|listing| &listing.folders);
            names
                .filter(|name| !name.starts_with(['.', '_']))
                .map(move |name| format!("{prefix}{name}/"))
        });
        level = below.take(FOLDERS_MAX).collect();
        let formats = join_all(level.iter().map(|prefix| format_of_listed(files, prefix))).await;
        if let Some((prefix, format)) = level.iter().zip(formats).find_map(|it| Some((it.0, it.1?)))
        {
            return Some((prefix.trim_end_matches('/').into(), format));
        }
    }
    None
}

/// Like [`format_at`], with one request for a folder that has no marker's folder.
async fn format_of_listed(files: &Files, prefix: &str) -> Option<&'static str> {
    let folders = files.list(prefix.trim_end_matches('/'), "").await.ok()?.folders;
    markers().find(|marker| folders.iter().any(|name| name == marker.folder))?;
    format_at(files, prefix).await
}

/// `prefix` is empty, or a folder with a slash at its end.
async fn format_at(files: &Files, prefix: &str) -> Option<&'static str> {
    let folders = Vec::from_iter(markers().map(|marker| format!("{prefix}{}", marker.folder)));
    let listings = join_all(folders.iter().map(|folder| files.list(folder, ""))).await;
    let found = markers().zip(listings).find(|(marker, listing)| {
        listing.iter().flat_map(|listing| &listing.files).any(|file| (marker.is_match)(&file.name))
    });
    found.map(|(marker, _)| marker.format)
}
