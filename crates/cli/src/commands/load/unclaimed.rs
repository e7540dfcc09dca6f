//! Finds the files behind receipts that have no claim, which release 0.1.0 stored.
//!
//! Such a key is the end of its file's path. So a file is that one if its arguments give it the
//! same key, or if the key is another end of its path and its rows are the same.

use std::collections::{HashMap, HashSet};
use std::fs;
use std::path::{Path, PathBuf};

use lakelatch::internal::KeyClaim;
use lakelatch::{ErrorKind, Receipt};

use super::keys::endings;
use crate::console;
use crate::failure::{Failure, Result};
use crate::input::{self, Source, SourceKind, uncompressed_name};

/// Says whether a file has the rows that were committed under its key.
pub(crate) type HasSameRows<'a> = &'a dyn Fn(&Source) -> Result<bool>;

pub(super) struct Unclaimed<'a> {
    /// The rows of each receipt that no file has matched yet.
    rows: HashMap<&'a str, u64>,
    has_same_rows: HasSameRows<'a>,
}

impl<'a> Unclaimed<'a> {
    pub(super) fn new(
        receipts: &'a HashMap<String, Receipt>,
        claims: &[KeyClaim],
        has_same_rows: HasSameRows<'a>,
    ) -> Self {
        let mut rows: HashMap<_, _> = receipts.values().map(|it| (&*it.key, it.rows)).collect();
        claims.iter().for_each(|claim| _ = rows.remove(&*claim.key));
        Self { rows, has_same_rows }
    }

    /// The keys that `file` may have had, longest first.
    fn candidates(&self, file: &Source) -> Vec<String> {
        let absolute = std::path::absolute(&file.path).unwrap_or_default();
        let ends = endings(&absolute).chain(endings(&file.real_path));
        let forms = |end: String| {
            [uncompressed_name(&end).into(), format!("{}.gz", uncompressed_name(&end))]
        };
        let mut keys: Vec<String> =
            ends.flat_map(forms).filter(|key: &String| self.rows.contains_key(&**key)).collect();
        keys.sort_by(|one, other| other.len().cmp(&one.len()).then(one.cmp(other)));
        keys.dedup();
        keys
    }

    /// Puts a table's data files in its place, if the job has loaded them one by one.
    pub(super) fn expand_tables(&self, files: &mut Vec<Source>) -> Result<()> {
        for source in std::mem::take(files) {
            let (SourceKind::Copy { rows, .. }, false) = (&source.kind, self.rows.is_empty())
            else {
                files.push(source);
                continue;
            };
            let raw = input::sources(std::slice::from_ref(&source.path), None, &|_| None)?.files;
            let loaded = raw.iter().filter_map(|file| {
                let key = self.candidates(file).into_iter().next()?;
                Some(Source { short_key: key.clone(), key, folders: Vec::new(), ..file.clone() })
            });
            let loaded: Vec<_> = loaded.collect();
            let loaded_rows: u64 = loaded.iter().filter_map(|it| self.rows.get(&*it.key)).sum();
            match loaded.len() {
                0 => files.push(source),
                count if count == raw.len() && loaded_rows == *rows => files.extend(loaded),
                _ => {
                    return Err(changed(format!(
                        "this job has loaded data files of the table {:?}, which are not its live \
                         rows; replace them under a new job, with --overwrite",
                        source.path
                    )));
                }
            }
        }
        Ok(())
    }

    /// Fills in those of `keys` that belong to a receipt, and returns the ones to claim.
    pub(super) fn find(
        mut self,
        files: &[Source],
        keys: &mut [Option<String>],
    ) -> Result<Vec<(usize, String)>> {
        let mut proven = Vec::new();
        self.take_equal(files, keys, |file| &file.key);
        for (index, file) in files.iter().enumerate() {
            if keys[index].is_none()
                && !self.rows.is_empty()
                && let Some(key) = self.compare(file, files)?
            {
                self.rows.remove(&*key);
                keys[index] = Some(key.clone());
                proven.push((index, key));
            }
        }
        // These have other rows than their receipts, which the commit will say.
        self.take_equal(files, keys, |file| &file.short_key);
        Ok(proven)
    }

    fn take_equal(
        &mut self,
        files: &[Source],
        keys: &mut [Option<String>],
        key_of: fn(&Source) -> &String,
    ) {
        for (file, key) in files.iter().zip(keys).filter(|(_, key)| key.is_none()) {
            *key = self.rows.remove(&**key_of(file)).map(|_| key_of(file).clone());
        }
    }

    fn compare(&self, file: &Source, files: &[Source]) -> Result<Option<String>> {
        for key in self.candidates(file) {
            let (path, under_key) = (&file.path, Source { key: key.clone(), ..file.clone() });
            if (self.has_same_rows)(&under_key)? {
                if let Some(twin) = twin(file, &key, files).filter(|_| key != file.short_key) {
                    return Err(Failure::invalid(format!(
                        "this job's task {key:?} has the rows of {path:?}, but may have come \
                             from {twin:?}; give both files, with --root at a folder above them"
                    )));
                }
                console::notes([format!(
                    "took {path:?} for this job's task {key:?}, which has its rows"
                )]);
                return Ok(Some(key));
            }
            let bare = Source { folders: Vec::new(), ..under_key };
            if !file.folders.is_empty() && (self.has_same_rows)(&bare).unwrap_or(false) {
                return Err(changed(format!(
                    "this job's task {key:?} has the rows of {path:?} without the columns of its \
                     folders; replace them under a new job, or pass --no-folder-columns"
                )));
            }
        }
        Ok(None)
    }
}

/// Another file of the same size that `key` fits as well: above `file`, or in a folder beside its.
///
/// One among `files` does not count. If both have the receipt's rows, either may take it.
fn twin(file: &Source, key: &str, files: &[Source]) -> Option<PathBuf> {
    let mut bases = file.real_path.ancestors().skip(Path::new(key).iter().count());
    let beside = bases.clone().nth(1).into_iter().flat_map(fs::read_dir).flatten().flatten();
    let folders = beside.map(|entry| entry.path()).chain(bases.by_ref().map(Path::to_owned));
    let known: HashSet<_> = files.iter().map(|source| &source.real_path).collect();
    folders.flat_map(|folder| fs::canonicalize(folder.join(key))).find(|other| {
        !known.contains(other) && fs::metadata(other).is_ok_and(|it| it.len() == file.size)
    })
}

fn changed(message: String) -> Failure {
    Failure::of(ErrorKind::ContentChanged, message)
}
