//! The table formats. No other module of the library imports one, or tells them apart.

use std::fmt;
use std::str::FromStr;

use lakelatch_core::{Error, ErrorKind, Options, Result};
use lakelatch_format::{Files, FormatProvider, TableStore};

use super::detect::Marker;

/// Every format, whether or not this build has it.
pub const ALL: [TableFormat; 3] = [TableFormat::Paimon, TableFormat::Delta, TableFormat::Iceberg];

/// The formats of this build, in the order in which a folder is tried for them.
const PROVIDERS: &[(TableFormat, &dyn FormatProvider)] = &[
    (TableFormat::Paimon, &lakelatch_paimon::Paimon),
    #[cfg(feature = "delta")]
    (TableFormat::Delta, &lakelatch_delta::Delta),
    #[cfg(feature = "iceberg")]
    (TableFormat::Iceberg, &lakelatch_iceberg::Iceberg),
];

/// The format of the tables that catalogs list.
pub(crate) const CATALOGUED: TableFormat = TableFormat::Iceberg;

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
    /// Apache Iceberg, whose tables are reached through a [catalog](crate::TableBuilder::catalog). It needs
    /// this crate's `iceberg` feature.
    Iceberg,
}

impl TableFormat {
    /// Its name in lower case.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Paimon => "paimon",
            Self::Delta => "delta",
            Self::Iceberg => "iceberg",
        }
    }

    /// How its tables are recognised, also by a build that cannot open them.
    pub(super) fn marker(self) -> Marker {
        match self {
            Self::Paimon => Marker {
                format: "Paimon",
                folder: "schema",
                is_match: |name| {
                    name.strip_prefix("schema-").is_some_and(|id| id.parse::<u64>().is_ok())
                },
            },
            Self::Delta => Marker {
                format: "Delta",
                folder: "_delta_log",
                is_match: |name| name.starts_with(|first: char| first.is_ascii_digit()),
            },
            Self::Iceberg => Marker {
                format: "Iceberg",
                folder: "metadata",
                is_match: |name| name.contains(".metadata.json"),
            },
        }
    }

    /// Its implementation, if this build has it. A format's cargo feature has its name.
    pub(crate) fn provider(self) -> Result<&'static dyn FormatProvider> {
        let found = PROVIDERS.iter().find(|(format, _)| *format == self);
        found.map(|(_, provider)| *provider).ok_or_else(|| {
            let message = format_args!(
                "{self:?} tables are not supported by this build; turn on the feature \"{self}\""
            );
            Error::new(ErrorKind::Unsupported, message)
        })
    }

    /// A handle's options, without those that only switch off a feature of another format.
    pub(crate) fn handle_options(self, options: &Options) -> Options {
        let others = || PROVIDERS.iter().filter(|(format, _)| *format != self);
        let mut own = options.clone();
        own.retain(|key, value| !others().any(|(_, other)| other.is_off_switch(key, value)));
        own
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
        let mut formats = ALL.into_iter();
        formats.find(|format| name.eq_ignore_ascii_case(format.as_str())).ok_or_else(|| {
            let known = ALL.map(Self::as_str).join(" or ");
            Error::invalid(format_args!("there is no table format {name:?}; give {known}"))
        })
    }
}

/// Opens a branch with the `options` of a handle, in whichever format is there.
pub(crate) async fn open(
    files: &Files,
    branch: Option<&str>,
    options: &Options,
) -> Result<Option<(TableFormat, TableStore)>> {
    for (format, provider) in PROVIDERS {
        if let Some(table) = provider.open(files, branch, &format.handle_options(options)).await? {
            return Ok(Some((*format, table)));
        }
    }
    Ok(None)
}
