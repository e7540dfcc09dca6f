//! Replaying a task whose columns have been renamed, dropped or widened from FLOAT since it was
//! committed.
//!
//! Its input has the names of that time, and its digest the ids of those columns. So the input is
//! summed under each schema that the table has had since the job began, and one must match.

use std::sync::Arc;

use arrow::array::RecordBatch;
use lakelatch_core::schema_change::widens_float;
use lakelatch_core::{Result, Schema};
use lakelatch_protocol::{Digest, Query, TaskKey};

use super::body::{Body, Manner};
use super::job::Job;

/// The bodies that have taken all rows so far, the most likely first.
pub(super) struct Replay {
    bodies: Vec<Body>,
    digest: Option<Digest>,
}

impl Job {
    /// The schemas that the table has had since this job began and that read input otherwise than
    /// the current one, each with a snapshot from before its end, oldest first.
    async fn former_schemas(&self) -> Result<Vec<(u64, Arc<Schema>)>> {
        let (schemas, mut former) = (&self.table().driver().table.schemas, Vec::new());
        let (current, bound) = (schemas.current(), self.run().job.bound);
        for record in current.alterations() {
            if self.name().is_some() && record.head >= bound {
                former.push((record.head, schemas.get(record.before).await?));
            }
        }
        former.retain(|(_, schema)| {
            !current.keeps_names_of(schema) || widens_float(current.fields(), schema.fields())
        });
        Ok(former)
    }

    /// The schemas that a task in the snapshot `id` may have been written with: first the one that it
    /// was committed under, then those that it may have been prepared under, and then the later ones.
    pub(crate) async fn schemas_for_replay(&self, id: u64) -> Result<Vec<Arc<Schema>>> {
        let mut schemas = self.former_schemas().await?;
        schemas.push((u64::MAX, self.table().driver().table.schemas.current()));
        let at = schemas.partition_point(|(head, _)| *head < id);
        schemas[..=at].reverse();
        Ok(schemas.into_iter().map(|(_, schema)| schema).collect())
    }
}

impl Replay {
    /// There is none unless the task is committed, and its job has such former schemas.
    pub(super) async fn of(job: &Job, key: &TaskKey, manner: Manner) -> Result<Option<Self>> {
        if job.former_schemas().await?.is_empty() {
            return Ok(None);
        }
        let query = Query::Tasks(job.run().job, vec![key.hash()]);
        let Some(receipt) = job.stored_receipts(query).await?.pop() else { return Ok(None) };
        let schemas = job.schemas_for_replay(receipt.snapshot).await?.into_iter();
        let bodies = schemas.map(|schema| Body::new(job.table().driver(), schema, None, manner));
        Ok(Some(Self { bodies: bodies.collect::<Result<_>>()?, digest: receipt.digest }))
    }

    /// Fails only if the batch fits no schema.
    pub(super) async fn write(&mut self, batch: &RecordBatch, rows: u64) -> Result<()> {
        let mut outcome = Ok(());
        for mut body in std::mem::take(&mut self.bodies) {
            match body.write(batch, rows).await {
                Ok(()) => self.bodies.push(body),
                Err(error) => outcome = outcome.and(Err(error)),
            }
        }
        if self.bodies.is_empty() { outcome } else { Ok(()) }
    }

    /// The digest that the receipt has, or else the most likely one.
    pub(super) async fn sum(&mut self, job: &Job) -> Result<u128> {
        for body in &mut self.bodies {
            body.finish(job.table().driver()).await?;
        }
        let sums = || self.bodies.iter().map(Body::sum);
        Ok(sums().find(|sum| self.digest == Some(Digest(*sum))).or(sums().next()).unwrap_or(0))
    }
}
