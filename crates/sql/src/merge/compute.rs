//! One try at a merge, on one base.
//!
//! 1. The source's keys choose the units that may hold a match.
//! 2. An inner join reads those units' addresses, keys, and the columns that clauses read. It
//!    yields the edits, and the numbers of the source rows that matched.
//! 3. The edits are sorted by address, which groups them by file, and written.
//! 4. Meanwhile, an anti join of the source with those numbers yields the rows to insert.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use arrow::array::{AsArray, RecordBatch};
use arrow::compute::filter_record_batch;
use arrow::datatypes::UInt64Type;
use datafusion::common::JoinType;
use futures::{StreamExt, TryStreamExt};
use lakelatch::change::{Base, Draft, Edits, Keys, Reads};

use super::clauses::Clauses;
use crate::budget::Budget;
use crate::fault::Fallible;
use crate::feed::{Batches, Feed, batch_of, extended};
use crate::join::{Join, sort};
use crate::prune::{self, KeySieve};
use crate::spool::{Spool, Spooler};

pub(super) struct Computed {
    pub(super) edits: Vec<Edits>,
    pub(super) reads: Reads,
    pub(super) matched: u64,
}

/// What the inner join found.
struct Matches {
    edits: Spool,
    /// Of the source's row, for each matched row of the table.
    numbers: Spool,
    /// Those that hold a key of the source.
    units: BTreeSet<usize>,
}

pub(super) async fn compute(
    budget: Budget,
    draft: &Draft,
    clauses: &Arc<Clauses>,
    source: &Spool,
) -> Fallible<Computed> {
    draft.check(&clauses.updated(), clauses.deletes())?;
    let base = draft.base();
    let (keys, chosen) = choose_units(base, clauses, source).await?;
    let joined = inner_join(budget, base, &chosen, clauses, source).await?;
    let Matches { edits, numbers, units } = gather(budget, base, clauses, source, joined).await?;

    let edit = async { draft.edit(sort(budget, &edits, &[0])?).await.map(Some) };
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
        draft.insert(rows).await.map(Some)
    };
    // Both run to their end, so that no file is written after a failed try was cleared away.
    let (edited, inserted) = futures::join!(edit, insert);
    Ok(Computed {
        edits: edited?.into_iter().chain(inserted?).collect(),
        reads: Reads::new(keys, clauses.target_columns().iter().copied(), units),
        matched: numbers.rows,
    })
}

async fn choose_units(
    base: &Base,
    clauses: &Clauses,
    source: &Spool,
) -> Fallible<(Keys, Vec<bool>)> {
    let mut keys = Keys::new(clauses.keys().iter().copied());
    let (mut sieve, mut batches) = (KeySieve::new(base, clauses.keys()), source.feed.batches());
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

/// Gives the source's columns, number and keys, and then the target's columns and address.
async fn inner_join(
    budget: Budget,
    base: &Base,
    chosen: &[bool],
    clauses: &Arc<Clauses>,
    source: &Spool,
) -> Fallible<Batches> {
    let (target, rows) = Feed::of_units(base, chosen, clauses.target_columns(), true)?;
    if rows == 0 {
        return Ok(futures::stream::empty().boxed());
    }
    let (width, count) = (source.feed.schema.fields().len(), clauses.keys().len());
    let keys = (0..count).map(|at| target.schema.field(at).clone().with_nullable(true));
    let schema = extended(&source.feed.schema, keys);
    let (own, clauses) = (schema.clone(), clauses.clone());
    let add_keys = move |batch: RecordBatch| {
        let columns = [batch.columns(), &clauses.source_keys(&batch)?].concat();
        batch_of(&own, columns, batch.num_rows())
    };
    let keyed = Spool { feed: source.feed.map(schema, Arc::new(add_keys)), ..source.clone() };
    let (left_keys, right_keys) = ((width..width + count).collect(), (0..count).collect());
    let join = Join { budget, kind: JoinType::Inner, left_keys, right_keys };
    join.with_feed(&keyed, &target, rows).await
}

async fn gather(
    budget: Budget,
    base: &Base,
    clauses: &Clauses,
    source: &Spool,
    mut joined: Batches,
) -> Fallible<Matches> {
    let number = [clauses.source.fields().len()];
    let mut edits = Spooler::new(budget, &clauses.edit_schema());
    let mut numbers = Spooler::new(budget, &source.feed.schema.project(&number)?);
    let (mut seen, mut units) = (Seen::default(), BTreeSet::new());
    while let Some(mut rows) = joined.try_next().await? {
        // Before the rest of `ON`, whose answer another commit may change.
        units.extend(addresses(&rows).iter().filter_map(|address| base.unit_of(*address)));
        let mut pairs = clauses.pairs(&rows, &target_of(clauses, &rows)?)?;
        if let Some(mask) = clauses.satisfy_on(&pairs)? {
            (rows, pairs) =
                (filter_record_batch(&rows, &mask)?, filter_record_batch(&pairs, &mask)?);
        }
        if let Some(row) = addresses(&rows).iter().position(|address| !seen.insert(*address)) {
            return Err(clauses.duplicate(&target_of(clauses, &rows)?, row).into());
        }
        numbers.push(&rows.project(&number)?)?;
        edits.push(&clauses.edits(pairs)?)?;
    }
    Ok(Matches { edits: edits.finish()?, numbers: numbers.finish()?, units })
}

fn addresses(joined: &RecordBatch) -> &[u64] {
    joined.column(joined.num_columns() - 1).as_primitive::<UInt64Type>().values()
}

fn target_of(clauses: &Clauses, joined: &RecordBatch) -> Fallible<RecordBatch> {
    let end = joined.num_columns();
    Ok(joined.project(&Vec::from_iter(end - clauses.target_columns().len() - 1..end))?)
}

/// A set of addresses, in about a bit for each row of the table at most.
///
/// It stops a join at the first repeated match, before repeated keys multiply.
#[derive(Default)]
struct Seen(HashMap<u64, [u64; 8]>);

impl Seen {
    /// Whether `address` is new.
    fn insert(&mut self, address: u64) -> bool {
        let word = &mut self.0.entry(address / 512).or_default()[(address % 512 / 64) as usize];
        let (before, bit) = (*word, 1 << (address % 64));
        *word |= bit;
        before & bit == 0
    }
}
