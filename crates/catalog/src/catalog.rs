//! From a URL and options to a catalog.

use std::collections::BTreeMap;
use std::sync::Arc;

use lakelatch_protocol::storage::Result;

use crate::permanent;
use crate::pointers::Pointers;
use crate::service::Service;

/// A catalog of either kind. Clones share connections.
#[derive(Clone, Debug)]
pub enum Catalog {
    /// A SQL catalog.
    Pointers(Arc<dyn Pointers>),
    /// A REST catalog.
    Service(Arc<dyn Service>),
}

impl Catalog {
    /// The catalog at `url`. Nothing is opened or sent before its first call.
    pub fn connect(_url: &str, _options: &BTreeMap<String, String>) -> Result<Self> {
        Err(permanent("this build has no catalog that a URL can name"))
    }

    /// Where the catalog is. It holds no secret.
    pub fn address(&self) -> &str {
        match self {
            Self::Pointers(pointers) => pointers.address(),
            Self::Service(service) => service.address(),
        }
    }
}
