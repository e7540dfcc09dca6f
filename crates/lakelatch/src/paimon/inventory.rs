//! Where Lakelatch writes files in a Paimon table.

use lakelatch_paimon::layout::MANIFEST_DIRECTORY;
use lakelatch_protocol::{File, JobId};

use super::Paimon;
use crate::error::Result;
use crate::format::inventory::{marked, partition_folders};

/// An append table has one bucket in each partition.
const BUCKET: &str = "bucket-0";

impl Paimon {
    pub(super) async fn marked_files(&self, job: Option<JobId>) -> Result<Vec<File>> {
        let partitions = partition_folders(&self.files, self.partitioner.names().len()).await?;
        let buckets = partitions.iter().map(|partition| partition.join(BUCKET));
        let buckets = buckets.collect::<Result<_, _>>()?;
        marked(&self.files, self.lineage, job, buckets, &[MANIFEST_DIRECTORY]).await
    }
}
