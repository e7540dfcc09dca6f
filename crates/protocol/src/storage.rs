//! What the protocol needs from a store.
//!
//! A [`Storage`] is rooted at one table's folder. Every call is strongly consistent, and any call
//! may fail before or after taking effect. A store may resend anything but a conditional put, so a
//! put or a delete can take effect once more at any later time. `lakelatch-testkit` holds the
//! conformance suite.

use std::fmt;
use std::ops::Range;
use std::sync::Arc;

use async_trait::async_trait;
use bytes::Bytes;

/// The result of a storage call.
pub type Result<T> = std::result::Result<T, StorageError>;

/// The files of one table.
#[async_trait]
pub trait Storage: fmt::Debug + Send + Sync + 'static {
    /// Where the table is, for messages. It holds no secret.
    fn location(&self) -> &str;

    /// Whether a request costs a network round trip.
    fn is_remote(&self) -> bool;

    /// Reads a whole file, or fails with [`StorageErrorKind::TooLarge`] without reading it.
    async fn get(&self, path: &Path, size_max: u64) -> Result<Bytes>;

    /// Reads exactly `range`. A file that ends earlier is [`StorageErrorKind::Truncated`].
    async fn get_range(&self, path: &Path, range: Range<u64>) -> Result<Bytes>;

    /// The size of a file, in bytes.
    async fn size(&self, path: &Path) -> Result<u64>;

    /// Creates or replaces a file, atomically and durably.
    async fn put(&self, path: &Path, bytes: Bytes) -> Result<()>;

    /// Like [`Storage::put`], for a file that only saves time: it need not survive power loss.
    async fn put_hint(&self, path: &Path, bytes: Bytes) -> Result<()> {
        self.put(path, bytes).await
    }

    /// Creates a file if its name is free, atomically and durably.
    ///
    /// The request is sent **once**: a resent put could bring back a file that was deleted since.
    async fn put_if_absent(&self, path: &Path, bytes: Bytes) -> Put;

    /// Starts a file under a name that nobody else uses, straight at its final place.
    ///
    /// Others may see it half written until [`Upload::finish`] returns.
    async fn upload(&self, path: &Path) -> Result<Box<dyn Upload>>;

    /// Writes a whole file as [`Storage::upload`] does.
    async fn put_new(&self, path: &Path, bytes: Bytes) -> Result<()> {
        let mut upload = self.upload(path).await?;
        upload.write(bytes).await?;
        upload.finish().await
    }

    /// Deletes a file, durably. An absent file is no error.
    async fn delete(&self, path: &Path) -> Result<()>;

    /// Deletes files in any order. One may come back after power loss.
    async fn delete_all(&self, paths: &[Path]) -> Result<()> {
        for path in paths {
            self.delete(path).await?;
        }
        Ok(())
    }

    /// Lists the direct children of `folder` whose names start with `prefix`, in any order.
    ///
    /// The listing need not be atomic, but it holds every child that existed throughout the call.
    /// An absent folder is empty; any other failure is an error.
    async fn list(&self, folder: &Path, prefix: &str) -> Result<Listing>;

    /// Makes durable what is visible in `folder`, files and deletions alike.
    ///
    /// On a disk, one process can read another's put before that put is synced. The reader calls
    /// this before it acts on what it read.
    async fn settle(&self, folder: &Path) -> Result<()> {
        let _ = folder;
        Ok(())
    }

    /// Fails with [`StorageErrorKind::Unsupported`] if the store does not honour
    /// [`Storage::put_if_absent`]. Called before a handle's first conditional put.
    async fn verify(&self) -> Result<()> {
        Ok(())
    }
}

/// A file being written. Dropping it unfinished may leave a partial file behind.
#[async_trait]
pub trait Upload: fmt::Debug + Send {
    /// Appends bytes.
    async fn write(&mut self, bytes: Bytes) -> Result<()>;

    /// Completes the file and makes it durable, its name included.
    async fn finish(self: Box<Self>) -> Result<()>;

    /// Removes what was written.
    async fn abort(self: Box<Self>) -> Result<()>;
}

/// The answer to [`Storage::put_if_absent`].
#[derive(Debug)]
#[must_use]
pub enum Put {
    /// This request created the file.
    Created,
    /// This request stored nothing, because the name is taken or another put was under way.
    Exists,
    /// This request stored nothing, and never will.
    Refused(StorageError),
    /// This request may have stored the file, or may still do so at any later time.
    Unknown(StorageError),
}

/// The direct children of a folder.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Listing {
    /// Its files.
    pub files: Vec<Listed>,
    /// The names of its folders. A store may list a folder that holds no file.
    pub folders: Vec<String>,
}

/// One file of a [`Listing`].
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Listed {
    /// Its name within the folder.
    pub name: String,
    /// When it was last written, in milliseconds since 1970 on the store's clock.
    pub modified_ms: i64,
}

/// A path that cannot leave the table's folder: plain segments joined by `/`.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Path(Arc<str>);

impl Path {
    /// The folder in which a store keeps the temporary files of its atomic puts. Deleting one
    /// makes that put fail, and does no other harm.
    pub const SCRATCH: &str = "_lakelatch/tmp";

    /// The table's folder itself.
    pub fn root() -> Self {
        Self::default()
    }

    /// Checks `text` and takes it literally: nothing is escaped or unescaped.
    pub fn parse(text: &str) -> Result<Self> {
        let is_plain = |segment: &str| {
            !matches!(segment, "" | "." | "..")
                && !segment.bytes().any(|byte| byte.is_ascii_control() || byte == b'\\')
        };
        if text.split('/').all(is_plain) {
            Ok(Self(text.into()))
        } else {
            let message = format!("{text:?} is not a path inside the table's folder");
            Err(StorageError::new(StorageErrorKind::InvalidPath, message))
        }
    }

    /// The path of `relative` below this one.
    pub fn join(&self, relative: &str) -> Result<Self> {
        if self.0.is_empty() {
            Self::parse(relative)
        } else {
            Self::parse(&format!("{}/{relative}", self.0))
        }
    }

    /// The folder that holds this path. The root is its own parent.
    pub fn parent(&self) -> Self {
        self.0.rsplit_once('/').map_or_else(Self::root, |(parent, _)| Self(parent.into()))
    }

    /// The last segment.
    pub fn name(&self) -> &str {
        self.0.rsplit_once('/').map_or(&self.0, |(_, name)| name)
    }

    /// The whole path, which is empty for the root.
    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl fmt::Display for Path {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&self.0)
    }
}

/// Why a storage call failed.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{message}")]
pub struct StorageError {
    kind: StorageErrorKind,
    message: String,
}

impl StorageError {
    /// An error whose `message` names the file, the cause and, if there is one, the remedy.
    pub fn new(kind: StorageErrorKind, message: impl Into<String>) -> Self {
        Self { kind, message: message.into() }
    }

    /// What callers branch on.
    pub fn kind(&self) -> StorageErrorKind {
        self.kind
    }

    /// Whether the file is absent.
    pub fn is_not_found(&self) -> bool {
        self.kind == StorageErrorKind::NotFound
    }
}

/// The kinds of [`StorageError`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum StorageErrorKind {
    /// The file is absent. A missing bucket is [`StorageErrorKind::Permanent`] instead.
    NotFound,
    /// The file is larger than the caller allows.
    TooLarge,
    /// The file is shorter than the caller expects.
    Truncated,
    /// The store cannot hold a file of this name.
    InvalidPath,
    /// The store lacks something that the protocol needs.
    Unsupported,
    /// Trying again may help: a time-out, a dropped connection, a busy server.
    Transient,
    /// Trying again will not help: wrong keys, no permission, a full disk.
    Permanent,
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_path_cannot_leave_the_table() {
        for text in ["", "/a", "a/", "a//b", "..", "a/../b", "./a", "a\\b", "a\0", "a\u{1b}[2J"] {
            assert_eq!(Path::parse(text).unwrap_err().kind(), StorageErrorKind::InvalidPath);
        }
        let path = Path::root().join("p=a%2Fb é").unwrap().join("bucket-0/..x").unwrap();
        assert_eq!(path.name(), "..x");
        assert_eq!(path.parent().as_str(), "p=a%2Fb é/bucket-0");
        assert_eq!(path.parent().parent().parent(), Path::root());
    }
}
