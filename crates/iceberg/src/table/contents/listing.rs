//! The live files of a snapshot, with their deletes.

use std::collections::BTreeMap;
use std::sync::Arc;

use lakelatch_core::{
    CodecResult, DataFile, DeleteFile, Options, ReadResult, UnresolvedFile, corrupt, quote,
};

use super::{Contents, blame};
use crate::codec::deletes::{self, Applying, DeleteIndex};
use crate::codec::file::{self, FileDecoder};
use crate::codec::manifest::{Content, Entry, Manifest};
use crate::codec::metadata::{Metadata, Snapshot};
use crate::codec::partitioning::Partitioning;
use crate::codec::{puffin, schema};

/// Where a live entry is: the position of its manifest in the list, and its own among the live ones.
pub(super) type Place = (usize, usize);

/// Some partitionings of a table, by their ids.
pub(super) type Partitionings = BTreeMap<i32, Partitioning>;

/// The table's present partitioning, and those of some manifests.
pub(super) fn partitionings(
    metadata: &Metadata,
    manifests: &[Manifest],
) -> CodecResult<Partitionings> {
    let mut all = Partitionings::new();
    for id in manifests.iter().map(|it| it.spec_id).chain([metadata.default_spec_id]) {
        if let std::collections::btree_map::Entry::Vacant(free) = all.entry(id) {
            free.insert(Partitioning::of(metadata, id)?);
        }
    }
    Ok(all)
}

/// All live entries of a snapshot.
#[derive(Debug)]
pub(super) struct Listing<'a> {
    /// The data files, in commit order.
    pub(super) data: Vec<Listed<'a>>,
    /// The delete files and vectors, to which each [`Applying`] points.
    pub(super) deletes: Vec<(Place, &'a Entry)>,
}

/// A live data file.
#[derive(Debug)]
pub(super) struct Listed<'a> {
    pub(super) place: Place,
    pub(super) entry: &'a Entry,
    /// With its stored vector, but not yet with what delete files take out of it.
    pub(super) file: DataFile,
    pub(super) applying: Applying,
}

impl<'a> Listing<'a> {
    /// That of `manifests` with these `live` entries.
    pub(super) fn new(
        metadata: &Metadata,
        specs: &'a Partitionings,
        manifests: &[Manifest],
        live: &'a [Vec<Entry>],
    ) -> ReadResult<Self> {
        // A list has its newest manifest first.
        let of = |content| {
            let all = manifests.iter().zip(live).enumerate().rev();
            all.filter(move |(_, (manifest, _))| manifest.content == content)
        };
        let deletes = of(Content::Deletes).flat_map(|(at, (_, entries))| {
            entries.iter().enumerate().map(move |(index, entry)| ((at, index), entry))
        });
        let deletes: Vec<_> = deletes.collect();
        let with_specs = deletes.iter().map(|((at, _), it)| (&specs[&manifests[*at].spec_id], *it));
        let (index, mut data) = (DeleteIndex::new(with_specs)?, Vec::new());
        for (at, (manifest, entries)) in of(Content::Data) {
            let spec = &specs[&manifest.spec_id];
            spec.check_readable()?;
            let decoder = FileDecoder::new(metadata, &specs[&metadata.default_spec_id], spec);
            for (position, entry) in entries.iter().enumerate() {
                let listed = decoder.decode(entry).and_then(|mut file| {
                    let applying = index.applying(spec, entry)?;
                    if let Some(vector) = applying.vector.map(|at| &deletes[at].1.file) {
                        if vector.rows > file.rows {
                            let name = quote(file.name());
                            return Err(corrupt!("more rows of {name} are deleted than it has"));
                        }
                        file.deletes = Some(puffin::describe(&metadata.location, vector)?);
                    }
                    Ok(Listed { place: (at, position), entry, file, applying })
                });
                data.push(listed.map_err(blame(&manifest.path))?);
            }
        }
        data.sort_by_key(|listed| listed.entry.sequence_number);
        Ok(Self { data, deletes })
    }
}

impl Listed<'_> {
    /// The positions of its delete files among the listing's deletes.
    pub(super) fn delete_files(&self) -> impl Iterator<Item = usize> {
        self.applying.positions.iter().chain(&self.applying.equalities).copied()
    }
}

impl Contents {
    /// The live files of a snapshot, in commit order. They name the table's current schema, and
    /// each has a vector of all its deleted rows, however those were deleted.
    pub(crate) async fn files(
        &self,
        metadata: &Metadata,
        snapshot: &Snapshot,
    ) -> ReadResult<Vec<DataFile>> {
        let manifests = self.list(metadata, snapshot).await?;
        let live = self.all_live(metadata, &manifests).await?;
        let specs = partitionings(metadata, &manifests)?;
        let listing = Listing::new(metadata, &specs, &manifests, &live)?;
        listing.data.iter().try_for_each(|listed| file::check_readable(&listed.entry.file))?;
        if listing.data.iter().all(|listed| listed.delete_files().next().is_none()) {
            return Ok(listing.data.into_iter().map(|listed| listed.file).collect());
        }
        self.resolve(metadata, &listing).await
    }

    /// The data files of a listing, in its order, with what delete files take out of them.
    pub(super) async fn resolve(
        &self,
        metadata: &Metadata,
        listing: &Listing<'_>,
    ) -> ReadResult<Vec<DataFile>> {
        let mut described: Vec<Option<Arc<DeleteFile>>> = vec![None; listing.deletes.len()];
        let mut files = Vec::with_capacity(listing.data.len());
        for listed in &listing.data {
            let mut applying = Vec::new();
            for at in listed.delete_files() {
                if described[at].is_none() {
                    let stored = &listing.deletes[at].1.file;
                    described[at] = Some(deletes::describe(&metadata.location, stored)?.into());
                }
                applying.extend(described[at].clone());
            }
            let (file, location) = (listed.file.clone(), listed.entry.file.path.clone());
            files.push(UnresolvedFile { file, location, deletes: applying });
        }
        let current = schema::describe(metadata, metadata.current_schema_id, &Options::default())?;
        let (current, older) = (Arc::new(current), schema::older_columns(metadata));
        self.resolver.resolve(&self.files.storage, &current, &older, files).await
    }
}
