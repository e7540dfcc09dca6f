//! Telling which format's table a folder holds, from the names of its files.

use std::path::Path;

use futures::future::join_all;
use lakelatch_format::Files;

/// The file that gives a table of some format away.
struct Marker {
    format: &'static str,
    /// The folder that holds it, right below the table's.
    folder: &'static str,
    is_match: fn(&str) -> bool,
}

/// The formats that Lakelatch writes come first, since they can also carry Iceberg's metadata.
const MARKERS: [Marker; 5] = [
    Marker {
        format: "Paimon",
        folder: "schema",
        is_match: |name| name.strip_prefix("schema-").is_some_and(|id| id.parse::<u64>().is_ok()),
    },
    Marker {
        format: "Delta",
        folder: "_delta_log",
        is_match: |name| name.starts_with(|first: char| first.is_ascii_digit()),
    },
    Marker {
        format: "Iceberg",
        folder: "metadata",
        is_match: |name| name.contains(".metadata.json"),
    },
    Marker { format: "Hudi", folder: ".hoodie", is_match: |name| name == "hoodie.properties" },
    Marker { format: "Lance", folder: "_versions", is_match: |name| name.ends_with(".manifest") },
];

/// The name of the format whose table a local folder is, such as `Paimon`, `Delta` or `Iceberg`.
/// A folder that cannot be listed counts as empty.
pub fn format_of_folder(folder: &Path) -> Option<&'static str> {
    let is_there = |marker: &&Marker| {
        let files = std::fs::read_dir(folder.join(marker.folder)).into_iter().flatten().flatten();
        files.map(|file| file.file_name()).any(|name| name.to_str().is_some_and(marker.is_match))
    };
    MARKERS.iter().find(is_there).map(|marker| marker.format)
}

/// Like [`format_of_folder`], on any store.
pub(crate) async fn format_of(files: &Files) -> Option<&'static str> {
    let listings = join_all(MARKERS.iter().map(|marker| files.list(marker.folder, ""))).await;
    let found = MARKERS.iter().zip(listings).find(|(marker, listing)| {
        listing.iter().flat_map(|listing| &listing.files).any(|file| (marker.is_match)(&file.name))
    });
    found.map(|(marker, _)| marker.format)
}
