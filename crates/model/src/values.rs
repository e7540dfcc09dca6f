//! A table of two keys and two columns, for the scenarios in which the order of commits matters.
//!
//! Each entry holds what applying its lineage's edits one by one would give. That is compared with
//! what a reader gets from its files.

use lakelatch_protocol::{BucketIndex, Difference, Growth};

use crate::store::{Content, Store, bits};

const KEYS: usize = 2;

/// All rows of one key: how many there are, and the sum of each column.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct Rows {
    count: u8,
    columns: [u8; 2],
}

pub(crate) type Table = [Rows; KEYS];

/// What a task means.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Edit {
    /// Add a row with this key.
    Insert(usize),
    /// Count up a column of the key's rows, or else insert one, by rewriting their files.
    Rewrite { key: usize, column: usize },
    /// The same, by writing only that column.
    Patch { key: usize, column: usize },
    /// Mark the key's rows as deleted, and if it `updates`, write them again or else insert one.
    Mark { key: usize, updates: bool },
    /// Delete the rows of every key whose first column has this sum, by rewriting their files.
    DeleteWhere(u8),
    /// In a keyed table, set the first column and add to the second.
    Upsert { key: usize, value: u8 },
    /// The same in a table that gives each key a bucket of its own, as it comes.
    Route { key: usize, value: u8 },
    /// In a keyed table, remove the key.
    Delete(usize),
}

/// What a data file holds.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) enum Values {
    #[default]
    None,
    Rows(Table),
    /// New values for one column of the file `owner`.
    Column {
        owner: u32,
        column: usize,
        values: [u8; KEYS],
    },
    /// New rows of a key, whose old ones in the files `owners` are marked as deleted.
    Marking {
        owners: u64,
        key: usize,
        rows: Rows,
    },
    Versions([Option<Version>; KEYS]),
}

/// One version of a key in a keyed table. With no row, it deletes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Version {
    /// Its own sequence number. Without one, it takes the snapshot id of its file.
    sequence: Option<u8>,
    rows: Rows,
}

/// A task as computed from its base.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct Footprint {
    pub(crate) edit: Option<Edit>,
    base: u64,
    /// The files that hold rows which it matched.
    matched: u64,
    /// The files that it replaces.
    pub(crate) replaced: u64,
    /// The bucket that its writer chose.
    bucket: Option<i32>,
}

const GROWTH: Growth = Growth { keys_max: 1, buckets_max: 2 };

const ONE: Rows = Rows { count: 1, columns: [1, 1] };

impl Rows {
    fn plus(self, other: Self) -> Self {
        let columns = [0, 1].map(|column| self.columns[column] + other.columns[column]);
        Self { count: self.count + other.count, columns }
    }

    fn has(self, value: u8) -> bool {
        self.count > 0 && self.columns[0] == value
    }

    /// Merges in a later version.
    fn then(self, later: Self) -> Self {
        let columns = [later.columns[0], self.columns[1] + later.columns[1]];
        if later.count == 0 { later } else { Self { count: 1, columns } }
    }
}

impl Edit {
    fn key(self) -> usize {
        match self {
            Self::DeleteWhere(_) => 0,
            Self::Insert(key) | Self::Delete(key) => key,
            Self::Rewrite { key, .. }
            | Self::Patch { key, .. }
            | Self::Mark { key, .. }
            | Self::Upsert { key, .. }
            | Self::Route { key, .. } => key,
        }
    }

    /// Whether it would change some of these rows, or be changed by them.
    fn matches(self, table: Table) -> bool {
        match self {
            Self::DeleteWhere(value) => table.iter().any(|rows| rows.has(value)),
            _ => table[self.key()].count > 0,
        }
    }

    pub(crate) fn apply(self, mut table: Table) -> Table {
        let rows = &mut table[self.key()];
        match self {
            Self::Rewrite { column, .. } | Self::Patch { column, .. } if rows.count > 0 => {
                rows.columns[column] += rows.count;
            }
            Self::Insert(_) | Self::Rewrite { .. } | Self::Patch { .. } => *rows = rows.plus(ONE),
            Self::Mark { key, updates: true } => {
                return Self::Rewrite { key, column: 0 }.apply(table);
            }
            Self::Upsert { value, .. } | Self::Route { value, .. } => {
                *rows = rows.then(Rows { count: 1, columns: [value, 1] })
            }
            Self::Delete(_) | Self::Mark { .. } => *rows = Rows::default(),
            Self::DeleteWhere(value) => {
                return table.map(|rows| if rows.has(value) { Rows::default() } else { rows });
            }
        }
        table
    }

    /// Computes its file on `base`. A keyed row has a `sequence` only if commit order is off.
    pub(crate) fn compute(
        self,
        base: Content,
        sequence: Option<u8>,
        store: &Store,
    ) -> (Values, Footprint) {
        let owners = bits(base.files).filter(|bit| self.matches(read_file(*bit, base, store)));
        let matched = owners.fold(0, |mask, bit| mask | 1 << bit);
        let footprint = Footprint { base: base.files, matched, ..Footprint::blind(self) };
        let (alone, after) = (self.apply(Table::default()), self.apply(read(matched, base, store)));
        match self {
            Self::Insert(_) => (Values::Rows(alone), Footprint::blind(self)),
            Self::Patch { column, .. } if matched.count_ones() == 1 => {
                let values = after.map(|rows| rows.columns[column]);
                (Values::Column { owner: matched.trailing_zeros(), column, values }, footprint)
            }
            Self::Rewrite { .. } | Self::Patch { .. } | Self::DeleteWhere(_) => {
                (Values::Rows(after), Footprint { replaced: matched, ..footprint })
            }
            Self::Mark { key, .. } => {
                (Values::Marking { owners: matched, key, rows: after[key] }, footprint)
            }
            Self::Route { key, value } => {
                let (values, footprint) =
                    Self::Upsert { key, value }.compute(base, sequence, store);
                let bucket = Some(bucket_index(base).assign(key as i32, GROWTH));
                (values, Footprint { bucket, ..footprint })
            }
            Self::Upsert { key, .. } | Self::Delete(key) => {
                let mut versions = [None; KEYS];
                versions[key] = Some(Version { sequence, rows: alone[key] });
                (Values::Versions(versions), footprint)
            }
        }
    }
}

impl Footprint {
    fn blind(edit: Edit) -> Self {
        Self { edit: Some(edit), ..Self::default() }
    }

    /// Whether it has matched rows, and `head` is not its base.
    pub(crate) fn is_rebased(&self, head: u64) -> bool {
        self.matched != 0 && head != self.base
    }

    /// Puts its file `bit` into the bucket that its key has in `content`, as a driver does. Returns
    /// whether that is another than its writer chose.
    pub(crate) fn reassign(&self, bit: u32, content: &mut Content) -> bool {
        let Some((written, edit)) = self.bucket.zip(self.edit) else { return false };
        let bucket = bucket_index(*content).reassign(edit.key() as i32, written);
        content.keys |= 1 << (bucket as usize * KEYS + edit.key());
        content.second_bucket |= (bucket as u64) << bit;
        bucket != written
    }

    /// The facts that a driver reports about `head`.
    pub(crate) fn differences(&self, head: u64, store: &Store) -> Vec<Difference> {
        let is_matched = |bit: u32| self.matched & 1 << bit != 0;
        let removed = |bit| Difference::Removed { is_matched: is_matched(bit) };
        let added = |bit| match (store.data[&bit].values, self.edit) {
            (Values::Column { owner, column, values }, edit) => Difference::Patched {
                is_matched: is_matched(owner),
                shares_columns: !matches!(edit, Some(Edit::Patch { column: own, .. }) if own != column),
                may_match: column == 0
                    && matches!(edit, Some(Edit::DeleteWhere(value)) if values.contains(&value)),
            },
            (Values::Rows(table), Some(edit)) => {
                Difference::Added { may_match: edit.matches(table) }
            }
            (Values::Marking { key, rows, .. }, edit) => Difference::Added {
                may_match: match edit {
                    Some(Edit::DeleteWhere(value)) => rows.has(value),
                    _ => rows.count > 0 && edit.is_none_or(|it| it.key() == key),
                },
            },
            _ => Difference::Added { may_match: true },
        };
        let marked = |bit| match store.data[&bit].values {
            Values::Marking { owners, .. } if owners & self.replaced != 0 => {
                Some(Difference::Removed { is_matched: true })
            }
            Values::Marking { owners, key, .. } => Some(Difference::Marked {
                is_matched: owners & self.matched != 0
                    && self.edit.is_some_and(|it| it.key() == key),
            }),
            _ => None,
        };
        let new = || bits(head & !self.base);
        bits(self.base & !head)
            .map(removed)
            .chain(new().filter_map(marked))
            .chain(new().map(added))
            .collect()
    }
}

/// One file with the rows of all files of `base`. Each keyed row keeps its snapshot id.
pub(crate) fn compact(base: Content, store: &Store) -> (Values, Footprint) {
    let files = base.files;
    let footprint =
        Footprint { base: files, matched: files, replaced: files, ..Footprint::default() };
    let values = match bits(files).next().map(|bit| store.data[&bit].values) {
        None | Some(Values::None) => Values::None,
        Some(Values::Versions(_)) => Values::Versions(std::array::from_fn(|key| {
            merged(key, base, store).filter(|it| it.rows.count > 0)
        })),
        Some(_) => Values::Rows(read(files, base, store)),
    };
    (values, footprint)
}

/// What a reader finds in an entry.
pub(crate) fn scan(content: Content, store: &Store) -> Table {
    let plain = read(content.files, content, store);
    let buckets = [!content.second_bucket, content.second_bucket]
        .map(|bucket| Content { files: content.files & bucket, ..content });
    std::array::from_fn(|key| {
        let versions = buckets.iter().filter_map(|bucket| merged(key, *bucket, store));
        versions.fold(plain[key], |rows, version| rows.plus(version.rows))
    })
}

/// The keys that an entry records for each bucket. A key is its own hash.
fn bucket_index(content: Content) -> BucketIndex {
    let hashes = |bucket: i32| {
        let is_there = |key: &i32| content.keys >> (bucket * KEYS as i32 + key) & 1 != 0;
        (bucket, (0..KEYS as i32).filter(is_there).collect())
    };
    BucketIndex::new((0..GROWTH.buckets_max).map(hashes).collect())
}

fn read(files: u64, content: Content, store: &Store) -> Table {
    let tables = bits(files).map(|bit| read_file(bit, content, store));
    tables.fold(Table::default(), |sum, table| std::array::from_fn(|key| sum[key].plus(table[key])))
}

/// The live rows of one file, with the newest values of each column.
fn read_file(bit: u32, content: Content, store: &Store) -> Table {
    let mut table = Table::default();
    match store.data[&bit].values {
        Values::Rows(rows) => table = rows,
        Values::Marking { key, rows, .. } => table[key] = rows,
        _ => return table,
    }
    for (file, _) in content.numbered() {
        match store.data[&file].values {
            Values::Column { owner, column, values } if owner == bit => {
                table.iter_mut().zip(values).for_each(|(rows, value)| rows.columns[column] = value);
            }
            Values::Marking { owners, key, .. } if owners & 1 << bit != 0 => {
                table[key] = Rows::default()
            }
            _ => {}
        }
    }
    table
}

/// The versions of a key, merged by sequence number and then by file.
fn merged(key: usize, content: Content, store: &Store) -> Option<Version> {
    let versions = content.numbered().filter_map(|(bit, id)| match store.data[&bit].values {
        Values::Versions(versions) => {
            versions[key].map(|it| (it.sequence.unwrap_or(id), bit, it.rows))
        }
        _ => None,
    });
    let mut versions: Vec<_> = versions.collect();
    versions.sort_by_key(|(sequence, bit, _)| (*sequence, *bit));
    let rows = versions.iter().fold(Rows::default(), |rows, version| rows.then(version.2));
    versions.last().map(|last| Version { sequence: Some(last.0), rows })
}

pub(crate) fn pack(table: Table) -> u64 {
    let bytes = table.into_iter().flat_map(|rows| [rows.count, rows.columns[0], rows.columns[1]]);
    bytes.rev().fold(0, |word, byte| word << 8 | u64::from(byte))
}

pub(crate) fn unpack(word: u64) -> Table {
    let bytes = word.to_le_bytes();
    std::array::from_fn(|key| Rows {
        count: bytes[key * 3],
        columns: [1, 2].map(|at| bytes[key * 3 + at]),
    })
}
