//! Commit coordinators for Lakelatch tables.
