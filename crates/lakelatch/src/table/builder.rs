//! Opening and creating tables.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::fmt;
use std::sync::Arc;

use futures::future::BoxFuture;
use lakelatch_core::{Error, ErrorKind, Options, Result};
use lakelatch_format::Files;
use lakelatch_protocol::Limits;
use lakelatch_protocol::storage::Storage;

use super::formats::{self, TableFormat};
use super::{address, compatibility};
use crate::driver::Driver;
use crate::driver::coordinators::{Clients, Coordinator};
use crate::runtime::environment::Environment;
use crate::runtime::metrics::{Counted, Counters};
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
    place: Location,
    storage_options: BTreeMap<String, String>,
    options: Options,
    branch: Option<String>,
    fsync: bool,
    coordinator: Option<Coordinator>,
    environment: Environment,
    limits: Limits,
}

#[derive(Clone)]
enum Location {
    Address(OsString),
    Storage(Arc<dyn Storage>),
}

impl TableBuilder {
    fn at(place: Location) -> Self {
        let (storage_options, options, coordinator, environment, limits) = Default::default();
        Self {
            place,
            storage_options,
            options,
            branch: None,
            fsync: true,
            coordinator,
            environment,
            limits,
        }
    }

    pub(crate) fn new(address: OsString) -> Self {
        Self::at(Location::Address(address))
    }

    /// A table on a store of the caller's own.
    pub fn on(storage: Arc<dyn Storage>) -> Self {
        Self::at(Location::Storage(storage))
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
        let Location::Address(address) = &self.place else { return Ok(()) };
        for storage in address::connect_above(address, &self.storage_options)? {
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
            let Some((format, table)) = found else { return Ok(None) };
            Ok(Some(Table::new(
                format,
                Driver::new(
                    table,
                    site.coordinators.clone(),
                    self.environment.clone(),
                    site.counters.clone(),
                    self.limits,
                    self.fsync,
                ),
                self.options.clone(),
                super::stores::Stores::new(self.storage_options.clone()),
            )))
        })
    }

    fn site(&self) -> Result<Site> {
        let storage = match &self.place {
            Location::Storage(storage) => storage.clone(),
            Location::Address(address) => {
                address::connect(address, &self.storage_options, self.fsync)?
            }
        };
        let counters = Counters::default();
        let files = Files { storage: Arc::new(Counted { storage, counters: counters.clone() }) };
        let coordinators = Arc::new(Clients::new(files.clone(), &self.storage_options)?);
        if let Some(coordinator) = &self.coordinator {
            coordinators.offer(coordinator)?;
        }
        Ok(Site { files, coordinators, counters })
    }
}

/// Fails if the folder holds a table of a format that Lakelatch, or this build of it, does not have.
async fn refuse_other_format(files: &Files) -> Result<()> {
    let Some(name) = detect::format_of(files).await else { return Ok(()) };
    if let Ok(format) = name.parse::<TableFormat>() {
        return format.provider().map(drop);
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
struct Site {
    files: Files,
    coordinators: Arc<Clients>,
    counters: Counters,
}

impl fmt::Debug for TableBuilder {
    /// The address and the values of the storage options may hold secrets.
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter
            .debug_struct("TableBuilder")
            .field("storage_options", &self.storage_options.keys())
            .field("options", &self.options.keys())
            .field("branch", &self.branch)
            .field("fsync", &self.fsync)
            .finish_non_exhaustive()
    }
}
