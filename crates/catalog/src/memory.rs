//! A catalog in one process's memory.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use async_trait::async_trait;
use lakelatch_protocol::storage::{Put, Result};

use crate::name::TableName;
use crate::pointers::Pointers;

/// [`Pointers`] for tests and simulations, with no thread and no clock. Clones share their tables.
#[derive(Clone, Debug, Default)]
pub struct Memory {
    warehouse: Option<String>,
    tables: Arc<Mutex<BTreeMap<TableName, String>>>,
}

impl Memory {
    /// An empty catalog whose new tables go under `warehouse`.
    pub fn new(warehouse: impl Into<String>) -> Self {
        Self { warehouse: Some(warehouse.into()), ..Self::default() }
    }

    fn tables(&self) -> MutexGuard<'_, BTreeMap<TableName, String>> {
        self.tables.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

#[async_trait]
impl Pointers for Memory {
    fn address(&self) -> &str {
        "memory:"
    }

    fn warehouse(&self) -> Option<&str> {
        self.warehouse.as_deref()
    }

    fn storage_options(&self) -> BTreeMap<String, String> {
        BTreeMap::new()
    }

    async fn get(&self, table: &TableName) -> Result<Option<String>> {
        Ok(self.tables().get(table).cloned())
    }

    async fn insert(&self, table: &TableName, location: &str) -> Put {
        match self.tables().entry(table.clone()) {
            Entry::Occupied(_) => Put::Exists,
            Entry::Vacant(entry) => {
                entry.insert(location.into());
                Put::Created
            }
        }
    }

    async fn swap(&self, table: &TableName, from: &str, to: &str) -> Put {
        match self.tables().get_mut(table) {
            Some(location) if location == from => {
                *location = to.into();
                Put::Created
            }
            _ => Put::Exists,
        }
    }

    async fn remove(&self, table: &TableName) -> Result<()> {
        self.tables().remove(table);
        Ok(())
    }

    async fn list(&self, namespace: &[String]) -> Result<Vec<TableName>> {
        Ok(self.tables().keys().filter(|table| table.namespace == namespace).cloned().collect())
    }
}
