//! Delta's log: actions, checkpoints, file names, schemas and statistics.

use std::sync::LazyLock;

use lakelatch_core::{Partitioner, Schema};
use lakelatch_delta::codec::action::{Actions, Add, Domain, Metadata, Protocol, Transaction};
use lakelatch_delta::codec::vector::Vector;
use lakelatch_delta::codec::{State, checkpoint, file, layout, schema};

use crate::accepted;
use crate::samples::{self, NESTED, SCALARS, fields, names, options};

static TABLE: LazyLock<(Protocol, Metadata, Schema, Partitioner)> = LazyLock::new(|| {
    let (protocol, metadata) = create(SCALARS, &["j", "n"]);
    let schema = schema::describe(&protocol, &metadata).unwrap();
    let partitioner = schema.partitioner().clone();
    (protocol, metadata, schema, partitioner)
});

fn create(columns: &str, keys: &[&str]) -> (Protocol, Metadata) {
    let properties = options(&[("delta.deletedFileRetentionDuration", "interval 2 days")]);
    schema::create("id".into(), &fields(columns), names(keys), properties, 1).unwrap()
}

fn add() -> Add {
    let ((.., schema, partitioner), values) = (&*TABLE, samples::values());
    let file = samples::data_file(schema, [values[9].clone(), values[13].clone()]);
    file::to_add(&file, schema, partitioner).unwrap()
}

pub(crate) fn log_seeds() -> Vec<Vec<u8>> {
    let (protocol, metadata) = create("a INT, j STRING", &["j"]);
    let vector = Vector {
        storage_type: "u".into(),
        path_or_inline_dv: "ab00000000000000000001".into(),
        offset: Some(1),
        size_in_bytes: 34,
        cardinality: 1,
    };
    let start = Actions {
        protocol: Some(protocol.into()),
        metadata: Some(metadata.into()),
        adds: vec![Add { stats: None, deletion_vector: Some(vector.into()), ..add() }.into()],
        ..Actions::default()
    };
    let domain = Domain { domain: "d".into(), configuration: "{}".into(), removed: false };
    let later = Actions {
        transactions: vec![Transaction { app_id: "a".into(), version: 1, last_updated: None }],
        domains: vec![domain.into()],
        removes: vec![add().removal(9, true).into()],
        ..Actions::default()
    };
    let paths = [layout::commit(0), layout::checkpoint(10)].join("\n").replace("_delta_log/", "");
    let part = "00000000000000000020.checkpoint.0000000001.0000000001.parquet";
    vec![start.encode().unwrap(), later.encode().unwrap(), format!("{paths}\n{part}").into()]
}

/// The input is a commit, or the names in a log's folder.
pub(crate) fn log(bytes: &[u8]) -> bool {
    let listing = layout::LogListing::of(String::from_utf8_lossy(bytes).lines());
    assert!(listing.start() <= listing.highest());
    let Some(actions) = accepted(Actions::decode(bytes)) else { return listing.start().is_some() };
    actions.time_ms();
    // A float in the commit's information may come back with another last digit.
    let again = Actions::decode(&actions.encode().unwrap()).unwrap();
    let Actions { info, change_data, sidecars, .. } = actions.clone();
    assert_eq!(Actions { info, change_data, sidecars, ..again }, actions);
    let Some(state) = accepted(State::new(actions, true)) else { return true };
    let kept = state.to_actions(1, u64::MAX).unwrap();
    if let Some(schema) = accepted(schema::describe(&state.protocol, &state.metadata)) {
        accepted(schema.check_writable());
        let partitioner = schema.partitioner().clone();
        kept.adds.iter().for_each(|add| _ = check_add(add, &schema, &partitioner));
    }
    if let Some(bytes) = accepted(checkpoint::encode(&kept)) {
        let mut again = Actions::default();
        checkpoint::decode(bytes.into(), true, &mut again).unwrap();
        // A table may ask for statistics in another form, which does not keep their text.
        let mut keys = state.metadata.configuration.keys();
        if keys.any(|key| key.starts_with("delta.checkpoint.")) {
            assert_eq!(again.count(), kept.count());
        } else {
            assert_eq!(again, kept);
        }
    }
    true
}

pub(crate) fn schema_seeds() -> Vec<Vec<u8>> {
    [SCALARS, NESTED].map(|columns| create(columns, &[]).1.schema_string.into()).into()
}

/// The input is a table's `schemaString`.
pub(crate) fn schemas(bytes: &[u8]) -> bool {
    let (protocol, metadata, known, _) = &*TABLE;
    let schema_string = String::from_utf8_lossy(bytes).into_owned();
    let metadata = Metadata { schema_string, partition_columns: Vec::new(), ..metadata.clone() };
    let Some(found) = accepted(schema::describe(protocol, &metadata)) else { return false };
    found.to_arrow();
    accepted(found.check_writable());
    assert!(schema::admits(&found, &found) && !schema::admits(&found, known));
    assert_eq!(schema::ancestor(&found, found.id()).unwrap().fields(), found.fields());
    let (protocol, metadata) =
        schema::create("id".into(), found.fields(), Vec::new(), options(&[]), 0).unwrap();
    let again = schema::describe(&protocol, &metadata).unwrap();
    assert_eq!((again.id(), again.fields()), (found.id(), found.fields()));
    true
}

pub(crate) fn stats_seeds() -> Vec<Vec<u8>> {
    let Add { path, partition_values, stats, .. } = add();
    let lines = [Some(path)].into_iter().chain(partition_values.into_values()).chain([stats]);
    vec![Vec::from_iter(lines.flatten()).join("\n").into()]
}

/// The input's lines are a file's path, its two partition values, and its statistics.
pub(crate) fn stats(bytes: &[u8]) -> bool {
    let (.., schema, partitioner) = &*TABLE;
    let text = String::from_utf8_lossy(bytes);
    let mut lines = text.splitn(4, '\n').map(String::from);
    let path = lines.next().unwrap_or_default();
    let partition_values = names(&["j", "n"]).into_iter().map(|key| (key, lines.next())).collect();
    let add = Add { path, partition_values, stats: lines.next(), ..Add::default() };
    check_add(&add, schema, partitioner)
}

/// Whether an action names a file, which must then be the same file when it is added again.
fn check_add(add: &Add, schema: &Schema, partitioner: &Partitioner) -> bool {
    let rows = file::row_count(add).unwrap_or(1);
    let Some(first) = accepted(file::to_file(add.clone().into(), rows, schema, partitioner)) else {
        return false;
    };
    assert_eq!(first.path.as_str(), file::path_of(&add.path).unwrap());
    let again = file::to_add(&first, schema, partitioner).unwrap();
    assert_eq!(file::row_count(&again), Some(rows));
    let again = file::to_file(again.into(), rows, schema, partitioner).unwrap();
    assert_eq!((again.path, again.partition), (first.path, first.partition));
    true
}
