//! Tables with partition transforms, field ids and delete files, described as data.

mod added;
mod deletes;
mod field_ids;
mod partitions;
mod support;
mod transforms;
