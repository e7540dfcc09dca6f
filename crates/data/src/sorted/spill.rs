//! Sorted runs in a temporary file, as Arrow IPC messages.

use std::mem::take;
use std::sync::Arc;

use arrow::ipc::reader::StreamDecoder;
use arrow::ipc::writer::StreamWriter;
use futures::{StreamExt, TryStreamExt};
use lakelatch_core::ReadResult;

use super::Batches;
use super::merge::SortedRun;
use super::shape::RowShape;
use crate::scratch::ScratchFile;
use crate::{failed, slices};

/// One temporary file. It goes when this and all of its runs have gone.
#[derive(Debug)]
pub(super) struct RunSpill {
    shape: Arc<RowShape>,
    file: ScratchFile,
}

impl RunSpill {
    pub(super) fn new(shape: Arc<RowShape>) -> Self {
        Self { shape, file: ScratchFile::default() }
    }

    /// Writes sorted versions, and returns the run that reads them back.
    pub(super) async fn store(&self, mut batches: Batches) -> ReadResult<SortedRun> {
        let mut writer = StreamWriter::try_new(Vec::new(), &self.shape.arrow).map_err(failed)?;
        let mut segments = Vec::new();
        while let Some(batch) = batches.try_next().await? {
            for slice in slices(&batch, self.shape.batch_size()) {
                // The first segment also gets the schema.
                writer.write(&slice).map_err(failed)?;
                segments.push(self.file.append(take(writer.get_mut()).into()).await?);
            }
        }
        let batches = self.file.batches(StreamDecoder::new(), segments).err_into();
        Ok(SortedRun { name: "a temporary file".into(), overhead: 0, batches: batches.boxed() })
    }
}
