//! What became of each file of a load.

use std::collections::HashMap;

use lakelatch::{Committed, Receipt, Table};
use serde_json::{Value, json};

use crate::commands::new_table::created;
use crate::failure::{Failure, Status};
use crate::input::Source;
use crate::report::{Report, count};

/// How far down a load looks for its own snapshot.
const RECENT: usize = 16;

/// What this run did with one file.
#[derive(Clone)]
enum FileOutcome {
    /// It was not reached, or was given up for another's fault.
    Skipped,
    Empty,
    Done(Receipt),
    Failed(Failure),
}

impl FileOutcome {
    fn receipt(&self) -> Option<&Receipt> {
        if let Self::Done(receipt) = self { Some(receipt) } else { None }
    }

    fn state(&self) -> &'static str {
        match self {
            Self::Skipped => "skipped",
            Self::Empty => "empty",
            Self::Done(receipt) if receipt.replayed => "replayed",
            Self::Done(_) => "committed",
            Self::Failed(failure) if failure.status == Status::Unknown => "unknown",
            Self::Failed(_) => "failed",
        }
    }
}

pub(super) struct Summary<'a> {
    job: Option<&'a str>,
    files: &'a [Source],
    /// One for each file.
    tasks: Vec<FileOutcome>,
    snapshots: Vec<u64>,
    created: Option<String>,
    /// The rows that an overwrite removed.
    removed: Option<u64>,
    /// The bad rows of the new files, if those are set aside.
    pub(super) rejected: Option<usize>,
    /// How many of the replayed files were not opened.
    unopened: usize,
}

impl<'a> Summary<'a> {
    pub(super) fn new(job: Option<&'a str>, files: &'a [Source]) -> Self {
        Self {
            job,
            files,
            tasks: vec![FileOutcome::Skipped; files.len()],
            snapshots: Vec::new(),
            created: None,
            removed: None,
            rejected: None,
            unopened: 0,
        }
    }

    pub(super) fn note_created(&mut self, table: &Table) {
        self.created = Some(created(table));
    }

    /// Looks up what an overwrite removed. The load has succeeded whether or not that works.
    pub(super) async fn note_removed(&mut self, table: &Table) {
        let Some(id) = self.snapshots.last() else { return };
        let recent = table.recent_history(RECENT).await.unwrap_or_default();
        let net = recent.iter().find(|snapshot| snapshot.id == *id).and_then(|own| own.rows);
        self.removed = net.and_then(|net| self.tally(false).1.checked_sub_signed(net));
    }

    /// Takes the outcome of the files from index `first` on.
    pub(super) fn record(&mut self, first: usize, committed: Committed) {
        self.snapshots.extend(committed.snapshot_id);
        for (task, receipt) in self.tasks.iter_mut().skip(first).zip(committed.receipts) {
            *task = receipt.map_or(FileOutcome::Empty, FileOutcome::Done);
        }
    }

    /// Takes the files from index `first` on as replayed.
    pub(super) fn record_unopened(&mut self, first: usize, known: &HashMap<String, Receipt>) {
        self.unopened = self.files.len() - first;
        for (task, file) in self.tasks.iter_mut().zip(self.files).skip(first) {
            *task = known.get(&file.key).cloned().map_or(FileOutcome::Skipped, FileOutcome::Done);
        }
    }

    pub(super) fn record_failure(&mut self, index: usize, failure: &Failure) {
        self.tasks[index] = FileOutcome::Failed(failure.clone());
    }

    /// Takes the failure of a commit of all files, for which one of them may be to blame.
    pub(super) fn record_failed_commit(&mut self, culprit: Option<usize>, failure: &Failure) {
        match culprit.filter(|_| failure.status != Status::Unknown) {
            Some(index) => self.record_failure(index, failure),
            None => self.tasks[..self.files.len() - self.unopened]
                .fill(FileOutcome::Failed(failure.clone())),
        }
    }

    pub(super) fn without_table(mut self) -> Report {
        self.tasks.fill(FileOutcome::Empty);
        let line = "The input is empty and names no columns, so no table was created.";
        Report::new(self.json(), [line.to_owned()])
    }

    pub(super) fn report(self) -> Report {
        let mut lines = Vec::from_iter(self.created.clone());
        lines.extend(self.outcome());
        lines.extend(
            self.removed.map(|rows| format!("The overwrite removed {}.", count(rows, "row"))),
        );
        lines.extend(
            self.rejected
                .filter(|rows| *rows > 0 && (self.tally(false).0 > 0 || self.empty() > 0))
                .map(|rows| format!("Set {} aside.", count(rows, "bad row"))),
        );
        if self.empty() > 0 {
            lines.push(format!("Found no rows in {}.", count(self.empty(), "file")));
        }
        if self.job.is_none() && self.tally(false).0 > 0 {
            lines.push("Without --job, running this again would load the rows again.".into());
        }
        Report::new(self.json(), lines)
    }

    /// `known` are the receipts that the job had before this run.
    pub(super) fn report_failure(
        self,
        failure: Failure,
        known: &HashMap<String, Receipt>,
    ) -> Report {
        let mut json = self.json();
        for (index, source) in self.files.iter().enumerate() {
            if let (FileOutcome::Skipped, Some(earlier)) =
                (&self.tasks[index], known.get(&source.key))
            {
                json["tasks"][index]["snapshot_id"] = json!(earlier.snapshot_id);
            }
        }
        Report::new(json, []).with_failure(self.explain(failure))
    }

    /// Adds to a failure what this run did commit.
    fn explain(&self, failure: Failure) -> Failure {
        let (is_unknown, is_partial) = (failure.status == Status::Unknown, self.tally(false).0 > 0);
        if is_unknown && !is_partial {
            return failure;
        }
        let failure = self.outcome().into_iter().fold(failure, Failure::and);
        match self.job {
            _ if !is_partial => failure,
            Some(_) => failure.and("Running the job again loads only what is missing."),
            None => {
                let paths: Vec<_> = (self.files.iter().zip(&self.tasks))
                    .filter_map(|(source, task)| task.receipt().map(|_| &source.path))
                    .collect();
                failure.and(format!("Without --job, a new run would load these again: {paths:?}"))
            }
        }
    }

    fn outcome(&self) -> Vec<String> {
        let amount = |(files, rows)| format!("{} ({})", count(files, "file"), count(rows, "row"));
        let (committed, replayed) = (self.tally(false), self.tally(true));
        let mut lines = vec![match (self.snapshots.iter().min(), self.snapshots.iter().max()) {
            (Some(first), Some(last)) if first < last => {
                format!("Committed {} in snapshots {first} to {last}.", amount(committed))
            }
            (Some(only), _) => format!("Committed {} in snapshot {only}.", amount(committed)),
            (None, _) if committed.0 > 0 => format!("Committed {}.", amount(committed)),
            (None, _) => "Committed nothing.".into(),
        }];
        if replayed.0 > 0 {
            lines.push(format!("Replayed {}, already in the table.", amount(replayed)));
        }
        lines
    }

    /// The files and rows that were replayed, or else newly committed.
    fn tally(&self, replayed: bool) -> (usize, u64) {
        let receipts =
            self.tasks.iter().filter_map(FileOutcome::receipt).filter(|it| it.replayed == replayed);
        receipts.fold((0, 0), |(files, rows), it| (files + 1, it.rows.saturating_add(rows)))
    }

    fn empty(&self) -> usize {
        self.tasks.iter().filter(|task| matches!(task, FileOutcome::Empty)).count()
    }

    fn json(&self) -> Value {
        let task = |(source, task): (&Source, &FileOutcome)| {
            let mut json = json!({
                "file": source.path.to_string_lossy(),
                "key": source.key,
                "state": task.state(),
                "rows": task.receipt().map_or(0, |it| it.rows),
                "snapshot_id": task.receipt().map(|it| it.snapshot_id),
            });
            if let FileOutcome::Failed(failure) = task {
                json["error"] = failure.json();
            }
            json
        };
        let (committed, rows) = self.tally(false);
        let mut json = json!({
            "job": self.job,
            "committed": committed,
            "replayed": self.tally(true).0,
            "empty": self.empty(),
            "rows": rows,
            "rows_removed": self.removed,
            "snapshot_id": self.snapshots.iter().max(),
            "tasks": self.files.iter().zip(&self.tasks).map(task).collect::<Vec<_>>(),
        });
        if let Some(rows) = self.rejected {
            json["rejected"] = json!(rows);
        }
        if self.unopened > 0 {
            json["unopened"] = json!(self.unopened);
        }
        json
    }
}
