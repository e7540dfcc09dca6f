//! A local temporary file without a name, which the system removes however the process ends.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::ops::Range;
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::buffer::Buffer;
use arrow::ipc::reader::StreamDecoder;
use bytes::Bytes;
use futures::stream::{self, BoxStream, StreamExt};
use lakelatch_core::{Error, ErrorKind, Result};
use tokio::sync::Mutex;

use crate::blocking::unblock;
use crate::failed;

/// An append-only file, created by the first append. Clones share it.
#[derive(Clone, Debug, Default)]
pub(super) struct ScratchFile {
    file: Arc<Mutex<Option<File>>>,
}

impl ScratchFile {
    /// Appends `bytes` and says where they are.
    pub(super) async fn append(&self, bytes: Bytes) -> Result<Range<u64>> {
        self.with_file(bytes.len(), move |file| {
            let start = file.seek(SeekFrom::End(0))?;
            file.write_all(&bytes)?;
            Ok(start..start + bytes.len() as u64)
        })
        .await
    }

    /// Reads back a part of what was appended.
    pub(super) async fn read(&self, range: Range<u64>) -> Result<Vec<u8>> {
        let size = (range.end - range.start) as usize;
        self.with_file(size, move |file| {
            let mut bytes = vec![0; size];
            file.seek(SeekFrom::Start(range.start))?;
            file.read_exact(&mut bytes)?;
            Ok(bytes)
        })
        .await
    }

    /// Reads back `segments`, each of which is one batch as an Arrow IPC message.
    pub(super) fn batches(
        &self,
        mut decoder: StreamDecoder,
        segments: Vec<Range<u64>>,
    ) -> BoxStream<'static, Result<RecordBatch>> {
        let file = self.clone();
        let bytes = stream::iter(segments).then(move |segment| {
            let file = file.clone();
            async move { file.read(segment).await }
        });
        bytes
            .map(move |bytes| {
                let batch = decoder.decode(&mut Buffer::from_vec(bytes?)).map_err(failed)?;
                batch.ok_or_else(|| failed("the temporary file lost rows"))
            })
            .boxed()
    }

    /// Runs an `action` that moves `size` bytes.
    async fn with_file<T: Send + 'static>(
        &self,
        size: usize,
        action: impl FnOnce(&mut File) -> io::Result<T> + Send + 'static,
    ) -> Result<T> {
        let mut slot = self.file.clone().lock_owned().await;
        let work = move || match &mut *slot {
            Some(file) => action(file),
            unopened => action(unopened.insert(tempfile::tempfile()?)),
        };
        let result = unblock(size, work).await?;
        result.map_err(|error| {
            let folder = std::env::temp_dir();
            let message = format!(
                "cannot use a temporary file in {folder:?}: {error}; \
                 free some space there, or set TMPDIR to another folder"
            );
            Error::new(ErrorKind::Storage, message)
        })
    }
}
