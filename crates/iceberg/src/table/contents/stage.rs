//! Writing the manifests and the list of the next snapshot.
//!
//! 1. If the change removes files or marks rows, find the entries that go.
//! 2. Write new files and vectors to manifests of their own.
//! 3. Write anew each manifest that loses an entry, and merge those that fill a [tier](tiers).
//! 4. Give ids to new rows, and write the list.
//!
//! All bytes are made first, and then stored at once.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use lakelatch_core::sync::gather;
use lakelatch_core::{
    ChangeSet, DataFile, Error, ErrorKind, Marks, Options, ReadResult, Removal, Result, Schema,
    SchemaId,
};
use lakelatch_format::switched;
use lakelatch_protocol::Operation;

use super::Contents;
use super::erasure::lists_deleted_files;
use super::listing::{Listing, Partitionings, Place, partitionings};
use crate::codec::manifest::{self, Content, ContentFile, Counts, Entry, Manifest, Status, tiers};
use crate::codec::metadata::{Metadata, Snapshot};
use crate::codec::schema::MERGES_MANIFESTS;
use crate::codec::summary::{self, Tally};
use crate::codec::{address, file, puffin, schema};

/// A manifest is closed at about so many bytes, before compression.
const MANIFEST_BYTES_MAX: usize = 32 << 20;

/// The snapshot to make.
#[derive(Debug)]
pub(crate) struct Next<'a> {
    /// The one whose files it starts from.
    pub(crate) parent: Option<&'a Snapshot>,
    pub(crate) snapshot_id: i64,
    pub(crate) sequence_number: i64,
    pub(crate) timestamp_ms: i64,
    /// How the names of all its new files begin. No other call may have had the same.
    pub(crate) name: String,
    pub(crate) operation: Operation,
}

impl Contents {
    /// Writes all that the next snapshot references but its data files, and returns that snapshot.
    pub(crate) async fn stage(
        &self,
        metadata: &Metadata,
        next: Next<'_>,
        changes: &ChangeSet,
    ) -> ReadResult<Snapshot> {
        changes.check_supported()?;
        // On every try, since the commit that won a race may have changed the table.
        let current = schema::describe(metadata, metadata.current_schema_id, &Options::default())?;
        current.check_writable()?;
        if !changes.vectors.is_empty() && !current.capabilities().marks_rows {
            return Err(switched("deletion vectors off").into());
        }
        let old = self.carried(metadata, next.parent).await?;
        let specs = partitionings(metadata, &old)?;
        let mut staged = Staged::new(metadata, &specs, &next);
        staged.add_files(&changes.add, &current)?;

        let (mut live, mut gone) = (BTreeMap::new(), BTreeSet::new());
        if !matches!(changes.remove, Removal::Nothing) || !changes.vectors.is_empty() {
            let all = self.all_live(metadata, &old).await?;
            let listing = Listing::new(metadata, &specs, &old, &all)?;
            let removals = self.removals(metadata, &listing, changes).await?;
            let marked = removals
                .marked
                .iter()
                .map(|(at, index)| (old[*at].spec_id, &*all[*at][*index].file));
            staged.add_vectors(marked.collect(), &changes.vectors)?;
            (live, gone) = (all.into_iter().enumerate().collect(), removals.gone);
        }
        let mut losing = BTreeSet::from_iter(gone.iter().map(|(at, _)| *at));
        // A compaction of no files is made to drop what deleted entries say about their rows.
        if next.operation == Operation::Compact && gone.is_empty() {
            let is_due =
                |it: &Manifest| lists_deleted_files(it) && specs[&it.spec_id].check_known().is_ok();
            losing.extend((0..old.len()).filter(|at| is_due(&old[*at])));
        }
        let rewrites = rewrites(metadata, &specs, &old, &losing);
        let unread: Vec<_> =
            rewrites.iter().flatten().filter(|at| !live.contains_key(*at)).collect();
        let read = gather(unread.iter().map(|at| self.live(metadata, &old[**at]))).await?;
        live.extend(unread.into_iter().copied().zip(read));
        staged.carry(&old, &rewrites, live, &gone)?;

        staged.finish(&next, changes)?;
        let Staged { snapshot, manifests, new_files, new_entries, .. } = staged;
        gather(new_files.into_iter().map(|(path, bytes)| self.files.write_new(path, bytes.into())))
            .await?;
        new_entries.into_iter().for_each(|(path, entries)| self.remember(path, entries));
        self.lists.put(snapshot.manifest_list.clone(), manifests.into());
        Ok(snapshot)
    }

    /// Those manifests of the `parent` that have live files, each with its counts.
    async fn carried(
        &self,
        metadata: &Metadata,
        parent: Option<&Snapshot>,
    ) -> ReadResult<Vec<Manifest>> {
        let Some(parent) = parent else { return Ok(Vec::new()) };
        let mut manifests = self.list(metadata, parent).await?.to_vec();
        let uncounted = manifests.iter_mut().filter(|manifest| manifest.counts.is_none());
        gather(uncounted.map(|manifest| async move {
            manifest.counts = Some(Counts::of(&self.entries(metadata, manifest).await?));
            ReadResult::Ok(())
        }))
        .await?;
        manifests.retain(|manifest| manifest.counts.is_some_and(|counts| counts.live_files() > 0));
        Ok(manifests)
    }
}

/// The sets of manifests that are each written anew as one, as ascending positions in their list.
fn rewrites(
    metadata: &Metadata,
    specs: &Partitionings,
    manifests: &[Manifest],
    losing: &BTreeSet<usize>,
) -> Vec<Vec<usize>> {
    let is_off = metadata
        .properties
        .get(MERGES_MANIFESTS)
        .is_some_and(|it| it.eq_ignore_ascii_case("false"));
    // An append must not fail for the sake of a manifest that we could not have merged.
    let mut rewrites = tiers::merges(manifests, |manifest| {
        !is_off
            && specs[&manifest.spec_id].check_known().is_ok()
            && address::relative(&metadata.location, &manifest.path).is_ok()
    });
    let merged: BTreeSet<_> = rewrites.iter().flatten().copied().collect();
    rewrites.extend(losing.difference(&merged).map(|at| vec![*at]));
    rewrites
}

/// A snapshot and its files, while they are made.
struct Staged<'a> {
    metadata: &'a Metadata,
    specs: &'a Partitionings,
    name: &'a str,
    snapshot: Snapshot,
    /// Its list so far, newest first.
    manifests: Vec<Manifest>,
    /// By their paths below the table.
    new_files: Vec<(String, Vec<u8>)>,
    /// Those of its new manifests, by the absolute paths of these.
    new_entries: BTreeMap<String, Arc<[Entry]>>,
    added: Tally,
    removed: Tally,
}

impl<'a> Staged<'a> {
    fn new(metadata: &'a Metadata, specs: &'a Partitionings, next: &'a Next<'_>) -> Self {
        let snapshot = Snapshot {
            snapshot_id: next.snapshot_id,
            parent_snapshot_id: next.parent.map(|parent| parent.snapshot_id),
            sequence_number: next.sequence_number,
            timestamp_ms: next.timestamp_ms,
            schema_id: Some(metadata.current_schema_id),
            ..Snapshot::default()
        };
        Self {
            metadata,
            specs,
            name: &next.name,
            snapshot,
            manifests: Vec::new(),
            new_files: Vec::new(),
            new_entries: BTreeMap::new(),
            added: Tally::default(),
            removed: Tally::default(),
        }
    }

    fn add_files(&mut self, files: &[DataFile], current: &Schema) -> Result<()> {
        let (metadata, mut older) = (self.metadata, BTreeMap::new());
        for id in files.iter().map(|file| file.schema_id).filter(|id| *id != current.id()) {
            if let std::collections::btree_map::Entry::Vacant(free) = older.entry(id.0) {
                free.insert(admitted(metadata, current, id)?);
            }
        }
        let spec = &self.specs[&metadata.default_spec_id];
        let records = files.iter().map(|it| {
            let written = older.get(&it.schema_id.0).unwrap_or(current);
            Ok(file::encode(&metadata.location, spec, it, written)?)
        });
        self.add(metadata.default_spec_id, Content::Data, records.collect::<Result<_>>()?)
    }

    /// Each of the `marks` is for one of the `data` files, which comes with the id of its spec.
    fn add_vectors(&mut self, data: Vec<(i32, &ContentFile)>, marks: &[Marks]) -> Result<()> {
        if marks.is_empty() {
            return Ok(());
        }
        let (below, path) = self.paths("deletes.puffin");
        let vectors: Vec<_> =
            data.iter().zip(marks).map(|((_, it), marks)| (*it, &marks.positions)).collect();
        let (records, bytes) = puffin::encode(&path, &vectors)?;
        self.new_files.push((below, bytes));
        let mut by_spec = BTreeMap::<_, Vec<_>>::new();
        for ((spec_id, _), record) in data.into_iter().zip(records) {
            by_spec.entry(spec_id).or_default().push(record);
        }
        by_spec.into_iter().try_for_each(|(id, records)| self.add(id, Content::Deletes, records))
    }

    fn add(&mut self, spec_id: i32, content: Content, records: Vec<ContentFile>) -> Result<()> {
        records.iter().for_each(|record| self.added.count(record));
        let id = self.snapshot.snapshot_id;
        self.write(spec_id, content, records.into_iter().map(|it| Entry::added(id, it)).collect())
    }

    /// Lists the `old` manifests, or what takes their place. `live` has the entries of all that are
    /// among the `rewrites`.
    fn carry(
        &mut self,
        old: &[Manifest],
        rewrites: &[Vec<usize>],
        mut live: BTreeMap<usize, Vec<Entry>>,
        gone: &BTreeSet<Place>,
    ) -> Result<()> {
        let sets: BTreeMap<_, _> =
            rewrites.iter().flat_map(|set| set.iter().map(move |at| (*at, set))).collect();
        for (at, manifest) in old.iter().enumerate() {
            let Some(set) = sets.get(&at) else {
                self.manifests.push(manifest.clone());
                continue;
            };
            if set.last() != Some(&at) {
                continue;
            }
            let mut entries = Vec::new();
            for member in set.iter().rev() {
                for (index, entry) in live.remove(member).into_iter().flatten().enumerate() {
                    entries.push(if gone.contains(&(*member, index)) {
                        self.removed.count(&entry.file);
                        entry.deleted(self.snapshot.snapshot_id)
                    } else {
                        entry.kept()
                    });
                }
            }
            self.write(manifest.spec_id, manifest.content, entries)?;
        }
        Ok(())
    }

    /// Lists new manifests with these entries, oldest entry first. No entries need none.
    fn write(&mut self, spec_id: i32, content: Content, entries: Vec<Entry>) -> Result<()> {
        let mut bytes = 0;
        let chunks = entries.split_inclusive(|entry| {
            bytes += entry.file.weight();
            bytes >= MANIFEST_BYTES_MAX && std::mem::take(&mut bytes) > 0
        });
        for chunk in chunks.collect::<Vec<_>>().into_iter().rev() {
            let (below, path) = self.paths(&format!("m{}.avro", self.new_entries.len()));
            let (version, kind) = (self.metadata.format_version, (&self.specs[&spec_id], content));
            let (manifest, bytes) = manifest::encode(version, &self.snapshot, path, kind, chunk)?;
            self.new_files.push((below, bytes));
            self.new_entries.insert(manifest.path.clone(), chunk.into());
            self.manifests.push(manifest);
        }
        Ok(())
    }

    fn finish(&mut self, next: &Next<'_>, changes: &ChangeSet) -> Result<()> {
        let version = self.metadata.format_version;
        if let Some(first) = self.metadata.next_row_id.filter(|_| version > 2) {
            let unnumbered = |manifest: &Manifest| {
                let entries = self.new_entries.get(&manifest.path)?.iter();
                let entries =
                    entries.filter(|it| it.status != Status::Deleted && it.first_row_id.is_none());
                Some(entries.map(|entry| entry.file.rows).fold(0, u64::saturating_add))
            };
            let count = manifest::assign_row_ids(&mut self.manifests, first, unnumbered)?;
            (self.snapshot.first_row_id, self.snapshot.added_rows) = (Some(first), Some(count));
        }
        let (tallies, notes) = ((&self.added, &self.removed), &changes.properties);
        self.snapshot.summary =
            summary::summarize(next.operation, next.parent, tallies, &self.manifests, notes)?;
        let (below, path) = self.paths("list.avro");
        self.snapshot.manifest_list = path;
        self.new_files
            .push((below, manifest::encode_list(version, &self.snapshot, &self.manifests)?));
        Ok(())
    }

    /// Where the new file with this `ending` is: below the table, and absolutely.
    fn paths(&self, ending: &str) -> (String, String) {
        let below = format!("metadata/{}-{ending}", self.name);
        let path = address::absolute(&self.metadata.location, &below);
        (below, path)
    }
}

/// The older schema `id`, if its files are right under the `current` one.
fn admitted(metadata: &Metadata, current: &Schema, id: SchemaId) -> Result<Schema> {
    let written = schema::describe_id(metadata, id, &Options::default()).ok();
    written.filter(|written| schema::admits(current, written)).ok_or_else(|| {
        Error::new(
            ErrorKind::Conflict,
            "another tool has changed the table's columns or its partitioning since these files \
             were written; open the table anew, and write the rows again",
        )
    })
}
