//! Looking after a table. All of it is safe while writers run.

mod calls;
mod check;
mod check_keyed;
mod compact;
mod floor;
mod history;
mod idle;
mod maintain;

pub use self::calls::{DryRun, Retention};
pub use self::check::{Depth, Findings, Problem};
pub use self::compact::Compacted;
pub use self::history::JobInfo;
pub use self::maintain::Maintained;
