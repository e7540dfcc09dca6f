//! What snapshots hold: reading manifests, and writing those of the next snapshot.
//!
//! Manifests and their lists never change, so they are cached by their paths.

mod erasure;
mod listing;
mod references;
mod removals;
mod stage;

use std::sync::Arc;

use lakelatch_core::sync::gather;
use lakelatch_core::{CodecError, CodecResult, Error, ReadResult, unsupported};
use lakelatch_data::DeleteResolver;
use lakelatch_format::{Cache, Files, LIST_SIZE_MAX};

pub(crate) use self::stage::Next;
use crate::codec::address;
use crate::codec::manifest::{self, Entry, Manifest};
use crate::codec::metadata::{Metadata, Snapshot};

/// Manifests of up to so many entries are cached apart, so that a scan of large ones keeps them.
const SMALL_ENTRIES_MAX: usize = 64;

/// The manifests of one table.
#[derive(Debug)]
pub(crate) struct Contents {
    files: Files,
    lists: Cache<String, Arc<[Manifest]>>,
    small: Cache<String, Arc<[Entry]>>,
    large: Cache<String, Arc<[Entry]>>,
    resolver: DeleteResolver,
}

impl Contents {
    /// Those of the table at whose location `files` is rooted.
    pub(crate) fn new(files: Files) -> Self {
        let (lists, small, large) = (Cache::new(32), Cache::new(512), Cache::new(32));
        Self { files, lists, small, large, resolver: DeleteResolver::default() }
    }

    /// The manifests of a snapshot, newest first.
    pub(crate) async fn list(
        &self,
        metadata: &Metadata,
        snapshot: &Snapshot,
    ) -> ReadResult<Arc<[Manifest]>> {
        let path = &snapshot.manifest_list;
        if let Some(list) = self.lists.get(path) {
            return Ok(list);
        }
        if path.is_empty() {
            return Err(unsupported!(
                "snapshot {}, which has no manifest list; in Spark, call rewrite_manifests",
                snapshot.snapshot_id
            )
            .into());
        }
        let list: Arc<[_]> = self.read(metadata, path, manifest::decode_list).await?.into();
        self.lists.put(path.clone(), list.clone());
        Ok(list)
    }

    /// The entries of a manifest, as they are stored.
    async fn entries(&self, metadata: &Metadata, manifest: &Manifest) -> ReadResult<Arc<[Entry]>> {
        let path = &manifest.path;
        if let Some(entries) = self.small.get(path).or_else(|| self.large.get(path)) {
            return Ok(entries);
        }
        let entries: Arc<[_]> = self.read(metadata, path, manifest::decode).await?.into();
        self.remember(path.clone(), entries.clone());
        Ok(entries)
    }

    /// The live entries of a manifest, with all that they inherit.
    async fn live(&self, metadata: &Metadata, manifest: &Manifest) -> ReadResult<Vec<Entry>> {
        if manifest.counts.is_some_and(|counts| counts.live_files() == 0) {
            return Ok(Vec::new());
        }
        let entries = self.entries(metadata, manifest).await?;
        Ok(manifest::live_entries(manifest, &entries).map_err(blame(&manifest.path))?)
    }

    /// Those of each of some manifests.
    async fn all_live(
        &self,
        metadata: &Metadata,
        manifests: &[Manifest],
    ) -> ReadResult<Vec<Vec<Entry>>> {
        gather(manifests.iter().map(|manifest| self.live(metadata, manifest))).await
    }

    fn remember(&self, path: String, entries: Arc<[Entry]>) {
        let cache = if entries.len() > SMALL_ENTRIES_MAX { &self.large } else { &self.small };
        cache.put(path, entries);
    }

    async fn read<T>(
        &self,
        metadata: &Metadata,
        path: &str,
        decode: fn(&[u8]) -> CodecResult<T>,
    ) -> ReadResult<T> {
        let below = address::relative(&metadata.location, path)?;
        let bytes = self.files.require(below.as_str(), LIST_SIZE_MAX).await?;
        Ok(decode(&bytes).map_err(blame(path))?)
    }
}

/// Names the file that a codec refused.
fn blame(path: &str) -> impl Fn(CodecError) -> Error {
    move |cause| Error::undecodable(format_args!("file {path:?}"), cause)
}
