//! One try at a merge, on one base.
//!
//! 1. The source's keys choose the file groups that may hold a match.
//! 2. An inner join reads those file groups' addresses, keys, and the columns that clauses read. It
//!    yields the edits, and the numbers of the source rows that matched.
//!    Any clauses for the table's other rows then add their edits.
//! 3. The edits are sorted by address, which groups them by file, and written.
//! 4. Meanwhile, an anti join of the source with those numbers yields the rows to insert.

use std::collections::{BTreeSet, HashMap};
use std::ops::Range;
use std::sync::Arc;

use arrow::array::{AsArray, RecordBatch};
use arrow::compute::filter_record_batch;
use arrow::datatypes::{Schema, SchemaRef, UInt64Type};
use async_trait::async_trait;
use datafusion::common::JoinType;
use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt};
use lakelatch::internal::{Base, Edits, KeyTest, MergeAttempt, Reads, SourceKeys};

use super::clauses::Clauses;
use super::unmatched::Matched;
use crate::budget::Budget;
use crate::error::{SqlResult, invalid};
use crate::join::{Join, sort};
use crate::prune::{self, KeySieve};
use crate::replayable::{Batches, ReplayableRows, batch_of, extended};
use crate::spool::{Spool, Spooler};

pub(super) struct Computed {
    pub(super) edits: Vec<Edits>,
    pub(super) reads: Reads,
    pub(super) matched: u64,
    /// The matched rows to which no clause applied.
    pub(super) unchanged: u64,
}

/// What the inner join found.
struct Matches {
    edits: Spooler,
    /// How many there are.
    edited: u64,
    addresses: Seen,
    /// Of the source's row, for each matched row of the table.
    numbers: Spool,
    /// Those that hold a key of the source.
    file_groups: BTreeSet<usize>,
}

pub(super) async fn compute(
    budget: Budget,
    attempt: &MergeAttempt,
    clauses: &Arc<Clauses>,
    source: &Spool,
) -> SqlResult<Computed> {
    attempt.check(&clauses.updated(), clauses.deletes())?;
    let base = attempt.base();
    let (keys, chosen) = choose_file_groups(base, clauses, source).await?;
    let keyed = Arc::new(Keyed::new(budget, clauses, source));
    let (target, rows) = ReplayableRows::of_file_groups(
        base,
        &chosen,
        clauses.target_columns(),
        true,
        budget.threads,
    )?;
    let joined = match rows {
        0 => futures::stream::empty().boxed(),
        _ => keyed.join(JoinType::Inner).with_feed(&keyed.spool, &target, rows).await?,
    };
    let Matches { mut edits, edited: changed, addresses, numbers, file_groups } =
        gather(budget, base, clauses, source, joined).await?;
    let mut removed = None;
    if let Some(unmatched) = &clauses.unmatched {
        let matched =
            Matched { file_groups: &file_groups, has_address: &|it| addresses.contains(it) };
        removed = unmatched.apply((budget, attempt), clauses, matched, &mut edits).await?;
    }
    let edits = edits.finish().await?;

    let edit =
        async { attempt.edit_on(budget.threads, sort(budget, &edits, &[0])?).await.map(Some) };
    let insert = async {
        if !clauses.inserts() {
            return Ok(None);
        }
        let left_keys = vec![clauses.source.fields().len()];
        let join = Join { budget, kind: JoinType::LeftAnti, left_keys, right_keys: vec![0] };
        let rows = join.with_spool(source, &numbers).await?;
        let rows: Batches = {
            let clauses = clauses.clone();
            rows.map(move |rows| Ok(clauses.not_matched(&rows?)?)).boxed()
        };
        attempt.insert(rows).await.map(Some)
    };
    // Both run to their end, so that no file is written after a failed try was cleared away.
    let (edited, inserted) = futures::join!(edit, insert);
    let columns =
        clauses.unmatched.iter().flat_map(|it| &it.columns).chain(clauses.target_columns());
    let mut reads = Reads::new(keys, columns.copied(), file_groups).test(keyed);
    if let Some(unmatched) = &clauses.unmatched {
        reads = reads.condition(unmatched.condition.clone());
    }
    Ok(Computed {
        edits: edited?.into_iter().chain(inserted?).chain(removed).collect(),
        reads,
        matched: numbers.rows,
        unchanged: numbers.rows - changed,
    })
}

/// One try at a change by a condition. An overwrite also has `rows` to put in the place of the old.
pub(super) async fn compute_by_condition(
    budget: Budget,
    attempt: &MergeAttempt,
    clauses: &Clauses,
    rows: Option<Batches>,
) -> SqlResult<Computed> {
    let unmatched =
        clauses.unmatched.as_ref().ok_or_else(|| invalid("the change has no clause"))?;
    let (edits, reads) = if attempt.is_keyed() {
        let (edits, reads) = unmatched.change_keys(attempt, clauses).await?;
        (vec![edits], reads)
    } else {
        attempt.check(&clauses.updated(), clauses.deletes())?;
        let mut all = Vec::new();
        // First, since a row outside the condition spares all other work.
        if let Some(rows) = rows {
            all.push(attempt.insert_within(Some(&*unmatched.condition), rows).await?);
        }
        let mut edits = Spooler::new(budget, &clauses.edit_schema());
        let matched = Matched { file_groups: &BTreeSet::new(), has_address: &|_| false };
        all.extend(unmatched.apply((budget, attempt), clauses, matched, &mut edits).await?);
        all.push(
            attempt.edit_on(budget.threads, sort(budget, &edits.finish().await?, &[0])?).await?,
        );
        let reads = Reads::new(SourceKeys::none(), unmatched.columns.iter().copied(), []);
        (all, reads.condition(unmatched.condition.clone()))
    };
    let matched = edits.iter().map(|it| it.updated() + it.deleted()).sum();
    Ok(Computed { edits, reads, matched, unchanged: 0 })
}

async fn choose_file_groups(
    base: &Base,
    clauses: &Clauses,
    source: &Spool,
) -> SqlResult<(SourceKeys, Vec<bool>)> {
    let mut keys = SourceKeys::new(clauses.keys().iter().copied());
    let (mut sieve, mut batches) =
        (KeySieve::new(base, clauses.keys()), source.replayable.batches());
    while let Some(batch) = batches.try_next().await? {
        let values = clauses.source_keys(&batch)?;
        keys.add(&base.schema(), &values)?;
        sieve.add(&values)?;
    }
    // No other column will do: a column file could make a skipped row match, unseen by `Reads`.
    for filter in &clauses.partition_filters {
        prune::by_filter(base, filter.clone(), &mut sieve.chosen);
    }
    Ok((keys, sieve.chosen))
}

/// The source, ready to be joined with rows that begin with the table's keys.
struct Keyed {
    budget: Budget,
    /// Its columns, its rows' numbers, and its keys in the table's types.
    spool: Spool,
    keys: Range<usize>,
    key_schema: SchemaRef,
}

impl Keyed {
    fn new(budget: Budget, clauses: &Arc<Clauses>, source: &Spool) -> Self {
        let fields = || clauses.fields(clauses.keys());
        let (schema, key_schema) =
            (extended(&source.replayable.schema, fields()), extended(&Schema::empty(), fields()));
        let keys = source.replayable.schema.fields().len()..schema.fields().len();
        let (own, clauses) = (schema.clone(), clauses.clone());
        let add_keys = move |batch: RecordBatch| {
            let columns = [batch.columns(), &clauses.source_keys(&batch)?].concat();
            batch_of(&own, columns, batch.num_rows())
        };
        let spool = Spool {
            replayable: source.replayable.map(schema, Arc::new(add_keys)),
            ..source.clone()
        };
        Self { budget, spool, keys, key_schema }
    }

    fn join(&self, kind: JoinType) -> Join {
        let (left_keys, right_keys) = (self.keys.clone().collect(), (0..self.keys.len()).collect());
        Join { budget: self.budget, kind, left_keys, right_keys }
    }

    async fn shares_a_key(&self, keys: Batches) -> SqlResult<bool> {
        let keys = Spool::collect(self.budget, &self.key_schema, keys).await?;
        let mut shared = self.join(JoinType::LeftSemi).with_spool(&self.spool, &keys).await?;
        while let Some(rows) = shared.try_next().await? {
            if rows.num_rows() > 0 {
                return Ok(true);
            }
        }
        Ok(false)
    }
}

/// Spares a large merge from being computed again for a commit of other keys.
#[async_trait]
impl KeyTest for Keyed {
    async fn may_match(
        &self,
        keys: BoxStream<'static, lakelatch::Result<RecordBatch>>,
    ) -> lakelatch::Result<bool> {
        Ok(self.shares_a_key(keys.err_into().boxed()).await.unwrap_or(true))
    }
}

/// `joined` has the columns of [`Keyed`], and then the target's and the addresses.
async fn gather(
    budget: Budget,
    base: &Base,
    clauses: &Clauses,
    source: &Spool,
    mut joined: Batches,
) -> SqlResult<Matches> {
    let number = [clauses.source.fields().len()];
    let mut edits = Spooler::new(budget, &clauses.edit_schema());
    let mut numbers = Spooler::new(budget, &source.replayable.schema.project(&number)?);
    let (mut seen, mut file_groups) = (Seen::default(), BTreeSet::new());
    let mut edited = 0;
    while let Some(mut rows) = joined.try_next().await? {
        // Before the rest of `ON`, whose answer another commit may change.
        file_groups
            .extend(addresses(&rows).iter().filter_map(|address| base.file_group_of(*address)));
        let mut pairs = clauses.pairs(&rows, &target_of(clauses, &rows)?)?;
        if let Some(mask) = clauses.satisfy_on(&pairs)? {
            (rows, pairs) =
                (filter_record_batch(&rows, &mask)?, filter_record_batch(&pairs, &mask)?);
        }
        if let Some(row) = addresses(&rows).iter().position(|address| !seen.insert(*address)) {
            return Err(clauses.duplicate(&target_of(clauses, &rows)?, row).into());
        }
        numbers.push(&rows.project(&number)?).await?;
        let changes = clauses.edits(&clauses.matched, pairs)?;
        edited += changes.num_rows() as u64;
        edits.push(&changes).await?;
    }
    Ok(Matches { edits, edited, addresses: seen, numbers: numbers.finish().await?, file_groups })
}

fn addresses(joined: &RecordBatch) -> &[u64] {
    joined.column(joined.num_columns() - 1).as_primitive::<UInt64Type>().values()
}

fn target_of(clauses: &Clauses, joined: &RecordBatch) -> SqlResult<RecordBatch> {
    let end = joined.num_columns();
    Ok(joined.project(&Vec::from_iter(end - clauses.target_columns().len() - 1..end))?)
}

/// A set of addresses, in about a bit for each row of the table at most.
///
/// It stops a join at the first repeated match, before repeated keys multiply.
#[derive(Default)]
struct Seen(HashMap<u64, [u64; 8]>);

impl Seen {
    fn contains(&self, address: u64) -> bool {
        let words = self.0.get(&(address / 512));
        words.is_some_and(|words| words[(address % 512 / 64) as usize] & 1 << (address % 64) != 0)
    }

    /// Whether `address` is new.
    fn insert(&mut self, address: u64) -> bool {
        let word = &mut self.0.entry(address / 512).or_default()[(address % 512 / 64) as usize];
        let (before, bit) = (*word, 1 << (address % 64));
        *word |= bit;
        before & bit == 0
    }
}
