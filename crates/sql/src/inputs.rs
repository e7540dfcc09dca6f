//! What a query reads, pinned, and how a retry of its statement is compared.
//!
//! A named statement is normally told from another by the rows that its query gives. If the query
//! reads the target or calls `now()`, a retry gives other rows. It is then told by its text and by
//! the content of everything else that it reads.

use std::sync::Arc;

use datafusion::catalog::TableProvider;
use datafusion::execution::SessionStateBuilder;
use futures::TryStreamExt;
use lakelatch::internal::SourceDigest;

use crate::error::SqlResult;
use crate::provider::Provider;
use crate::replayable::{Batches, ReplayableRows};

pub(crate) type Providers = Vec<(String, Arc<dyn TableProvider>)>;

pub(crate) enum Input {
    Rows(ReplayableRows),
    Table(Provider),
}

pub(crate) struct Inputs {
    /// All but the target, each by the name that the query gives it.
    pub(crate) others: Vec<(String, Input)>,
    /// The names under which the query reads the table that its statement writes to.
    pub(crate) target_names: Vec<String>,
}

impl Inputs {
    pub(crate) fn has_target(&self) -> bool {
        !self.target_names.is_empty()
    }

    pub(crate) fn providers(&self, target: Option<Provider>) -> SqlResult<Providers> {
        let mut providers = Providers::new();
        for (name, input) in &self.others {
            let provider = match input {
                Input::Rows(replayable) => replayable.provider()?,
                Input::Table(table) => Arc::new(table.clone()),
            };
            providers.push((name.clone(), provider));
        }
        if let Some(target) = target.map(Arc::new) {
            providers.extend(self.target_names.iter().map(|it| (it.clone(), target.clone() as _)));
        }
        Ok(providers)
    }

    /// The statement's `text`, and then the digest of each input but the target, by their names.
    ///
    /// Receipts keep a digest of these bytes, so they never change.
    pub(crate) async fn content(&self, text: &str) -> SqlResult<Vec<u8>> {
        let mut inputs: Vec<_> = self.others.iter().collect();
        inputs.sort_by_key(|(name, _)| name);
        let mut content = text.as_bytes().to_vec();
        for (_, input) in inputs {
            content.push(0);
            content.extend(digest(input.batches().await?).await?.to_bytes());
        }
        Ok(content)
    }
}

impl Input {
    async fn batches(&self) -> SqlResult<Batches> {
        match self {
            Self::Rows(replayable) => Ok(replayable.batches()),
            Self::Table(table) => {
                let state = SessionStateBuilder::new().build();
                let plan = table.scan(&state, None, &[], None).await?;
                crate::replayable::execute(plan, state.task_ctx())
            }
        }
    }
}

async fn digest(mut batches: Batches) -> SqlResult<SourceDigest> {
    let mut digest = SourceDigest::default();
    while let Some(batch) = batches.try_next().await? {
        // A column of a type that has no digest is left out, since the query may not even use it.
        if digest.add(&batch).await.is_err() {
            let mut columns = Vec::new();
            for at in 0..batch.num_columns() {
                let has_digest = SourceDigest::default().add(&batch.project(&[at])?).await.is_ok();
                columns.extend(has_digest.then_some(at));
            }
            digest.add(&batch.project(&columns)?).await?;
        }
    }
    Ok(digest)
}
