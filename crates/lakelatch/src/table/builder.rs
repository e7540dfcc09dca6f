//! Opening and creating tables.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::fmt;
use std::sync::Arc;

use futures::future::BoxFuture;
use lakelatch_core::{Error, ErrorKind, Options, Result};
use lakelatch_format::{Files, TableStore};
use lakelatch_protocol::Limits;
use lakelatch_protocol::storage::Storage;

use super::catalogued::{GivenCatalog, InCatalog};
use super::formats::{self, TableFormat};
use super::stores::Stores;
use super::{address, compatibility};
use crate::driver::Driver;
use crate::driver::coordinators::{Clients, Coordinator};
use crate::runtime::environment::Environment;
use crate::runtime::metrics::Counters;
use crate::runtime::store::Counted;
use crate::table::{Definition, Table, detect};

/// Settings of a table handle, from [`Table::builder`].
///
/// ```
/// use lakelatch::{Definition, ErrorKind, Table};
///
/// # #[tokio::main(flavor = "current_thread")]
/// # async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// # let folder = tempfile::tempdir()?;
/// let builder = Table::builder(folder.path()).option("file.compression", "snappy");
/// assert_eq!(builder.clone().open().await.unwrap_err().kind(), ErrorKind::NotFound);
///
/// let table = builder.open_or_create(&Definition::parse("id BIGINT")?).await?;
/// assert_eq!(table.options()["file.compression"], "snappy");
/// # Ok(())
/// # }
/// ```
#[derive(Clone)]
#[must_use]
pub struct TableBuilder {
    pub(super) address: OsString,
    /// The caller's own store, in place of the one at the address.
    pub(super) storage: Option<Arc<dyn Storage>>,
    pub(super) storage_options: BTreeMap<String, String>,
    pub(super) catalog: Option<GivenCatalog>,
    pub(super) catalog_options: BTreeMap<String, String>,
    pub(super) options: Options,
    pub(super) branch: Option<String>,
    pub(super) fsync: bool,
    pub(super) coordinator: Option<Coordinator>,
    pub(super) environment: Environment,
    pub(super) limits: Limits,
}

impl TableBuilder {
    pub(crate) fn new(address: OsString) -> Self {
        let (storage_options, catalog_options, options, environment, limits) = Default::default();
        Self {
            address,
            storage: None,
            storage_options,
            catalog: None,
            catalog_options,
            options,
            branch: None,
            fsync: true,
            coordinator: None,
            environment,
            limits,
        }
    }

    /// A table on a store of the caller's own.
    pub fn on(storage: Arc<dyn Storage>) -> Self {
        Self { storage: Some(storage), ..Self::new(OsString::new()) }
    }

    /// Takes the table's address for its name in the catalog at `url`, such as `db.trips`.
    ///
    /// `http://` and `https://` are Iceberg's REST catalogs, and need the feature `rest`. `sqlite:PATH` and
    /// `postgres://` are its SQL catalogs, and need the features of those names.
    pub fn catalog(self, url: impl Into<String>) -> Self {
        Self { catalog: Some(GivenCatalog::Url(url.into())), ..self }
    }

    /// A setting of that catalog, such as `warehouse` or `token`.
    pub fn catalog_option(mut self, key: impl Into<String>, value: impl Into<String>) -> Self {
        self.catalog_options.insert(key.into(), value.into());
        self
    }

    pub(crate) fn in_catalog(self, catalog: GivenCatalog, name: &str) -> Self {
        Self { catalog: Some(catalog), address: name.into(), ..self }
    }

    /// A setting of the store, such as `endpoint` for S3. It overrides the environment.
    ///
    /// `coordinator.password`, `.user`, `.sslrootcert` and `.timeout` go to the table's coordinator.
    pub fn storage_option(mut self, key: impl Into<String>, value: impl Into<String>) -> Self {
        self.storage_options.insert(key.into(), value.into());
        self
    }

    /// Overrides an option for this handle's writers and its committer. Nothing is stored.
    ///
    /// Opening fails if the option would change how the table is stored, or would do nothing, as a
    /// misspelled one would. One that repeats the table's own value is always accepted.
    pub fn option(mut self, key: impl Into<String>, value: impl Into<String>) -> Self {
        self.options.insert(key.into(), value.into());
        self
    }

    /// Works on an existing branch instead of the main one.
    pub fn branch(self, name: impl Into<String>) -> Self {
        Self { branch: Some(name.into()).filter(|name| name != "main"), ..self }
    }

    /// Whether a local table is synced to disk before a commit returns, which is the default.
    /// Without it, power loss can lose commits or damage the table; a killed process cannot.
    pub fn fsync(self, fsync: bool) -> Self {
        Self { fsync, ..self }
    }

    /// The coordinator to register a new table with. A table that has this one already is reached
    /// through it, and any other table that has snapshots stays as it is.
    pub fn coordinator(self, coordinator: Coordinator) -> Self {
        Self { coordinator: Some(coordinator), ..self }
    }

    pub(crate) fn within(self, environment: Environment, limits: Limits) -> Self {
        Self { environment, limits, ..self }
    }

    /// Opens the table.
    pub async fn open(self) -> Result<Table> {
        if let Some(found) = InCatalog::of(&self)? {
            return Box::pin(found.open()).await;
        }
        let site = self.site()?;
        if let Some(table) = self.find(&site).await? {
            return Ok(table);
        }
        refuse_other_format(&site.files).await?;
        let location = site.files.storage.location();
        let message = self.branch.map_or_else(
            || {
                format!(
                    "there is no table at {location:?}; give the table's own folder, or create it"
                )
            },
            |name| format!("there is no branch {name:?} at {location:?}; create it with Paimon"),
        );
        Err(Error::new(ErrorKind::NotFound, message))
    }

    /// Creates the table, or fails with [`ErrorKind::AlreadyExists`].
    ///
    /// No table is created within or around another, since the outer one's clean-up could delete the
    /// files of the inner.
    pub async fn create(self, definition: &Definition) -> Result<Table> {
        let coordinator = self.coordinator.clone();
        match self.establish(definition).await? {
            (table, true) => table.register_new(coordinator).await,
            (table, false) => Err(Error::new(
                ErrorKind::AlreadyExists,
                format_args!("there is already a table at {:?}; open it instead", table.location()),
            )),
        }
    }

    /// Opens the table, and creates it first if it is absent. Of several processes that do so at
    /// once, one creates it and all open it.
    ///
    /// An existing table may have other columns. If `definition` names a format, a partitioning, a
    /// primary key or a rule for merging rows that it lacks, that is [`ErrorKind::AlreadyExists`].
    pub async fn open_or_create(self, definition: &Definition) -> Result<Table> {
        let coordinator = self.coordinator.clone();
        let (table, is_created) = self.establish(definition).await?;
        if !is_created {
            compatibility::check(definition, &table)?;
        }
        // Its creator may have died, or may not have registered it yet.
        if is_created || (coordinator.is_some() && table.driver().view().await?.id() == 0) {
            return table.register_new(coordinator).await;
        }
        Ok(table)
    }

    /// The table, and whether this call created it.
    fn establish(self, definition: &Definition) -> BoxFuture<'_, Result<(Table, bool)>> {
        Box::pin(async move {
            if let Some(found) = InCatalog::of(&self)? {
                return found.establish(definition).await;
            }
            let site = self.site()?;
            if let Some(table) = self.find(&site).await? {
                return Ok((table, false));
            }
            if self.branch.is_some() {
                return self.open().await.map(|table| (table, false));
            }
            if let Some(refusal) = &definition.refusal {
                return Err(refusal.clone().into());
            }
            futures::try_join!(
                refuse_other_format(&site.files),
                self.refuse_nesting(),
                refuse_enclosing(&site.files)
            )?;
            match &self.coordinator {
                Some(coordinator) => {
                    site.coordinators.rehearse(coordinator, definition.metadata()).await?
                }
                None => site.files.storage.verify().await?,
            }
            let is_created =
                definition.store(&site.files, &self.options, &self.environment).await?;
            match self.find(&site).await? {
                Some(table) => Ok((table, is_created)),
                None => self.open().await.map(|table| (table, is_created)),
            }
        })
    }

    async fn refuse_nesting(&self) -> Result<()> {
        if self.storage.is_some() {
            return Ok(());
        }
        for storage in address::connect_above(&self.address, &self.storage_options)? {
            let folder = Files { storage };
            if let Some(format) = detect::format_of(&folder).await {
                return Err(Error::invalid(format_args!(
                    "the new table would lie inside the {format} table at {:?}, whose clean-up \
                     could delete its files; choose a folder outside it",
                    folder.storage.location()
                )));
            }
        }
        Ok(())
    }

    fn find<'a>(&'a self, site: &'a Site) -> BoxFuture<'a, Result<Option<Table>>> {
        Box::pin(async move {
            let found = formats::open(&site.files, self.branch.as_deref(), &self.options).await?;
            Ok(found.map(|(format, table)| self.handle(format, table, site, self.limits)))
        })
    }

    pub(super) fn handle(
        &self,
        format: TableFormat,
        table: TableStore,
        site: &Site,
        limits: Limits,
    ) -> Table {
        let (coordinators, counters) = (site.coordinators.clone(), site.counters.clone());
        let driver = Driver::new(
            table,
            coordinators,
            self.environment.clone(),
            counters,
            limits,
            self.fsync,
        );
        Table::new(format, driver, self.options.clone(), Stores::new(self.storage_options.clone()))
    }

    fn site(&self) -> Result<Site> {
        let storage = match &self.storage {
            Some(storage) => storage.clone(),
            None => address::connect(&self.address, &self.storage_options, self.fsync)?,
        };
        let counters = Counters::default();
        let files = Files { storage: Arc::new(Counted { storage, counters: counters.clone() }) };
        Site::new(files, counters, self)
    }
}

/// Fails if the folder holds a table of a format that Lakelatch, or this build of it, does not have.
async fn refuse_other_format(files: &Files) -> Result<()> {
    let Some(name) = detect::format_of(files).await else { return Ok(()) };
    if let Ok(format) = name.parse::<TableFormat>() {
        if format.provider()?.in_catalogs().is_none() {
            return Ok(());
        }
        let message = format_args!(
            "{:?} holds a table in the {name} format, which is not supported without its catalog; \
             give the catalog, and the table's name in it",
            files.storage.location()
        );
        return Err(Error::new(ErrorKind::Unsupported, message));
    }
    let (location, known) =
        (files.storage.location(), formats::ALL.map(|it| format!("{it:?}")).join(" or "));
    let message = format_args!(
        "{location:?} holds a table in the {name} format, which is not supported; give a {known} \
         table, or another folder"
    );
    Err(Error::new(ErrorKind::Unsupported, message))
}

async fn refuse_enclosing(files: &Files) -> Result<()> {
    let Some((folder, format)) = detect::table_within(files).await else { return Ok(()) };
    Err(Error::invalid(format_args!(
        "the new table would lie around the {format} table at {}, whose files its clean-up could \
         delete; give the new table a folder of its own",
        files.name(&folder)
    )))
}

/// Where a table is or will be.
pub(super) struct Site {
    files: Files,
    coordinators: Arc<Clients>,
    counters: Counters,
}

impl Site {
    pub(super) fn new(files: Files, counters: Counters, builder: &TableBuilder) -> Result<Self> {
        let coordinators = Arc::new(Clients::new(files.clone(), &builder.storage_options)?);
        if let Some(coordinator) = &builder.coordinator {
            coordinators.offer(coordinator)?;
        }
        Ok(Self { files, coordinators, counters })
    }
}

impl fmt::Debug for TableBuilder {
    /// The address and the values of the storage options may hold secrets.
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter
            .debug_struct("TableBuilder")
            .field("storage_options", &self.storage_options.keys())
            .field("catalog_options", &self.catalog_options.keys())
            .field("options", &self.options.keys())
            .field("branch", &self.branch)
            .field("fsync", &self.fsync)
            .finish_non_exhaustive()
    }
}
