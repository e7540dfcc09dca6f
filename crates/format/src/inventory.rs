//! Listing the files that Lakelatch wrote for one branch.

use std::collections::BTreeMap;

use lakelatch_core::Result;
use lakelatch_core::sync::{REQUESTS_MAX, gather};
use lakelatch_protocol::storage::{Listed, Listing, Path};
use lakelatch_protocol::stored::{INBOX_FOLDER, LEDGER_FOLDER};
use lakelatch_protocol::{BranchId, File, JobId, Origin, Owner};

use super::DATA_PREFIX;
use crate::Files;

/// A search for the data files of one job, or else for every file that carries a mark. A format
/// says which folders to look in.
#[derive(Debug)]
pub struct Inventory<'a> {
    files: &'a Files,
    branch_id: BranchId,
    job: Option<JobId>,
    /// Every folder of the table, once the store has listed them all in one go.
    tree: Option<BTreeMap<String, Listing>>,
}

impl<'a> Inventory<'a> {
    /// Nothing is listed yet.
    pub fn new(files: &'a Files, branch_id: BranchId, job: Option<JobId>) -> Self {
        Self { files, branch_id, job, tree: None }
    }

    /// The folders of the partitions of a table that has `depth` partition columns, in some `roots`.
    pub async fn partitions(&mut self, roots: Vec<Path>, depth: usize) -> Result<Vec<Path>> {
        if self.job.is_none() {
            self.list_tree().await?;
        }
        let mut level = roots;
        for _ in 0..depth {
            level = self.subfolders(&level, |name| name.contains('=')).await?;
        }
        Ok(level)
    }

    /// The folders within `folders` whose names are `wanted`.
    pub async fn subfolders(
        &mut self,
        folders: &[Path],
        wanted: fn(&str) -> bool,
    ) -> Result<Vec<Path>> {
        let listings = gather(folders.iter().map(|folder| self.list(folder, ""))).await?;
        let children = folders.iter().zip(&listings).flat_map(|(folder, listing)| {
            let names = listing.folders.iter().filter(|name| wanted(name));
            names.filter_map(|name| folder.join(name).ok())
        });
        let children: Vec<_> = children.collect();
        if children.len() > REQUESTS_MAX {
            self.list_tree().await?;
        }
        Ok(children)
    }

    /// The files that are sought, in folders of `data` and of `metadata`.
    pub async fn marked(&self, data: Vec<Path>, metadata: &[&str]) -> Result<Vec<File>> {
        let mark = self.job.map(|job| Owner::job_mark(self.branch_id, job)).unwrap_or_default();
        let mut places: Vec<_> =
            data.into_iter().map(|folder| (folder, format!("{DATA_PREFIX}{mark}"))).collect();
        if self.job.is_none() {
            for folder in metadata.iter().chain(&[LEDGER_FOLDER, INBOX_FOLDER, Path::SCRATCH]) {
                places.push((Path::parse(folder)?, String::new()));
            }
        }
        let listings = places.iter().map(|(folder, prefix)| self.list(folder, prefix));
        let mut found = Vec::new();
        for ((folder, _), listing) in places.iter().zip(gather(listings).await?) {
            for listed in listing.files {
                // A name that is no plain path is not one of ours.
                let Ok(path) = folder.join(&listed.name) else { continue };
                let origin = Origin::of(&path, self.branch_id);
                if origin != Origin::Other {
                    found.push(File { path, origin, modified_ms: listed.modified_ms });
                }
            }
        }
        Ok(found)
    }

    /// Like [`Files::list`].
    pub async fn list(&self, folder: &Path, prefix: &str) -> Result<Listing> {
        let Some(tree) = &self.tree else { return self.files.list(folder.as_str(), prefix).await };
        let mut listing = tree.get(folder.as_str()).cloned().unwrap_or_default();
        listing.files.retain(|file| file.name.starts_with(prefix));
        listing.folders.retain(|name| name.starts_with(prefix));
        Ok(listing)
    }

    async fn list_tree(&mut self) -> Result<()> {
        if self.tree.is_none() {
            self.tree = self.files.storage.list_all().await?.map(tree_of);
        }
        Ok(())
    }
}

fn tree_of(mut files: Vec<Listed>) -> BTreeMap<String, Listing> {
    fn split(path: &str) -> (&str, &str) {
        path.rsplit_once('/').unwrap_or(("", path))
    }
    // The files below any one folder are then neighbours.
    files.sort_unstable_by(|one, other| one.name.cmp(&other.name));
    let mut tree = BTreeMap::<String, Listing>::new();
    for file in files {
        let (mut folder, name) = split(&file.name);
        let mut listed = file.clone();
        listed.name = name.into();
        tree.entry(folder.into()).or_default().files.push(listed);
        while !folder.is_empty() {
            let (parent, name) = split(folder);
            let siblings = &mut tree.entry(parent.into()).or_default().folders;
            if siblings.last().is_some_and(|last| last == name) {
                break;
            }
            siblings.push(name.into());
            folder = parent;
        }
    }
    tree
}
