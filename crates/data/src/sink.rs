//! Where encoded bytes go: to the store, or to a place from which they are sent later.

use std::mem::take;
use std::ops::Range;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, MutexGuard};

use bytes::Bytes;
use futures::{StreamExt, stream};
use lakelatch_core::Result;
use lakelatch_protocol::storage::{Path, Storage, Upload};

use super::scratch::ScratchFile;
use super::write::Staging;

/// How many files are sent at once. Each may wait for a round trip or for a disk sync.
pub(super) const UPLOADS_MAX: usize = 8;
/// A staged file is read back in pieces of this size.
const STAGED_PIECE_SIZE: usize = 4 << 20;

/// The destination of one writer's files.
#[derive(Debug)]
pub(super) struct Sink {
    storage: Arc<dyn Storage>,
    staging: Option<Staging>,
    scratch: ScratchFile,
    /// Every file that was begun, noted before its first request, with its staged pieces.
    files: Mutex<Vec<(Path, Vec<Piece>)>>,
}

#[derive(Debug)]
enum Piece {
    OnDisk(Range<u64>),
    InMemory(Bytes),
}

/// One file on its way to a [`Sink`].
#[derive(Debug)]
pub(super) struct Output {
    number: usize,
    path: Path,
    upload: Option<Box<dyn Upload>>,
}

impl Output {
    pub(super) fn path(&self) -> &Path {
        &self.path
    }

    /// Gives up the upload, which a store may hold apart from its files.
    pub(super) async fn abort(&mut self) -> Result<()> {
        if let Some(upload) = self.upload.take() {
            upload.abort().await?;
        }
        Ok(())
    }
}

impl Sink {
    pub(super) fn new(storage: Arc<dyn Storage>, staging: Option<Staging>) -> Self {
        Self { storage, staging, scratch: ScratchFile::default(), files: Mutex::default() }
    }

    /// Begins a file whose path depends on how many came before it.
    pub(super) fn begin(&self, path: impl FnOnce(usize) -> Result<Path>) -> Result<Output> {
        let mut files = self.files();
        let number = files.len();
        let path = path(number)?;
        files.push((path.clone(), Vec::new()));
        Ok(Output { number, path, upload: None })
    }

    /// Adds bytes to a file. The last bytes complete it.
    pub(super) async fn send(
        &self,
        output: &mut Output,
        bytes: Bytes,
        is_last: bool,
    ) -> Result<()> {
        match self.staging {
            None => send(self.storage.as_ref(), output, bytes, is_last).await?,
            Some(Staging::Memory) => self.files()[output.number].1.push(Piece::InMemory(bytes)),
            Some(Staging::Disk) => {
                for piece in bytes.chunks(STAGED_PIECE_SIZE) {
                    let range = self.scratch.append(bytes.slice_ref(piece)).await?;
                    self.files()[output.number].1.push(Piece::OnDisk(range));
                }
            }
        }
        Ok(())
    }

    /// Hands over the staged files, if the sink stages.
    pub(super) fn take_staged(&mut self) -> Option<Staged> {
        let scratch = self.staging.map(|_| take(&mut self.scratch))?;
        Some(Staged { scratch, files: take(&mut self.files()) })
    }

    /// Removes every file that was begun.
    pub(super) async fn remove_all(&self) -> Result<()> {
        let paths: Vec<_> = self.files().iter().map(|(path, _)| path.clone()).collect();
        if self.staging.is_none() && !paths.is_empty() {
            self.storage.delete_all(&paths).await?;
        }
        Ok(())
    }

    fn files(&self) -> MutexGuard<'_, Vec<(Path, Vec<Piece>)>> {
        lakelatch_core::sync::lock(&self.files)
    }
}

/// Finished files that are not in the store yet. Dropping this discards them.
#[derive(Debug)]
pub struct Staged {
    scratch: ScratchFile,
    files: Vec<(Path, Vec<Piece>)>,
}

impl Staged {
    /// Sends the files to their final places. On failure it tries to remove what it sent.
    pub async fn upload(self, storage: &dyn Storage) -> Result<()> {
        let uploads = (0..self.files.len()).map(|number| self.upload_one(storage, number));
        let result = overlap(uploads.collect()).await;
        if result.is_err() {
            let paths: Vec<_> = self.files.into_iter().map(|(path, _)| path).collect();
            // The first error is the one to report, and a file that stays is only an orphan.
            let _ = storage.delete_all(&paths).await;
        }
        result
    }

    async fn upload_one(&self, storage: &dyn Storage, number: usize) -> Result<()> {
        let (path, pieces) = &self.files[number];
        let mut output = Output { number, path: path.clone(), upload: None };
        for (index, piece) in pieces.iter().enumerate() {
            let bytes = match piece {
                Piece::OnDisk(range) => self.scratch.read(range.clone()).await.map(Bytes::from),
                Piece::InMemory(bytes) => Ok(bytes.clone()),
            };
            let sent = match bytes {
                Ok(bytes) => send(storage, &mut output, bytes, index + 1 == pieces.len()).await,
                Err(error) => Err(error),
            };
            if sent.is_err() {
                let _ = output.abort().await;
                return sent;
            }
        }
        Ok(())
    }
}

/// Copies a file of `size` bytes from one store to another, a piece at a time.
pub async fn copy(from: (&dyn Storage, &Path), size: u64, to: (&dyn Storage, &Path)) -> Result<()> {
    copy_with_end(from, size, None, to).await
}

/// Copies the first `size` bytes of a file, and puts another `end` after them if there is one.
pub(super) async fn copy_with_end(
    from: (&dyn Storage, &Path),
    size: u64,
    end: Option<&Bytes>,
    to: (&dyn Storage, &Path),
) -> Result<()> {
    let mut output = Output { number: 0, path: to.1.clone(), upload: None };
    for start in (0..size.max(1)).step_by(STAGED_PIECE_SIZE) {
        let stop = size.min(start + STAGED_PIECE_SIZE as u64);
        let sent = async {
            let mut piece = from.0.get_range(from.1, start..stop).await?;
            if let Some(end) = end.filter(|_| stop == size) {
                piece = [&piece[..], end].concat().into();
            }
            send(to.0, &mut output, piece, stop == size).await
        };
        if let Err(error) = sent.await {
            let _ = output.abort().await;
            return Err(error);
        }
    }
    Ok(())
}

async fn send(
    storage: &dyn Storage,
    output: &mut Output,
    bytes: Bytes,
    is_last: bool,
) -> Result<()> {
    let upload = match &mut output.upload {
        Some(upload) => upload,
        None if is_last => return Ok(storage.put_new(&output.path, bytes).await?),
        unopened @ None => unopened.insert(storage.upload(&output.path).await?),
    };
    upload.write(bytes).await?;
    if let Some(upload) = output.upload.take_if(|_| is_last) {
        upload.finish().await?;
    }
    Ok(())
}

/// Runs a few of `jobs` at a time. After a failure it starts no more, but waits for those under
/// way: a request that is merely dropped could create its file after the cleanup.
pub(super) async fn overlap<F: Future<Output = Result<()>>>(jobs: Vec<F>) -> Result<()> {
    let has_failed = AtomicBool::new(false);
    let jobs = jobs.into_iter().take_while(|_| !has_failed.load(Ordering::Relaxed));
    let mut results = stream::iter(jobs).buffer_unordered(UPLOADS_MAX);
    let mut outcome = Ok(());
    while let Some(result) = results.next().await {
        has_failed.fetch_or(result.is_err(), Ordering::Relaxed);
        outcome = outcome.and(result);
    }
    outcome
}
