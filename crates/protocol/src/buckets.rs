//! Which bucket a key belongs in, where buckets are added as a partition grows. Spec: "Buckets".
//!
//! The table records the hash of each key with its bucket. A writer chooses by the record that it
//! finds, which may be out of date by its commit. So each try settles every key again, by the record
//! of the snapshot that it is built on.

use std::collections::BTreeMap;
use std::sync::Arc;

/// The sorted hashes of the keys of one partition, by their bucket.
pub type KeyHashes = BTreeMap<i32, Arc<[i32]>>;

/// When a partition gets another bucket.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Growth {
    /// How many keys fill a bucket.
    pub keys_max: u64,
    /// How many buckets there may be. Once all are full, they share the new keys.
    pub buckets_max: i32,
}

/// The buckets of one partition's keys: those of a snapshot, and those that are chosen since.
#[derive(Clone, Debug, Default)]
pub struct BucketIndex {
    stored: KeyHashes,
    /// By hash.
    added: BTreeMap<i32, i32>,
    /// The lowest bucket that may have room, and how many keys were assigned to it.
    open: (i32, u64),
}

impl BucketIndex {
    /// The index as of a snapshot.
    pub fn new(stored: KeyHashes) -> Self {
        Self { stored, ..Self::default() }
    }

    fn find(&self, hash: i32) -> Option<i32> {
        let stored = self.stored.iter().find(|(_, hashes)| hashes.binary_search(&hash).is_ok());
        stored.map(|(bucket, _)| *bucket).or_else(|| self.added.get(&hash).copied())
    }

    /// For a writer: the bucket that a key has, or else the lowest with room.
    pub fn assign(&mut self, hash: i32, growth: Growth) -> i32 {
        if let Some(bucket) = self.find(hash) {
            return bucket;
        }
        while self.open.0 < growth.buckets_max {
            let (bucket, assigned) = self.open;
            let stored = self.stored.get(&bucket).map_or(0, |hashes| hashes.len() as u64);
            if stored + assigned < growth.keys_max {
                self.open.1 += 1;
                self.added.insert(hash, bucket);
                return bucket;
            }
            self.open = (bucket + 1, 0);
        }
        hash.rem_euclid(growth.buckets_max)
    }

    /// For a commit: the bucket that a key has, or else the one that it was `written` to. Its rows
    /// must move if the two differ.
    pub fn reassign(&mut self, hash: i32, written: i32) -> i32 {
        let known = self.find(hash).filter(|_| !mutant!(TrustWrittenBucket));
        known.unwrap_or_else(|| *self.added.entry(hash).or_insert(written))
    }

    /// The hashes that the snapshot lacks, by their bucket.
    pub fn added(&self) -> KeyHashes {
        let mut added = BTreeMap::<_, Vec<_>>::new();
        for (hash, bucket) in &self.added {
            added.entry(*bucket).or_default().push(*hash);
        }
        added.into_iter().map(|(bucket, hashes)| (bucket, hashes.into())).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn index() -> BucketIndex {
        BucketIndex::new([(0, [1, 2].into()), (1, [3].into())].into())
    }

    #[test]
    fn new_keys_fill_the_lowest_bucket_with_room_and_then_spread() {
        let (mut index, growth) = (index(), Growth { keys_max: 2, buckets_max: 3 });
        let buckets = [2, 3, 10, 11, 10, 12, 13, -1].map(|hash| index.assign(hash, growth));
        assert_eq!(buckets, [0, 1, 1, 2, 1, 2, 1, 2]);
    }

    #[test]
    fn the_first_to_commit_a_key_chooses_its_bucket() {
        let mut index = index();
        let written = [(3, 0), (9, 5), (9, 0), (8, 5)];
        assert_eq!(written.map(|(hash, bucket)| index.reassign(hash, bucket)), [1, 5, 5, 5]);
        assert_eq!(index.added(), [(5, [8, 9].into())].into());
    }
}
