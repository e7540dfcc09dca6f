//! Changing the schema, and what that means for writes that began without knowing.

use std::collections::BTreeSet;
use std::sync::Arc;

use lakelatch_core::{Error, ErrorKind, ReadResult, Result, SchemaChange};
use lakelatch_protocol::{Alter, LogEntry, PutReply, SnapshotId, Standing};

use super::{Call, Driver};

impl Driver {
    /// Makes a change once. Returns whether this call may have made it, and its snapshot.
    pub(crate) async fn alter(&self, change: SchemaChange) -> Result<(bool, Option<SnapshotId>)> {
        let mut call = Call::new(self);
        call.change = Some(Arc::new(change));
        let (context, _) = self.context()?;
        let outcome = call.drive(Alter::new(context), |_| {}).await;
        let value = self.absorb(outcome, self.table.schemas.current().id());
        self.flush().await;
        value.map_err(|failure| call.explain(&failure))
    }
}

impl Call<'_> {
    fn change(&self) -> Result<&SchemaChange> {
        self.change.as_deref().ok_or_else(|| Error::invalid("this call changes no schema"))
    }

    pub(super) async fn standing(&self, head: Option<&LogEntry>) -> ReadResult<Standing> {
        self.driver.table.alterations.standing(self.change()?, head).await
    }

    pub(super) async fn put_schema(&self, number: u64, head: SnapshotId) -> Result<PutReply> {
        // A coordinator ratifies snapshots alone, so this needs the store's conditional put.
        self.driver.verify().await?;
        let (alterations, now_ms) =
            (&self.driver.table.alterations, self.driver.environment.now_ms());
        self.reply(alterations.put_schema(self.change()?, number, head, now_ms).await?)
    }

    /// Those of some provisional groups that were written under names which have since been dropped
    /// or renamed. Their callers may have meant the new columns.
    pub(super) async fn misnamed(&self, groups: &BTreeSet<usize>) -> Result<Vec<(usize, Error)>> {
        let (schemas, mut misnamed) = (&self.driver.table.schemas, Vec::new());
        let current = schemas.current();
        for group in groups.iter().filter(|group| self.groups[**group].is_provisional) {
            let mut files = self.groups[*group].tasks.iter().flat_map(|files| files.iter());
            if let Some(file) = files.find(|file| file.schema_id != current.id())
                && !current.keeps_names_of(&*schemas.get(file.schema_id).await?)
            {
                let message = "the table's columns changed during this write; write the rows again";
                misnamed.push((*group, Error::new(ErrorKind::Conflict, message)));
            }
        }
        Ok(misnamed)
    }
}
