//! From a URL and options to a catalog.

use std::collections::BTreeMap;
use std::sync::Arc;

use lakelatch_protocol::storage::Result;

use crate::pointers::Pointers;
use crate::service::Service;
use crate::{TableName, permanent};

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
    ///
    /// URLs and options are spelled as for pyiceberg, so `sqlite:///catalog.db` is a relative path
    /// and `sqlite:////lake/catalog.db` an absolute one.
    ///
    /// | Catalog | Options |
    /// |---|---|
    /// | Any | `warehouse`, `timeout` in seconds, and `s3.*` for the tables' store |
    /// | SQL | `name`, which is `default` unless given |
    /// | PostgreSQL | `user`, `password`, `schema`, `sslrootcert` |
    /// | REST | `prefix`, `namespace-separator`, `header.*`, `ssl.cabundle`, `rest-page-size`, `reply-size-max` in bytes |
    /// | REST with a token | `token`, or `credential` with `oauth2-server-uri`, `scope`, `audience` and `resource` |
    /// | REST with SigV4 | `rest.sigv4-enabled`, `rest.signing-region`, `rest.signing-name`, `rest.access-key-id`, `rest.secret-access-key`, `rest.session-token` |
    ///
    /// # Errors
    ///
    /// If the URL or an option is not valid, an option is unknown, or this build lacks the catalog.
    #[cfg_attr(
        not(feature = "sqlite"),
        allow(unused_variables, reason = "there may be no catalog to use them")
    )]
    pub fn connect(url: &str, options: &BTreeMap<String, String>) -> Result<Self> {
        // The rest may hold a password, so no message repeats it.
        let (scheme, rest) = url.split_once(':').unwrap_or_default();
        // pyiceberg names a driver too, as in postgresql+psycopg2.
        let scheme = scheme.split('+').next().unwrap_or_default().to_ascii_lowercase();
        let lacking = |feature| {
            format!("this build has no {scheme} catalog; turn on the cargo feature `{feature}`")
        };
        let message = match scheme.as_str() {
            #[cfg(feature = "rest")]
            "http" | "https" => {
                return Ok(Self::Service(Arc::new(crate::rest::RestCatalog::new(url, options)?)));
            }
            #[cfg(feature = "sqlite")]
            "sqlite" => {
                return Ok(Self::Pointers(Arc::new(crate::sql::sqlite::connect(rest, options)?)));
            }
            #[cfg(feature = "postgres")]
            "postgres" | "postgresql" => {
                return Ok(Self::Pointers(Arc::new(crate::sql::postgres::connect(url, options)?)));
            }
            scheme if ["http", "https"].contains(&scheme) => lacking("rest"),
            scheme if ["sqlite", "postgres", "postgresql"].contains(&scheme) => {
                lacking(scheme.trim_end_matches("ql"))
            }
            _ => "a catalog's URL is https://HOST/PATH, sqlite:PATH or \
                  postgres://USER@HOST:PORT/DATABASE"
                .into(),
        };
        Err(permanent(message))
    }

    /// The tables in the namespace of `name`.
    pub async fn tables_beside(&self, name: &TableName) -> Result<Vec<TableName>> {
        match self {
            Self::Pointers(pointers) => pointers.list(&name.namespace).await,
            Self::Service(service) => service.list(&name.namespace).await,
        }
    }

    /// Where the catalog is. It holds no secret.
    pub fn address(&self) -> &str {
        match self {
            Self::Pointers(pointers) => pointers.address(),
            Self::Service(service) => service.address(),
        }
    }
}
