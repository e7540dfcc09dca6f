//! A catalog of one table that lies in that table's store, and so meets all of the store's faults.

use std::collections::BTreeMap;
use std::sync::Arc;

use async_trait::async_trait;
use lakelatch::internal::in_catalog;
use lakelatch::storage::{Path, Put, Result, Storage};
use lakelatch::{TableBuilder, TableFormat};
use lakelatch_catalog::{Catalog, Pointers, TableName};

/// It holds a numbered file for each move of the pointer.
pub(crate) const FOLDER: &str = "_catalog";
pub(crate) const LOCATION: &str = "/lake/db/t";

/// The settings of a table in `format` on this store.
pub(crate) fn builder_on(storage: Arc<dyn Storage>, format: TableFormat) -> TableBuilder {
    let builder = TableBuilder::on(storage.clone());
    match format {
        TableFormat::Iceberg => {
            in_catalog(builder, Catalog::Pointers(Arc::new(Stored(storage))), "db.t")
        }
        _ => builder,
    }
}

#[derive(Debug)]
struct Stored(Arc<dyn Storage>);

fn path(number: usize) -> Path {
    Path::parse(&format!("{FOLDER}/{number:06}")).unwrap()
}

impl Stored {
    /// How often the pointer was set, and its value.
    async fn last(&self) -> Result<(usize, Option<String>)> {
        let folder = Path::parse(FOLDER)?;
        let files = self.0.list(&folder, "").await?.files;
        let Some(last) = files.iter().filter_map(|it| it.name.parse().ok()).max() else {
            return Ok((0, None));
        };
        let bytes = self.0.get(&path(last), 1000).await?;
        self.0.settle(&folder).await?;
        Ok((last + 1, Some(String::from_utf8(bytes.into()).unwrap())))
    }

    async fn set(&self, from: Option<&str>, to: &str) -> Put {
        match self.last().await {
            Ok((next, last)) if last.as_deref() == from => {
                self.0.put_if_absent(&path(next), to.to_owned().into()).await
            }
            Ok(_) => Put::Exists,
            Err(error) => Put::Refused(error),
        }
    }
}

#[async_trait]
impl Pointers for Stored {
    fn address(&self) -> &str {
        FOLDER
    }

    fn warehouse(&self) -> Option<&str> {
        Some("/lake")
    }

    fn storage_options(&self) -> BTreeMap<String, String> {
        BTreeMap::new()
    }

    async fn get(&self, _: &TableName) -> Result<Option<String>> {
        Ok(self.last().await?.1)
    }

    async fn insert(&self, _: &TableName, location: &str) -> Put {
        loop {
            // The store may report a conflict that there was not, which no database does.
            match self.set(None, location).await {
                Put::Exists if self.last().await.is_ok_and(|(count, _)| count == 0) => {}
                put => return put,
            }
        }
    }

    async fn swap(&self, _: &TableName, from: &str, to: &str) -> Put {
        self.set(Some(from), to).await
    }

    async fn remove(&self, _: &TableName) -> Result<()> {
        unreachable!("no test drops its table")
    }

    async fn list(&self, _: &[String]) -> Result<Vec<TableName>> {
        Ok(Vec::new())
    }
}
