//! Finding the entries that a change removes: data files, and the deletes that go with them.

use std::collections::{BTreeMap, BTreeSet};

use lakelatch_core::{ChangeSet, DataFile, ReadResult, Removal, quote, unsupported};
use lakelatch_protocol::Error::Conflict;

use super::Contents;
use super::listing::{Listing, Place};
use crate::codec::metadata::Metadata;

/// What a change does to the live entries of its parent.
#[derive(Debug, Default)]
pub(super) struct Removals {
    /// Those that it removes.
    pub(super) gone: BTreeSet<Place>,
    /// For each of its vectors, the data file.
    pub(super) marked: Vec<Place>,
}

impl Contents {
    /// Fails with a conflict if a file that `changes` name is no longer listed as they saw it.
    pub(super) async fn removals(
        &self,
        metadata: &Metadata,
        listing: &Listing<'_>,
        changes: &ChangeSet,
    ) -> ReadResult<Removals> {
        let mut named: Vec<_> = changes.vectors.iter().map(|marks| &marks.file).collect();
        if let Removal::Files(files) = &changes.remove {
            named.extend(files);
        }
        let mut removed = self.find(metadata, listing, &named).await?;
        let marked: Vec<_> = removed.drain(..changes.vectors.len()).collect();
        if let Removal::Partitions(scope) = &changes.remove {
            for (at, listed) in listing.data.iter().enumerate() {
                removed.extend(scope.holds_file(&listed.file)?.then_some(at));
            }
        }
        let (removed, is_marked) = (BTreeSet::from_iter(removed), BTreeSet::from_iter(&marked));
        check_marked(listing, &marked, &removed)?;

        // A delete applies only to older data, so one that applies to none that stays never will.
        let mut is_needed = vec![false; listing.deletes.len()];
        for (at, listed) in listing.data.iter().enumerate().filter(|(at, _)| !removed.contains(at))
        {
            let applying = &listed.applying;
            // A new vector holds all the positions that were deleted before.
            let positions = applying.vector.iter().chain(&applying.positions);
            let kept = positions.filter(|_| !is_marked.contains(&at));
            kept.chain(&applying.equalities).for_each(|at| is_needed[*at] = true);
        }
        let unneeded = listing.deletes.iter().zip(is_needed).filter(|(_, is_needed)| !is_needed);
        let data = removed.iter().map(|at| listing.data[*at].place);
        Ok(Removals {
            gone: data.chain(unneeded.map(|((place, _), _)| *place)).collect(),
            marked: marked.iter().map(|at| listing.data[*at].place).collect(),
        })
    }

    /// The positions of the `named` files in a listing.
    async fn find(
        &self,
        metadata: &Metadata,
        listing: &Listing<'_>,
        named: &[&DataFile],
    ) -> ReadResult<Vec<usize>> {
        let mut by_path: BTreeMap<_, _> = named.iter().map(|it| (&it.path, Vec::new())).collect();
        for (at, listed) in listing.data.iter().enumerate() {
            by_path.get_mut(&listed.file.path).into_iter().for_each(|same| same.push(at));
        }
        let found = named.iter().map(|file| by_path.get_mut(&file.path)?.pop());
        let found = found.collect::<Option<Vec<_>>>().ok_or_else(conflict)?;
        let resolved =
            match found.iter().any(|at| listing.data[*at].delete_files().next().is_some()) {
                true => Some(self.resolve(metadata, listing).await?),
                false => None,
            };
        let now = |at: usize| resolved.as_ref().map_or(&listing.data[at].file, |all| &all[at]);
        if named.iter().zip(&found).any(|(file, at)| file.deletes != now(*at).deletes) {
            return Err(conflict().into());
        }
        Ok(found)
    }
}

fn conflict() -> lakelatch_core::Error {
    Conflict.into()
}

/// A vector applies to every entry with its file's path, so that must stay, and be the only one.
fn check_marked(
    listing: &Listing<'_>,
    marked: &[usize],
    removed: &BTreeSet<usize>,
) -> ReadResult<()> {
    let by_path: BTreeMap<_, _> =
        marked.iter().map(|at| (&listing.data[*at].file.path, *at)).collect();
    for (at, listed) in listing.data.iter().enumerate() {
        if by_path.get(&listed.file.path).is_some_and(|own| *own != at || removed.contains(&at)) {
            return Err(unsupported!(
                "deleting rows of data file {}, which the table lists twice or the change also \
                 removes; compact the table first",
                quote(listed.file.name())
            )
            .into());
        }
    }
    Ok(())
}
