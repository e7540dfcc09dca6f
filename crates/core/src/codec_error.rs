//! The error of a pure function on metadata, which does not know the name of the file.

/// The result of encoding, decoding or validating metadata.
pub type CodecResult<T> = std::result::Result<T, CodecError>;

/// Why metadata could not be read or made. The caller adds the name of the file.
#[derive(Clone, Debug, Eq, Hash, PartialEq, thiserror::Error)]
pub enum CodecError {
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

impl CodecError {
    /// Says where the fault is, keeping its kind.
    #[must_use]
    pub fn within(self, place: impl std::fmt::Display) -> Self {
        match self {
            Self::Corrupt(text) => Self::Corrupt(format!("{place}: {text}")),
            Self::Unsupported(text) => Self::Unsupported(format!("{place}: {text}")),
            Self::Invalid(text) => Self::Invalid(format!("{place}: {text}")),
        }
    }

    /// Blames storage for input that a check shared with callers found invalid.
    #[must_use]
    pub fn stored(self) -> Self {
        match self {
            Self::Invalid(text) => Self::Corrupt(text),
            other => other,
        }
    }

    /// The error for a stored JSON file that does not parse. `what` names its kind.
    pub fn of_json(what: &str, cause: &serde_json::Error) -> Self {
        // The cause may quote the file, whose control codes must not reach a terminal.
        let cause = cause.to_string().replace(char::is_control, "?");
        Self::Corrupt(format!("not a valid {what}: {}", shorten(&cause, 300)))
    }
}

/// Quotes untrusted text for a message, cut to a readable length.
pub fn quote(text: &str) -> String {
    format!("{:?}", shorten(text, 100))
}

fn shorten(text: &str, characters: usize) -> String {
    match text.char_indices().nth(characters) {
        Some((end, _)) => format!("{}...", &text[..end]),
        None => text.to_owned(),
    }
}

/// Formats a [`CodecError::Corrupt`].
#[macro_export]
macro_rules! corrupt {
    ($($text:tt)*) => { $crate::CodecError::Corrupt(format!($($text)*)) };
}
/// Formats a [`CodecError::Unsupported`].
#[macro_export]
macro_rules! unsupported {
    ($($text:tt)*) => { $crate::CodecError::Unsupported(format!($($text)*)) };
}
/// Formats a [`CodecError::Invalid`].
#[macro_export]
macro_rules! invalid {
    ($($text:tt)*) => { $crate::CodecError::Invalid(format!($($text)*)) };
}
