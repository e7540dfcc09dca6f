//! A whole connector: it follows a log file, and each line reaches the table once.
//!
//! ```sh
//! cargo run --example follow_log -- app.log lake/default.db/lines
//! ```
//!
//! Kill it at any point, or run several at once. The file's offsets are those of its bytes.

use std::error::Error;
use std::fs::File;
use std::io::{BufRead, BufReader, Seek, SeekFrom};
use std::sync::Arc;
use std::time::Duration;

use lakelatch::arrow::array::{ArrayRef, Int64Array, RecordBatch, StringArray};
use lakelatch::{Definition, ErrorKind, Retention, Table};

const BATCH_LINES: usize = 10_000;
const HISTORY: Duration = Duration::from_secs(7 * 24 * 3600);

#[tokio::main]
async fn main() -> Result<(), Box<dyn Error>> {
    let [log, table] = &std::env::args().skip(1).collect::<Vec<_>>()[..] else {
        return Err("usage: follow_log FILE TABLE".into());
    };
    let definition = Definition::parse("offset BIGINT, line STRING")?;
    let table = Table::builder(table).open_or_create(&definition).await?;
    let stream = table.stream("logs")?;
    let source = std::fs::canonicalize(log)?.display().to_string();
    loop {
        // The table alone says where to read, also after a crash or a rollback.
        let start = stream.positions().await?.get(&source).copied().unwrap_or(0);
        let (rows, end) = read_lines(log, start)?;
        if end == start {
            tokio::time::sleep(Duration::from_secs(1)).await;
            continue;
        }
        match stream.write([rows], [(&source, start..end)]).await {
            Ok(_) => drop(table.maintain(Some(Retention::younger_than(HISTORY))).await?),
            // Another instance was faster, or the store is away.
            Err(error) if error.kind() == ErrorKind::Position || error.is_transient() => {}
            Err(error) => return Err(error.into()),
        }
    }
}

/// The whole lines from `start` on, and the offset after the last.
fn read_lines(log: &str, start: u64) -> Result<(RecordBatch, u64), Box<dyn Error>> {
    let mut file = BufReader::new(File::open(log)?);
    if file.get_ref().metadata()?.len() < start {
        return Err("the file is shorter than what was loaded of it".into());
    }
    file.seek(SeekFrom::Start(start))?;
    let (mut offsets, mut lines, mut end) = (Vec::new(), Vec::new(), start);
    while lines.len() < BATCH_LINES {
        let mut line = Vec::new();
        file.read_until(b'\n', &mut line)?;
        let Some(text) = line.strip_suffix(b"\n") else { break };
        offsets.push(i64::try_from(end)?);
        let text =
            str::from_utf8(text).map_err(|_| format!("the line at byte {end} is not UTF-8"))?;
        lines.push(text.to_owned());
        end += line.len() as u64;
    }
    let offsets: ArrayRef = Arc::new(Int64Array::from(offsets));
    let lines: ArrayRef = Arc::new(StringArray::from(lines));
    Ok((RecordBatch::try_from_iter([("offset", offsets), ("line", lines)])?, end))
}
