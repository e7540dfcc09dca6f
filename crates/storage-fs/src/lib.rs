//! Lakelatch storage on local disk.
