//! Random merges against nested loops over plain rows. `LAKELATCH_SEEDS` asks for more of them.

use std::sync::Arc;

use futures::stream;
use lakelatch::arrow::array::{ArrayRef, Int64Array, RecordBatch, StringArray};
use lakelatch_sql::{Merge, Merged, Outcome, WhenMatched, WhenNotMatched};
use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};

use crate::support::{KINDS, Kind, Lake, counts};

const NAMES: [&str; 5] = ["id", "code", "part", "a", "b"];
const COLUMNS: &str = "id INT, code STRING, part INT, a BIGINT, b SMALLINT";
const ID: usize = 0;
const CODE: usize = 1;
const PART: usize = 2;
const A: usize = 3;
const B: usize = 4;

type Row = [Option<i64>; 5];
/// SQL, and what it means for a source row and a target row.
type Term<T> = (&'static str, fn(&Row, &Row) -> T);

/// The first two of each read only the source.
const CONDITIONS: [Term<bool>; 5] = [
    ("s.a % 2 = 0", |s, _| s[A].is_some_and(|a| a % 2 == 0)),
    ("s.b IS NULL OR s.b > 4", |s, _| s[B].is_none_or(|b| b > 4)),
    ("s.a > t.a", |s, t| s[A].zip(t[A]).is_some_and(|(s, t)| s > t)),
    ("t.part = 1", |_, t| t[PART] == Some(1)),
    ("s.b IS DISTINCT FROM t.b", |s, t| s[B] != t[B]),
];
const VALUES: [Term<Option<i64>>; 6] = [
    ("s.a * 2", |s, _| s[A].map(|a| a * 2)),
    ("coalesce(s.b, 3)", |s, _| s[B].or(Some(3))),
    ("NULL", |_, _| None),
    ("t.a + 1", |_, t| t[A].map(|a| a + 1)),
    ("t.b - s.a", |s, t| Some(t[B]? - s[A]?)),
    ("CASE WHEN t.a > 4 THEN s.id ELSE t.id END", |s, t| {
        if t[A].is_some_and(|a| a > 4) { s[ID] } else { t[ID] }
    }),
];

#[derive(Debug)]
enum Action {
    All,
    Set(Vec<(usize, Term<Option<i64>>)>),
    Delete,
}

#[derive(Debug)]
struct Clause(Option<Term<bool>>, Action);

#[derive(Debug)]
struct Case {
    keys: Vec<usize>,
    rest_of_on: Option<Term<bool>>,
    matched: Vec<Clause>,
    not_matched: Vec<Clause>,
    source: Vec<Row>,
}

struct World {
    random: StdRng,
    kind: Kind,
    is_partitioned: bool,
    /// Of the text in `code`. Wide text makes a few rows spill.
    width: usize,
}

impl World {
    fn rows(&mut self, most: usize) -> Vec<Row> {
        let (start, count) = (self.random.random_range(0..40), self.random.random_range(0..=most));
        let mut cell =
            |low, high| self.random.random_bool(0.9).then(|| self.random.random_range(low..high));
        let mut row = || [cell(start, start + 40), cell(0, 2), cell(0, 3), cell(0, 9), cell(0, 9)];
        (0..count).map(|_| row()).collect()
    }

    fn clauses(&mut self, is_matched: bool) -> Vec<Clause> {
        let (random, count) = (&mut self.random, if is_matched { usize::MAX } else { 2 });
        let conditions = &CONDITIONS[..count.min(CONDITIONS.len())];
        let values = &VALUES[..count.min(VALUES.len())];
        let can_move = !is_matched || self.kind == Kind::Plain || !self.is_partitioned;
        let total = random.random_range(0..4);
        let clause = |index: usize| {
            let condition = conditions.choose(random).copied();
            let condition = condition.filter(|_| index + 1 < total || random.random_bool(0.4));
            let columns = [&[A][..], &[B], &[A, B], &[ID, A], &[PART]];
            let columns = columns[..if can_move { 5 } else { 4 }].choose(random).unwrap();
            let action = match random.random_range(0..4) {
                0 if is_matched && self.kind == Kind::Plain => Action::Delete,
                1 | 2 if can_move => Action::All,
                _ => Action::Set(
                    columns.iter().map(|at| (*at, *values.choose(random).unwrap())).collect(),
                ),
            };
            Clause(condition, action)
        };
        (0..total).map(clause).collect()
    }

    fn case(&mut self) -> Case {
        let keys =
            [&[ID][..], &[ID, CODE], &[CODE, PART, ID]].choose(&mut self.random).unwrap().to_vec();
        let mut source = self.rows(50);
        if self.random.random_bool(0.85) {
            let mut seen = std::collections::HashSet::new();
            source.retain(|row| row[ID].is_none() || seen.insert(row[ID]));
        }
        let rest_of_on = CONDITIONS.choose(&mut self.random).copied();
        let rest_of_on = rest_of_on.filter(|_| self.random.random_bool(0.3));
        let (matched, mut not_matched) = (self.clauses(true), self.clauses(false));
        if matched.is_empty() && not_matched.is_empty() {
            not_matched.push(Clause(None, Action::All));
        }
        Case { keys, rest_of_on, matched, not_matched, source }
    }

    fn code(&self, code: i64) -> String {
        code.to_string().repeat(self.width)
    }

    /// All numbers are `BIGINT`, so they must be narrowed.
    fn batch(&self, rows: &[Row]) -> RecordBatch {
        let column = |at: usize| -> ArrayRef {
            let values = rows.iter().map(|row| row[at]);
            match at {
                CODE => Arc::new(StringArray::from_iter(values.map(|it| Some(self.code(it?))))),
                _ => Arc::new(Int64Array::from_iter(values)),
            }
        };
        RecordBatch::try_from_iter_with_nullable((0..5).map(|at| (NAMES[at], column(at), true)))
            .unwrap()
    }

    fn lines(&self, rows: &[Row]) -> Vec<String> {
        let mut lines = crate::support::lines(&[self.batch(rows)]);
        lines.sort();
        lines
    }
}

/// What the first clause that applies makes of `target`.
fn apply(clauses: &[Clause], source: &Row, target: &Row) -> Option<Option<Row>> {
    let applies = |clause: &&Clause| clause.0.is_none_or(|(_, holds)| holds(source, target));
    Some(match &clauses.iter().find(applies)?.1 {
        Action::All => Some(*source),
        Action::Delete => None,
        Action::Set(values) => {
            let mut row = *target;
            values.iter().for_each(|(at, (_, value))| row[*at] = value(source, target));
            Some(row)
        }
    })
}

impl Case {
    /// The rows afterwards and the counts, unless two source rows match one of `table`.
    fn expected(&self, table: &[Row]) -> Option<(Vec<Row>, [u64; 5])> {
        let matches = |source: &Row, target: &Row| {
            self.keys.iter().all(|at| source[*at].is_some() && source[*at] == target[*at])
                && self.rest_of_on.is_none_or(|(_, holds)| holds(source, target))
        };
        let (mut rows, [mut updated, mut deleted, mut unchanged]) = (Vec::new(), [0; 3]);
        for target in table {
            let sources: Vec<_> = self.source.iter().filter(|it| matches(it, target)).collect();
            let (row, count) = match sources[..] {
                [] => (Some(*target), &mut 0),
                [source] => match apply(&self.matched, source, target) {
                    None => (Some(*target), &mut unchanged),
                    Some(None) => (None, &mut deleted),
                    Some(row) => (row, &mut updated),
                },
                _ => return None,
            };
            rows.extend(row);
            *count += 1;
        }
        let kept = rows.len();
        let new = self.source.iter().filter(|it| !table.iter().any(|target| matches(it, target)));
        rows.extend(new.filter_map(|source| apply(&self.not_matched, source, &[None; 5])?));
        let inserted = (rows.len() - kept) as u64;
        Some((rows, [updated + deleted + unchanged, updated, deleted, unchanged, inserted]))
    }

    fn sql(&self) -> String {
        let keys = self.keys.iter().map(|at| format!("s.{0} = t.{0}", NAMES[*at]));
        let on: Vec<_> = keys.chain(self.rest_of_on.map(|it| format!("({})", it.0))).collect();
        let mut text = format!("MERGE INTO t USING s ON {}", on.join(" AND "));
        for (not, clauses) in [("", &self.matched), ("NOT", &self.not_matched)] {
            for Clause(condition, action) in clauses {
                let condition = condition.map(|it| format!("AND {}", it.0)).unwrap_or_default();
                let (names, values): (Vec<_>, Vec<_>) = action.values().into_iter().unzip();
                let set =
                    names.iter().zip(&values).map(|(name, value)| format!("{name} = {value}"));
                let action = match (action, not) {
                    (Action::Delete, _) => "DELETE".to_owned(),
                    (Action::All, "") => "UPDATE SET *".to_owned(),
                    (Action::All, _) => "INSERT *".to_owned(),
                    (_, "") => format!("UPDATE SET {}", set.collect::<Vec<_>>().join(", ")),
                    _ => format!("INSERT ({}) VALUES ({})", names.join(", "), values.join(", ")),
                };
                text += &format!(" WHEN {not} MATCHED {condition} THEN {action}");
            }
        }
        text
    }

    fn built(&self) -> Merge {
        let mut merge = Merge::on(self.keys.iter().map(|at| NAMES[*at]));
        for Clause(condition, action) in &self.matched {
            let clause = match action {
                Action::All => WhenMatched::update_all(),
                Action::Set(_) => WhenMatched::update(action.values()),
                Action::Delete => WhenMatched::delete(),
            };
            merge = merge.when_matched(condition.iter().fold(clause, |it, c| it.only_if(c.0)));
        }
        for Clause(condition, action) in &self.not_matched {
            let clause = match action {
                Action::Set(_) => WhenNotMatched::insert(action.values()),
                _ => WhenNotMatched::insert_all(),
            };
            merge = merge.when_not_matched(condition.iter().fold(clause, |it, c| it.only_if(c.0)));
        }
        merge
    }

    async fn run(&self, world: &mut World, lake: &mut Lake) -> lakelatch::Result<Merged> {
        let schema = world.batch(&[]).schema();
        let chunks = self.source.chunks(world.random.random_range(5..60));
        let rows = stream::iter(chunks.map(|rows| Ok(world.batch(rows))).collect::<Vec<_>>());
        if self.rest_of_on.is_none() && world.random.random_bool(0.6) {
            return lake.session.merge(&lake.table, schema, rows, &self.built(), None).await;
        }
        lake.session.add_rows("s", schema, rows).await?;
        match lake.session.sql(&self.sql(), None).await? {
            Outcome::Merged(merged) => Ok(merged),
            other => panic!("{other:?}"),
        }
    }
}

impl Action {
    fn values(&self) -> Vec<(&'static str, &'static str)> {
        let Self::Set(values) = self else { return Vec::new() };
        values.iter().map(|(at, value)| (NAMES[*at], value.0)).collect()
    }
}

/// Returns the sums of all counts, and last the number of refusals.
async fn history(kind: Kind, seed: u64) -> [u64; 6] {
    let (is_partitioned, width) = (seed % 2 == 1, if seed % 5 == 2 { 40_000 } else { 1 });
    let mut world = World { random: StdRng::seed_from_u64(seed), kind, is_partitioned, width };
    let definition = kind.define(COLUMNS).partition_by(is_partitioned.then_some("part"));
    let (mut lake, mut table) = (Lake::of(&definition).await.limited(4 << 20), Vec::new());
    let mut sums = [0; 6];
    for step in 0..5 {
        for _ in 0..world.random.random_range(0..3) {
            let rows = world.rows(15);
            lake.table.append([world.batch(&rows)]).await.unwrap();
            table.extend(rows);
        }
        if world.random.random_bool(0.15) {
            lake.table.compact().await.unwrap();
        }
        let (case, head) = (world.case(), lake.head().await);
        let context = format!("{kind:?}, seed {seed}, step {step}: {}", case.sql());
        let mut has_changed = false;
        match (case.run(&mut world, &mut lake).await, case.expected(&table)) {
            (Ok(merged), Some((rows, expected))) => {
                assert_eq!(counts(&merged), expected, "{context}");
                has_changed = expected[1] + expected[2] + expected[4] > 0;
                assert_eq!(merged.snapshot_id, has_changed.then_some(head.unwrap_or(0) + 1));
                sums.iter_mut().zip(expected).for_each(|(sum, count)| *sum += count);
                table = rows;
            }
            (Err(error), None) if error.to_string().contains("several source rows") => sums[5] += 1,
            (outcome, expected) => panic!("{context}: {outcome:?}, not {expected:?}"),
        }
        assert_eq!(lake.head().await.unwrap_or(0), head.unwrap_or(0) + u64::from(has_changed));
        assert!(lake.rows().await == world.lines(&table), "{context}");
    }
    lake.assert_sound().await;
    sums
}

#[tokio::test(flavor = "multi_thread")]
async fn random_merges_agree_with_nested_loops() {
    let seeds = std::env::var("LAKELATCH_SEEDS").map_or(12, |count| count.parse().unwrap());
    for kind in KINDS {
        let mut sums = [0; 6];
        for seed in 0..seeds {
            sums.iter_mut().zip(history(kind, seed).await).for_each(|(sum, count)| *sum += count);
        }
        let is_reached = |(at, sum): (usize, &u64)| *sum > 0 || (at, kind) == (2, Kind::Evolving);
        assert!(sums.iter().enumerate().all(is_reached), "{kind:?}: {sums:?}");
    }
}
