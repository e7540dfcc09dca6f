//! The files that a snapshot needs.

use std::collections::BTreeSet;

use lakelatch_core::sync::{REQUESTS_MAX, gather};
use lakelatch_core::{ReadError, ReadResult};
use lakelatch_format::Sizes;

use super::Contents;
use crate::codec::address;
use crate::codec::manifest::FileContent;
use crate::codec::metadata::{Metadata, Snapshot};

impl Contents {
    /// Adds to `found` a snapshot's list, its manifests, and their live data and delete files.
    ///
    /// Manifests in `seen` are skipped, and the others join it. Unless it `is_strict`, a list or a
    /// manifest that is gone references nothing, and a file outside the table is left out. If it is,
    /// such a file is refused, since its path could be another spelling of one inside.
    pub(crate) async fn references(
        &self,
        metadata: &Metadata,
        snapshot: &Snapshot,
        is_strict: bool,
        seen: &mut BTreeSet<String>,
        found: &mut Sizes,
    ) -> ReadResult<()> {
        let below = |path: &str| address::relative(&metadata.location, path);
        let Some(manifests) = unless_gone(self.list(metadata, snapshot).await, is_strict)? else {
            return Ok(());
        };
        found.insert(below(&snapshot.manifest_list)?, None);
        let unseen: Vec<_> = manifests.iter().filter(|it| !seen.contains(&it.path)).collect();
        for chunk in unseen.chunks(REQUESTS_MAX) {
            let reads = chunk.iter().map(|manifest| async move {
                unless_gone(self.live(metadata, manifest).await, is_strict)
            });
            for (manifest, live) in chunk.iter().zip(gather(reads).await?) {
                let Some(live) = live else { continue };
                found.insert(below(&manifest.path)?, None);
                for file in live.iter().map(|entry| &entry.file) {
                    let size = (file.content == FileContent::Data).then_some(file.size);
                    match below(&file.path) {
                        Err(_) if !is_strict => {}
                        path => drop(found.insert(path?, size)),
                    }
                }
                seen.insert(manifest.path.clone());
            }
        }
        Ok(())
    }
}

fn unless_gone<T>(read: ReadResult<T>, is_strict: bool) -> ReadResult<Option<T>> {
    match read {
        Err(ReadError::Missing(_)) if !is_strict => Ok(None),
        read => read.map(Some),
    }
}
