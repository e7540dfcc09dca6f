//! The keys that a catalog gives out for a table's store, and renewing them.

use std::collections::BTreeMap;
use std::sync::Arc;

use lakelatch_catalog::{Catalog, TableName, overlay};
use lakelatch_core::Result;
use lakelatch_protocol::storage::Storage;

use super::address::{connect_cloud, for_the_store};

/// Where a table's keys come from.
#[derive(Clone, Debug)]
#[cfg_attr(not(feature = "s3"), expect(dead_code, reason = "only S3 takes keys"))]
pub(super) struct VendedKeys {
    pub(super) catalog: Catalog,
    pub(super) name: TableName,
}

impl VendedKeys {
    /// The store on S3 at `url`. Keys among the `given` options replace those of the catalog for good.
    pub(super) fn connect(
        self,
        url: &str,
        given: &BTreeMap<String, String>,
        vended: &BTreeMap<String, String>,
    ) -> Result<Arc<dyn Storage>> {
        let given = for_the_store(given).map(|(key, value)| (as_vended(key), value.clone()));
        let given = BTreeMap::from_iter(given);
        #[cfg(feature = "s3")]
        if matches!(self.catalog, Catalog::Service(_))
            && !["access_key_id", "profile"].iter().any(|it| given.contains_key(*it))
        {
            let options = overlay(vended.clone(), given);
            let store = lakelatch_storage_s3::ObjectStorage::from_url_renewing;
            return Ok(Arc::new(store(url, &options, Arc::new(self))?));
        }
        connect_cloud(url, &overlay(vended.clone(), given))
    }
}

/// An option's name as it is spelled among those that a catalog gives.
fn as_vended(name: &str) -> String {
    match name.to_ascii_lowercase().trim_start_matches("aws_") {
        "endpoint_url" | "endpoint_url_s3" | "s3.endpoint" => "endpoint",
        "default_region" => "region",
        "s3.access-key" => "access_key_id",
        "s3.secret-key" => "secret_access_key",
        "token" => "session_token",
        name => name,
    }
    .into()
}

#[cfg(feature = "s3")]
#[async_trait::async_trait]
impl lakelatch_storage_s3::KeySource for VendedKeys {
    async fn options(&self) -> lakelatch_protocol::storage::Result<BTreeMap<String, String>> {
        Ok(match &self.catalog {
            Catalog::Service(it) => it.load(&self.name).await?.unwrap_or_default().storage_options,
            Catalog::Pointers(it) => it.storage_options(),
        })
    }
}
