//! The library's folders import each other one way only, and none of them imports a format.

use std::fs;
use std::path::{Path, PathBuf};

use lakelatch::TableFormat;

/// Lowest first. A layer may use those before it, and not the others in its own group.
const LAYERS: [&[&str]; 7] = [
    &["runtime"],
    &["driver"],
    &["read", "commit"],
    &["table"],
    &["write"],
    &["merge", "maintenance"],
    &["internal", "manual", "lib"],
];

fn level(layer: &str) -> Option<usize> {
    LAYERS.iter().position(|group| group.contains(&layer))
}

fn files_below(path: &Path) -> Vec<PathBuf> {
    match fs::read_dir(path) {
        Ok(entries) => entries.flat_map(|entry| files_below(&entry.unwrap().path())).collect(),
        Err(_) => vec![path.to_owned()],
    }
}

/// What follows each `crate::` outside comments, up to the next separator.
fn imports(source: &str) -> impl Iterator<Item = &str> {
    let code = source.lines().filter(|line| !line.trim_start().starts_with("//"));
    let paths = code.flat_map(|line| line.split("crate::").skip(1));
    paths.filter_map(|path| path.split(|it: char| !it.is_alphanumeric() && it != '_').next())
}

#[test]
fn imports_run_one_way() {
    let mut upward = Vec::new();
    for entry in fs::read_dir(Path::new(env!("CARGO_MANIFEST_DIR")).join("src")).unwrap() {
        let top = entry.unwrap().path();
        let layer = top.file_stem().unwrap().to_str().unwrap();
        let own = level(layer).unwrap_or_else(|| panic!("{layer} belongs to no layer"));
        for file in files_below(&top) {
            for used in imports(&fs::read_to_string(&file).unwrap()) {
                // What is not a layer comes from the crate's root, which is above them all.
                let is_top = own == LAYERS.len() - 1;
                if !is_top && used != layer && level(used).is_none_or(|other| other >= own) {
                    upward.push(format!("{} uses crate::{used}", file.display()));
                }
            }
        }
    }
    assert_eq!(upward, [""; 0]);
}

#[test]
fn only_the_registration_imports_a_format() {
    let crates = Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap();
    for format in lakelatch::internal::ALL_FORMATS.map(TableFormat::as_str) {
        let others = fs::read_dir(crates).unwrap().map(|entry| entry.unwrap().path());
        let others = others.filter(|path| !path.ends_with(format) && !path.ends_with("fuzz"));
        let imports_it = |file: &PathBuf| {
            fs::read_to_string(file).unwrap().contains(&format!("lakelatch_{format}"))
        };
        let importers: Vec<_> =
            others.flat_map(|path| files_below(&path.join("src"))).filter(imports_it).collect();
        assert_eq!(importers, [crates.join("lakelatch/src/table/formats.rs")]);
    }
}
