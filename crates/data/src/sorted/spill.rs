//! Sorted runs in a temporary file, as Arrow IPC messages.

use std::mem::take;
use std::sync::Arc;

use arrow::ipc::reader::StreamDecoder;
use arrow::ipc::writer::StreamWriter;
use futures::{StreamExt, TryStreamExt};
use lakelatch_core::ReadResult;

use super::Batches;
use super::merge::Run;
use super::shape::Shape;
use crate::scratch::Scratch;
use crate::{failed, slices};

/// One temporary file. It goes when this and all of its runs have gone.
#[derive(Debug)]
pub(super) struct Spill {
    shape: Arc<Shape>,
    file: Scratch,
}

impl Spill {
    pub(super) fn new(shape: Arc<Shape>) -> Self {
        Self { shape, file: Scratch::default() }
    }

    /// Writes sorted versions, and returns the run that reads them back.
    pub(super) async fn store(&self, mut batches: Batches) -> ReadResult<Run> {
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
        Ok(Run { name: "a temporary file".into(), overhead: 0, batches: batches.boxed() })
    }
}
