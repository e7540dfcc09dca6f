//! Remembering what was read.

use std::num::NonZeroUsize;
use std::sync::Mutex;

use lakelatch_core::sync::lock;
use lru::LruCache;

/// The most recently used of some immutable values.
#[derive(Debug)]
pub struct Cache<K: std::hash::Hash + Eq, V>(Mutex<LruCache<K, V>>);

impl<K: std::hash::Hash + Eq, V: Clone> Cache<K, V> {
    /// One that keeps up to `count` values.
    pub fn new(count: usize) -> Self {
        Self(Mutex::new(LruCache::new(NonZeroUsize::new(count).unwrap_or(NonZeroUsize::MIN))))
    }

    /// The value of `key`, if it is still kept.
    pub fn get(&self, key: &K) -> Option<V> {
        lock(&self.0).get(key).cloned()
    }

    /// Keeps a value, and drops the least recently used if there are too many.
    pub fn put(&self, key: K, value: V) {
        lock(&self.0).put(key, value);
    }
}
