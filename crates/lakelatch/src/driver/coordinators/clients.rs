//! The coordinators that one table handle can reach, and how it names its table to them.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use lakelatch_coordinator::{CommitCoordinator, Metadata, Registration, Settings, connect};
use lakelatch_core::sync::lock;
use lakelatch_core::types::{Field, display_fields};
use lakelatch_core::{Error, Result, Schema};
use lakelatch_format::Files;
use lakelatch_protocol::BranchId;

use super::{ClientSource, Coordinator, OPTION_PREFIX};

const EMBEDDED_FILE: &str = "_lakelatch/coordinator.db";

type Client = Arc<dyn CommitCoordinator>;

#[derive(Debug)]
pub(crate) struct Clients {
    files: Files,
    settings: Settings,
    by_url: Mutex<BTreeMap<String, Known>>,
}

#[derive(Debug)]
struct Known {
    client: Client,
    /// Whether the caller made it, so that no URL may displace it.
    is_own: bool,
}

pub(crate) fn metadata(schema: &Schema) -> Metadata {
    metadata_of(schema.fields(), schema.partition_keys(), schema.primary_keys(), schema.options())
}

pub(crate) fn metadata_of(
    fields: &[Field],
    partition_by: &[String],
    primary_key: &[String],
    options: &BTreeMap<String, String>,
) -> Metadata {
    let mut metadata = Metadata::default();
    metadata.columns = display_fields(fields);
    metadata.partition_by = partition_by.into();
    metadata.primary_key = primary_key.into();
    metadata.options = options.clone();
    metadata
}

impl Clients {
    pub(crate) fn new(files: Files, storage_options: &BTreeMap<String, String>) -> Result<Self> {
        let mut settings = Settings::default();
        for (key, value) in storage_options {
            if let Some(key) = key.strip_prefix(OPTION_PREFIX) {
                settings = settings.with(key, value).map_err(Error::invalid)?;
            }
        }
        Ok(Self { files, settings, by_url: Mutex::default() })
    }

    /// The client for a URL that the table has stored.
    pub(crate) fn get(&self, url: &str) -> Result<Client> {
        let mut by_url = lock(&self.by_url);
        if let Some(known) = by_url.get(url) {
            return Ok(known.client.clone());
        }
        let client = connect(url, &self.settings)
            .map_err(|error| Error::from(error).noting(format_args!("The table names {url:?}")))?;
        by_url.insert(url.into(), Known { client: client.clone(), is_own: false });
        Ok(client)
    }

    /// Makes `coordinator` the way to its URL.
    pub(crate) fn offer(&self, coordinator: &Coordinator) -> Result<Client> {
        if coordinator.batch == Some(0) {
            return Err(Error::invalid("a backfill batch cannot be empty; give 1 or more"));
        }
        let connect = |url: &str| connect(url, &self.settings).map_err(Error::invalid);
        let (client, is_own) = match &coordinator.source {
            ClientSource::Own(client) => (client.clone(), true),
            ClientSource::Url(url) => (connect(url)?, false),
            ClientSource::Embedded => {
                let folder = self.folder().ok_or_else(|| {
                    Error::invalid("only a local table can hold its own coordinator; give a URL")
                })?;
                (connect(&format!("sqlite:{}", folder.join(EMBEDDED_FILE).display()))?, false)
            }
        };
        let mut by_url = lock(&self.by_url);
        if let Some(known) = by_url.get(client.url()).filter(|known| known.is_own && !is_own) {
            return Ok(known.client.clone());
        }
        by_url.insert(client.url().into(), Known { client: client.clone(), is_own });
        Ok(client)
    }

    /// Fails if `coordinator` would not take a new table, so that none is left unregistered.
    /// Nothing is ever committed under this registration, which makes it void.
    pub(crate) async fn rehearse(
        &self,
        coordinator: &Coordinator,
        metadata: Metadata,
    ) -> Result<()> {
        let mut registration =
            Registration::new(self.location(BranchId::default()), 0, "not yet created");
        registration.metadata = metadata;
        self.offer(coordinator)?.register_table(&registration).await?;
        Ok(())
    }

    /// The folder of a local table, however its address was spelled.
    fn folder(&self) -> Option<PathBuf> {
        let folder = Path::new(self.files.storage.location());
        (folder.is_absolute() && !self.files.storage.is_remote())
            .then(|| folder.canonicalize().unwrap_or_else(|_| folder.into()))
    }

    /// What a branch of the table is called at its coordinator.
    pub(crate) fn location(&self, branch_id: BranchId) -> String {
        let folder = self.folder().map(|folder| folder.display().to_string());
        let table = folder.unwrap_or_else(|| self.files.storage.location().into());
        if branch_id == BranchId::default() { table } else { format!("{table}#branch-{branch_id}") }
    }
}
