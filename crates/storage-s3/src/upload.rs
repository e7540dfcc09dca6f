//! Uploads: one PUT for a small file, and parts for a large one.

use std::sync::Arc;
use std::{fmt, mem};

use async_trait::async_trait;
use bytes::Bytes;
use futures::future::BoxFuture;
use futures::{FutureExt, TryFutureExt};
use lakelatch_protocol::storage::{Path, Result, Storage, StorageErrorKind, Upload};
use object_store::multipart::PartId;
use object_store::path::Path as Key;
use object_store::{MultipartId, MultipartUpload, ObjectStoreExt, PutPayload};
use tokio::runtime::Handle;
use tokio::task::JoinSet;

use crate::ObjectStorage;
use crate::failure::{Answer, Meaning, RequestFailure};
use crate::retry::Patience;
use crate::settings::CloudStore;

/// Every part but the last has exactly this size, as some stores demand.
pub(crate) const PART_BYTES: usize = 8 << 20;
/// An upload holds these parts and the one that it is filling.
const PARTS_IN_FLIGHT_MAX: usize = 2;

/// The place and the id of a part that a cloud has stored. Other stores keep track themselves.
type Stored = Option<(usize, PartId)>;

/// An upload in parts that the store knows of.
enum Multipart {
    /// Driven by id, so that every step can be sent again.
    Cloud { store: Arc<dyn CloudStore>, key: Key, id: MultipartId, sent: usize, patience: Patience },
    /// Each step can be taken once, and has only the store's own retries.
    Other(Box<dyn MultipartUpload>),
}

impl Multipart {
    async fn start(storage: &ObjectStorage, key: &Key) -> Answer<Self> {
        let patience = storage.0.patience.clone();
        let Some((_, store)) = &storage.0.cloud else {
            return patience.retry(|| storage.0.store.put_multipart(key)).await.map(Self::Other);
        };
        let id = patience.retry(|| store.create_multipart(key)).await?;
        Ok(Self::Cloud { store: store.clone(), key: key.clone(), id, sent: 0, patience })
    }

    fn send(&mut self, payload: PutPayload) -> BoxFuture<'static, Answer<Stored>> {
        match self {
            Self::Cloud { store, key, id, sent, patience } => {
                let (store, key, id, index) = (store.clone(), key.clone(), id.clone(), *sent);
                let patience = patience.clone();
                *sent += 1;
                Box::pin(async move {
                    let part = patience
                        .retry(|| store.put_part(&key, &id, index, payload.clone()))
                        .await?;
                    Ok(Some((index, part)))
                })
            }
            Self::Other(upload) => upload.put_part(payload).map_ok(|()| None).err_into().boxed(),
        }
    }

    async fn complete(&mut self, mut stored: Vec<(usize, PartId)>) -> Answer<()> {
        stored.sort_unstable_by_key(|(index, _)| *index);
        let parts: Vec<_> = stored.into_iter().map(|(_, part)| part).collect();
        match self {
            Self::Cloud { store, key, id, patience, .. } => {
                patience.retry(|| store.complete_multipart(key, id, parts.clone())).await?
            }
            Self::Other(upload) => upload.complete().await?,
        };
        Ok(())
    }

    async fn abort(self) -> Answer<()> {
        let answer = match self {
            Self::Cloud { store, key, id, patience, .. } => {
                patience.retry(|| store.abort_multipart(&key, &id)).await
            }
            Self::Other(mut upload) => upload.abort().await.map_err(RequestFailure::from),
        };
        answer.or_else(|failure| match failure.meaning() {
            Meaning::NoUpload | Meaning::Absent => Ok(()),
            _ => Err(failure),
        })
    }
}

pub(crate) struct ObjectUpload {
    storage: ObjectStorage,
    path: Path,
    key: Key,
    filling: Vec<Bytes>,
    filled: usize,
    size: u64,
    multipart: Option<Multipart>,
    in_flight: JoinSet<Answer<Stored>>,
    stored: Vec<(usize, PartId)>,
    /// Stays set if a write fails or is cancelled, as the file may then lack some bytes.
    is_writing: bool,
}

impl ObjectUpload {
    pub(crate) fn new(storage: ObjectStorage, path: Path, key: Key) -> Self {
        Self {
            storage,
            path,
            key,
            filling: Vec::new(),
            filled: 0,
            size: 0,
            multipart: None,
            in_flight: JoinSet::new(),
            stored: Vec::new(),
            is_writing: false,
        }
    }

    fn begin_write(&mut self) -> Result<()> {
        if mem::replace(&mut self.is_writing, true) {
            let cause = "cannot be written further: an earlier write did not end";
            return Err(self.storage.about(StorageErrorKind::Permanent, &self.path, cause));
        }
        Ok(())
    }

    fn take_part(&mut self) -> PutPayload {
        self.filled = 0;
        self.filling.drain(..).collect()
    }

    async fn append(&mut self, mut bytes: Bytes) -> Answer<()> {
        self.size += bytes.len() as u64;
        while !bytes.is_empty() {
            // A full part waits for more, so that a file of just that size is still one PUT.
            if self.filled == PART_BYTES {
                self.send_part().await?;
            }
            let piece = bytes.split_to(bytes.len().min(PART_BYTES - self.filled));
            self.filled += piece.len();
            self.filling.push(piece);
        }
        Ok(())
    }

    async fn send_part(&mut self) -> Answer<()> {
        self.wait_until_in_flight(PARTS_IN_FLIGHT_MAX - 1).await?;
        let payload = self.take_part();
        let multipart = match &mut self.multipart {
            Some(multipart) => multipart,
            none => none.insert(Multipart::start(&self.storage, &self.key).await?),
        };
        // A task of its own, so that the part travels while the caller makes the next.
        self.in_flight.spawn(multipart.send(payload));
        Ok(())
    }

    async fn wait_until_in_flight(&mut self, count: usize) -> Answer<()> {
        while self.in_flight.len() > count
            && let Some(joined) = self.in_flight.join_next().await
        {
            let cut_short =
                |_| RequestFailure::new(Meaning::Broken, "the upload of a part was cut short");
            self.stored.extend(joined.map_err(cut_short)??);
        }
        Ok(())
    }

    async fn complete(&mut self) -> Answer<()> {
        if self.multipart.is_some() {
            self.send_part().await?;
            self.wait_until_in_flight(0).await?;
        }
        let Some(multipart) = &mut self.multipart else {
            let payload = self.take_part();
            return self.storage.overwrite(&self.key, payload).await;
        };
        if let Err(failure) = multipart.complete(mem::take(&mut self.stored)).await {
            // After a completion whose reply was lost, the store no longer knows the upload.
            // Nobody else uses this name, so a file of the right size is ours.
            if self.storage.size(&self.path).await.ok() != Some(self.size) {
                return Err(failure);
            }
        }
        self.multipart = None;
        Ok(())
    }

    async fn discard(&mut self) -> Answer<()> {
        self.in_flight.shutdown().await;
        match self.multipart.take() {
            Some(multipart) => multipart.abort().await,
            None => Ok(()),
        }
    }

    async fn discard_if_failed(&mut self, answer: Answer<()>) -> Result<()> {
        let Err(failure) = answer else { return Ok(()) };
        // The first error is the one to report.
        let _ = self.discard().await;
        Err(self.storage.error("write", &self.path, &failure))
    }
}

#[async_trait]
impl Upload for ObjectUpload {
    async fn write(&mut self, bytes: Bytes) -> Result<()> {
        self.begin_write()?;
        let answer = self.append(bytes).await;
        self.discard_if_failed(answer).await?;
        self.is_writing = false;
        Ok(())
    }

    async fn finish(mut self: Box<Self>) -> Result<()> {
        self.begin_write()?;
        let answer = self.complete().await;
        self.discard_if_failed(answer).await
    }

    async fn abort(mut self: Box<Self>) -> Result<()> {
        let answer = self.discard().await;
        answer.map_err(|failure| self.storage.error("abort the upload of", &self.path, &failure))
    }
}

impl Drop for ObjectUpload {
    fn drop(&mut self) {
        self.in_flight.abort_all();
        if let (Some(multipart), Ok(runtime)) = (self.multipart.take(), Handle::try_current()) {
            runtime.spawn(multipart.abort());
        }
    }
}

impl fmt::Debug for ObjectUpload {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_tuple("ObjectUpload").field(&self.storage).field(&self.path).finish()
    }
}
