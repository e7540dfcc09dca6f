//! Where Lakelatch writes files in a Paimon table.

use lakelatch_paimon::layout::MANIFEST_DIRECTORY;
use lakelatch_protocol::{File, JobId};

use super::Paimon;
use crate::error::Result;
use crate::format::Schemas;
use crate::format::inventory::{marked, partition_folders};
use crate::runtime::files::gather;

/// An append table has one bucket in each partition.
const BUCKET: &str = "bucket-0";

impl Paimon {
    pub(super) async fn marked_files(&self, job: Option<JobId>) -> Result<Vec<File>> {
        let partitions = partition_folders(&self.files, self.partitioner.names().len()).await?;
        let mut buckets = Vec::new();
        if self.schemas.current().primary_keys().is_empty() {
            for partition in partitions {
                buckets.push(partition.join(BUCKET)?);
            }
        } else {
            let listings = partitions.iter().map(|folder| self.files.list(folder.as_str(), ""));
            for (partition, listing) in partitions.iter().zip(gather(listings).await?) {
                let names = listing.folders.iter().filter(|name| name.starts_with("bucket-"));
                buckets.extend(names.filter_map(|name| partition.join(name).ok()));
            }
        }
        marked(&self.files, self.branch_id, job, buckets, &[MANIFEST_DIRECTORY]).await
    }
}
