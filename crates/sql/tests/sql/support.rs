//! Tables in a temporary folder, and statements whose rows are compared as text.

use std::path::{Path, PathBuf};

use futures::TryStreamExt;
use lakelatch::arrow::array::RecordBatch;
use lakelatch::arrow::util::display::{ArrayFormatter, FormatOptions};
use lakelatch::{Definition, Depth, ErrorKind, Table};
use lakelatch_sql::{Merge, Merged, Outcome, Session};
use tempfile::TempDir;

/// The two ways in which a merge writes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Kind {
    Plain,
    Evolving,
}

pub(crate) const KINDS: [Kind; 2] = [Kind::Plain, Kind::Evolving];

impl Kind {
    pub(crate) fn define(self, columns: &str) -> Definition {
        let definition = Definition::parse(columns).unwrap();
        match self {
            Self::Plain => definition,
            Self::Evolving => definition
                .option("row-tracking.enabled", "true")
                .option("data-evolution.enabled", "true"),
        }
    }
}

/// A session with one table, `t`.
pub(crate) struct Lake {
    pub(crate) folder: TempDir,
    pub(crate) table: Table,
    pub(crate) session: Session,
}

impl Lake {
    pub(crate) async fn new(columns: &str) -> Self {
        Self::of(&Kind::Plain.define(columns)).await
    }

    pub(crate) async fn of(definition: &Definition) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let table = Table::builder(folder.path()).fsync(false).create(definition).await.unwrap();
        let mut session = Session::new();
        session.add_table("t", table.clone());
        Self { folder, table, session }
    }

    pub(crate) fn limited(self, bytes: usize) -> Self {
        Self { session: self.session.with_memory_limit(bytes).unwrap(), ..self }
    }

    pub(crate) async fn run(&self, text: &str) -> Outcome {
        self.session.sql(text, None).await.unwrap_or_else(|error| panic!("{text}: {error}"))
    }

    pub(crate) async fn merge(&self, text: &str, job: Option<&str>) -> Merged {
        match self.session.sql(text, job).await {
            Ok(Outcome::Merged(merged)) => merged,
            other => panic!("{text}: {other:?}"),
        }
    }

    /// Merges the rows of `query`.
    pub(crate) async fn build(
        &self,
        query: &str,
        merge: &Merge,
        job: Option<&str>,
    ) -> lakelatch::Result<Merged> {
        let rows = self.session.query(query).await.unwrap();
        self.session.merge(&self.table, rows.schema(), rows, merge, job).await
    }

    pub(crate) async fn query(&self, text: &str) -> Vec<String> {
        let rows = self.session.query(text).await.unwrap_or_else(|error| panic!("{text}: {error}"));
        lines(&rows.try_collect::<Vec<_>>().await.unwrap())
    }

    /// What the library's own scan gives, sorted.
    pub(crate) async fn rows(&self) -> Vec<String> {
        let mut rows = lines(&self.table.scan().collect().await.unwrap());
        rows.sort();
        rows
    }

    pub(crate) async fn head(&self) -> Option<u64> {
        self.table.scan().rows().await.unwrap().snapshot_id()
    }

    /// Expects an error that says `part`, and a table that is as it was.
    pub(crate) async fn refuses(&self, text: &str, kind: ErrorKind, part: &str) {
        let before = (self.head().await, self.data_files());
        let error = match self.session.sql(text, None).await {
            Ok(Outcome::Rows(rows)) => rows.try_collect::<Vec<_>>().await.err(),
            other => other.err(),
        };
        let shown: String = text.chars().take(200).collect();
        let error = error.unwrap_or_else(|| panic!("{shown} succeeded"));
        assert!(error.kind() == kind && error.to_string().contains(part), "{shown}: {error:?}");
        assert_eq!((self.head().await, self.data_files()), before, "{shown}");
    }

    pub(crate) async fn assert_sound(&self) {
        assert_eq!(self.table.check(Depth::Rows).await.unwrap(), []);
    }

    pub(crate) fn data_files(&self) -> Vec<PathBuf> {
        let mut files = Vec::new();
        walk(self.folder.path(), &mut files);
        files.sort();
        files
    }
}

fn walk(folder: &Path, files: &mut Vec<PathBuf>) {
    for path in folder.read_dir().unwrap().map(|entry| entry.unwrap().path()) {
        if path.is_dir() {
            walk(&path, files);
        } else if path.extension().is_some_and(|extension| extension == "parquet") {
            files.push(path);
        }
    }
}

/// Each row's values, with commas between them.
pub(crate) fn lines(batches: &[RecordBatch]) -> Vec<String> {
    let (options, mut lines) = (FormatOptions::new().with_null("NULL"), Vec::new());
    for batch in batches {
        let columns =
            batch.columns().iter().map(|it| ArrayFormatter::try_new(it, &options).unwrap());
        let columns: Vec<_> = columns.collect();
        for row in 0..batch.num_rows() {
            let cells: Vec<_> = columns.iter().map(|it| it.value(row).to_string()).collect();
            lines.push(cells.join(","));
        }
    }
    lines
}

/// Matched, updated, deleted, unchanged and inserted.
pub(crate) fn counts(it: &Merged) -> [u64; 5] {
    [it.num_matched, it.num_updated, it.num_deleted, it.num_unchanged, it.num_inserted]
}
