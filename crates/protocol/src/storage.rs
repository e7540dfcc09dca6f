//! What Lakelatch needs from a store. Implement [`Storage`] to keep tables anywhere else than on
//! local disk or in an `ObjectStore`.
//!
//! - A [`Storage`] is rooted at one table's folder. A write makes the folders that it needs.
//! - Every call is strongly consistent: it sees all writes that returned before it began.
//! - Any call may fail, or have its future dropped, before or after taking effect.
//! - A store may resend anything but [`Storage::put_if_absent`], so a put or a delete can take
//!   effect once more at any later time.
//! - [`StorageErrorKind::NotFound`] is taken as proof. A store that cannot tell must fail in
//!   another way.
//!
//! The crate `lakelatch-testkit` checks an implementation, and shows a whole one. Methods that are
//! added to these traits will have defaults.
//!
//! ```
//! # use lakelatch_protocol as lakelatch;
//! use lakelatch::storage::{Path, StorageErrorKind};
//!
//! let file = Path::parse("city=Porto")?.join("bucket-0/data-1.parquet")?;
//! assert_eq!(file.name(), "data-1.parquet");
//! assert_eq!(file.join("..").unwrap_err().kind(), StorageErrorKind::InvalidPath);
//! # Ok::<(), lakelatch::storage::StorageError>(())
//! ```

use std::fmt;
use std::ops::Range;
use std::sync::Arc;

/// The attribute that an implementation of these traits carries.
pub use async_trait::async_trait;
#[doc(no_inline)]
pub use bytes::Bytes;

/// The result of a storage call.
pub type Result<T, E = StorageError> = std::result::Result<T, E>;

/// The files of one table.
#[async_trait]
pub trait Storage: fmt::Debug + Send + Sync + 'static {
    /// Where the table is. It holds no secret.
    ///
    /// A coordinator knows the table by this text, so every process must give the same, and no
    /// other table may have it.
    fn location(&self) -> &str;

    /// Whether a request costs a network round trip. No promise depends on it.
    fn is_remote(&self) -> bool;

    /// Reads a whole file, or fails with [`StorageErrorKind::TooLarge`] without reading it.
    async fn get(&self, path: &Path, size_max: u64) -> Result<Bytes>;

    /// Reads exactly `range`, which may be empty. A file that ends earlier is
    /// [`StorageErrorKind::Truncated`], and a range that runs backwards is
    /// [`StorageErrorKind::Permanent`].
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

    /// Lists the files in `folder` whose names sort after `name`, byte by byte, in any order.
    ///
    /// The default lists all of them first.
    async fn list_after(&self, folder: &Path, name: &str) -> Result<Vec<Listed>> {
        let mut files = self.list(folder, "").await?.files;
        files.retain(|file| file.name.as_str() > name);
        Ok(files)
    }

    /// Lists every file of the table, in any order, with its whole path as its name.
    ///
    /// The default gives nothing, which suits a store that would have to go folder by folder.
    async fn list_all(&self) -> Result<Option<Vec<Listed>>> {
        Ok(None)
    }

    /// Makes durable what is visible in `folder`, files and deletions alike.
    ///
    /// On a disk, one process can read another's put before that put is synced. The reader calls
    /// this before it acts on what it read. The default suits a store that shows only what is
    /// durable.
    async fn settle(&self, folder: &Path) -> Result<()> {
        let _ = folder;
        Ok(())
    }

    /// Gives up a little space that was set aside, so that maintenance can run on a full store, or
    /// sets it aside again.
    /// Returns whether the store is of a kind that can fill up.
    ///
    /// No promise depends on it, so it cannot fail. The default does nothing.
    async fn reserve_space(&self, is_reserved: bool) -> bool {
        let _ = is_reserved;
        false
    }

    /// Fails with [`StorageErrorKind::Unsupported`] if the store does not honour
    /// [`Storage::put_if_absent`]. Called before a handle's first conditional put.
    ///
    /// Only a table with a coordinator can be written to such a store. Its `put_if_absent` may
    /// overwrite, or answer [`Put::Refused`] with an error of that same kind.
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

/// The answer to [`Storage::put_if_absent`]. When in doubt, answer [`Put::Unknown`].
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

/// The direct children of a folder. Start from the default, which is empty.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Listing {
    /// Its files.
    pub files: Vec<Listed>,
    /// The names of its folders. A store may list a folder that holds no file.
    pub folders: Vec<String>,
}

/// One file of a [`Listing`].
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Listed {
    /// Its name within the folder.
    pub name: String,
    /// When it was last written, in milliseconds since 1970 on the store's clock.
    pub modified_ms: i64,
    /// Its size in bytes, if the listing tells it.
    pub size: Option<u64>,
}

impl Listed {
    /// The file `name`, last written at `modified_ms`.
    pub fn new(name: impl Into<String>, modified_ms: i64) -> Self {
        Self { name: name.into(), modified_ms, size: None }
    }

    /// The same file, with its size.
    #[must_use]
    pub fn with_size(self, size: u64) -> Self {
        Self { size: Some(size), ..self }
    }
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
