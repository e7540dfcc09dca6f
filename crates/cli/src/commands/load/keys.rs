//! Gives each file the key by which its job knows it, however the arguments spell its path.
//!
//! 1. A file that matches one of the job's [claims](KeyClaims) takes its key.
//! 2. Else it may match a [receipt without a claim](super::unclaimed).
//! 3. Else it is new. It claims the key that its arguments give it, or a longer one if that is taken.
//!
//! A match never loses rows in silence, since a file under a committed key is compared with the
//! receipt.

use std::collections::{HashMap, HashSet};
use std::path::{Component, Path, PathBuf};

use arrow::datatypes::Schema;
use lakelatch::internal::{KeyClaim, KeyClaims, remaining_receipts};
use lakelatch::{Job, Receipt};

use super::unclaimed::{HasSameRows, Unclaimed};
use crate::commands::find_column;
use crate::console;
use crate::failure::Result;
use crate::input::{COMPRESSED_ENDINGS, Source, SourceKind, fold, key_of, uncompressed_name};

/// A way to find a file among the claims.
#[derive(Clone, Copy)]
enum Rule {
    BothPaths,
    RealPath,
    /// The same arguments, on another machine or mount point.
    Path,
    /// A file that was renamed, or is reached through another mount point.
    Inode,
    /// A copy in another folder, as when a retry fetches its input again.
    Key,
    /// A file that was moved to another disk, or fetched again into another folder.
    NameIfGone,
}

/// From the surest to the least sure. Each is tried as spelled, and then without an ending such as `.gz`.
const RULES: [Rule; 6] =
    [Rule::BothPaths, Rule::RealPath, Rule::Path, Rule::Inode, Rule::Key, Rule::NameIfGone];

impl Rule {
    fn marks(self, claim: &KeyClaim, ignores_compression: bool) -> Option<[&str; 2]> {
        let marks = match self {
            Self::BothPaths => [claim.real_path.as_str(), claim.path.as_str()],
            Self::RealPath => [claim.real_path.as_str(), ""],
            Self::Path => [claim.path.as_str(), ""],
            Self::Inode => [claim.inode.as_deref()?, ""],
            Self::Key => [claim.key.as_str(), ""],
            Self::NameIfGone => [claim.name.as_str(), ""],
        };
        Some(if ignores_compression { marks.map(uncompressed_name) } else { marks })
    }
}

/// Sets the keys of `files`, and returns the job's receipts by key. It also returns the keys of the
/// committed files that still have the place and the size that they were loaded with.
pub(crate) async fn assign(
    job: &Job,
    files: &mut Vec<Source>,
    has_root: bool,
    has_same_rows: HasSameRows<'_>,
) -> Result<(HashMap<String, Receipt>, HashSet<String>)> {
    // In this order, so that each receipt's claim is seen, if it has one.
    // If some were lost, the commit of any file without one fails.
    let receipts = remaining_receipts(job).await?;
    let receipts: HashMap<_, _> = receipts.into_iter().map(|it| (it.key.clone(), it)).collect();
    let mut claims = KeyClaims::read(job).await?;
    Unclaimed::new(&receipts, claims.all(), has_same_rows).expand_tables(files)?;
    let (schema, found) = (job.table().schema(), Vec::from_iter(files.iter().map(describe)));
    loop {
        let mut choice = Choice::new(&found, claims.all(), &schema, has_root);
        choice.match_claims(&receipts);
        let unclaimed = Unclaimed::new(&receipts, claims.all(), has_same_rows);
        for (index, key) in unclaimed.find(files, &mut choice.keys)? {
            choice.claim(index, key);
        }
        choice.claim_the_rest(files, &receipts);
        let Choice { keys, new_claims, notes, .. } = choice;
        if new_claims.is_empty() || claims.add(&new_claims).await? {
            console::notes(notes.into_iter().flatten());
            files.iter_mut().zip(keys).for_each(|(file, key)| file.key = key.unwrap_or_default());
            let latest = HashMap::<_, _>::from_iter(claims.all().iter().map(|it| (&it.key, it)));
            let unchanged = files.iter().zip(&found).filter(|(file, now)| {
                let is_same =
                    |it: &&KeyClaim| it.real_path == now.real_path && size_of(it) == now.size;
                receipts.contains_key(&file.key)
                    && latest.get(&file.key).is_some_and(is_same)
                    && now.size.is_some()
            });
            let unchanged = unchanged.map(|(file, _)| file.key.clone()).collect();
            return Ok((receipts, unchanged));
        }
    }
}

/// The claim that a file would make.
fn describe(source: &Source) -> KeyClaim {
    let spelled = source.path.components().filter(|part| *part != Component::CurDir);
    let folders = source.folders.iter().map(|it| (fold(&it.column), it.value.clone()));
    KeyClaim {
        key: source.key.clone(),
        name: source.key.clone(),
        path: key_of(&spelled.collect::<PathBuf>()),
        real_path: key_of(&source.real_path),
        inode: inode(&source.real_path),
        // That of a table's copy says nothing.
        size: (!matches!(source.kind, SourceKind::Copy { .. })).then_some(source.size),
        folders: folders.collect(),
    }
}

fn size_of(claim: &KeyClaim) -> Option<u64> {
    claim.size.or_else(|| claim.inode.as_ref()?.split('-').nth(1)?.parse().ok())
}

#[cfg(unix)]
fn inode(path: &Path) -> Option<String> {
    use std::os::unix::fs::MetadataExt;
    let it = std::fs::metadata(path).ok()?;
    Some(format!("{}-{}-{}.{}", it.ino(), it.size(), it.mtime(), it.mtime_nsec()))
}

#[cfg(not(unix))]
fn inode(_: &Path) -> Option<String> {
    None
}

/// One try at choosing keys, which stands if no other run has claimed any meanwhile.
struct Choice<'a> {
    found: &'a [KeyClaim],
    claims: &'a [KeyClaim],
    by_key: HashMap<&'a str, Vec<&'a KeyClaim>>,
    schema: &'a Schema,
    has_root: bool,
    /// One for each of `found`.
    keys: Vec<Option<String>>,
    new_claims: Vec<KeyClaim>,
    /// On the first file that was judged to be an earlier one, and the first judged not to be.
    notes: [Option<String>; 2],
}

impl<'a> Choice<'a> {
    fn new(
        found: &'a [KeyClaim],
        claims: &'a [KeyClaim],
        schema: &'a Schema,
        has_root: bool,
    ) -> Self {
        let mut by_key: HashMap<_, Vec<_>> = HashMap::new();
        claims.iter().for_each(|claim| by_key.entry(claim.key.as_str()).or_default().push(claim));
        let (keys, new_claims, notes) = (vec![None; found.len()], Vec::new(), [None, None]);
        Self { found, claims, by_key, schema, has_root, keys, new_claims, notes }
    }

    fn claim(&mut self, index: usize, key: String) {
        self.new_claims.push(KeyClaim { key: key.clone(), ..self.found[index].clone() });
        self.keys[index] = Some(key);
    }

    fn match_claims(&mut self, receipts: &HashMap<String, Receipt>) {
        let mut used = HashSet::new();
        for (rule, ignores_compression) in
            RULES.into_iter().flat_map(|it| [(it, false), (it, true)])
        {
            let mut by_marks: HashMap<_, Vec<_>> = HashMap::new();
            for claim in self.claims.iter().filter(|claim| !used.contains(&claim.key)) {
                by_marks.entry(rule.marks(claim, ignores_compression)).or_default().push(claim);
            }
            for (index, file) in self.found.iter().enumerate() {
                let marks =
                    rule.marks(file, ignores_compression).filter(|_| self.keys[index].is_none());
                let mut candidates = marks.and_then(|_| by_marks.get(&marks)).into_iter().flatten();
                let fits =
                    |it: &&&KeyClaim| !used.contains(&it.key) && self.is_same(rule, it, file);
                let Some(&earlier) = candidates.find(fits) else { continue };
                used.insert(&earlier.key);
                self.keys[index] = Some(earlier.key.clone());
                if uncompressed_name(&earlier.real_path) == uncompressed_name(&file.real_path) {
                    if !receipts.contains_key(&earlier.key) && size_of(earlier) != file.size {
                        self.claim(index, earlier.key.clone());
                    }
                    continue;
                }
                let is_renamed = matches!(rule, Rule::Inode) && earlier.name != file.name;
                if is_renamed || !receipts.contains_key(&earlier.key) {
                    // Later runs must know its new name, or that its rows may come from here.
                    self.claim(index, earlier.key.clone());
                } else if !matches!((rule, self.has_root), (Rule::Inode, _) | (Rule::Key, true)) {
                    self.notes[0].get_or_insert(format!(
                        "took {:?} for the file that this job loaded from {:?}; if it is \
                         another, pass --root with a folder that holds both",
                        file.real_path, earlier.real_path
                    ));
                }
            }
        }
    }

    fn is_same(&self, rule: Rule, earlier: &KeyClaim, file: &KeyClaim) -> bool {
        let is_other_partition = file.folders.iter().any(|(column, value)| {
            earlier.folders.get(column).is_some_and(|other| other != value)
                && find_column(self.schema, column).is_some()
        });
        !is_other_partition
            && match rule {
                Rule::BothPaths | Rule::RealPath => true,
                // One relative path names two files from two working folders, which a root tells
                // apart.
                Rule::Path => {
                    !self.has_root
                        || uncompressed_name(&earlier.name) == uncompressed_name(&file.name)
                        || self.is_gone(earlier, file)
                }
                // Tools that save space make hard links of equal files in two folders.
                Rule::Inode => earlier.name == file.name || self.is_gone(earlier, file),
                Rule::Key => true,
                Rule::NameIfGone => self.is_gone(earlier, file),
            }
    }

    /// Whether no file but `file` stands at any place that the key of `earlier` was claimed for.
    fn is_gone(&self, earlier: &KeyClaim, file: &KeyClaim) -> bool {
        // Only local disk is searched.
        if !Path::new(&earlier.real_path).is_absolute() {
            return false;
        }
        let claims = self.by_key.get(earlier.key.as_str()).into_iter().flatten();
        let places = claims.flat_map(|claim| [&claim.real_path, &claim.path]);
        let forms = places.map(|it| uncompressed_name(it)).flat_map(|it| {
            [""].iter().chain(&COMPRESSED_ENDINGS).map(move |end| format!("{it}{end}"))
        });
        forms.flat_map(std::fs::canonicalize::<String>).all(|real| key_of(&real) == file.real_path)
    }

    fn claim_the_rest(&mut self, files: &[Source], receipts: &HashMap<String, Receipt>) {
        let mut taken: HashSet<_> =
            self.keys.iter().flatten().chain(receipts.keys()).cloned().collect();
        taken.extend(self.claims.iter().map(|claim| claim.key.clone()));
        // Files whose own key is free go first, so that no longer key can take it from them.
        for (index, file) in files.iter().enumerate() {
            if self.keys[index].is_none() && taken.insert(file.key.clone()) {
                self.claim(index, file.key.clone());
            }
        }
        for (index, file) in files.iter().enumerate() {
            if self.keys[index].is_some() {
                continue;
            }
            let longer = endings(&file.real_path).filter(|key| key.len() > file.key.len());
            let mut keys = longer.chain((2_u64..).map(|number| format!("{}#{number}", file.key)));
            let key = keys.find(|key| taken.insert(key.clone())).unwrap_or_default();
            if let Some([other, ..]) = self.by_key.get(file.key.as_str()).map(Vec::as_slice) {
                self.notes[1].get_or_insert(format!(
                    "took {:?} for another file than this job's {:?}, and gave it the key {key:?}",
                    file.path, other.real_path
                ));
            }
            self.claim(index, key);
        }
    }
}

/// The keys that a path could have: its file's name, then that with one folder more each.
pub(super) fn endings(path: &Path) -> impl Iterator<Item = String> {
    let folders = path.ancestors().skip(1);
    folders.filter_map(move |folder| path.strip_prefix(folder).ok()).map(key_of)
}
