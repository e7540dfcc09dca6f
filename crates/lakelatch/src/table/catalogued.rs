//! Opening and creating a table by its name in a catalog.

use std::collections::BTreeMap;
use std::sync::Arc;

use lakelatch_catalog::{Catalog, TableName};
use lakelatch_core::{Error, ErrorKind, Result};
use lakelatch_format::{CatalogProvider, Catalogued, Creation, Files};
use lakelatch_protocol::{Limits, Uuid};

use super::builder::{Site, TableBuilder};
use super::coordination::refuse_coordinator;
use super::formats::CATALOGUED;
use super::vended::VendedKeys;
use super::{Definition, Table, address};
use crate::runtime::metrics::Counters;
use crate::runtime::store::Counted;

/// A catalog stores every stamp again with each commit, so few records ride in one.
const INLINE_MAX: u16 = 4;
/// An error names the other tables of a namespace, unless it has more.
const TABLES_NAMED_MAX: usize = 20;

/// The catalog that a builder was given.
#[derive(Clone)]
pub(crate) enum GivenCatalog {
    Url(String),
    Connected(Catalog),
}

/// A builder whose address is a name in a catalog.
pub(super) struct InCatalog<'a> {
    builder: &'a TableBuilder,
    catalogued: Catalogued,
    provider: &'static dyn CatalogProvider,
    counters: Counters,
}

impl<'a> InCatalog<'a> {
    /// Creates the table, races on it and drops it. Returns what the catalog got wrong.
    pub(super) async fn probe(&self) -> Result<Vec<String>> {
        self.provider.probe(&self.catalogued).await
    }

    /// There is none without a catalog. No request is made.
    pub(super) fn of(builder: &'a TableBuilder) -> Result<Option<Self>> {
        let catalog = match &builder.catalog {
            Some(GivenCatalog::Url(url)) => Catalog::connect(url, &builder.catalog_options),
            Some(GivenCatalog::Connected(catalog)) => Ok(catalog.clone()),
            None if builder.catalog_options.is_empty() => return Ok(None),
            None => {
                return Err(Error::invalid("a catalog option needs a catalog; give its URL too"));
            }
        };
        if builder.coordinator.is_some() {
            return Err(refuse_coordinator());
        }
        if builder.branch.is_some() {
            let message =
                "branches of a table in a catalog are not supported; leave the branch out";
            return Err(Error::new(ErrorKind::Unsupported, message));
        }
        let provider = CATALOGUED.provider()?.in_catalogs();
        let provider = provider.ok_or_else(|| Error::invalid("no format is kept in catalogs"))?;
        let (counters, environment) = (Counters::default(), builder.environment.clone());
        let (given, fsync) = (builder.storage_options.clone(), builder.fsync);
        let (own, counted) = (builder.storage.clone(), counters.clone());
        let catalog = catalog.map_err(Error::invalid)?;
        let name: TableName = builder.address.to_string_lossy().parse().map_err(Error::invalid)?;
        let keys = VendedKeys { catalog: catalog.clone(), name: name.clone() };
        let connect = move |address: &str, vended: &BTreeMap<String, String>| {
            let storage = match own.clone() {
                Some(own) => own,
                None => {
                    address::connect_catalogued(address, (&given, vended), keys.clone(), fsync)?
                }
            };
            Ok(Files { storage: Arc::new(Counted { storage, counters: counted.clone() }) })
        };
        let catalogued = Catalogued {
            catalog,
            name,
            connect: Arc::new(connect),
            now: Arc::new(move || Ok((Uuid(environment.random()?), environment.now_ms()))),
        };
        Ok(Some(Self { builder, catalogued, provider, counters }))
    }

    pub(super) async fn open(&self) -> Result<Table> {
        if let Some(table) = self.find().await? {
            return Ok(table);
        }
        let Catalogued { catalog, name, .. } = &self.catalogued;
        let mut message =
            format!("there is no table {:?}; check its name, or create it", self.catalogued);
        // A user may lack the right to list.
        let others = catalog.tables_beside(name).await.unwrap_or_default();
        if (1..=TABLES_NAMED_MAX).contains(&others.len()) {
            let names = Vec::from_iter(others.iter().map(ToString::to_string));
            message += &format!(". Its namespace has {names:?}");
        }
        Err(Error::new(ErrorKind::NotFound, message))
    }

    /// The table, and whether this call created it.
    pub(super) async fn establish(&self, definition: &Definition) -> Result<(Table, bool)> {
        if let Some(table) = self.find().await? {
            return Ok((table, false));
        }
        if let Some(refusal) = &definition.refusal {
            return Err(refusal.clone().into());
        }
        if let Some(format) = definition.format.filter(|format| *format != CATALOGUED) {
            let message = format_args!(
                "catalogs of {format:?} tables are not supported; give a folder, or the format {CATALOGUED}"
            );
            return Err(Error::new(ErrorKind::Unsupported, message));
        }
        let (uuid, now_ms) = (self.catalogued.now)()?;
        let handle_options = &CATALOGUED.handle_options(&self.builder.options);
        let creation = Creation { table: &definition.table, handle_options, uuid, now_ms };
        let is_created = self.provider.create(&self.catalogued, creation).await?;
        Ok((self.open().await?, is_created))
    }

    async fn find(&self) -> Result<Option<Table>> {
        let options = CATALOGUED.handle_options(&self.builder.options);
        let Some(table) = self.provider.open(&self.catalogued, &options).await? else {
            return Ok(None);
        };
        let site = Site::new(table.files.clone(), self.counters.clone(), self.builder)?;
        let limits = self.builder.limits;
        let limits = Limits { inline_max: limits.inline_max.min(INLINE_MAX), ..limits };
        Ok(Some(self.builder.handle(CATALOGUED, table, &site, limits)))
    }
}
