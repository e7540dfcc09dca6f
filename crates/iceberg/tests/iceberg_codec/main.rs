//! Iceberg's metadata, to and from bytes.
