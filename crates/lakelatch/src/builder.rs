//! Opening and creating tables.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use arrow::datatypes::Schema as ArrowSchema;
use lakelatch_coordinator::Metadata;
use lakelatch_paimon::schema::Schema;
use lakelatch_paimon::types::{self, Field};
use lakelatch_protocol::Limits;
use lakelatch_protocol::storage::Storage;
use lakelatch_storage_fs::FsStorage;

use crate::coordination::{Clients, Coordinator};
use crate::driver::Driver;
use crate::environment::Environment;
use crate::error::{Error, ErrorKind, Result};
use crate::files::Files;
use crate::format::choice::{self, TableFormat};
use crate::metrics::{Counted, Counters};
use crate::paimon;
use crate::table::Table;

/// What a new table is like.
#[derive(Clone, Debug)]
pub struct Definition {
    fields: Vec<Field>,
    partition_keys: Vec<String>,
    primary_key: Vec<String>,
    options: BTreeMap<String, String>,
    format: TableFormat,
}

impl Definition {
    /// A table with the columns of an Arrow schema.
    pub fn from_arrow(schema: &ArrowSchema) -> Result<Self> {
        Ok(Self::of(types::fields_from_arrow(schema.fields())?))
    }

    /// A table with columns as in SQL: `id BIGINT NOT NULL, tags ARRAY<STRING>`.
    pub fn parse(columns: &str) -> Result<Self> {
        Ok(Self::of(types::parse_fields(columns)?))
    }

    fn metadata(&self) -> Metadata {
        let Self { fields, partition_keys, primary_key, options, .. } = self.clone();
        Metadata { columns: types::display_fields(&fields), partition_keys, primary_key, options }
    }

    fn of(fields: Vec<Field>) -> Self {
        Self {
            fields,
            partition_keys: Vec::new(),
            primary_key: Vec::new(),
            options: BTreeMap::new(),
            format: TableFormat::Paimon,
        }
    }

    /// Stores it in this format, instead of Paimon's.
    #[must_use]
    pub fn format(self, format: TableFormat) -> Self {
        Self { format, ..self }
    }

    /// Partitions it by these columns, outermost first.
    #[must_use]
    pub fn partition_by(self, columns: impl IntoIterator<Item: Into<String>>) -> Self {
        Self { partition_keys: columns.into_iter().map(Into::into).collect(), ..self }
    }

    /// Keeps one row for each value of these columns, which must include the partition's.
    ///
    /// Every write then upserts, and by default the later commit wins. The options `bucket`,
    /// `merge-engine` and `sequence.field` are described in `docs/keyed.md`.
    #[must_use]
    pub fn primary_key(self, columns: impl IntoIterator<Item: Into<String>>) -> Self {
        Self { primary_key: columns.into_iter().map(Into::into).collect(), ..self }
    }

    /// Stores an option with the table, such as `target-file-size`.
    #[must_use]
    pub fn option(mut self, key: impl Into<String>, value: impl Into<String>) -> Self {
        self.options.insert(key.into(), value.into());
        self
    }
}

/// Settings of a table handle, from [`Table::builder`].
#[derive(Clone)]
#[must_use]
pub struct TableBuilder {
    place: Place,
    storage_options: BTreeMap<String, String>,
    options: BTreeMap<String, String>,
    branch: Option<String>,
    fsync: bool,
    coordinator: Option<Coordinator>,
    environment: Environment,
    limits: Limits,
}

#[derive(Clone)]
enum Place {
    Address(std::ffi::OsString),
    Storage(Arc<dyn Storage>),
}

impl TableBuilder {
    fn at(place: Place) -> Self {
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

    pub(crate) fn new(address: std::ffi::OsString) -> Self {
        Self::at(Place::Address(address))
    }

    /// A table on a store of the caller's own.
    pub fn on(storage: Arc<dyn Storage>) -> Self {
        Self::at(Place::Storage(storage))
    }

    /// A setting of the store, such as `endpoint` for S3. It overrides the environment.
    ///
    /// `coordinator.password`, `.user`, `.sslrootcert` and `.timeout` go to the table's coordinator.
    pub fn storage_option(mut self, key: impl Into<String>, value: impl Into<String>) -> Self {
        self.storage_options.insert(key.into(), value.into());
        self
    }

    /// Overrides an option for this handle's writers and its committer. Nothing is stored.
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

    /// Replaces randomness, the clock and the protocol's limits. Only for Lakelatch's own tests.
    #[doc(hidden)]
    pub fn simulate(
        self,
        seed: u64,
        now_ms: impl Fn() -> i64 + Send + Sync + 'static,
        limits: Limits,
    ) -> Self {
        Self { environment: Environment::simulated(seed, Arc::new(now_ms)), limits, ..self }
    }

    /// Opens the table.
    pub async fn open(self) -> Result<Table> {
        let site = self.site()?;
        self.find(&site).await?.ok_or_else(|| {
            let (location, branch) = (site.files.0.location(), self.branch.as_ref());
            let message = branch.map_or_else(
                || format!("there is no table at {location:?}; give the table's own folder, or create it"),
                |name| format!("there is no branch {name:?} at {location:?}; create it with Paimon"),
            );
            Error::new(ErrorKind::NotFound, message)
        })
    }

    /// Creates the table, or fails with [`ErrorKind::AlreadyExists`].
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
    /// once, one creates it and all open it. An existing table may differ from `definition`.
    pub async fn open_or_create(self, definition: &Definition) -> Result<Table> {
        let coordinator = self.coordinator.clone();
        let (table, is_created) = self.establish(definition).await?;
        // Its creator may have died, or may not have registered it yet.
        if is_created || (coordinator.is_some() && table.driver().view().await?.id() == 0) {
            return table.register_new(coordinator).await;
        }
        Ok(table)
    }

    /// The table, and whether this call created it.
    async fn establish(self, definition: &Definition) -> Result<(Table, bool)> {
        let site = self.site()?;
        if let Some(table) = self.find(&site).await? {
            return Ok((table, false));
        }
        if self.branch.is_some() {
            return self.open().await.map(|table| (table, false));
        }
        match &self.coordinator {
            Some(coordinator) => {
                site.coordinators.rehearse(coordinator, definition.metadata()).await?
            }
            None => site.files.0.verify().await?,
        }
        let is_created = self.store(&site.files, definition.clone()).await?;
        match self.find(&site).await? {
            Some(table) => Ok((table, is_created)),
            None => self.open().await.map(|table| (table, is_created)),
        }
    }

    /// Stores a new table, and returns whether it is this one that is there now.
    async fn store(&self, files: &Files, definition: Definition) -> Result<bool> {
        let Definition { fields, partition_keys, primary_key, options, format } = definition;
        match format {
            TableFormat::Paimon => {
                let schema = Schema::keyed(
                    fields,
                    partition_keys,
                    primary_key,
                    options,
                    self.environment.now_ms(),
                )?;
                schema.with_options(self.options.clone())?;
                paimon::create(files, &schema).await
            }
            TableFormat::Delta if !primary_key.is_empty() => Err(Error::new(
                ErrorKind::Unsupported,
                "a Delta table cannot have a primary key; use the Paimon format, or merge by key",
            )),
            #[cfg(feature = "delta")]
            TableFormat::Delta => {
                let table = (&fields[..], partition_keys, options);
                crate::delta::create(files, table, &self.options, &self.environment).await
            }
            #[cfg(not(feature = "delta"))]
            TableFormat::Delta => Err(choice::without_delta()),
        }
    }

    async fn find(&self, site: &Site) -> Result<Option<Table>> {
        let found = choice::open(&site.files, self.branch.as_deref(), &self.options).await?;
        let Some(table) = found else { return Ok(None) };
        Ok(Some(Table::new(Driver::new(
            table,
            site.coordinators.clone(),
            self.environment.clone(),
            site.counters.clone(),
            self.limits,
        ))))
    }

    fn site(&self) -> Result<Site> {
        let storage = match &self.place {
            Place::Storage(storage) => storage.clone(),
            Place::Address(address) => self.connect(address)?,
        };
        let counters = Counters::default();
        let files = Files(Arc::new(Counted { storage, counters: counters.clone() }));
        let coordinators = Arc::new(Clients::new(files.clone(), &self.storage_options)?);
        if let Some(coordinator) = &self.coordinator {
            coordinators.offer(coordinator)?;
        }
        Ok(Site { files, coordinators, counters })
    }

    fn connect(&self, address: &std::ffi::OsStr) -> Result<Arc<dyn Storage>> {
        let local = |path: &std::ffi::OsStr| -> Result<Arc<dyn Storage>> {
            if path.is_empty() {
                return Err(Error::invalid("the table's address is empty; give its folder"));
            }
            Ok(Arc::new(FsStorage::new(path).with_fsync(self.fsync)))
        };
        let is_scheme =
            |text: &str| !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_alphanumeric());
        let url =
            address.to_str().and_then(|text| text.split_once("://")).filter(|url| is_scheme(url.0));
        let Some((scheme, rest)) = url else { return local(address) };
        match scheme.to_ascii_lowercase().as_str() {
            "file" => local(rest.as_ref()),
            #[cfg(feature = "s3")]
            "s3" | "s3a" => {
                let (url, mut options) = (format!("s3://{rest}"), self.storage_options.clone());
                options.retain(|key, _| !key.starts_with(crate::coordination::OPTION_PREFIX));
                Ok(Arc::new(lakelatch_storage_s3::S3Storage::from_url(&url, options)?))
            }
            _ => Err(Error::new(
                ErrorKind::Unsupported,
                format_args!(
                    "{scheme}:// addresses are not supported by this build; give a folder or an s3:// address"
                ),
            )),
        }
    }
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
