//! Opening and creating tables.

use async_trait::async_trait;
use lakelatch_catalog::{Catalog, Pointers};
use lakelatch_core::{Error, Options, Result, Schema, TableSpec, quote};
use lakelatch_format::{
    CatalogProvider, Catalogued, Creation, Files, FormatProvider, TableStore, spell_uuid,
};
use lakelatch_protocol::Uuid;
use lakelatch_protocol::storage::Put;

use super::versions::{DELETES_OLD, Version, Versions};
use super::{IcebergTable, aside, probe};
use crate::codec::metadata::Metadata;
use crate::codec::{address, create, schema};

/// The option that gives a new table its folder.
const LOCATION: &str = "location";

/// Apache Iceberg, as a table format.
#[derive(Clone, Copy, Debug)]
pub struct Iceberg;

#[async_trait]
impl FormatProvider for Iceberg {
    /// Only a catalog can say which metadata file is the current one.
    async fn open(&self, _: &Files, _: Option<&str>, _: &Options) -> Result<Option<TableStore>> {
        Ok(None)
    }

    fn describe(&self, table: &TableSpec) -> Result<Schema> {
        let first = first_version(table, Uuid(0), 0)?;
        Ok(schema::describe(&first, first.current_schema_id, &Options::default())?)
    }

    async fn create(&self, _: &Files, _: Creation<'_>) -> Result<bool> {
        Err(Error::invalid(
            "an Iceberg table needs a catalog; give one, such as sqlite:catalog.db with the option \
             warehouse, and name the table like db.trips",
        ))
    }

    fn in_catalogs(&self) -> Option<&dyn CatalogProvider> {
        Some(self)
    }

    fn is_off_switch(&self, _: &str, _: &str) -> bool {
        false
    }
}

#[async_trait]
impl CatalogProvider for Iceberg {
    async fn open(&self, catalogued: &Catalogued, options: &Options) -> Result<Option<TableStore>> {
        Ok(IcebergTable::open(catalogued, options).await?.map(IcebergTable::into_store))
    }

    async fn probe(&self, catalogued: &Catalogued) -> Result<Vec<String>> {
        probe::run(catalogued).await
    }

    async fn create(&self, catalogued: &Catalogued, creation: Creation<'_>) -> Result<bool> {
        let first = first_version(creation.table, creation.uuid, creation.now_ms)?;
        handle_options(&first, creation.handle_options)?;
        if let Some(folder) = first.properties.get(aside::PROPERTY) {
            // With a folder that cannot be used, nobody could open the table to correct it.
            (catalogued.connect)(folder, &Default::default())
                .map_err(|error| error.within(aside::PROPERTY))?;
        }
        match &catalogued.catalog {
            Catalog::Pointers(catalog) => {
                insert(&**catalog, catalogued, first, creation.uuid).await
            }
            Catalog::Service(catalog) => {
                let request = create::request(&first, &catalogued.name.name);
                Ok(catalog.create(&catalogued.name, request).await?.is_some())
            }
        }
    }
}

/// Its location is empty unless the caller gave one.
fn first_version(table: &TableSpec, uuid: Uuid, now_ms: i64) -> Result<Metadata> {
    let mut table = table.clone();
    let location = table.options.remove(LOCATION).unwrap_or_default();
    let mut first = create::first(&table, spell_uuid(uuid), location, now_ms)?;
    // Each commit writes the whole metadata anew, and nothing else would remove the old files.
    first.properties.entry(DELETES_OLD.into()).or_insert(true.to_string());
    Ok(first)
}

/// Checks a handle's options. They may repeat the table's location, which is then left out.
pub(super) fn handle_options(table: &Metadata, given: &Options) -> Result<Options> {
    let mut options = given.clone();
    options.0.retain(|key, value| key != LOCATION || !address::is_same(value, &table.location));
    let stored = schema::describe(table, table.current_schema_id, &Options::default())?;
    schema::check_handle_options(&stored, &options)?;
    Ok(options)
}

async fn insert(
    catalog: &dyn Pointers,
    catalogued: &Catalogued,
    mut first: Metadata,
    uuid: Uuid,
) -> Result<bool> {
    if first.location.is_empty() {
        first.location = default_location(catalog, catalogued)?;
    }
    let files = (catalogued.connect)(&first.location, &catalog.storage_options())?;
    let first = Version::write(first, &files, 0, uuid).await?;
    match catalog.insert(&catalogued.name, first.address()).await {
        Put::Created => Ok(true),
        Put::Exists => Ok(first.discard(&files, false).await),
        Put::Refused(error) => Err(first.discard(&files, error.into()).await),
        Put::Unknown(error) => {
            let found = Versions::open(catalogued).await?.ok_or(error)?;
            Ok(found.known().metadata.table_uuid == first.metadata.table_uuid)
        }
    }
}

fn default_location(catalog: &dyn Pointers, catalogued: &Catalogued) -> Result<String> {
    let warehouse = catalog.warehouse().ok_or_else(|| {
        Error::invalid("a new table needs a folder; give the catalog option warehouse")
    })?;
    let mut location = warehouse.trim_end_matches('/').to_owned();
    for part in catalogued.name.namespace.iter().chain([&catalogued.name.name]) {
        if part.contains(['/', '\\', '?', '#', '%']) {
            return Err(Error::invalid(format_args!(
                "{} cannot name a folder; choose another name, or give the option {LOCATION}",
                quote(part)
            )));
        }
        location = format!("{location}/{part}");
    }
    Ok(location)
}
