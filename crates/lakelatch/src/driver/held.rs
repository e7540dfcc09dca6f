//! What earlier cleans found to be needed, so that the next one asks only about what is new.
//!
//! This only ever leaves files out of a sweep, so a wrong note cannot lose one.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};

use lakelatch_core::Result;
use lakelatch_format::{LIST_SIZE_MAX, TableStore};
use lakelatch_protocol::storage::Path;
use lakelatch_protocol::stored::{self, HeldFiles};
use lakelatch_protocol::{File, GcRoot, JobId, Origin, Owner, SnapshotId, Uuid, View};
use xxhash_rust::xxh3::xxh3_64;

/// A history that is no longer than this is searched as quickly without a note.
const UNNOTED_MAX: u64 = 8;

#[derive(Debug, Default)]
pub(crate) struct Held {
    /// By the hash of a file's name, a snapshot up to whose expiry it is needed.
    needed: HashMap<u64, SnapshotId>,
    /// The hashes of all files that were listed.
    listed: HashSet<u64>,
    /// The highest snapshot that this clean has asked.
    head: Option<(SnapshotId, Uuid)>,
}

fn hash(file: &File) -> u64 {
    xxh3_64(file.path.name().as_bytes())
}

fn job_of(file: &File) -> Option<JobId> {
    if let Origin::Task(owner) = file.origin { Some(owner.run.job) } else { None }
}

impl Held {
    /// What the table's note says that still holds in `view`.
    pub(crate) async fn read(table: &TableStore, view: &View) -> Result<Self> {
        let bytes = table.files.read(&stored::held_path(table.branch_id), LIST_SIZE_MAX).await?;
        let Some(HeldFiles { head: (id, uuid), mut files }) =
            bytes.and_then(|it| HeldFiles::decode(&it).ok())
        else {
            return Ok(Self::default());
        };
        // Another tool may have rolled the table back, or expired snapshots without raising the floor.
        if table.log.read(id).await?.is_none_or(|head| head.uuid() != uuid) {
            return Ok(Self::default());
        }
        files.retain(|(holder, _)| *holder >= view.state().floor);
        if let Some((lowest, _)) = files.first()
            && table.log.read(*lowest).await?.is_none()
        {
            let lowest = table.log.ids().await?.first().copied().unwrap_or(id);
            files.retain(|(holder, _)| *holder >= lowest);
        }
        let needed = files.iter().flat_map(|(holder, all)| all.iter().map(|hash| (*hash, *holder)));
        Ok(Self { needed: needed.collect(), ..Self::default() })
    }

    /// The `files` that may be garbage, and the newest other file of each of their runs, which shows
    /// whether that run is still active.
    pub(super) fn suspects(&mut self, files: Vec<File>) -> Vec<File> {
        self.listed = files.iter().map(hash).collect();
        let (needed, mut suspects): (Vec<_>, Vec<_>) =
            files.into_iter().partition(|file| self.needed.contains_key(&hash(file)));
        let (jobs, mut newest) =
            (BTreeSet::from_iter(suspects.iter().filter_map(job_of)), BTreeMap::new());
        for file in needed {
            if let Origin::Task(Owner { run, .. }) = file.origin
                && jobs.contains(&run.job)
                && newest.get(&run).is_none_or(|known: &File| known.modified_ms < file.modified_ms)
            {
                newest.insert(run, file);
            }
        }
        suspects.extend(newest.into_values());
        suspects
    }

    /// Notes that `root` references `files`.
    pub(super) fn note(&mut self, root: &GcRoot, files: &[File]) {
        let lowest = match root {
            GcRoot::Entry(entry) => {
                self.head = self.head.max(Some((entry.id(), entry.uuid())));
                entry.id()
            }
            GcRoot::Retained(ids) => *ids.start(),
            GcRoot::Expired(_) | GcRoot::Guards(_) | GcRoot::Outside(_) | GcRoot::Catalog(_) => {
                return;
            }
        };
        for file in files.iter().filter(|file| self.listed.contains(&hash(file))) {
            let entered = match file.origin {
                Origin::Task(owner) => owner.run.began,
                Origin::Slot(slot) => slot,
                Origin::Scratch | Origin::Other => 0,
            };
            let holder = self.needed.entry(hash(file)).or_default();
            *holder = lowest.max(entered).max(*holder);
        }
    }

    /// Stores the note, if this clean has learnt anything and the history above `floor` is long.
    pub(crate) async fn save(self, table: &TableStore, floor: SnapshotId) -> Result<()> {
        let Some(head) = self.head.filter(|(id, _)| id.saturating_sub(floor) > UNNOTED_MAX) else {
            return Ok(());
        };
        let mut files = BTreeMap::<_, Vec<_>>::new();
        for (hash, holder) in self.needed.into_iter().filter(|(hash, _)| self.listed.contains(hash))
        {
            files.entry(holder).or_default().push(hash);
        }
        files.values_mut().for_each(|hashes| hashes.sort_unstable());
        let (note, path) = (
            HeldFiles { head, files: files.into_iter().collect() },
            stored::held_path(table.branch_id),
        );
        Ok(table.files.storage.put_hint(&Path::parse(&path)?, note.encode().into()).await?)
    }
}
