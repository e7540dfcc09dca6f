//! Updating, deleting and inserting rows in one snapshot: what a merge needs of a table.
//!
//! An engine finds the rows, and this module does the rest. Each try reads a pinned [`Base`], hands
//! its [`MergeAttempt`] the changes by row address, and commits the [`Edits`] with what it
//! [`Reads`]. If a commit since the base would have changed the outcome, the change is computed
//! again.
//!
//! ```
//! # use std::sync::Arc;
//! use futures::TryStreamExt;
//! use lakelatch::arrow::array::{ArrayRef, AsArray, RecordBatch};
//! use lakelatch::arrow::datatypes::Int64Type;
//! use lakelatch::internal::{ADDRESS, MergeTransaction, SourceKeys, Reads};
//! # use lakelatch::{Definition, Table};
//!
//! # #[tokio::main(flavor = "current_thread")]
//! # async fn main() -> Result<(), Box<dyn std::error::Error>> {
//! # let folder = tempfile::tempdir()?;
//! # let table = Table::create(folder.path(), &Definition::parse("n BIGINT")?).await?;
//! # let n: ArrayRef = Arc::new(lakelatch::arrow::array::Int64Array::from(vec![1, 2]));
//! # table.append([RecordBatch::try_from_iter([("n", n)])?]).await?;
//! // Doubles every `n`, once however often this runs.
//! let mut transaction = MergeTransaction::begin(&table, Some("double"), None).await?;
//! let reads = || Reads::new(SourceKeys::new([]), [0], []);
//! while let Some(attempt) = transaction.next().await? {
//!     let rows = attempt.base().read(0..u64::MAX, &[0], true).map_ok(|old| {
//!         let doubled = old["n"].as_primitive::<Int64Type>().unary::<_, Int64Type>(|n| 2 * n);
//!         let doubled: ArrayRef = Arc::new(doubled);
//!         RecordBatch::try_from_iter([(ADDRESS, old[ADDRESS].clone()), ("n", doubled)]).unwrap()
//!     });
//!     match attempt.edit(rows).await {
//!         Ok(edits) => transaction.commit(vec![edits], reads()).await?,
//!         Err(_) if transaction.discard().await => {}
//!         Err(error) => return Err(error.into()),
//!     }
//! }
//! assert_eq!(transaction.snapshot_id(), Some(2));
//! # Ok(())
//! # }
//! ```

mod attempt;
mod base;
mod differences;
mod digest;
mod edit;
mod keyed;
mod keys;
mod mark;
mod output;
mod patch;
mod transaction;

use std::fmt::Display;

use lakelatch_core::{Error, ErrorKind};

pub use self::attempt::{AttemptTicket, Edits, MergeAttempt};
pub use self::base::{AddressedGroup, Base};
use self::differences::Footprint;
pub use self::differences::{KeyTest, Reads};
pub use self::digest::SourceDigest;
pub use self::keyed::Update;
pub use self::keys::SourceKeys;
pub use self::transaction::MergeTransaction;

/// The name of the column with each row's address in a [`Base`], of type `UInt64`.
pub const ADDRESS: &str = "_lakelatch_address";
/// The name of the Boolean column that says which rows of an edit are deleted.
pub const DELETE: &str = "_lakelatch_delete";

/// A change is the one task of its job.
pub(crate) const KEY: &str = "merge";

fn unsupported(message: impl Display) -> Error {
    Error::new(ErrorKind::Unsupported, message)
}
