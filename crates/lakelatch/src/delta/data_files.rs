//! Where a table's data files are and which partition they are in, however their writers spell it.

use std::borrow::Cow;
use std::collections::BTreeMap;

use lakelatch_delta::action::Add;
use lakelatch_delta::{address, zone};
use lakelatch_paimon::partition::{LOCAL_FOLDERS, Partitioner};
use lakelatch_paimon::schema::Schema;
use lakelatch_protocol::storage::Path;

use super::DeltaTable;
use super::log::{LISTINGS_MAX, Log};
use crate::error::Result;
use crate::format::Schemas;
use crate::runtime::files::unless_missing;

impl DeltaTable {
    /// The one path of a file, whichever URI the log has for it.
    pub(super) fn path_of(&self, uri: &str) -> Result<Path> {
        let relative = address::relative_uri(uri, self.files.0.location());
        Ok(Path::parse(&address::path_of(relative.as_deref().unwrap_or(uri))?)?)
    }

    /// The action with a relative path, and with an offset on each instant of its partition. It is
    /// for reading only: in the log, a file keeps the spelling that it was added with.
    pub(super) fn resolve<'a>(&self, add: &'a Add) -> Result<Cow<'a, Add>> {
        let schema = self.schemas.current();
        let zone = schema.options().get(zone::OPTION).map(String::as_str);
        let mut add = zone::with_offsets(add, &self.partitioner, zone)?;
        if let Some(relative) = address::relative_uri(&add.path, self.files.0.location()) {
            add.to_mut().path = relative;
        }
        Ok(add)
    }
}

impl Log {
    /// A handle's `options`, with the one that makes its new folders match those of the table.
    pub(super) async fn with_folder_spelling(
        &self,
        schema: &Schema,
        mut options: BTreeMap<String, String>,
    ) -> Result<BTreeMap<String, String>> {
        let partitioner = Partitioner::new(schema)?;
        if zone::instant_columns(&partitioner).next().is_none() {
            return Ok(options);
        }
        for _ in 0..LISTINGS_MAX {
            let Some((id, _)) = self.latest().await? else { return Ok(options) };
            // Expiry may have passed it since.
            let Some(head) = self.read(id).await? else { continue };
            let Some(state) = unless_missing(self.state(&head, true).await)? else { continue };
            let live = state.files.iter().flat_map(|files| files.live());
            if zone::has_local_folders(live.map(|add| &**add), &partitioner) {
                options.insert(LOCAL_FOLDERS.into(), true.to_string());
            }
            return Ok(options);
        }
        Err(self.busy())
    }
}
