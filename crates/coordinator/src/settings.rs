//! From a URL and a client's own settings to a coordinator.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use crate::contract::CommitCoordinator;
use crate::error::{Error, Result};

const TIMEOUT_MAX: Duration = Duration::from_secs(3600);

/// What a client brings to a coordinator's URL. None of it is stored in a table.
#[derive(Clone)]
#[cfg_attr(not(feature = "postgres"), allow(dead_code, reason = "only a server has a login"))]
pub struct Settings {
    pub(crate) user: Option<String>,
    pub(crate) password: Option<String>,
    pub(crate) schema: Option<String>,
    pub(crate) root_certificate: Option<String>,
    pub(crate) timeout: Duration,
}

impl Default for Settings {
    fn default() -> Self {
        let timeout = Duration::from_secs(15);
        Self { user: None, password: None, schema: None, root_certificate: None, timeout }
    }
}

impl Settings {
    /// Sets `user`, `password`, `schema`, `sslrootcert` or `timeout`. The last is in seconds, and
    /// limits each call and the wait for a server to come back.
    pub fn with(mut self, key: &str, value: &str) -> Result<Self> {
        match key {
            "user" => self.user = Some(value.into()),
            "password" => self.password = Some(value.into()),
            "schema" => self.schema = Some(value.into()),
            "sslrootcert" => self.root_certificate = Some(value.into()),
            "timeout" => {
                let timeout =
                    value.parse().ok().and_then(|it| Duration::try_from_secs_f64(it).ok());
                let range = Duration::from_millis(1)..=TIMEOUT_MAX;
                self.timeout = timeout.filter(|it| range.contains(it)).ok_or_else(|| {
                    Error::fatal("a coordinator's timeout is a number of seconds, up to 3600")
                })?;
            }
            _ => {
                return Err(Error::fatal(format_args!(
                    "a coordinator has no setting {key:?}; use user, password, schema, sslrootcert or \
                     timeout"
                )));
            }
        }
        Ok(self)
    }
}

impl fmt::Debug for Settings {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("Settings").field("timeout", &self.timeout).finish_non_exhaustive()
    }
}

/// The coordinator at `sqlite:PATH` or `postgres://USER@HOST:PORT/DATABASE`. Nothing is opened
/// before its first call.
///
/// They need the cargo features `sqlite` and `postgres`. The first registration creates the file
/// or the tables; for any other call, a database without them is an error, and so is one of a newer
/// schema version.
#[cfg_attr(not(feature = "sqlite"), allow(unused_variables, reason = "there is no driver to use"))]
pub fn connect(url: &str, settings: &Settings) -> Result<Arc<dyn CommitCoordinator>> {
    // The rest may hold a password, so no message repeats it.
    let (scheme, rest) = url.split_once(':').unwrap_or_default();
    let message = match scheme.to_ascii_lowercase().as_str() {
        #[cfg(feature = "sqlite")]
        "sqlite" => {
            let path = rest.strip_prefix("//").unwrap_or(rest);
            return Ok(Arc::new(crate::sqlite::SqliteCoordinator::new(path, settings)?));
        }
        #[cfg(feature = "postgres")]
        "postgres" | "postgresql" => {
            return Ok(Arc::new(crate::postgres::PostgresCoordinator::new(url, settings)?));
        }
        scheme if ["sqlite", "postgres", "postgresql"].contains(&scheme) => {
            let feature = scheme.trim_end_matches("ql");
            format!(
                "this build has no {feature} coordinator; turn on the cargo feature `{feature}`"
            )
        }
        _ => "a coordinator's URL is sqlite:PATH or postgres://USER@HOST:PORT/DATABASE; any other \
              coordinator must be given to the table's handle in Rust"
            .into(),
    };
    Err(Error::fatal(message))
}
