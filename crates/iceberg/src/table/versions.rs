//! The versions of a table's metadata, read from its catalog and committed through it.

use std::sync::{Arc, Mutex};

use lakelatch_catalog::{Catalog, Loaded, Pointers, Service};
use lakelatch_core::sync::lock;
use lakelatch_core::{Error, ErrorKind, Result, quote};
use lakelatch_format::{Catalogued, Files, LIST_SIZE_MAX, Swap, replaced, spell_uuid};
use lakelatch_protocol::Uuid;
use lakelatch_protocol::storage::{Path, Put};
use serde::{Deserialize, Serialize};

use super::aside::{self, Aside};
use crate::codec::metadata::Metadata;
use crate::codec::update::{Requirement, Update};

/// The property that has writers delete the metadata files which fall out of the table's log of them.
pub(super) const DELETES_OLD: &str = "write.metadata.delete-after-commit.enabled";
/// How often a pointer is read again after its file was gone.
const READS_MAX: usize = 4;

/// One version, and the address of its file if the catalog tells it.
#[derive(Debug)]
pub(super) struct Version {
    pub(super) metadata: Metadata,
    address: String,
}

/// What a catalog is asked to do, all at once.
#[derive(Debug, Default, Deserialize, Serialize)]
pub(super) struct Commit {
    pub(super) requirements: Vec<Requirement>,
    pub(super) updates: Vec<Update>,
}

#[derive(Debug)]
pub(super) struct Versions {
    catalogued: Catalogued,
    /// The store, from the table's folder down.
    pub(super) files: Files,
    known: Mutex<Arc<Version>>,
    /// The addresses of the metadata files that our commits have dropped from the log of them.
    dropped: Mutex<Vec<String>>,
}

impl Versions {
    /// There are none if the catalog has no such table.
    pub(super) async fn open(catalogued: &Catalogued) -> Result<Option<Self>> {
        let (version, options) = match &catalogued.catalog {
            Catalog::Pointers(catalog) => {
                let options = catalog.storage_options();
                let found =
                    follow(&**catalog, catalogued, None, |it| (catalogued.connect)(it, &options));
                let Some(version) = found.await? else { return Ok(None) };
                (version, options)
            }
            Catalog::Service(catalog) => {
                let Some(loaded) = catalog.load(&catalogued.name).await? else { return Ok(None) };
                (Version::of(&loaded, catalogued)?, loaded.storage_options)
            }
        };
        let table = &version.metadata;
        let mut files = (catalogued.connect)(&table.location, &options)?;
        if let Some(folder) = table.properties.get(aside::PROPERTY) {
            let address = format!("{}/{}", folder.trim_end_matches('/'), table.table_uuid);
            let own = (catalogued.connect)(&address, &options)?.storage;
            files.storage = Arc::new(Aside { table: files.storage, own });
        }
        let (catalogued, known) = (catalogued.clone(), Mutex::new(version));
        Ok(Some(Self { catalogued, files, known, dropped: Mutex::default() }))
    }

    /// A new uuid, and the time.
    pub(super) fn now(&self) -> Result<(Uuid, i64)> {
        (self.catalogued.now)()
    }

    /// The newest version that this handle has seen.
    pub(super) fn known(&self) -> Arc<Version> {
        lock(&self.known).clone()
    }

    /// A version that was the current one during this call.
    pub(super) async fn load(&self) -> Result<Arc<Version>> {
        let before = self.known();
        let version = match &self.catalogued.catalog {
            Catalog::Pointers(catalog) => {
                follow(&**catalog, &self.catalogued, Some(before.clone()), |it| self.folder(it))
                    .await?
            }
            Catalog::Service(catalog) => {
                let loaded = catalog.load(&self.catalogued.name).await?;
                loaded.map(|loaded| self.decoded(&loaded)).transpose()?
            }
        };
        self.learn(version.ok_or_else(|| replaced(&self.files))?, &before)
    }

    /// An earlier version, unless its file is gone.
    pub(super) async fn earlier(&self, address: &str) -> Result<Option<Arc<Version>>> {
        Version::read(address, |folder| self.folder(folder)).await
    }

    /// Sends a commit once. `uuid` is random, and `has_landed` tells a version that has the commit.
    pub(super) async fn commit(
        &self,
        commit: &Commit,
        (uuid, now_ms): (Uuid, i64),
        has_landed: impl Fn(&Metadata) -> bool + Send,
    ) -> Result<Swap> {
        match &self.catalogued.catalog {
            Catalog::Pointers(catalog) => self.repoint(&**catalog, commit, uuid, now_ms).await,
            Catalog::Service(catalog) => self.post(&**catalog, commit, has_landed).await,
        }
    }

    /// Deletes the metadata files that are due.
    pub(super) async fn delete_dropped(&self) -> Result<()> {
        let (dropped, known) = (std::mem::take(&mut *lock(&self.dropped)), self.known());
        let own = dropped.iter().map(|it| split(it)).filter(|it| it.0 == root(&known.metadata));
        let paths = own.map(|(_, path)| Path::parse(path)).collect::<Result<Vec<_>, _>>()?;
        Ok(self.files.storage.delete_all(&paths).await?)
    }

    async fn repoint(
        &self,
        catalog: &dyn Pointers,
        Commit { requirements, updates }: &Commit,
        uuid: Uuid,
        now_ms: i64,
    ) -> Result<Swap> {
        let base = self.known();
        let Some(next) = base.metadata.apply(requirements, updates, &base.address, now_ms)? else {
            return Ok(Swap::Lost);
        };
        let name = base.address.rsplit('/').next().and_then(|name| name.split_once('-'));
        let number = name.and_then(|(number, _)| number.parse::<u32>().ok());
        let number = number.map_or(0, |number| number.saturating_add(1));
        let next = Version::write(next, &self.files, number, uuid).await?;
        match catalog.swap(&self.catalogued.name, &base.address, &next.address).await {
            Put::Created => {
                if next
                    .metadata
                    .properties
                    .get(DELETES_OLD)
                    .is_some_and(|it| it.eq_ignore_ascii_case("true"))
                {
                    let (old, kept) =
                        (&base.metadata.metadata_log, next.metadata.metadata_log.first());
                    let dropped = old.iter().take_while(|it| Some(*it) != kept);
                    lock(&self.dropped).extend(dropped.map(|it| it.metadata_file.clone()));
                }
                self.learn(next.into(), &base).map(|_| Swap::Made)
            }
            Put::Unknown(error) => Ok(Swap::Unknown(error.into())),
            Put::Refused(error) => Err(next.discard(&self.files, error.into()).await),
            Put::Exists => Ok(next.discard(&self.files, Swap::Lost).await),
        }
    }

    async fn post(
        &self,
        catalog: &dyn Service,
        commit: &Commit,
        has_landed: impl Fn(&Metadata) -> bool + Send,
    ) -> Result<Swap> {
        fn values<T: Serialize>(items: &[T]) -> Vec<serde_json::Value> {
            items.iter().map(|item| serde_json::json!(item)).collect()
        }
        let (requirements, updates) = (values(&commit.requirements), values(&commit.updates));
        let before = self.known();
        let (put, loaded) = catalog.commit(&self.catalogued.name, requirements, updates).await;
        let doubt = match put {
            Put::Refused(error) => return Err(error.into()),
            Put::Unknown(error) => error.into(),
            Put::Created | Put::Exists => Error::new(
                ErrorKind::Storage,
                "the catalog has accepted a commit, and does not show it; it may be losing commits",
            ),
        };
        // Only the table itself counts. A reply that holds it saves asking.
        let shown =
            loaded.and_then(|it| self.decoded(&it).and_then(|it| self.learn(it, &before)).ok());
        let table = match shown {
            None => self.load().await.ok(),
            shown => shown,
        };
        let is_overtaken = |table: &Metadata| {
            let is_stale = |update: &Update| {
                matches!(update, Update::AddSnapshot { snapshot }
                    if snapshot.sequence_number <= table.last_sequence_number)
            };
            commit.updates.iter().any(is_stale)
                || commit.requirements.iter().any(|requirement| !requirement.holds(table))
        };
        Ok(match table {
            Some(table) if has_landed(&table.metadata) => Swap::Made,
            Some(table) if is_overtaken(&table.metadata) => Swap::Contested,
            _ => Swap::Unknown(doubt),
        })
    }

    /// A file of metadata never changes, so one that is known is not decoded again.
    fn decoded(&self, loaded: &Loaded) -> Result<Arc<Version>> {
        let known = self.known();
        match loaded.location.as_ref() == Some(&known.address) {
            true => Ok(known),
            false => Version::of(loaded, &self.catalogued),
        }
    }

    /// Takes in the answer to a request that began with `before`. Another may have overtaken it.
    fn learn(&self, version: Arc<Version>, before: &Arc<Version>) -> Result<Arc<Version>> {
        let mut known = lock(&self.known);
        let (old, new) = (&known.metadata, &version.metadata);
        if old.table_uuid != new.table_uuid || root(old) != root(new) {
            return Err(replaced(&self.files));
        }
        if old.properties.get(aside::PROPERTY) != new.properties.get(aside::PROPERTY) {
            let message =
                format_args!("the table's {} has changed; open it again", aside::PROPERTY);
            return Err(Error::new(ErrorKind::Unsupported, message));
        }
        let age = |it: &Metadata| (it.last_sequence_number, it.last_updated_ms);
        if Arc::ptr_eq(&known, before) || age(new) > age(old) {
            *known = version.clone();
        }
        Ok(version)
    }

    fn folder(&self, address: &str) -> Result<Files> {
        if address == root(&self.known().metadata) {
            return Ok(self.files.clone());
        }
        let options = match &self.catalogued.catalog {
            Catalog::Pointers(catalog) => catalog.storage_options(),
            Catalog::Service(_) => Default::default(),
        };
        (self.catalogued.connect)(address, &options)
    }
}

impl Version {
    fn of(loaded: &Loaded, catalogued: &Catalogued) -> Result<Arc<Self>> {
        let name = || format!("the metadata of table {}", quote(&catalogued.name.to_string()));
        let metadata = Metadata::decode(&loaded.metadata);
        let metadata = metadata.map_err(|error| Error::undecodable(name(), error))?;
        Ok(Arc::new(Self { metadata, address: loaded.location.clone().unwrap_or_default() }))
    }

    async fn read(
        address: &str,
        connect: impl Fn(&str) -> Result<Files>,
    ) -> Result<Option<Arc<Self>>> {
        let (folder, path) = split(address);
        let Some(bytes) = connect(folder)?.read(path, LIST_SIZE_MAX).await? else {
            return Ok(None);
        };
        let metadata = Metadata::decode(&bytes);
        let metadata = metadata.map_err(|error| Error::undecodable(quote(address), error))?;
        Ok(Some(Arc::new(Self { metadata, address: address.into() })))
    }

    /// Stores metadata under the usual name, to which no catalog points yet.
    pub(super) async fn write(
        metadata: Metadata,
        files: &Files,
        number: u32,
        uuid: Uuid,
    ) -> Result<Self> {
        let path = format!("metadata/{number:05}-{}.metadata.json", spell_uuid(uuid));
        let address = format!("{}/{path}", root(&metadata));
        files.write_new(path, metadata.encode()?.into()).await?;
        Ok(Self { metadata, address })
    }

    pub(super) fn address(&self) -> &str {
        &self.address
    }

    /// Deletes the file of a version that no catalog has ever pointed to, and passes `outcome` on.
    pub(super) async fn discard<T>(&self, files: &Files, outcome: T) -> T {
        let delete = async { files.storage.delete(&Path::parse(split(&self.address).1)?).await };
        if let Err(error) = delete.await {
            tracing::warn!(%error, "the metadata file of a lost commit stays");
        }
        outcome
    }
}

/// The version that a catalog points to. Other writers delete the files of old ones.
async fn follow(
    catalog: &dyn Pointers,
    catalogued: &Catalogued,
    known: Option<Arc<Version>>,
    connect: impl Fn(&str) -> Result<Files>,
) -> Result<Option<Arc<Version>>> {
    let mut missing = String::new();
    for _ in 0..READS_MAX {
        let Some(address) = catalog.get(&catalogued.name).await? else { return Ok(None) };
        if known.as_ref().is_some_and(|known| known.address == address) {
            return Ok(known);
        }
        match Version::read(&address, &connect).await? {
            None => missing = address,
            found => return Ok(found),
        }
    }
    Err(Error::corrupt(quote(&missing), "the catalog points to it, and it is missing"))
}

fn root(metadata: &Metadata) -> &str {
    metadata.location.trim_end_matches('/')
}

/// The folder of the table that a metadata file is likely of, and the file's path in it.
fn split(address: &str) -> (&str, &str) {
    let (folder, name) = address.rsplit_once('/').unwrap_or((".", address));
    match folder.strip_suffix("/metadata") {
        Some(table) => (table, &address[table.len() + 1..]),
        None => (folder, name),
    }
}
