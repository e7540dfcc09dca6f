//! What keeps expiry from going as far as it was asked to.

use std::fmt;

use lakelatch_protocol::SnapshotId;

/// A snapshot that must stay, with all later ones. It displays as a sentence for the user.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Hold {
    pub(crate) id: SnapshotId,
    pub(crate) cause: Cause,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Cause {
    /// The streaming reader with this name has yet to read it.
    Consumer(String),
    /// The table's options promise it to streaming readers.
    Changelog,
}

impl fmt::Display for Hold {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "snapshot {} and the later ones are kept, because ", self.id)?;
        match &self.cause {
            Cause::Consumer(name) => write!(
                formatter,
                "the consumer {name:?} has yet to read them; if it has stopped for good, delete it \
                 with Paimon, or set the table's option \"consumer.expiration-time\""
            ),
            Cause::Changelog => formatter.write_str(
                "the table's options \"changelog.time-retained\" and \"changelog.num-retained.*\" \
                 promise them to streaming readers; lower those with Paimon to expire more",
            ),
        }
    }
}
