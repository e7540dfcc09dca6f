//! The whole library, on a table with odd numbers in one file and on odd tasks from another process.
//!
//! A decoder may accept values that its callers do not expect, such as the highest id or a ledger
//! that leads in a circle. Every call must then end with an answer or an error.

use std::collections::BTreeMap;
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use arrow::array::{ArrayRef, Int32Array, RecordBatch};
use lakelatch::internal::simulate;
use lakelatch::{Definition, Depth, Prepared, Retention, Table, TableBuilder, TableFormat, Ticket};
use lakelatch_protocol::Limits;
use lakelatch_testkit::SimStore;
use serde_json::Value;

use crate::records::{body_of, seal};
use crate::{accepted, choose, chosen};

const ENVELOPE: &str = r#"{"version":1,"checksum":"#;
const NUMBERS: [&str; 10] = [
    "0",
    "1",
    "2",
    "3",
    "-1",
    "1000000000000",
    "4294967295",
    "9223372036854775806",
    "9223372036854775807",
    "18446744073709551615",
];

/// A small table, and a task for it that is not committed.
struct Sample {
    files: BTreeMap<String, Vec<u8>>,
    task: String,
}

/// Some JSON in a sample.
struct JsonSpot {
    sample: &'static Sample,
    path: &'static str,
    /// The record in that file whose body it is, unless it is the whole file.
    record: Option<String>,
}

static SAMPLES: LazyLock<[Sample; 3]> = LazyLock::new(|| {
    let plain = Definition::parse("id INT, p INT").unwrap().option("file.compression", "none");
    let paimon = plain.clone();
    let keyed = paimon.clone().primary_key(["id"]).option("bucket", "1");
    let delta = plain.format(TableFormat::Delta).partition_by(["p"]);
    [paimon.partition_by(["p"]), keyed, delta].map(|definition| run(write(&definition)).unwrap())
});

static PLACES: LazyLock<Vec<JsonSpot>> = LazyLock::new(|| {
    let mut places = Vec::new();
    for sample in SAMPLES.iter() {
        for (path, bytes) in &sample.files {
            // Only the name of a stream's mark is read.
            if !bytes.starts_with(b"{") || path.contains("/streams/") {
                continue;
            }
            places.extend(record_in(bytes).map(|it| JsonSpot { sample, path, record: Some(it) }));
            if !bytes.starts_with(ENVELOPE.as_bytes()) {
                places.push(JsonSpot { sample, path, record: None });
            }
        }
    }
    places
});

fn run<T>(work: impl Future<Output = T>) -> T {
    let mut runtime = tokio::runtime::Builder::new_current_thread();
    runtime.enable_time().start_paused(true).build().unwrap().block_on(work)
}

/// A process under whose limits a few receipts make a deep ledger.
fn process(store: &SimStore, seed: u64) -> TableBuilder {
    let limits = Limits { inline_max: 1, records_max: 2, children_max: 2, ..Limits::default() };
    simulate(TableBuilder::on(store.connect()), seed, || 1_000_000, limits)
}

fn rows(id: i32) -> [RecordBatch; 1] {
    let column = |value| Arc::new(Int32Array::from(vec![value])) as ArrayRef;
    [RecordBatch::try_from_iter([("id", column(id)), ("p", column(id % 2))]).unwrap()]
}

async fn write(definition: &Definition) -> lakelatch::Result<Sample> {
    let store = SimStore::new(0);
    let table = process(&store, 0).create(definition).await?;
    let (job, mut tasks) = (table.begin("job").await?, Vec::new());
    for id in 0..4 {
        tasks.push(job.prepare(&id.to_string(), rows(id)).await?);
    }
    job.commit_all(&tasks[..3]).await?;
    table.begin("aborted").await?.abort().await?;
    table.stream("stream")?.write(rows(6), [("source", 1..2)]).await?;
    let task = serde_json::to_string(&(job.ticket(), &tasks[3])).unwrap();
    let file = |path: String| (path.clone(), store.read(&path).unwrap().to_vec());
    Ok(Sample { files: store.paths().into_iter().map(file).collect(), task })
}

impl Sample {
    fn store(&self) -> SimStore {
        let store = SimStore::new(0);
        self.files.iter().for_each(|(path, bytes)| store.write(path, bytes.clone()));
        store
    }
}

/// The record that a file is, or holds as text in its JSON.
fn record_in(file: &[u8]) -> Option<String> {
    fn find(json: &Value) -> Option<String> {
        match json {
            Value::String(text) if text.starts_with(ENVELOPE) => Some(text.clone()),
            Value::Object(members) => members.values().find_map(find),
            _ => None,
        }
    }
    let text = str::from_utf8(file).ok()?;
    if text.starts_with(ENVELOPE) {
        return Some(text.into());
    }
    let values = serde_json::Deserializer::from_str(text).into_iter();
    values.map_while(Result::ok).find_map(|json| find(&json))
}

/// The stamps, ledger nodes and pins of the samples.
pub(crate) fn records() -> Vec<String> {
    PLACES.iter().filter_map(|place| place.record.clone()).collect()
}

/// The paths of some files whose names tell their origin.
pub(crate) fn marked_paths() -> Vec<String> {
    let is_marked = |path: &&String| path.contains("llt-") || path.contains("lls-");
    SAMPLES[0].files.keys().filter(is_marked).cloned().collect()
}

pub(crate) fn table_seeds() -> Vec<Vec<u8>> {
    (0..PLACES.len()).map(|choice| chosen(choice, [choice as u8])).collect()
}

/// Replaces numbers in some JSON. Each pair of bytes chooses one of them, and what it becomes.
fn with_numbers(json: &str, choices: &[u8]) -> String {
    let is_word = |byte: &u8| byte.is_ascii_alphanumeric();
    let mut parts = Vec::from_iter(json.as_bytes().chunk_by(|a, b| is_word(a) == is_word(b)));
    // Longer runs of digits are identifiers.
    let is_number = |part: &[u8]| part.len() < 16 && part.iter().all(u8::is_ascii_digit);
    let numbers = Vec::from_iter((0..parts.len()).filter(|at| is_number(parts[*at])));
    for [at, number] in choices.as_chunks().0.iter().take(3).map(|pair| pair.map(usize::from)) {
        parts[numbers[at % numbers.len()]] = NUMBERS[number % NUMBERS.len()].as_bytes();
    }
    String::from_utf8(parts.concat()).unwrap()
}

/// The input chooses a place, and changes to its numbers. Other targets try other bytes, much
/// faster.
pub(crate) fn tables(bytes: &[u8]) -> bool {
    let (choice, choices) = choose(bytes, PLACES.len());
    let JsonSpot { sample, path, record } = &PLACES[choice];
    let file = str::from_utf8(&sample.files[*path]).unwrap();
    let content = match record {
        None => with_numbers(file, choices),
        Some(old) => {
            let new = seal(1, &with_numbers(body_of(old), choices));
            let quoted = |record: &str| Value::from(record).to_string();
            if file == old { new } else { file.replace(&quoted(old), &quoted(&new)) }
        }
    };
    let store = sample.store();
    store.write(path, content);
    run(async {
        let Some(table) = accepted(process(&store, 1).open().await) else { return false };
        use_fully(&table).await
    })
}

/// Whether every call succeeded.
async fn use_fully(table: &Table) -> bool {
    let job = async {
        let job = table.begin("job").await?;
        job.write("0", rows(0)).await?;
        job.write("4", rows(4)).await?;
        job.finish().await
    };
    let outcomes = [
        accepted(table.check(Depth::Rows).await).is_some_and(|problems| problems.is_empty()),
        accepted(table.history().await).is_some(),
        accepted(table.jobs().await).is_some(),
        accepted(job.await).is_some(),
        accepted(async { table.stream("stream")?.write(rows(7), [("source", 2..3)]).await }.await)
            .is_some(),
        accepted(table.compact().await).is_some(),
        accepted(table.rollback(1).await).is_some(),
        accepted(table.expire(Retention::last(1).forget_receipts()).await).is_some(),
        accepted(table.clean(Duration::ZERO).await).is_some(),
        accepted(table.scan().collect().await).is_some(),
    ];
    !outcomes.contains(&false)
}

pub(crate) fn task_seeds() -> Vec<Vec<u8>> {
    SAMPLES.iter().enumerate().map(|(choice, sample)| chosen(choice, &sample.task)).collect()
}

/// The input chooses a table, and is a ticket with a prepared task.
pub(crate) fn tasks(bytes: &[u8]) -> bool {
    let (choice, bytes) = choose(bytes, SAMPLES.len());
    let Ok((ticket, task)) = serde_json::from_slice::<(Ticket, Prepared)>(bytes) else {
        return false;
    };
    let json = serde_json::to_string(&(&ticket, &task)).unwrap();
    let again: (Ticket, Prepared) = serde_json::from_str(&json).unwrap();
    assert_eq!(serde_json::to_string(&again).unwrap(), json);
    run(async {
        let table = process(&SAMPLES[choice].store(), 1).open().await.unwrap();
        let is_committed = accepted(async { table.join(&ticket)?.commit(&task).await }.await);
        // Whatever came of it, the log can be read and goes on.
        table.history().await.unwrap();
        table.append(rows(9)).await.unwrap();
        if is_committed.is_some() {
            accepted(table.compact().await);
            accepted(table.check(Depth::Rows).await);
        }
        is_committed.is_some()
    })
}
