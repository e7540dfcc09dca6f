//! Delta Lake's log, to and from bytes.
