//! One least-recently-used cache for all that a worker derives from files.
//!
//! Data files never change, so an entry is never stale; it can only become useless.

use std::any::Any;
use std::collections::BTreeMap;
use std::sync::{Arc, Weak};

use grebe_base::Result;
use grebe_hudi::InstantTime;
use parking_lot::Mutex;
use uuid::Uuid;

use crate::index::BaseIndex;
use crate::memory::Memory;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Item {
    Footer,
    BaseIndex,
    /// The merge of the logs that start with this one, on the base file of the given instant.
    MergedSlice {
        base: Option<InstantTime>,
    },
    Tombstones,
    BlockEncoder,
    LogColumns {
        offset: u64,
    },
    LogBlock {
        offset: u64,
    },
}

impl Item {
    /// A scan passes over these once, and would push out the indexes that every write needs.
    fn holds_rows(self) -> bool {
        matches!(self, Self::LogColumns { .. } | Self::LogBlock { .. })
    }
}

/// Rows give way to the other items until they have one part in this many of the cache.
const ROWS_SHARE: usize = 8;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Key {
    table: Uuid,
    path: Arc<str>,
    item: Item,
}

impl Key {
    pub fn new(table: Uuid, path: &str, item: Item) -> Self {
        let path = path.into();
        Self { table, path, item }
    }
}

#[derive(Debug)]
struct Entry {
    value: Arc<dyn Any + Send + Sync>,
    bytes: usize,
    last_use: u64,
}

#[derive(Debug, Default)]
struct Shelf {
    by_last_use: BTreeMap<u64, Key>,
    bytes: usize,
}

#[derive(Debug, Default)]
struct Entries {
    by_key: BTreeMap<Key, Entry>,
    rows: Shelf,
    others: Shelf,
    uses: u64,
    hits: u64,
    misses: u64,
    evictions: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct CacheStats {
    pub bytes: usize,
    /// Of the base files whose key index is in the cache.
    pub index_keys: usize,
    pub index_bytes: usize,
    pub hits: u64,
    /// Each is one load from files.
    pub misses: u64,
    /// Entries that had to make room, not those of files that are no longer current.
    pub evictions: u64,
}

impl Entries {
    fn bytes(&self) -> usize {
        self.rows.bytes + self.others.bytes
    }

    fn shelf_of(&mut self, key: &Key) -> &mut Shelf {
        match key.item.holds_rows() {
            true => &mut self.rows,
            false => &mut self.others,
        }
    }

    /// Passes over the entries that are in use, which would stay in memory and not be counted.
    fn next_to_evict(&self, limit: usize) -> Option<Key> {
        let mut shelves = [&self.rows, &self.others];
        if self.rows.bytes <= limit / ROWS_SHARE {
            shelves.reverse();
        }
        let is_idle = |key: &&Key| {
            (self.by_key.get(*key)).is_some_and(|it| Arc::strong_count(&it.value) == 1)
        };
        let mut by_age = shelves.into_iter().flat_map(|it| it.by_last_use.values());
        by_age.find(is_idle).cloned()
    }

    fn remove(&mut self, key: &Key) {
        if let Some(entry) = self.by_key.remove(key) {
            let shelf = self.shelf_of(key);
            shelf.by_last_use.remove(&entry.last_use);
            shelf.bytes -= entry.bytes;
        }
    }
}

#[derive(Debug, Default)]
pub(crate) struct Cache {
    entries: Mutex<Entries>,
    loading: Mutex<BTreeMap<Key, Weak<tokio::sync::Mutex<()>>>>,
}

impl Cache {
    pub fn get<T: Send + Sync + 'static>(&self, key: &Key) -> Option<Arc<T>> {
        let entries = &mut *self.entries.lock();
        let entry = entries.by_key.get_mut(key)?;
        entries.hits += 1;
        entries.uses += 1;
        let (now, value) = (entries.uses, Arc::clone(&entry.value));
        let before = std::mem::replace(&mut entry.last_use, now);
        let by_last_use = &mut entries.shelf_of(key).by_last_use;
        by_last_use.remove(&before);
        by_last_use.insert(now, key.clone());
        value.downcast().ok()
    }

    pub fn count_miss(&self) {
        self.entries.lock().misses += 1;
    }

    pub fn shrink_to(&self, bytes: usize) {
        let mut entries = self.entries.lock();
        while entries.bytes() > bytes {
            let Some(oldest) = entries.next_to_evict(bytes) else {
                break;
            };
            entries.remove(&oldest);
            entries.evictions += 1;
        }
    }

    pub fn forget_file(&self, table: Uuid, path: &str) {
        let first = Key::new(table, path, Item::Footer);
        let last = Key::new(table, path, Item::LogBlock { offset: u64::MAX });
        let mut entries = self.entries.lock();
        let of_file = entries.by_key.range(first..=last);
        let keys: Vec<_> = of_file.map(|(key, _)| key.clone()).collect();
        keys.iter().for_each(|key| entries.remove(key));
    }

    fn turn_to_load(&self, key: &Key) -> Arc<tokio::sync::Mutex<()>> {
        let mut loading = self.loading.lock();
        loading.retain(|_, turn| turn.strong_count() > 0);
        let turn = loading.get(key).and_then(Weak::upgrade).unwrap_or_default();
        loading.insert(key.clone(), Arc::downgrade(&turn));
        turn
    }
}

impl Memory {
    pub fn cache_stats(&self) -> CacheStats {
        let entries = self.cache.entries.lock();
        let values = entries.by_key.values();
        let indexes = values.filter_map(|entry| entry.value.downcast_ref::<BaseIndex>());
        CacheStats {
            bytes: entries.bytes(),
            index_keys: indexes.clone().map(|it| it.entries.len()).sum(),
            index_bytes: indexes.map(BaseIndex::memory_bytes).sum(),
            hits: entries.hits,
            misses: entries.misses,
            evictions: entries.evictions,
        }
    }

    /// Adds an entry, or gives one its new size.
    pub(crate) fn remember<T: Send + Sync + 'static>(&self, key: Key, value: Arc<T>, bytes: usize) {
        let mut entries = self.cache.entries.lock();
        entries.remove(&key);
        entries.uses += 1;
        let last_use = entries.uses;
        let shelf = entries.shelf_of(&key);
        shelf.bytes += bytes;
        shelf.by_last_use.insert(last_use, key.clone());
        let entry = Entry {
            value,
            bytes,
            last_use,
        };
        entries.by_key.insert(key, entry);
        drop(entries);
        self.trim_cache();
    }

    /// The cached value, or the one that `load` gives with its size. Callers that ask for one
    /// key at the same time share one load.
    pub(crate) async fn cached<T: Send + Sync + 'static>(
        &self,
        key: Key,
        load: impl Future<Output = Result<(T, usize)>>,
    ) -> Result<Arc<T>> {
        if let Some(value) = self.cache.get(&key) {
            return Ok(value);
        }
        let turn = self.cache.turn_to_load(&key);
        let _loading = turn.lock().await;
        if let Some(value) = self.cache.get(&key) {
            return Ok(value);
        }
        self.cache.count_miss();
        let (value, bytes) = load.await?;
        let value = Arc::new(value);
        self.remember(key, Arc::clone(&value), bytes);
        Ok(value)
    }
}
