//! The columns, rows and jobs of the frozen tables. They describe files that never change.

use std::sync::Arc;

use lakelatch::arrow::array::RecordBatch;
use lakelatch::arrow::compute::cast;
use lakelatch::arrow::datatypes::{DataType, Field, Schema};
use lakelatch::arrow::json::ReaderBuilder;
use lakelatch::{
    CommitOptions, Committed, Definition, Job, Overwrite, Partition, Prepared, Result, Table,
    TableFormat, WriterOptions,
};

/// The tables that commit on their store.
pub(super) const TABLES: [&str; 3] = ["paimon", "delta", "keyed"];
/// The tables that commit through the database.
pub(super) const COORDINATED: [&str; 2] = ["coordinated-paimon", "coordinated-delta"];
pub(super) const DATABASE: &str = "coordinator.db";

const COLUMNS: &str = "id BIGINT NOT NULL, p STRING, flag BOOLEAN, tiny TINYINT, small SMALLINT, \
    int INT, float FLOAT, double DOUBLE, price DECIMAL(9, 2), wide DECIMAL(38, 10), text STRING, \
    bytes BYTES, day DATE, local TIMESTAMP(6), instant TIMESTAMP_LTZ(6), list ARRAY<INT>, \
    map MAP<STRING, DOUBLE>, row ROW<a INT, b ARRAY<STRING>>";
const PAIMON_COLUMNS: &str = "char CHAR(2), varchar VARCHAR(5), binary BINARY(2), \
    varbinary VARBINARY(5), time TIME(3), second TIMESTAMP(0), nano TIMESTAMP(9)";

/// The values of the rows with the ids 0, 1 and 2. All others have only an id and a partition.
const VALUES: [&str; 3] = [
    r#""flag":true,"tiny":127,"small":300,"int":70000,"float":2,"double":0.1,"price":"12.50",
       "wide":"1234567890123456789012345678.0123456789","text":"Zürich","bytes":"00ff",
       "day":"2026-03-01","local":"2026-03-01T12:30:00.000001","instant":"2026-03-01T12:30:00Z",
       "list":[1,null,3],"map":{"a":1.5,"b":null},"row":{"a":1,"b":["x"]},"char":"ab",
       "varchar":"é","binary":"0102","varbinary":"03","time":"23:59:59.999",
       "second":"2026-03-01T12:30:01","nano":"2026-03-01T12:30:00.123456789""#,
    r#""flag":false,"tiny":-128,"small":-1,"int":0,"float":"NaN","double":-0.0,"price":"-100",
       "wide":"-0.0000000001","text":"","bytes":"","day":"1969-12-31",
       "local":"1969-12-31T23:59:59.999999","instant":"0001-01-01T00:00:00Z","list":[],"map":{},
       "row":{},"char":"  ","varchar":"","binary":"0000","varbinary":"","time":"00:00:00",
       "second":"1900-01-01T00:00:00","nano":"1969-12-31T23:59:59.999999999""#,
    r#""float":"-inf","double":1e300,"row":{"b":[null]}"#,
];

pub(super) const TYPED: [i64; 3] = [0, 1, 2];
/// Each is the task of that name in the job "spilled".
pub(super) const SPILLED: std::ops::Range<i64> = 10..34;
/// The job "deletes" takes it out of the keyed table again.
pub(super) const DELETED: i64 = 10;
/// The jobs that overwrite, and the id that each writes.
pub(super) const OVERWRITES: [(&str, i64); 3] = [("table", 3), ("named", 4), ("written", 5)];
/// The tasks of the job "open": committed, prepared, and split in two.
pub(super) const DONE: i64 = 40;
pub(super) const PREPARED: i64 = 41;
pub(super) const PARTS: [i64; 2] = [42, 43];
pub(super) const ABORTED: i64 = 50;
pub(super) const UNDONE: i64 = 51;
pub(super) const NEW: i64 = 60;
pub(super) const BRANCH: &str = "audit";

pub(super) fn definition(name: &str) -> Definition {
    let columns = |columns: &str| Definition::parse(columns).unwrap();
    let all = columns(&format!("{COLUMNS}, {PAIMON_COLUMNS}")).partition_by(["p"]);
    let few = columns("id BIGINT NOT NULL, p STRING");
    match name {
        "paimon" => all,
        "keyed" => all.primary_key(["id", "p"]).option("bucket", "2"),
        "delta" => columns(COLUMNS).partition_by(["p"]).format(TableFormat::Delta),
        // Its rows are numbered one by one, which runs ahead of the snapshots' ids.
        "coordinated-paimon" => {
            few.primary_key(["id"]).option("bucket", "1").option("sequence.field", "p")
        }
        _ => few.format(TableFormat::Delta),
    }
}

/// The rows with these ids, in the table's own types.
pub(super) fn rows(table: &Table, ids: &[i64]) -> [RecordBatch; 1] {
    let line = |id: &i64| {
        let values = VALUES.get(*id as usize).map(|values| format!(",{values}"));
        format!(r#"{{"id":{id},"p":"p/{}"{}}}"#, id % 3, values.unwrap_or_default())
    };
    // Arrow parses an offset without a database of zones, but not a name.
    let parsed_as = |field: &Arc<Field>| match field.data_type() {
        DataType::Timestamp(unit, Some(_)) => {
            Field::clone(field).with_data_type(DataType::Timestamp(*unit, Some("+00:00".into())))
        }
        _ => Field::clone(field),
    };
    let (schema, lines) = (table.schema(), String::from_iter(ids.iter().map(line)));
    let parsing = Schema::new(Vec::from_iter(schema.fields().iter().map(parsed_as)));
    let mut reader = ReaderBuilder::new(parsing.into()).build(lines.as_bytes()).unwrap();
    let parsed = reader.next().unwrap().unwrap();
    let columns = parsed.columns().iter().zip(schema.fields());
    let columns = columns.map(|(column, field)| cast(column, field.data_type()).unwrap());
    [RecordBatch::try_new(schema.clone(), columns.collect()).unwrap()]
}

pub(super) async fn prepare(job: &Job, key: &str, id: i64, options: WriterOptions) -> Prepared {
    let writer = job.writer_with(key, &options).unwrap();
    writer.write_all(rows(job.table(), &[id])).await.unwrap()
}

/// Runs one of the jobs in [`OVERWRITES`], with the scope that `scope` names.
pub(super) async fn overwrite(job: &Job, scope: &str, id: i64) -> Result<Committed> {
    let scope = match scope {
        "table" => Overwrite::Table,
        "named" => Overwrite::Partitions(vec![Partition::new().value("p", "p/1")]),
        _ => Overwrite::WrittenPartitions,
    };
    let task = job.prepare("rows", rows(job.table(), &[id])).await?;
    job.commit_with(&[task], &CommitOptions::new().overwrite(scope)).await
}

/// The tasks of the job "spilled". The first has its caller's digest, and the second has none.
pub(super) async fn spilled_tasks(job: &Job) -> Vec<Prepared> {
    let mut tasks = Vec::new();
    for (index, id) in SPILLED.enumerate() {
        let options = match index {
            0 => WriterOptions::new().digest("given"),
            1 => WriterOptions::new().without_digest(),
            _ => WriterOptions::new(),
        };
        tasks.push(prepare(job, &id.to_string(), id, options).await);
    }
    tasks
}
