//! What a schema remembers of the changes that led to it. Spec: "Alter".
//!
//! The option [`ALTERATIONS_OPTION`] lists them, oldest first, as `id:digest:head:before`.

use lakelatch_protocol::{Digest, SnapshotId};

use crate::{Error, ErrorKind, Options, Result, Schema, SchemaId};

/// The option that holds the records. Other tools keep it as they do any that they do not know.
pub const ALTERATIONS_OPTION: &str = "lakelatch.alterations";

/// What tells a change from all others.
#[derive(Clone, Debug)]
pub struct Mark {
    /// The id of its job, which has neither commas nor colons.
    pub id: String,
    /// The [digest](super::SchemaChange::digest) of what it asks for.
    pub digest: Digest,
    /// Whether a later run may ask for it again.
    pub is_named: bool,
}

/// A change that a table has had.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct AlterationRecord<'a> {
    id: &'a str,
    digest: &'a str,
    /// A snapshot from before it.
    pub head: SnapshotId,
    /// The schema that it changed.
    pub before: SchemaId,
}

impl Schema {
    /// The changes that were asked for by name, oldest first.
    pub fn alterations(&self) -> Vec<AlterationRecord<'_>> {
        fn parse(text: &str) -> Option<AlterationRecord<'_>> {
            let mut parts = text.split(':');
            let (id, digest) = parts.next().zip(parts.next())?;
            let (head, before) = (parts.next()?.parse().ok()?, parts.next()?.parse().ok()?);
            Some(AlterationRecord { id, digest, head, before: SchemaId(before) })
        }
        let text = self.options().get(ALTERATIONS_OPTION);
        text.into_iter().flat_map(|text| text.split(',')).filter_map(parse).collect()
    }
}

impl Mark {
    /// Whether a schema has had the change. It fails if the job has made another.
    pub fn is_in(&self, schema: &Schema) -> Result<bool> {
        match schema.alterations().iter().find(|record| record.id == self.id) {
            Some(record) if record.digest != self.digest.to_string() => Err(Error::new(
                ErrorKind::ContentChanged,
                "the job has altered the table in another way; give this change a job of its own",
            )),
            record => Ok(record.is_some()),
        }
    }

    pub(super) fn record(&self, options: &mut Options, head: SnapshotId, before: SchemaId) {
        let records = options.entry(ALTERATIONS_OPTION.into()).or_default();
        let separator = if records.is_empty() { "" } else { "," };
        *records += &format!("{separator}{}:{}:{head}:{}", self.id, self.digest, before.0);
    }
}
