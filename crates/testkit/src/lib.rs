//! The conformance suite for a Lakelatch store of your own.
//!
//! [`conformance::run`] checks that an implementation of `lakelatch::storage::Storage` keeps the
//! contract. This whole store, in memory, passes it:
//!
//! ```
//! # use lakelatch_protocol as lakelatch;
//! use std::collections::{BTreeMap, BTreeSet};
//! use std::ops::Range;
//! use std::sync::{Arc, Mutex};
//! use std::time::UNIX_EPOCH;
//!
//! use lakelatch::storage::StorageErrorKind::{NotFound, Permanent, TooLarge, Truncated};
//! use lakelatch::storage::{
//!     Bytes, Listed, Listing, Path, Put, Result, Storage, StorageError, Upload, async_trait,
//! };
//!
//! /// Each file's content, and when it was written.
//! #[derive(Clone, Debug, Default)]
//! struct Memory(Arc<Mutex<BTreeMap<Path, (Bytes, i64)>>>);
//!
//! fn now_ms() -> i64 {
//!     UNIX_EPOCH.elapsed().unwrap().as_millis() as i64
//! }
//!
//! #[async_trait]
//! impl Storage for Memory {
//!     fn location(&self) -> &str {
//!         "memory://trips"
//!     }
//!
//!     fn is_remote(&self) -> bool {
//!         false
//!     }
//!
//!     async fn get(&self, path: &Path, size_max: u64) -> Result<Bytes> {
//!         match self.0.lock().unwrap().get(path) {
//!             Some((bytes, _)) if bytes.len() as u64 <= size_max => Ok(bytes.clone()),
//!             Some(_) => Err(StorageError::new(TooLarge, format!("{path} is too large"))),
//!             None => Err(StorageError::new(NotFound, format!("{path} does not exist"))),
//!         }
//!     }
//!
//!     async fn get_range(&self, path: &Path, range: Range<u64>) -> Result<Bytes> {
//!         let bytes = self.get(path, u64::MAX).await?;
//!         if range.start > range.end {
//!             Err(StorageError::new(Permanent, format!("{range:?} runs backwards")))
//!         } else if range.end > bytes.len() as u64 {
//!             Err(StorageError::new(Truncated, format!("{path} is cut short")))
//!         } else {
//!             Ok(bytes.slice(range.start as usize..range.end as usize))
//!         }
//!     }
//!
//!     async fn size(&self, path: &Path) -> Result<u64> {
//!         Ok(self.get(path, u64::MAX).await?.len() as u64)
//!     }
//!
//!     async fn put(&self, path: &Path, bytes: Bytes) -> Result<()> {
//!         self.0.lock().unwrap().insert(path.clone(), (bytes, now_ms()));
//!         Ok(())
//!     }
//!
//!     async fn put_if_absent(&self, path: &Path, bytes: Bytes) -> Put {
//!         let mut files = self.0.lock().unwrap();
//!         if files.contains_key(path) {
//!             return Put::Exists;
//!         }
//!         files.insert(path.clone(), (bytes, now_ms()));
//!         Put::Created
//!     }
//!
//!     async fn upload(&self, path: &Path) -> Result<Box<dyn Upload>> {
//!         Ok(Box::new(Buffer { store: self.clone(), path: path.clone(), bytes: Vec::new() }))
//!     }
//!
//!     async fn delete(&self, path: &Path) -> Result<()> {
//!         self.0.lock().unwrap().remove(path);
//!         Ok(())
//!     }
//!
//!     async fn list(&self, folder: &Path, prefix: &str) -> Result<Listing> {
//!         let start = if *folder == Path::root() { String::new() } else { format!("{folder}/") };
//!         let (mut listing, mut folders) = (Listing::default(), BTreeSet::new());
//!         for (path, (_, modified_ms)) in self.0.lock().unwrap().iter() {
//!             let Some(below) = path.as_str().strip_prefix(&start) else { continue };
//!             match below.split_once('/') {
//!                 Some((name, _)) if name.starts_with(prefix) => drop(folders.insert(name.into())),
//!                 None if below.starts_with(prefix) => {
//!                     listing.files.push(Listed::new(below, *modified_ms));
//!                 }
//!                 _ => {}
//!             }
//!         }
//!         listing.folders = folders.into_iter().collect();
//!         Ok(listing)
//!     }
//! }
//!
//! #[derive(Debug)]
//! struct Buffer {
//!     store: Memory,
//!     path: Path,
//!     bytes: Vec<u8>,
//! }
//!
//! #[async_trait]
//! impl Upload for Buffer {
//!     async fn write(&mut self, bytes: Bytes) -> Result<()> {
//!         self.bytes.extend_from_slice(&bytes);
//!         Ok(())
//!     }
//!
//!     async fn finish(self: Box<Self>) -> Result<()> {
//!         self.store.put(&self.path, self.bytes.into()).await
//!     }
//!
//!     async fn abort(self: Box<Self>) -> Result<()> {
//!         Ok(())
//!     }
//! }
//!
//! # #[tokio::main(flavor = "current_thread")]
//! # async fn main() {
//! lakelatch_testkit::conformance::run(|| Arc::new(Memory::default())).await;
//! # }
//! ```

pub mod conformance;
mod recorded;
mod sim;
#[cfg(test)]
mod tests;

use std::sync::{Mutex, MutexGuard, PoisonError};

// These serve Lakelatch's own tests, and may change in any release.
#[doc(hidden)]
pub use recorded::{Held, Recorded, Request, Verb};
#[doc(hidden)]
pub use sim::{Event, Faults, SimStorage, SimStore};

/// A test that has panicked should report that panic, not a poisoned lock.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
