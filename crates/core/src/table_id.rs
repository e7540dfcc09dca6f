//! A table's identity.

use std::fmt;

use lakelatch_protocol::Digest;
use serde::{Deserialize, Serialize};

/// A table's identity, from `Table::id`. It is fixed when the table is created.
///
/// A table keeps it when it is moved, and a copy of its folder has it too. One that is deleted and
/// created again has another.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct TableId(Digest);

impl TableId {
    /// The identity of the table whose format knows it by these bytes.
    #[doc(hidden)]
    pub fn of(bytes: &[u8]) -> Self {
        Self(Digest::of(bytes))
    }

    /// Whether what was `made` for some table was made for another. Forms that do not say pass.
    #[doc(hidden)]
    pub fn differs_from(self, made: Option<Self>) -> bool {
        made.is_some_and(|made| made != self)
    }
}

impl fmt::Display for TableId {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(formatter)
    }
}
