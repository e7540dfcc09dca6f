//! Which files of a table exist, and what still needs them.
//!
//! Delta has no tags, branches or consumers, so nothing holds an expiry back.

use async_trait::async_trait;
use lakelatch_core::{ReadResult, Result};
use lakelatch_format::inventory::{marked, partition_folders};
use lakelatch_format::{Garbage, Hold};
use lakelatch_protocol::{File, GcRoot, Guard, JobId, RetentionLimits};

use super::{DeltaTable, branch_id};

#[async_trait]
impl Garbage for DeltaTable {
    async fn inventory(&self, job: Option<JobId>) -> Result<Vec<File>> {
        let folders = partition_folders(&self.files, self.partitioner.names().len()).await?;
        marked(&self.files, branch_id(), job, folders, &[]).await
    }

    async fn references(&self, root: &GcRoot) -> ReadResult<Vec<File>> {
        self.referenced(root).await
    }

    async fn retention_limits(&self, _: i64) -> Result<RetentionLimits> {
        Ok(RetentionLimits::default())
    }

    async fn lowest_hold(&self, _: i64) -> Result<Option<Hold>> {
        Ok(None)
    }

    async fn expire_consumers(&self, _: i64) -> Result<()> {
        Ok(())
    }

    async fn delete_guard(&self, _: Guard) -> Result<()> {
        Ok(())
    }
}
