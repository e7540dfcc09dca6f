//! A merge's source, kept because each try reads it three times.

use std::sync::Arc;

use arrow::array::{RecordBatch, UInt64Array};
use arrow::datatypes::{DataType, Field, Metadata, Schema};
use datafusion::common::{DFSchema, TableReference};
use futures::TryStreamExt;
use futures::stream::BoxStream;
use lakelatch::internal::SourceDigest;

use crate::budget::Budget;
use crate::error::SqlResult;
use crate::lossless_cast::type_metadata;
use crate::query::Running;
use crate::replayable::{batch_of, extended};
use crate::spool::{Spool, Spooler};

pub(super) struct MergeSource {
    /// Its columns, and then the number of each row.
    pub(super) spool: Spool,
    /// Its columns as expressions name them.
    pub(super) scope: DFSchema,
    /// Of its rows, or empty if none was asked for.
    pub(super) digest: Vec<u8>,
}

/// The first columns of `schema`, one for each qualifier. Any may hold nulls.
pub(super) fn scope(
    qualifiers: Vec<Option<TableReference>>,
    schema: &Schema,
) -> SqlResult<DFSchema> {
    let fields = schema.fields().iter();
    let fields = fields.map(|it| {
        Arc::new(
            Field::new(it.name(), it.data_type().clone(), true).with_metadata(type_metadata(it)),
        )
    });
    Ok(DFSchema::new_with_metadata(
        qualifiers.into_iter().zip(fields).collect(),
        Metadata::default(),
    )?)
}

impl MergeSource {
    pub(super) async fn keep(
        budget: Budget,
        schema: &Schema,
        qualifiers: Vec<Option<TableReference>>,
        mut rows: BoxStream<'_, SqlResult<RecordBatch>>,
        wants_digest: bool,
    ) -> SqlResult<Self> {
        let own = scope(qualifiers.clone(), schema)?;
        let numbered = extended(own.as_arrow(), [Field::new("number", DataType::UInt64, false)]);
        let mut spooler = Spooler::new(budget, &numbered);
        let (mut digest, mut count) = (wants_digest.then(SourceDigest::default), 0);
        while let Some(batch) = rows.try_next().await? {
            if let Some(digest) = &mut digest {
                digest.add(&batch).await?;
            }
            let (first, mut columns) = (count, batch.columns().to_vec());
            count += batch.num_rows() as u64;
            columns.push(Arc::new(UInt64Array::from_iter_values(first..count)));
            spooler.push(&batch_of(&numbered, columns, batch.num_rows())?).await?;
        }
        let spool = Spool { order: Some(qualifiers.len()), ..spooler.finish().await? };
        let digest = digest.map(|digest| digest.to_bytes().to_vec()).unwrap_or_default();
        Ok(Self { scope: scope(qualifiers, &spool.replayable.schema)?, spool, digest })
    }

    /// Rows that a retry would not give again have no digest.
    pub(super) async fn of_query(
        budget: Budget,
        query: Running,
        is_named: bool,
    ) -> SqlResult<Self> {
        let wants_digest = is_named && query.is_repeatable;
        Self::keep(budget, &query.schema, query.qualifiers, query.batches, wants_digest).await
    }
}
