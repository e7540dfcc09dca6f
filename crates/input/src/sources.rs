//! From arguments to files and their task keys.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::fmt::Write;
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use tempfile::TempPath;

use crate::compression::{decompresses_to, uncompressed_name};
use crate::error::{InputError, Result, quote};
use crate::fetched::{Fetch, Remote};
use crate::folders::{Folder, ending_of, folders_of, with_folders_above};

const TEXT_EXTENSIONS: [&str; 9] =
    ["csv", "tsv", "tab", "psv", "txt", "dat", "json", "jsonl", "ndjson"];
pub(crate) const PARQUET_EXTENSIONS: [&str; 2] = ["parquet", "pq"];
/// The table formats whose live rows can be read.
const READABLE_FORMATS: [&str; 2] = ["Paimon", "Delta"];

/// One input file, or a table.
#[derive(Clone, Debug, Default)]
pub struct Source {
    /// The path as it was given or found.
    pub path: PathBuf,
    /// The absolute path, without links.
    pub real_path: PathBuf,
    /// The task key, unless its job knows the file by another.
    pub key: String,
    /// The key without the `column=value` folders above the argument, as release 0.1.0 made it.
    pub short_key: String,
    /// Bytes on disk, which is what progress counts.
    pub size: u64,
    /// How many files were found before it: in the order of the arguments, and by name in a folder.
    pub position: usize,
    /// The `column=value` folders above it.
    pub folders: Vec<Folder>,
    /// Where its rows are.
    pub kind: SourceKind,
}

/// Where the rows of a source are.
#[derive(Clone, Debug, Default)]
pub enum SourceKind {
    /// In the file at its path.
    #[default]
    File,
    /// On another store, or in a stream that has been kept.
    Fetched(Fetch),
    /// In the table at its path. The caller must copy them before they can be read.
    Table,
    /// In a copy of that table's live rows.
    Copy {
        /// A Parquet file.
        path: Arc<TempPath>,
        /// How many rows it has.
        rows: u64,
    },
}

/// The files that some arguments name.
#[derive(Debug, Default)]
pub struct Sources {
    /// Sorted by key. There may be none.
    pub files: Vec<Source>,
    /// The files and folders that were found and are not read.
    pub passed_over: Vec<PathBuf>,
}

/// Gives the name of the format whose table a folder is. It gets a path without links.
type FormatOf<'a> = &'a dyn Fn(&Path) -> Option<&'static str>;

/// Lists the files and tables that `arguments` name, walking folders.
pub fn sources(
    arguments: &[PathBuf],
    root: Option<&Path>,
    format_of: FormatOf<'_>,
) -> Result<Sources> {
    sources_with(arguments, root, format_of, &HashMap::new())
}

/// The same, where some arguments are addresses that have been listed.
pub fn sources_with(
    arguments: &[PathBuf],
    root: Option<&Path>,
    format_of: FormatOf<'_>,
    remotes: &HashMap<PathBuf, Remote>,
) -> Result<Sources> {
    let is_local = |root: &Path| !root.to_string_lossy().contains("://");
    let root =
        root.map(|it| if is_local(it) { canonical(it) } else { Ok(it.into()) }).transpose()?;
    let (found, passed_over, ancestors, formats) = Default::default();
    let has_root = root.is_some();
    let mut walk = FolderWalk {
        found,
        passed_over,
        ancestors,
        formats,
        format_of,
        has_root,
        ending: PathBuf::new(),
    };
    for path in arguments {
        // A shell's glob also matches the folder in which Hadoop and Spark keep uncommitted files.
        if arguments.len() > 1 && path.ends_with("_temporary") {
            walk.passed_over.push(path.clone());
            continue;
        }
        let walked = match remotes.get(path) {
            Some(remote) => walk.remote(path, remote, root.as_deref()),
            None => walk.argument(path, root.as_deref()),
        };
        walked.map_err(|error| error.in_file(path))?;
    }
    let FolderWalk { mut found, mut passed_over, .. } = walk;
    // A file with several names takes the least key, so that argument order cannot matter.
    found.sort_by(|left, right| left.key.cmp(&right.key));
    // Links to one file from two partitions stand for different rows.
    let mut seen = HashSet::new();
    found.retain(|source| {
        let values = source.folders.iter().map(|it| (it.column.clone(), it.value.clone()));
        seen.insert((source.real_path.clone(), values.collect::<BTreeSet<_>>()))
    });
    let by_path: HashMap<_, _> = found.iter().map(|source| (&*source.real_path, source)).collect();
    let is_repeat = |source: &Source| {
        let name = source.real_path.to_string_lossy().to_lowercase();
        let plain = by_path.get(&*source.real_path.with_extension(""));
        uncompressed_name(&name) != name
            && plain.is_some_and(|plain| decompresses_to(source, plain))
    };
    let mut by_key = BTreeMap::new();
    for source in &found {
        if is_repeat(source) {
            passed_over.push(source.path.clone());
        } else if let Some(other) = by_key.insert(source.key.clone(), source.clone()) {
            return Err(InputError::new(format!(
                "{:?} and {:?} would both have the task key {}; pass --root with a folder above \
                 both, so that their paths below it tell them apart",
                other.path,
                source.path,
                quote(&source.key)
            )));
        }
    }
    // A file that one argument's walk passes over may be named by another.
    let named: HashSet<_> = arguments.iter().collect();
    let is_read = |path: &PathBuf| by_key.values().any(|source| source.path.starts_with(path));
    passed_over.retain(|path| !(named.contains(path) && is_read(path)));
    Ok(Sources { files: by_key.into_values().collect(), passed_over })
}

struct FolderWalk<'a> {
    found: Vec<Source>,
    passed_over: Vec<PathBuf>,
    /// The folders being walked, to notice a link that leads back into one.
    ancestors: Vec<PathBuf>,
    /// What `format_of` has said so far.
    formats: HashMap<PathBuf, Option<&'static str>>,
    format_of: FormatOf<'a>,
    has_root: bool,
    /// The `column=value` folders that the present argument names, even if it is `.` or a link.
    ending: PathBuf,
}

impl FolderWalk<'_> {
    fn argument(&mut self, path: &Path, root: Option<&Path>) -> Result<()> {
        let stream = "a pipe or device has no name to know it by; save it to a file \
                      first, or give `load` its standard input as `-` with --key";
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
            self.ending = ending_of(&canonical(path)?);
            return self.folder(path, &relative);
        }
        self.ending.clear();
        self.file(path.into(), &relative, metadata.len())
    }

    fn remote(&mut self, address: &Path, remote: &Remote, root: Option<&Path>) -> Result<()> {
        let start = match root.map(|root| address.strip_prefix(root).map_err(|_| not_below(root))) {
            Some(start) => start?,
            None if matches!(remote, Remote::Folder(_)) => Path::new(""),
            None => Path::new(address.file_name().unwrap_or_default()),
        };
        let source = |path: PathBuf, size: &u64, kind| Source {
            real_path: path.clone(),
            path,
            size: *size,
            kind,
            ..Source::default()
        };
        self.ending.clear();
        let entries = match remote {
            Remote::File(size, fetch) => {
                return self
                    .add(source(address.into(), size, SourceKind::Fetched(fetch.clone())), start);
            }
            Remote::Folder(entries) => entries,
        };
        for (inner, size, kind) in entries {
            let (path, relative) = (address.join(inner), start.join(inner));
            let is_table = matches!(kind, SourceKind::Table);
            let names =
                Vec::from_iter(inner.iter().map(|name| name.to_string_lossy().to_lowercase()));
            let is_wanted =
                names.iter().rev().zip(0..).all(|(name, depth)| match depth > 0 || is_table {
                    true => !is_hidden(name, name.contains('=')),
                    false => !is_hidden(name, false) && is_data(name),
                });
            match relative.as_os_str().is_empty() {
                _ if !is_wanted => self.passed_over.push(path),
                true => self.add(
                    source(address.into(), size, kind.clone()),
                    address.file_name().unwrap_or_default().as_ref(),
                )?,
                false => self.add(source(path, size, kind.clone()), &relative)?,
            }
        }
        Ok(())
    }

    fn format(&mut self, real: &Path) -> Option<&'static str> {
        *self.formats.entry(real.into()).or_insert_with(|| (self.format_of)(real))
    }

    fn file(&mut self, path: PathBuf, relative: &Path, size: u64) -> Result<()> {
        let real = canonical(&path)?;
        for table in real.ancestors().skip(1) {
            let Some(format) = self.format(table) else { continue };
            if real.strip_prefix(table).is_ok_and(may_be_a_tables_own) {
                check_readable(format).map_err(|error| error.in_file(table))?;
                return Err(InputError::new(format!(
                    "is a file of the {format} table {table:?}, whose files also hold deleted and \
                     replaced rows; give the table's folder instead"
                ))
                .in_file(&path));
            }
        }
        self.add(Source { path, real_path: real, size, ..Source::default() }, relative)
    }

    fn add(&mut self, source: Source, relative: &Path) -> Result<()> {
        let input = with_folders_above(&source.path, relative);
        let is_local = source.real_path.is_absolute();
        let whole = if is_local { std::path::absolute(&source.path)? } else { source.path.clone() };
        let folders = folders_of([&input, &self.ending], [&whole, &source.real_path]);
        let key = key_of(if self.has_root { relative } else { &input });
        let (short_key, position) = (key_of(relative), self.found.len());
        self.found.push(Source { key, short_key, position, folders, ..source });
        Ok(())
    }

    fn folder(&mut self, folder: &Path, relative: &Path) -> Result<()> {
        let real = canonical(folder)?;
        if self.ancestors.iter().any(|ancestor| ancestor.starts_with(&real)) {
            self.passed_over.push(folder.into());
            return Ok(());
        }
        if let Some(format) = self.format(&real) {
            check_readable(format).map_err(|error| error.in_file(folder))?;
            let name = PathBuf::from(real.file_name().unwrap_or(real.as_os_str()));
            let (path, kind) = (folder.into(), SourceKind::Table);
            let table = Source { path, real_path: real, kind, ..Source::default() };
            return self.add(table, if relative.as_os_str().is_empty() { &name } else { relative });
        }
        self.ancestors.push(real);
        let mut names = fs::read_dir(folder)
            .and_then(|entries| entries.map(|entry| Ok(entry?.file_name())).collect())
            .map_err(|error| InputError::from(error).in_file(folder))
            .map(|names: Vec<_>| names)?;
        names.sort();
        if names.iter().any(|name| name == "_orc_acid_version") {
            check_readable("Hive ACID").map_err(|error| error.in_file(folder))?;
        }
        for name in names {
            let (path, relative) = (folder.join(&name), relative.join(&name));
            let is_column = Folder::parse(&name, true).is_some() && path.is_dir();
            let name = name.to_string_lossy().to_lowercase();
            if is_hidden(&name, is_column) {
                self.passed_over.push(path);
                continue;
            }
            match fs::metadata(&path) {
                Ok(metadata) if metadata.is_dir() => self.folder(&path, &relative)?,
                Ok(metadata) if metadata.is_file() && is_data(&name) => {
                    self.file(path, &relative, metadata.len())?;
                }
                Err(error) if is_data(&name) => return Err(InputError::from(error).in_file(&path)),
                _ => self.passed_over.push(path),
            }
        }
        self.ancestors.pop();
        Ok(())
    }
}

fn is_hidden(name: &str, is_column: bool) -> bool {
    name.starts_with('.') || name.starts_with("~$") || (name.starts_with('_') && !is_column)
}

fn not_below(root: &Path) -> InputError {
    InputError::new(format!("is not below the --root folder {root:?}"))
}

/// Refuses a table in a format that cannot be read from its folder.
pub fn check_readable(format: &str) -> Result<()> {
    if READABLE_FORMATS.contains(&format) {
        return Ok(());
    }
    Err(InputError::new(format!(
        "is a table in the {format} format, which Lakelatch cannot read from a folder, and its \
         files also hold deleted rows; export its rows to Parquet with a tool for {format}, or for \
         a table in a catalog give its name"
    )))
}

/// Whether a file at this path within a table may belong to the table. Text that someone has put
/// beside a table's data does not.
fn may_be_a_tables_own(inner: &Path) -> bool {
    let is_tables_folder = |folder: &std::ffi::OsStr| {
        let name = folder.to_string_lossy();
        name.starts_with(['.', '_']) || name.starts_with("bucket-") || name == "metadata"
    };
    let name = inner.to_string_lossy().to_lowercase();
    let extension = uncompressed_name(&name).rsplit_once('.').map(|(_, extension)| extension);
    !extension.is_some_and(|it| TEXT_EXTENSIONS.contains(&it))
        || inner.parent().into_iter().flatten().any(is_tables_folder)
}

fn is_data(name: &str) -> bool {
    let name = uncompressed_name(name);
    match name.rsplit_once('.') {
        Some(("readme" | "license", _)) => false,
        Some((_, extension)) => {
            TEXT_EXTENSIONS.contains(&extension) || PARQUET_EXTENSIONS.contains(&extension)
        }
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
        .ok_or_else(|| not_below(root))
}

/// A path as a task key.
///
/// Bytes that are not UTF-8 are spelled `//XX`. No real path has an empty part, so the key of
/// such a name is not the key of any other.
pub fn key_of(relative: &Path) -> String {
    let mut key = String::new();
    for part in relative {
        if !key.is_empty() && key != "/" {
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
