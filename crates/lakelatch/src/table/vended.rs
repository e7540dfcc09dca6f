//! The keys that a catalog gives out for a table's store, and renewing them.

use std::collections::BTreeMap;
use std::sync::Arc;

use lakelatch_catalog::{Catalog, TableName, overlay};
use lakelatch_core::Result;
use lakelatch_protocol::storage::Storage;

use super::address::connect_cloud;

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
        let plain = |key: &str| key.to_ascii_lowercase().trim_start_matches("aws_").to_owned();
        let given = BTreeMap::from_iter(given.iter().map(|(key, it)| (plain(key), it.clone())));
        #[cfg(feature = "s3")]
        if matches!(self.catalog, Catalog::Service(_)) && !given.contains_key("access_key_id") {
            let options = overlay(vended.clone(), given);
            let store = lakelatch_storage_s3::ObjectStorage::from_url_renewing;
            return Ok(Arc::new(store(url, &options, Arc::new(self))?));
        }
        connect_cloud(url, &overlay(vended.clone(), given))
    }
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
