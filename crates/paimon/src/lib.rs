//! Apache Paimon's table metadata, to and from bytes.
