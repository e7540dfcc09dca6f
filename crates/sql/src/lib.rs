//! SQL and `MERGE INTO` for Lakelatch tables, on DataFusion.
//!
//! ```
//! use futures::TryStreamExt;
//! use lakelatch::arrow::array::record_batch;
//! use lakelatch::{Definition, Table};
//! use lakelatch_sql::Session;
//!
//! # #[tokio::main(flavor = "current_thread")]
//! # async fn main() -> Result<(), Box<dyn std::error::Error>> {
//! # let folder = tempfile::tempdir()?;
//! let stock = Table::create(folder.path(), &Definition::parse("id BIGINT, n BIGINT")?).await?;
//! let mut session = Session::new();
//! session.add_table("stock", stock);
//! session.sql("INSERT INTO stock VALUES (1, 10)", None).await?;
//!
//! // Under a job name it counts once, however often it runs.
//! let sale = "MERGE INTO stock t USING (SELECT 1 AS id, 3 AS n) s ON t.id = s.id
//!             WHEN MATCHED THEN UPDATE SET n = t.n - s.n";
//! session.sql(sale, Some("sale-1")).await?;
//! session.sql(sale, Some("sale-1")).await?;
//!
//! let left: Vec<_> = session.query("SELECT n FROM stock").await?.try_collect().await?;
//! assert_eq!(left, [record_batch!(("n", Int64, [7]))?]);
//! # Ok(())
//! # }
//! ```
//!
//! | To | Use |
//! |---|---|
//! | Merge rows into a table | [`Session::merge`], [`Merge`] |
//! | Delete, update or overwrite by a condition | [`Session::delete_where`], [`Session::update`], [`Session::overwrite`] |
//! | Scan the rows that satisfy a condition | [`filter`] |
//! | Run `SELECT`, `INSERT`, `UPDATE`, `DELETE` or `MERGE INTO` | [`Session::sql`] |
//! | Write to a table with constraints or generated columns | [`enforce_rules`] |
//! | Read a table in a DataFusion context of your own | [`Provider`] |
//!
//! All that this reference shows is stable. A newer [`datafusion`] comes only with a release that
//! Cargo does not pick by itself.

mod arithmetic;
mod budget;
mod condition;
mod error;
mod inputs;
mod insert;
#[doc(hidden)]
pub mod internal;
mod join;
mod lossless_cast;
mod merge;
mod parse;
mod planner;
mod provider;
mod prune;
mod query;
mod replayable;
mod rules;
mod session;
mod spool;
mod sum;
mod threads;

pub use datafusion;

pub use self::condition::filter;
pub use self::insert::Inserted;
pub use self::merge::{
    Merge, Merged, OverwriteWhere, WhenMatched, WhenNotMatched, WhenNotMatchedBySource,
};
pub use self::provider::Provider;
pub use self::rules::enforce_rules;
pub use self::session::{Answer, Outcome, Session};
