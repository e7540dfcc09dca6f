//! Handing a job's prepared tasks to the committer, as one group.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;

use futures::future::BoxFuture;
use lakelatch_core::ErrorKind::{Conflict, Corrupt};
use lakelatch_core::sync::lock;
use lakelatch_core::{DataFile, Error, Removal, Result};
use lakelatch_protocol::{Acknowledgement, Certainty, Effect, Group};

use super::Job;
use crate::commit::committer::Refusal;
use crate::commit::prepared::Prepared;
use crate::driver::{ConflictCheck, GroupFiles};
use crate::write::added::AddedCheck;
use crate::write::sequence::{self, SequenceCheck};

impl Job {
    pub(crate) fn submit(
        &self,
        effect: Effect,
        mut tasks: Vec<Prepared>,
        removal: Removal,
        metadata: BTreeMap<String, String>,
    ) -> BoxFuture<'_, Result<Acknowledgement, Box<Refusal>>> {
        Box::pin(async move {
            let (run, driver) = (self.run(), self.table.driver());
            self.take_up_schemas(&tasks).await?;
            let (effect, check) = self.check_of(effect, &mut tasks).await?;
            let (conflicts, explanation) = check.unzip();
            let now_ms = driver.environment.now_ms();
            let records = tasks.iter().map(|task| task.files.clone().unwrap_or_default()).collect();
            let sending = tasks.iter().find_map(|task| task.sending.clone());
            let tasks = tasks.iter().map(|task| task.to_task(run, &driver.table, now_ms));
            let (tasks, files): (_, Vec<Arc<[DataFile]>>) = tasks.collect::<Result<_>>()?;
            files.iter().for_each(|files| self.note_folders(files));
            let files = GroupFiles {
                tasks: files,
                records,
                sending,
                is_provisional: self.assumed.is_some(),
                removal,
                metadata,
                conflicts,
                is_rewritten: self.is_rewritten.clone(),
                ..GroupFiles::default()
            };
            let (advance, is_keyed) = (self.advance.clone(), !self.table.primary_key().is_empty());
            let is_private = is_keyed && self.name().is_none() && advance.is_none();
            let group = Group { advance, is_private, ..Group::new(run, tasks, effect) };
            if self.one_off.is_some() {
                driver.catch_up().await;
            }
            let done = self.table.committer().commit(group, files).await;
            let done = done.map_err(|refusal| explain(refusal, explanation));
            let failure = done.as_ref().err().and_then(|refusal| refusal.failure.as_ref());
            if let Some((kept, failure)) = self.one_off.as_ref().zip(failure) {
                kept.get_or_init(|| failure.clone());
            }
            let done = done?;
            // A one-off job's receipt may be gone by the time that it finishes.
            let receipts = done.tasks.iter().flatten().filter(|_| self.one_off.is_none());
            lock(&self.acknowledged).extend(receipts.map(|(receipt, _)| receipt.key.hash()));
            Ok(done)
        })
    }

    /// The effect that committing `tasks` must have. If that is checked: how, and what a conflict means.
    async fn check_of(
        &self,
        effect: Effect,
        tasks: &mut [Prepared],
    ) -> Result<(Effect, Option<(Arc<dyn ConflictCheck>, Error)>)> {
        let is_append = matches!(effect, Effect::Append | Effect::AppendAlone);
        if let Some(check) = AddedCheck::claim(self, tasks).await?.filter(|_| is_append) {
            return Ok((Effect::AppendChecked, Some((Arc::new(check), AddedCheck::refusal()))));
        }
        let effect = sequence::guard(self, effect, tasks).await?;
        let check = || (Arc::new(SequenceCheck) as _, SequenceCheck::refusal());
        Ok((effect, (effect == Effect::AppendChecked).then(check)))
    }

    /// Another handle may have written under a schema that this one has not seen yet.
    async fn take_up_schemas(&self, tasks: &[Prepared]) -> Result<()> {
        let (schemas, own) = (&self.table.driver().table.schemas, self.table.id());
        let mut known = HashSet::from([schemas.current().id()]);
        for task in tasks.iter().filter(|task| !own.differs_from(task.table)) {
            let mut ids: Vec<_> = task.files().iter().map(|record| record.file.schema_id).collect();
            ids.dedup();
            ids.retain(|id| !known.contains(id));
            for id in ids {
                match schemas.get(id).await {
                    Ok(_) => drop(known.insert(id)),
                    Err(error) if !matches!(error.kind(), Conflict | Corrupt) => return Err(error),
                    // A replay needs no schema.
                    Err(_) if self.receipt(task.key()).await?.is_some() => {}
                    Err(_) => {
                        return Err(Error::invalid(format_args!(
                            "task {:?} was written under columns that the table has no record of; \
                             prepare it again",
                            task.key()
                        )));
                    }
                }
            }
        }
        Ok(())
    }
}

/// Puts an `explanation` in the place of a conflict that is certain.
fn explain(mut refusal: Box<Refusal>, explanation: Option<Error>) -> Box<Refusal> {
    let is_conflict =
        refusal.failure.as_ref().is_some_and(|it| it.error == lakelatch_protocol::Error::Conflict);
    if let Some(error) =
        explanation.filter(|_| is_conflict && refusal.error.certainty() != Certainty::Unknown)
    {
        refusal.error = error;
    }
    refusal
}
