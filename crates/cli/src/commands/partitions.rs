//! Partitions that are named on the command line.

use arrow::datatypes::Schema;
use lakelatch::Partition;
use lakelatch::internal::split_partition_keys;

use super::new_table::spelled_as_in;
use crate::arguments::pair;

/// A partition's values by column, as they were typed.
#[derive(Clone)]
pub(super) struct Values(Vec<(String, String)>);

pub(super) fn partition(text: &str) -> Result<Values, &'static str> {
    // No argument can hold a zero byte, so it can stand in for the escaped commas.
    let text = text.replace("\\,", "\0");
    let pairs =
        split_partition_keys(&text).into_iter().map(|piece| pair(&piece.replace('\0', ",")));
    let advice = r"write it as COL=VALUE[,COL=VALUE], and a comma within a value as \,";
    pairs.collect::<Result<_, _>>().map(Values).map_err(|_| advice)
}

/// The `named` partitions of a table with these columns.
pub(super) fn partitions_of(schema: &Schema, named: &[Values]) -> Vec<Partition> {
    let with = |partition: Partition, (name, value): &(String, String)| {
        partition.value(spelled_as_in(schema, name), value)
    };
    named.iter().map(|Values(values)| values.iter().fold(Partition::new(), with)).collect()
}
