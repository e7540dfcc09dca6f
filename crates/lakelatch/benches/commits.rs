//! The measured parts of `benchmarks/run.py`. Each mode prints one JSON object.
//!
//! ```text
//! history TABLE (named | anonymous) (fsync | no-fsync) (paimon | delta)
//! batching TABLE ENDPOINT TASKS IN_FLIGHT    files go to ENDPOINT, commits to AWS_ENDPOINT_URL
//! writer TABLE START_MS SECONDS TASKS
//! ```

use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime, UNIX_EPOCH};

use futures::{StreamExt, TryStreamExt, stream};
use lakelatch::arrow::array::{ArrayRef, Int64Array, RecordBatch};
use lakelatch::{Definition, Table, TableBuilder, TableFormat};
use serde_json::{Value, json};

type Result<T> = std::result::Result<T, Box<dyn std::error::Error + Send + Sync>>;

const ROWS: i64 = 100;

#[tokio::main]
async fn main() -> Result<()> {
    let arguments: Vec<String> = std::env::args().skip(1).filter(|it| it != "--bench").collect();
    let figures = match arguments.iter().map(String::as_str).collect::<Vec<_>>()[..] {
        ["history", table, job, sync, format] => {
            history(table, job == "named", sync == "fsync", format.parse()?).await?
        }
        ["batching", table, endpoint, tasks, in_flight] => {
            batching(table, endpoint, tasks.parse()?, in_flight.parse()?).await?
        }
        ["writer", table, start_ms, seconds, tasks] => {
            let start = UNIX_EPOCH + Duration::from_millis(start_ms.parse()?);
            writer(table, start, Duration::from_secs(seconds.parse()?), tasks.parse()?).await?
        }
        _ => return Err("run benchmarks/run.py, which gives the arguments".into()),
    };
    println!("{figures}");
    Ok(())
}

fn rows(task: i64) -> Result<[RecordBatch; 1]> {
    let ids: ArrayRef = Arc::new(Int64Array::from_iter_values(task * ROWS..(task + 1) * ROWS));
    Ok([RecordBatch::try_from_iter([("id", ids)])?])
}

async fn open(builder: TableBuilder) -> Result<Table> {
    Ok(builder.open_or_create(&Definition::parse("id BIGINT")?).await?)
}

/// Commits 50 to 150 of fresh tables against commits 9,500 to 10,500 of an old one, in turns, so
/// that both meet the same machine. The means include all merging, spilling and checkpoints.
async fn history(address: &str, is_named: bool, fsync: bool, format: TableFormat) -> Result<Value> {
    let begin = async |name: String| -> Result<_> {
        let builder = Table::builder(format!("{address}/{name}")).fsync(fsync);
        let table = builder.create(&Definition::parse("id BIGINT")?.format(format)).await?;
        Ok(table.begin("job").await?)
    };
    let commit = async |job: &lakelatch::Job, tasks: std::ops::Range<i64>| -> Result<Duration> {
        let mut spent = Duration::ZERO;
        for task in tasks {
            let job = if is_named { job.clone() } else { job.table().begin_anonymous().await? };
            let prepared = job.prepare(&format!("part-{task}"), rows(task)?).await?;
            let start = Instant::now();
            job.commit(&prepared).await?;
            spent += start.elapsed();
        }
        Ok(spent)
    };
    let old = begin("old".into()).await?;
    commit(&old, 0..9500).await?;
    let (mut early, mut late) = (Duration::ZERO, Duration::ZERO);
    for turn in 0..10 {
        let young = begin(format!("young-{turn}")).await?;
        commit(&young, 0..50).await?;
        early += commit(&young, 50..150).await?;
        late += commit(&old, 9500 + turn * 100..9600 + turn * 100).await?;
    }
    let (early, late) = (early.as_secs_f64(), late.as_secs_f64());
    Ok(json!({"commit_100_ms": early, "commit_10000_ms": late, "ratio": late / early}))
}

/// Commits tasks whose files are already written, through one handle.
async fn batching(address: &str, endpoint: &str, tasks: i64, in_flight: usize) -> Result<Value> {
    let direct = open(Table::builder(address).storage_option("endpoint", endpoint)).await?;
    let job = direct.begin("job").await?;
    let prepare =
        async |task| -> Result<_> { Ok(job.prepare(&format!("part-{task}"), rows(task)?).await?) };
    let prepared: Vec<_> = stream::iter(0..tasks).map(prepare).buffered(16).try_collect().await?;

    let table = Table::open(address).await?;
    let job = table.join(&job.ticket())?;
    let start = Instant::now();
    let receipts = stream::iter(&prepared).map(|task| job.commit(task)).buffer_unordered(in_flight);
    let receipts: Vec<_> = receipts.try_collect().await?;
    let seconds = start.elapsed().as_secs_f64();
    table.flush().await;
    let committed = receipts.iter().flatten().filter(|receipt| !receipt.replayed).count();
    Ok(json!({"committed": committed, "seconds": seconds, "batches": table.metrics().batches}))
}

/// Appends without a break from `start` on, as one of several processes.
async fn writer(address: &str, start: SystemTime, span: Duration, tasks: usize) -> Result<Value> {
    let table = open(Table::builder(address)).await?;
    tokio::time::sleep(start.duration_since(SystemTime::now()).unwrap_or_default()).await;
    let start = Instant::now();
    let append = async |table: &Table| -> Result<Vec<f64>> {
        let mut waits = Vec::new();
        while start.elapsed() < span {
            let before = Instant::now();
            table.append(rows(0)?).await?;
            waits.push(before.elapsed().as_secs_f64());
        }
        Ok(waits)
    };
    let waits = futures::future::try_join_all((0..tasks).map(|_| append(&table))).await?;
    let seconds = start.elapsed().as_secs_f64();
    table.flush().await;
    Ok(json!({"waits": waits.concat(), "seconds": seconds, "conflicts": table.metrics().conflicts}))
}
