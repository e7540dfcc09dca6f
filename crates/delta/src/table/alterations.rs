//! Changing the schema. Delta has it in the log, so the commit is the change.

use std::sync::Arc;

use async_trait::async_trait;
use lakelatch_core::{Error, ReadResult, Result, SchemaChange, SchemaId};
use lakelatch_format::{Alterations, Files, RECORD_SIZE_MAX};
use lakelatch_protocol::storage::Put;
use lakelatch_protocol::{LogEntry, SnapshotId, Standing};

use super::DeltaTable;
use crate::codec::action::{Actions, Metadata, Protocol};
use crate::codec::{State, features, schema};

/// Holds the schemas that changes have replaced, which a replay needs after the log has expired.
const FORMER_FOLDER: &str = "_lakelatch/schemas";

#[async_trait]
impl Alterations for DeltaTable {
    async fn standing(
        &self,
        change: &SchemaChange,
        head: Option<&LogEntry>,
    ) -> ReadResult<Standing> {
        let head = self.or_creation(head).await?;
        let state = self.log.state(&head, false).await?;
        self.schemas.of(head.id(), &state)?;
        Ok(altered(change, &state, head.id(), 0)?.map_or(Standing::Made, |_| Standing::Due))
    }

    /// No standing asks for it.
    async fn put_schema(&self, _: &SchemaChange, _: u64, _: SnapshotId, _: i64) -> Result<Put> {
        Err(Error::invalid("a Delta table has no schemas outside its log"))
    }
}

impl DeltaTable {
    /// Makes `actions` the commit of a change on the version `head`.
    pub(super) async fn stage_alteration(
        &self,
        actions: &mut Actions,
        change: &SchemaChange,
        (head, state): (SnapshotId, &State),
        uuid: u128,
    ) -> Result<()> {
        let Some((protocol, metadata)) = altered(change, state, head, uuid)? else { return Ok(()) };
        let former = Actions {
            protocol: Some(state.protocol.clone()),
            metadata: Some(state.metadata.clone()),
            ..Actions::default()
        };
        let id = schema::describe(&state.protocol, &state.metadata)?.id();
        self.files.create_once(&former_path(id), former.encode()?.into()).await?;
        let operation = if metadata.schema_string == state.metadata.schema_string {
            "SET TBLPROPERTIES"
        } else {
            "UPDATE SCHEMA"
        };
        actions.info.insert("operation".into(), operation.into());
        actions.info.insert("operationParameters".into(), serde_json::json!({}));
        actions.protocol = (protocol != *state.protocol).then(|| protocol.into());
        actions.metadata = Some(metadata.into());
        Ok(())
    }
}

/// What a change makes of a table, unless that has it.
fn altered(
    change: &SchemaChange,
    state: &State,
    head: SnapshotId,
    uuid: u128,
) -> Result<Option<(Protocol, Metadata)>> {
    let stored = schema::describe(&state.protocol, &state.metadata)?;
    let Some(changed) = change.apply(&stored, head)? else { return Ok(None) };
    stored.check_writable()?;
    let dropped =
        stored.fields().iter().filter(|old| changed.fields.iter().all(|it| it.id != old.id));
    features::check_unclustered(state, dropped)?;
    Ok(Some(schema::next((&state.protocol, &state.metadata), &stored, (change, &changed), uuid)?))
}

fn former_path(SchemaId(id): SchemaId) -> String {
    format!("{FORMER_FOLDER}/{id}")
}

/// A schema that a change has replaced, if it was one of ours.
pub(super) async fn former(
    files: &Files,
    id: SchemaId,
) -> Result<Option<(Arc<Protocol>, Arc<Metadata>)>> {
    let path = former_path(id);
    let Some(bytes) = files.read(&path, RECORD_SIZE_MAX).await? else { return Ok(None) };
    let actions =
        Actions::decode(&bytes).map_err(|error| Error::undecodable(files.name(&path), error))?;
    Ok(actions.protocol.zip(actions.metadata))
}
