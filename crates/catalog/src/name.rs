//! The name by which a catalog knows a table.

use std::fmt;
use std::str::FromStr;

use lakelatch_protocol::storage::{Result, StorageError, StorageErrorKind};

/// A table's name, written with dots: `db.trips`.
///
/// ```
/// use lakelatch_catalog::TableName;
///
/// let table: TableName = "sales.eu.orders".parse()?;
/// assert_eq!(table.namespace, ["sales", "eu"]);
/// assert_eq!(table.name, "orders");
/// # Ok::<(), lakelatch_protocol::storage::StorageError>(())
/// ```
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct TableName {
    /// The levels of its namespace, outermost first.
    pub namespace: Vec<String>,
    /// Its name within the namespace.
    pub name: String,
}

impl FromStr for TableName {
    type Err = StorageError;

    fn from_str(text: &str) -> Result<Self> {
        let invalid = |message| Err(StorageError::new(StorageErrorKind::InvalidPath, message));
        // A URL may hold a password, so it is not repeated.
        if text.contains("://") {
            let advice = "a table in a catalog has a name such as db.trips, and not a URL";
            return invalid(advice.to_owned());
        }
        let is_plain = |part: &str| !part.is_empty() && !part.contains(char::is_control);
        match text.rsplit_once('.').filter(|_| text.split('.').all(is_plain)) {
            Some((namespace, name)) => Ok(Self {
                namespace: namespace.split('.').map(str::to_owned).collect(),
                name: name.to_owned(),
            }),
            None => invalid(format!(
                "{text:?} is not the name of a table in a catalog; write it as NAMESPACE.NAME, \
                 such as db.trips"
            )),
        }
    }
}

impl fmt::Display for TableName {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.namespace.iter().try_for_each(|level| write!(formatter, "{level}."))?;
        formatter.write_str(&self.name)
    }
}
