//! Four tasks write in parallel, and each is tried twice. Every row lands once.
//!
//! ```sh
//! cargo run --example parallel_writers -- lake/default.db/readings
//! ```
//!
//! Run it again, or kill it at any point first: the table still holds 4,000 rows.

use std::sync::Arc;

use lakelatch::arrow::array::{ArrayRef, Float64Array, Int64Array, RecordBatch};
use lakelatch::{Definition, Job, Table};

type Error = Box<dyn std::error::Error + Send + Sync>;

#[tokio::main]
async fn main() -> Result<(), Error> {
    let address = std::env::args_os().nth(1).ok_or("give the table's folder as the argument")?;
    let definition = Definition::parse("id BIGINT NOT NULL, celsius DOUBLE")?;
    let table = Table::builder(address).open_or_create(&definition).await?;

    // The name ties this run to all earlier ones.
    let job = table.begin("readings-2026-03-01").await?;
    let attempts: Vec<_> =
        (0..8).map(|attempt| tokio::spawn(load(job.clone(), attempt % 4))).collect();
    for attempt in attempts {
        attempt.await??;
    }
    job.finish().await?;

    let rows: usize = table.scan().collect().await?.iter().map(RecordBatch::num_rows).sum();
    println!("the table holds {rows} rows");
    Ok(())
}

/// One attempt at a task. Its key says which rows it is about, so a retry uses the same key.
async fn load(job: Job, part: i64) -> Result<(), Error> {
    let ids = part * 1000..(part + 1) * 1000;
    let celsius = Float64Array::from_iter_values(ids.clone().map(|id| 15.0 + (id % 10) as f64));
    let columns: [(_, ArrayRef); 2] =
        [("id", Arc::new(Int64Array::from_iter_values(ids))), ("celsius", Arc::new(celsius))];

    let rows = RecordBatch::try_from_iter(columns)?;
    if let Some(receipt) = job.write(&format!("part-{part}"), [rows]).await? {
        let outcome = if receipt.replayed { "was already in" } else { "is now in" };
        println!("{} {outcome} snapshot {}", receipt.key, receipt.snapshot_id);
    }
    Ok(())
}
