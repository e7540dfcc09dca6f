//! SQL and `MERGE INTO` for Lakelatch tables, on DataFusion. `docs/merge.md` is the manual.
//!
//! ```no_run
//! use lakelatch::Table;
//! use lakelatch_sql::{Merge, Session, WhenMatched, WhenNotMatched};
//!
//! # async fn example() -> lakelatch::Result<()> {
//! let (totals, sales) = (Table::open("lake/totals").await?, Table::open("lake/sales").await?);
//! let merge = Merge::on(["id"])
//!     .when_matched(WhenMatched::update([("n", "t.n + s.n")]))
//!     .when_not_matched(WhenNotMatched::insert_all());
//!
//! let rows = sales.scan().rows().await?;
//! let merged = Session::new().merge(&totals, rows.schema(), rows, &merge, Some("day-1")).await?;
//! println!("{} matched, {} inserted", merged.num_matched, merged.num_inserted);
//! # Ok(())
//! # }
//! ```
//!
//! | To | Use |
//! |---|---|
//! | Merge rows into a table | [`Session::merge`], [`Merge`] |
//! | Run `SELECT`, `INSERT` or `MERGE INTO` | [`Session::sql`] |
//! | Read a table in a DataFusion context of your own | [`Provider`] |
//! | Merge with another engine's joins | [`Clauses`] |

mod arithmetic;
mod budget;
mod fault;
mod feed;
mod fit;
mod insert;
mod join;
mod merge;
mod parse;
mod planner;
mod provider;
mod prune;
mod query;
mod session;
mod spool;

pub use datafusion;

pub use self::insert::Inserted;
pub use self::merge::{Clauses, Merge, Merged, WhenMatched, WhenNotMatched};
pub use self::provider::Provider;
pub use self::session::{Answer, Outcome, Session};
