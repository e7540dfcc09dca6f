//! What the entries of deleted files still say about their rows.

use std::collections::HashSet;

use lakelatch_core::ReadResult;

use super::Contents;
use super::listing::partitionings;
use crate::codec::manifest::{FileContent, Manifest, Status};
use crate::codec::metadata::{Metadata, Snapshot};

pub(super) fn lists_deleted_files(manifest: &Manifest) -> bool {
    manifest.counts.is_some_and(|counts| counts.files[Status::Deleted as usize] > 0)
}

impl Contents {
    /// Whether such an entry has bounds, as other engines leave them, or names a partition that has
    /// no live file.
    pub(crate) async fn names_deleted_values(
        &self,
        metadata: &Metadata,
        snapshot: &Snapshot,
    ) -> ReadResult<bool> {
        let manifests = self.list(metadata, snapshot).await?;
        if !manifests.iter().any(lists_deleted_files) {
            return Ok(false);
        }
        let specs = partitionings(metadata, &manifests)?;
        let (mut live, mut deleted) = (HashSet::new(), HashSet::new());
        for manifest in manifests.iter().filter(|it| specs[&it.spec_id].check_known().is_ok()) {
            for entry in self.entries(metadata, manifest).await?.iter() {
                let (spec, file) = (&specs[&manifest.spec_id], &entry.file);
                let partition = (manifest.spec_id, spec.key(&file.partition)?);
                if entry.status != Status::Deleted {
                    live.insert(partition);
                } else if file.content == FileContent::Data && !file.lower_bounds.is_empty() {
                    return Ok(true);
                } else if !spec.is_unpartitioned() {
                    deleted.insert(partition);
                }
            }
        }
        Ok(!deleted.is_subset(&live))
    }
}
