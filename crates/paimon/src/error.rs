//! The crate's one error type.

/// The result of anything in this crate that can fail.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why metadata could not be read or made. The caller adds the name of the file.
#[derive(Clone, Debug, Eq, Hash, PartialEq, thiserror::Error)]
pub enum Error {
    /// Stored bytes break the format.
    #[error("{0}")]
    Corrupt(String),
    /// The format allows it, but it is not implemented here. The text names the feature.
    #[error("not supported: {0}")]
    Unsupported(String),
    /// The caller's input is wrong.
    #[error("{0}")]
    Invalid(String),
}

impl Error {
    /// Says where the fault is, keeping its kind.
    pub(crate) fn within(self, place: impl std::fmt::Display) -> Self {
        match self {
            Self::Corrupt(text) => Self::Corrupt(format!("{place}: {text}")),
            Self::Unsupported(text) => Self::Unsupported(format!("{place}: {text}")),
            Self::Invalid(text) => Self::Invalid(format!("{place}: {text}")),
        }
    }

    /// Blames storage for input that a check shared with callers found invalid.
    pub(crate) fn stored(self) -> Self {
        match self {
            Self::Invalid(text) => Self::Corrupt(text),
            other => other,
        }
    }
}

/// Parses a stored JSON file; `what` names its kind in the error.
pub(crate) fn from_json<T: serde::de::DeserializeOwned>(bytes: &[u8], what: &str) -> Result<T> {
    serde_json::from_slice(bytes).map_err(|cause| {
        // The cause may quote the file, whose control codes must not reach a terminal.
        let cause = cause.to_string().replace(char::is_control, "?");
        Error::Corrupt(format!("not a valid {what}: {}", shorten(&cause, 300)))
    })
}

/// Quotes untrusted text for a message, cut to a readable length.
pub(crate) fn quote(text: &str) -> String {
    format!("{:?}", shorten(text, 100))
}

fn shorten(text: &str, characters: usize) -> String {
    match text.char_indices().nth(characters) {
        Some((end, _)) => format!("{}...", &text[..end]),
        None => text.to_owned(),
    }
}

macro_rules! corrupt {
    ($($text:tt)*) => { $crate::Error::Corrupt(format!($($text)*)) };
}
macro_rules! unsupported {
    ($($text:tt)*) => { $crate::Error::Unsupported(format!($($text)*)) };
}
macro_rules! invalid {
    ($($text:tt)*) => { $crate::Error::Invalid(format!($($text)*)) };
}
pub(crate) use {corrupt, invalid, unsupported};
