//! What a writer does with its rows under one schema: it checks, sums and stores them.

use std::sync::Arc;

use arrow::array::RecordBatch;
use lakelatch_core::{Error, Result, Schema};
use lakelatch_data::{
    Destination, Digested, FileWriter, LosslessCast, RowDigest, SortingWriter, WriteSettings,
    Written,
};

use super::sequence;
use crate::driver::Driver;
use crate::runtime::rules::RowRules;

pub(crate) struct Body {
    pub(crate) schema: Arc<Schema>,
    kind: Kind,
}

enum Kind {
    Appending {
        caster: LosslessCast,
        rules: Box<RowRules>,
        digest: Option<RowDigest>,
        files: Option<Box<FileWriter>>,
    },
    Sorting(Box<SortingWriter>),
}

/// What all bodies of one writer have in common.
#[derive(Clone, Copy)]
pub(crate) struct Manner {
    pub(crate) digested: Digested,
    pub(crate) is_deleting: bool,
}

impl Body {
    /// One without `settings` only replays, and has no files.
    pub(crate) fn new(
        driver: &Arc<Driver>,
        schema: Arc<Schema>,
        settings: Option<WriteSettings>,
        Manner { digested, is_deleting }: Manner,
    ) -> Result<Self> {
        let storage = || driver.table.files.storage.clone();
        let kind = if let Some(keys) = schema.keys()? {
            let place = settings.map(|settings| {
                let stored_keys = sequence::stored_keys(driver.clone());
                Destination { storage: storage(), settings, stored_keys }
            });
            Kind::Sorting(
                SortingWriter::new(schema.clone(), keys, place, digested, is_deleting)?.into(),
            )
        } else if is_deleting {
            return Err(Error::invalid(
                "the table has no primary key to delete by; delete by a condition, or use a merge",
            ));
        } else {
            let files = settings.map(|it| FileWriter::new(storage(), schema.clone(), it));
            let rules = Box::new(RowRules::of(&schema)?);
            let caster = LosslessCast::new(rules.input_fields());
            let digest = (digested != Digested::None).then(|| RowDigest::new(schema.fields()));
            Kind::Appending { caster, rules, digest, files: files.transpose()?.map(Box::new) }
        };
        Ok(Self { schema, kind })
    }

    /// Adds a batch that follows some `rows` of its task.
    pub(crate) async fn write(&mut self, batch: &RecordBatch, rows: u64) -> Result<()> {
        match &mut self.kind {
            Kind::Sorting(writer) => writer.write(batch).await,
            Kind::Appending { caster, rules, digest, files } => {
                let mut batch = caster.after(rows).cast(batch)?;
                if !rules.is_empty() {
                    batch = rules.apply(batch.into_parts().1, Some(rows))?;
                }
                if let Some(digest) = digest {
                    digest.update(&batch).await?;
                }
                match files {
                    Some(files) => files.write(&batch).await,
                    None => Ok(()),
                }
            }
        }
    }

    /// Completes its files, if it has a place for them.
    pub(crate) async fn finish(&mut self, driver: &Arc<Driver>) -> Result<Option<Written>> {
        match &mut self.kind {
            Kind::Appending { files: None, .. } => Ok(None),
            Kind::Appending { files: Some(files), .. } => files.finish().await.map(Some),
            Kind::Sorting(writer) => writer.finish(Box::pin(sequence::first_number(driver))).await,
        }
    }

    /// The digest of its rows, once it has finished.
    pub(crate) fn sum(&self) -> u128 {
        match &self.kind {
            Kind::Appending { digest, .. } => digest.as_ref().map_or(0, RowDigest::finish),
            Kind::Sorting(writer) => writer.sum(),
        }
    }

    /// Removes its files, also after it has finished.
    pub(crate) async fn abort(&mut self) -> Result<()> {
        match &mut self.kind {
            Kind::Sorting(writer) => writer.abort().await,
            Kind::Appending { files, .. } => match files.take() {
                Some(mut files) => files.abort().await,
                None => Ok(()),
            },
        }
    }
}
