//! From arguments to files and their task keys.

use std::collections::{BTreeMap, HashSet};
use std::fmt::Write;
use std::fs;
use std::path::{Path, PathBuf};

use crate::error::{InputError, Result, quote};

const DATA_EXTENSIONS: [&str; 11] =
    ["csv", "tsv", "tab", "psv", "txt", "dat", "json", "jsonl", "ndjson", "parquet", "pq"];

/// One input file.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Source {
    /// The path as it was given or found.
    pub path: PathBuf,
    /// The task key: the same wherever the file or its folder is moved.
    pub key: String,
    /// Bytes on disk, which is what progress counts.
    pub size: u64,
    /// How many files were found before it: in the order of the arguments, and by name in a folder.
    pub position: usize,
}

/// The files that some arguments name.
#[derive(Debug)]
pub struct Sources {
    /// Sorted by key.
    pub files: Vec<Source>,
    /// On what was passed over.
    pub notes: Vec<String>,
}

/// Lists the files that `arguments` name, walking folders.
pub fn sources(arguments: &[PathBuf], root: Option<&Path>) -> Result<Sources> {
    let root = root.map(canonical).transpose()?;
    let mut walk = Walk::default();
    for path in arguments {
        walk.argument(path, root.as_deref()).map_err(|error| error.in_file(path))?;
    }
    // A file with several names takes the least key, so that argument order cannot matter.
    walk.found.sort_by(|left, right| left.key.cmp(&right.key));
    let mut seen = HashSet::new();
    let mut by_key = BTreeMap::new();
    for source in walk.found {
        if !seen.insert(canonical(&source.path)?) {
            continue;
        }
        if let Some(other) = by_key.insert(source.key.clone(), source.clone()) {
            return Err(InputError::new(format!(
                "{:?} and {:?} would both have the task key {}; pass --root with a folder above \
                 both, so that their paths below it tell them apart",
                other.path,
                source.path,
                quote(&source.key)
            )));
        }
    }
    let mut notes = Vec::new();
    if !walk.passed_over.is_empty() {
        let count = walk.passed_over.len();
        let examples = &walk.passed_over[..count.min(5)];
        notes.push(format!("passed over {count} hidden or non-data entries, such as {examples:?}"));
    }
    if by_key.is_empty() {
        notes.insert(0, "found no CSV, JSON Lines or Parquet files".to_owned());
        return Err(InputError::new(notes.join("; ")));
    }
    Ok(Sources { files: by_key.into_values().collect(), notes })
}

#[derive(Default)]
struct Walk {
    found: Vec<Source>,
    passed_over: Vec<PathBuf>,
    /// The folders being walked, to notice a link that leads back into one.
    ancestors: Vec<PathBuf>,
}

impl Walk {
    fn argument(&mut self, path: &Path, root: Option<&Path>) -> Result<()> {
        let stream = "a pipe or device cannot be loaded, since input is read more than once and \
                      its name is the task key; save it to a file first";
        if path == Path::new("-") {
            return Err(InputError::new(stream));
        }
        let metadata = fs::metadata(path)?;
        if !metadata.is_dir() && !metadata.is_file() {
            return Err(InputError::new(stream));
        }
        let relative = match root {
            Some(root) => below(path, root)?,
            None if metadata.is_dir() => PathBuf::new(),
            None => path.file_name().map(PathBuf::from).unwrap_or_default(),
        };
        if metadata.is_dir() {
            return self.folder(path, &relative);
        }
        self.add(path.into(), &relative, metadata.len());
        Ok(())
    }

    fn add(&mut self, path: PathBuf, relative: &Path, size: u64) {
        self.found.push(Source { path, key: key(relative), size, position: self.found.len() });
    }

    fn folder(&mut self, folder: &Path, relative: &Path) -> Result<()> {
        let real = canonical(folder)?;
        if self.ancestors.iter().any(|ancestor| ancestor.starts_with(&real)) {
            self.passed_over.push(folder.into());
            return Ok(());
        }
        self.ancestors.push(real);
        let mut names = fs::read_dir(folder)
            .and_then(|entries| entries.map(|entry| Ok(entry?.file_name())).collect())
            .map_err(|error| InputError::from(error).in_file(folder))
            .map(|names: Vec<_>| names)?;
        names.sort();
        for name in names {
            let (path, relative) = (folder.join(&name), relative.join(&name));
            let name = name.to_string_lossy().to_lowercase();
            if name.starts_with(['.', '_']) || name.starts_with("~$") {
                self.passed_over.push(path);
                continue;
            }
            match fs::metadata(&path) {
                Ok(metadata) if metadata.is_dir() => self.folder(&path, &relative)?,
                Ok(metadata) if metadata.is_file() && is_data(&name) => {
                    self.add(path, &relative, metadata.len());
                }
                Err(error) if is_data(&name) => return Err(InputError::from(error).in_file(&path)),
                _ => self.passed_over.push(path),
            }
        }
        self.ancestors.pop();
        Ok(())
    }
}

fn is_data(name: &str) -> bool {
    let name = name.strip_suffix(".gz").unwrap_or(name);
    match name.rsplit_once('.') {
        Some(("readme" | "license", _)) => false,
        Some((_, extension)) => DATA_EXTENSIONS.contains(&extension),
        // Hadoop, Spark and Hive write data without an extension.
        None => name.starts_with("part-") || name.starts_with(|first: char| first.is_ascii_digit()),
    }
}

fn canonical(path: &Path) -> Result<PathBuf> {
    fs::canonicalize(path).map_err(|error| InputError::from(error).in_file(path))
}

/// The path below `root`. Links below the root keep their own names, as they do in a walk.
fn below(path: &Path, root: &Path) -> Result<PathBuf> {
    let absolute = std::path::absolute(path)?;
    let ancestors: Vec<_> = absolute.ancestors().collect();
    let as_typed = ancestors
        .into_iter()
        .rev()
        .filter(|ancestor| fs::canonicalize(ancestor).is_ok_and(|real| real == root))
        .filter_map(|ancestor| absolute.strip_prefix(ancestor).ok())
        .find(|rest| rest.iter().all(|part| part != ".."));
    let real = canonical(path)?;
    as_typed
        .or_else(|| real.strip_prefix(root).ok())
        .filter(|rest| real.is_dir() || !rest.as_os_str().is_empty())
        .map(Path::to_owned)
        .ok_or_else(|| InputError::new(format!("is not below the --root folder {root:?}")))
}

/// Bytes that are not UTF-8 are spelled `//XX`. No real path has an empty part, so the key of
/// such a name is not the key of any other.
fn key(relative: &Path) -> String {
    let mut key = String::new();
    for part in relative {
        if !key.is_empty() {
            key.push('/');
        }
        for chunk in part.as_encoded_bytes().utf8_chunks() {
            key.push_str(chunk.valid());
            for byte in chunk.invalid() {
                let _ = write!(key, "//{byte:02X}");
            }
        }
    }
    key
}
