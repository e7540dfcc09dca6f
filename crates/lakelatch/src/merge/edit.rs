//! Applying a sorted stream of edits to the file groups that they touch, on several cores.
//!
//! A touched file group is divided into pieces, each written by a task of its own. A rewritten file
//! is divided by rows. A column file must hold its whole range, so that work is divided by columns.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use arrow::array::RecordBatch;
use futures::future::BoxFuture;
use futures::{Stream, TryStreamExt};
use lakelatch_core::{DataFile, Datum, Error, ErrorKind, Result};
use lakelatch_data::on_new_thread;
use tokio::sync::mpsc;
use tokio::task::JoinSet;

use super::mark::no_row;
use super::output::Output;
use super::patch::{Patch, Patches};
use super::{AddressedGroup, Edits, MergeAttempt, unsupported};

/// No piece is made smaller than both of these, so that parallel work leaves no small files.
const PIECE_ROWS_MIN: u64 = 500_000;
const PIECE_SIZE_MIN: u64 = 32 << 20;
/// Each task holds a row group of the old file and one of the new.
const TASKS_MAX: usize = 8;
/// How many batches of edits may wait for one task.
const PATCHES_MAX: usize = 32;

impl MergeAttempt {
    /// Updates and deletes rows of the base. Nothing is committed.
    ///
    /// Each batch has the column [`ADDRESS`](super::ADDRESS), strictly ascending over the whole
    /// stream, optionally [`DELETE`](super::DELETE), and new values for the same columns of the
    /// table. Calls may run at once, but one file group must get all its edits in one call.
    pub async fn edit<E: From<Error>>(
        &self,
        rows: impl Stream<Item = Result<RecordBatch, E>> + Send,
    ) -> Result<Edits, E> {
        self.edit_on(std::thread::available_parallelism().map_or(1, usize::from), rows).await
    }

    /// Like [`Self::edit`], on at most so many `threads`, or two.
    pub async fn edit_on<E: From<Error>>(
        &self,
        threads: usize,
        rows: impl Stream<Item = Result<RecordBatch, E>> + Send,
    ) -> Result<Edits, E> {
        if self.base.0.schema.capabilities().marks_rows {
            return self.mark(rows).await;
        }
        let mut editor = Editor::new(self, threads);
        let fed = editor.feed(rows).await;
        if fed.is_err() {
            editor.is_cancelled.store(true, Ordering::Relaxed);
        }
        editor.open.clear();
        let mut ended = Ok(());
        while !editor.tasks.is_empty() {
            ended = ended.and(editor.join().await);
        }
        fed?;
        ended?;
        editor.written.sort_by_key(|(number, _)| *number);
        let files: Vec<_> = editor.written.into_iter().flat_map(|(_, files)| files).collect();
        editor.edits.files = self.records(&files)?;
        Ok(editor.edits)
    }
}

/// Rows of one file group, and for each task that works on them its columns.
#[derive(Debug, PartialEq)]
struct Slice {
    addresses: Range<u64>,
    columns: Vec<Vec<usize>>,
}

struct Editor<'a> {
    attempt: &'a MergeAttempt,
    edits: Edits,
    tasks_max: usize,
    tasks: JoinSet<Result<(usize, Vec<DataFile>)>>,
    written: Vec<(usize, Vec<DataFile>)>,
    /// The tasks that take the edits below `end`.
    open: Vec<mpsc::Sender<Patch>>,
    end: u64,
    /// The slices of the present file group that come after those.
    due: VecDeque<Slice>,
    file_group: usize,
    is_cancelled: Arc<AtomicBool>,
}

impl<'a> Editor<'a> {
    fn new(attempt: &'a MergeAttempt, threads: usize) -> Self {
        Self {
            attempt,
            edits: Edits::new(attempt),
            tasks_max: threads.clamp(2, TASKS_MAX),
            tasks: JoinSet::new(),
            written: Vec::new(),
            open: Vec::new(),
            end: 0,
            due: VecDeque::new(),
            file_group: 0,
            is_cancelled: Arc::default(),
        }
    }

    async fn feed<E: From<Error>>(
        &mut self,
        rows: impl Stream<Item = Result<RecordBatch, E>>,
    ) -> Result<(), E> {
        let mut patches = Patches::new(self.attempt, rows);
        while let Some(patch) = patches.next(&mut self.edits).await? {
            self.deal(patch).await?;
        }
        while let Some(slice) = self.due.pop_front() {
            self.start(slice).await?;
        }
        Ok(())
    }

    /// Hands the parts of a patch to the tasks that write their rows.
    async fn deal(&mut self, mut patch: Patch) -> Result<()> {
        while let Some(&address) = patch.addresses.first() {
            if address < self.end {
                let part = patch.take_below(self.end);
                self.check_partition(&part)?;
                for task in self.open.clone() {
                    // A task that takes no more edits has failed, and `join` gives its error.
                    while task.send(part.clone()).await.is_err() {
                        self.join().await?;
                    }
                }
            } else if let Some(slice) = self.due.pop_front() {
                self.start(slice).await?;
            } else {
                self.enter(address)?;
            }
        }
        Ok(())
    }

    /// Turns to the file group that holds `address`.
    fn enter(&mut self, address: u64) -> Result<()> {
        let base = self.attempt.base();
        self.file_group = base.file_group_of(address).ok_or_else(|| no_row(address))?;
        self.edits.file_groups.push(self.file_group);
        let (schema, file_group) = (&base.0.schema, &base.file_groups()[self.file_group]);
        let is_written = |column: &usize| {
            let name = &schema.fields()[*column].name;
            !schema.has_data_evolution()
                || (self.edits.columns.contains(name) && !schema.partition_keys().contains(name))
        };
        let columns: Vec<_> = (0..schema.fields().len()).filter(is_written).collect();
        let worth =
            (file_group.rows() / PIECE_ROWS_MIN).max(file_group.stored_size() / PIECE_SIZE_MIN);
        let count = worth.clamp(1, self.tasks_max as u64);
        self.due = divide(file_group.addresses(), columns, count, schema.has_data_evolution());
        Ok(())
    }

    async fn start(&mut self, Slice { addresses, columns }: Slice) -> Result<()> {
        self.open.clear();
        self.end = addresses.end;
        for columns in columns {
            if self.tasks.len() == self.tasks_max {
                self.join().await?;
            }
            let (sender, patches) = mpsc::channel(PATCHES_MAX);
            let (attempt, is_cancelled) = (self.attempt.clone(), self.is_cancelled.clone());
            let (file_group, addresses) = (self.file_group, addresses.clone());
            let piece = Piece { attempt, file_group, addresses, columns, patches, is_cancelled };
            let number = self.written.len() + self.tasks.len();
            self.tasks.spawn(async move { Ok((number, on_new_thread(piece.write()).await?)) });
            self.open.push(sender);
        }
        Ok(())
    }

    /// Waits for one task.
    async fn join(&mut self) -> Result<()> {
        let stopped = || Error::new(ErrorKind::Interrupted, "writing the edited rows stopped");
        let ended = self.tasks.join_next().await.and_then(Result::ok);
        match ended.unwrap_or_else(|| Err(stopped())) {
            Ok(files) => self.written.push(files),
            Err(error) => {
                self.is_cancelled.store(true, Ordering::Relaxed);
                return Err(error);
            }
        }
        Ok(())
    }

    /// A column file lies in the partition of the rows that it overlays.
    fn check_partition(&self, patch: &Patch) -> Result<()> {
        let base = self.attempt.base();
        let (schema, file_group) = (&base.0.schema, &base.file_groups()[self.file_group].files);
        for field in schema.partition_fields().into_iter().filter(|_| schema.has_data_evolution()) {
            let Some(new) = patch.values.column_by_name(&field.name) else { continue };
            let old = file_group.partition_value(schema, field).flatten();
            if Datum::to_array(old.as_ref(), &field.data_type, new.len())?.as_ref() != new.as_ref()
            {
                return Err(unsupported(format_args!(
                    "a table with data evolution cannot move rows to another partition, and this \
                     merge changes {:?}; leave that column out of the update, overwrite the \
                     partitions, or use a table without data-evolution.enabled",
                    field.name
                )));
            }
        }
        Ok(())
    }
}

/// Divides the work on a file group into at most `count` pieces.
fn divide(all: Range<u64>, columns: Vec<usize>, count: u64, by_columns: bool) -> VecDeque<Slice> {
    if by_columns {
        let groups = columns.chunks(columns.len().div_ceil(count as usize).max(1));
        return [Slice { addresses: all, columns: groups.map(Vec::from).collect() }].into();
    }
    let rows = (all.end - all.start).div_ceil(count);
    let slice = |start: u64| Slice {
        addresses: start..all.end.min(start + rows),
        columns: vec![columns.clone()],
    };
    all.clone().step_by(rows as usize).map(slice).collect()
}

/// The work of one task.
struct Piece {
    attempt: MergeAttempt,
    file_group: usize,
    addresses: Range<u64>,
    columns: Vec<usize>,
    patches: mpsc::Receiver<Patch>,
    is_cancelled: Arc<AtomicBool>,
}

impl Piece {
    fn write(mut self) -> BoxFuture<'static, Result<Vec<DataFile>>> {
        Box::pin(async move {
            let attempt = self.attempt.clone();
            let (schema, file_group): (_, &AddressedGroup) =
                (&attempt.base().0.schema, &attempt.base().file_groups()[self.file_group]);
            let names = self.columns.iter().map(|column| schema.fields()[*column].name.clone());
            let names: Vec<_> = names.collect();
            let writer = if schema.has_data_evolution() {
                let top = file_group.files.top();
                if top.first_row_id.is_none() {
                    return Err(unsupported(format_args!(
                        "data file {:?} has no row ids, so its columns cannot be updated; overwrite \
                     the table with its own rows to give them ids",
                        top.name()
                    )));
                }
                attempt.writer(Arc::new(schema.project(&names)))?.beside(top)
            } else {
                attempt.writer(Arc::new(schema.with_row_ids()))?
            };
            let mut output = Output::new(&attempt, writer)?;
            let copied = self.copy(&mut output).await;
            let mut files = output.finish(copied).await?;
            for file in files.iter_mut().filter(|_| schema.has_data_evolution()) {
                file.first_row_id = file_group.files.top().first_row_id;
                file.columns = Some(names.clone());
            }
            Ok(files)
        })
    }

    async fn copy(&mut self, output: &mut Output) -> Result<()> {
        let (base, addresses) = (self.attempt.base(), self.addresses.clone());
        let mut rows = match base.0.schema.has_data_evolution() {
            true => base.read(addresses, &self.columns, false),
            false => base.read_whole(self.file_group, addresses),
        };
        let (mut start, mut pending) = (self.addresses.start, self.patches.recv().await);
        while let Some(mut old) = rows.try_next().await? {
            while old.num_rows() > 0 {
                if self.is_cancelled.load(Ordering::Relaxed) {
                    return Err(Error::new(ErrorKind::Interrupted, "the edit was given up"));
                }
                let mut end = start + old.num_rows() as u64;
                let patch = pending.as_mut().map(|pending| pending.take_below(end));
                let patch = patch.filter(|patch| !patch.addresses.is_empty());
                // The rows after a patch's last may be changed by the next.
                let is_spent = pending.as_ref().is_some_and(|rest| rest.addresses.is_empty());
                if let Some(last) = patch.as_ref().and_then(|it| it.addresses.last())
                    && is_spent
                {
                    end = last + 1;
                }
                let count = (end - start) as usize;
                let part = old.slice(0, count);
                let new = match patch {
                    Some(patch) if output.needs_old_rows() => {
                        output.complete(patch, &part, start).await?.apply(&part, start)?
                    }
                    Some(patch) => patch.apply(&part, start)?,
                    None => part,
                };
                output.rows.write(&new).await?;
                (old, start) = (old.slice(count, old.num_rows() - count), end);
                if is_spent {
                    pending = self.patches.recv().await;
                }
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::{Slice, divide};

    #[test]
    fn pieces_hold_each_value_once() {
        let slice = |addresses, columns: &[&[usize]]| Slice {
            addresses,
            columns: columns.iter().map(|group| group.to_vec()).collect(),
        };
        let by_rows = [slice(10..14, &[&[0]]), slice(14..18, &[&[0]]), slice(18..20, &[&[0]])];
        assert_eq!(divide(10..20, vec![0], 3, false), by_rows);
        assert_eq!(divide(10..11, vec![0], 3, false), [slice(10..11, &[&[0]])]);
        assert_eq!(divide(10..20, vec![1, 2, 4], 2, true), [slice(10..20, &[&[1, 2], &[4]])]);
        assert_eq!(divide(10..20, vec![], 2, true), [slice(10..20, &[])]);
    }
}
