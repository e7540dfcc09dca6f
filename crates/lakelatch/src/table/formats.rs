//! Which format a table has.

use std::collections::BTreeMap;
use std::fmt;
use std::str::FromStr;

use crate::error::{Error, Result};
use crate::format::TableStore;
use crate::paimon;
use crate::runtime::files::Files;
use crate::table::Table;

/// How a table is stored. That of an existing table is detected.
///
/// ```
/// use lakelatch::TableFormat;
///
/// assert_eq!("delta".parse::<TableFormat>()?, TableFormat::Delta);
/// assert_eq!(TableFormat::default().as_str(), "paimon");
/// # Ok::<(), lakelatch::Error>(())
/// ```
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum TableFormat {
    /// Apache Paimon.
    #[default]
    Paimon,
    /// Delta Lake. It needs this crate's `delta` feature.
    Delta,
}

impl TableFormat {
    /// Its name in lower case.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Paimon => "paimon",
            Self::Delta => "delta",
        }
    }
}

impl fmt::Display for TableFormat {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(self.as_str())
    }
}

impl FromStr for TableFormat {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        let mut formats = [Self::Paimon, Self::Delta].into_iter();
        formats.find(|format| name.eq_ignore_ascii_case(format.as_str())).ok_or_else(|| {
            Error::invalid(format_args!("there is no table format {name:?}; give paimon or delta"))
        })
    }
}

impl Table {
    /// How it is stored.
    pub fn format(&self) -> TableFormat {
        match self.driver().table.schemas.current().is_delta() {
            true => TableFormat::Delta,
            false => TableFormat::Paimon,
        }
    }
}

/// Opens a branch with the `options` of a handle, in whichever format is there.
pub(crate) async fn open(
    files: &Files,
    branch: Option<&str>,
    options: &BTreeMap<String, String>,
) -> Result<Option<TableStore>> {
    if let Some(table) = paimon::open(files, branch, options).await? {
        return Ok(Some(table));
    }
    #[cfg(feature = "delta")]
    match (crate::delta::open(files, options).await?, branch) {
        (Some(_), Some(_)) => {
            let message = "a Delta table has no branches; leave the branch out";
            Err(Error::new(crate::error::ErrorKind::Unsupported, message))
        }
        (table, _) => Ok(table),
    }
    #[cfg(not(feature = "delta"))]
    match files.list("_delta_log", "").await?.files.is_empty() {
        true => Ok(None),
        false => Err(without_delta()),
    }
}

#[cfg(not(feature = "delta"))]
pub(crate) fn without_delta() -> Error {
    let message = "Delta tables are not supported by this build; turn on the feature \"delta\"";
    Error::new(crate::error::ErrorKind::Unsupported, message)
}
