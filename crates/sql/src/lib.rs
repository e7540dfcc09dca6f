//! SQL and MERGE INTO for Lakelatch tables.
