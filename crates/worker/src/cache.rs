//! One least-recently-used cache for all that a worker derives from files.
//!
//! Data files never change, so an entry is never stale; it can only become useless.

use std::any::Any;
use std::collections::BTreeMap;
use std::sync::{Arc, Weak};
use std::time::Duration;

use grebe_base::Result;
use grebe_hudi::InstantTime;
use parking_lot::Mutex;
use tokio::time::Instant;
use uuid::Uuid;

use crate::index::BaseIndex;
use crate::memory::Memory;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Item {
    Footer,
    BaseIndex,
    KeyFile,
    KeyFileFilter,
    GroupMap,
    /// The merge of the logs that start with this one, on the base file of the given instant.
    MergedSlice {
        base: Option<InstantTime>,
    },
    Tombstones {
        is_hashed: bool,
    },
    TombstoneGroup(u32),
    RunIndex,
    LayerKeys,
    BlockEncoder,
    Column {
        row_group: u32,
        root: u32,
    },
    LogColumns {
        offset: u64,
    },
    LogBlock {
        offset: u64,
    },
}

/// A base file's columns are the quickest to get back, and go first. Then log rows, which a scan
/// passes over once, give way to the indexes until they have one part in this many of the cache.
const ROWS_SHARE: usize = 8;

/// A new column takes the place only of what has been idle this long. So a scan of more than fits
/// finds its first part in memory the next time, instead of having pushed all of it out.
const STALE_COLUMN: Duration = Duration::from_secs(10);
const STALE_ENTRY: Duration = Duration::from_secs(300);

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Key {
    table: Uuid,
    path: Arc<str>,
    item: Item,
}

impl Key {
    pub fn new(table: Uuid, path: impl Into<Arc<str>>, item: Item) -> Self {
        let path = path.into();
        Self { table, path, item }
    }
}

#[derive(Debug)]
struct Entry {
    value: Arc<dyn Any + Send + Sync>,
    bytes: usize,
    last_use: u64,
    used_at: Instant,
}

#[derive(Debug, Default)]
struct Shelf {
    by_last_use: BTreeMap<u64, Key>,
    bytes: usize,
}

#[derive(Debug, Default)]
struct Entries {
    by_key: BTreeMap<Key, Entry>,
    columns: Shelf,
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
        self.columns.bytes + self.rows.bytes + self.others.bytes
    }

    fn shelf_of(&mut self, key: &Key) -> &mut Shelf {
        match key.item {
            Item::Column { .. } => &mut self.columns,
            Item::LogColumns { .. } | Item::LogBlock { .. } | Item::TombstoneGroup(_) => {
                &mut self.rows
            }
            _ => &mut self.others,
        }
    }

    /// Passes over the entries that are in use, which would stay in memory and not be counted.
    fn next_to_evict(&self, limit: usize) -> Option<Key> {
        let mut shelves = [&self.columns, &self.rows, &self.others];
        if self.rows.bytes <= limit / ROWS_SHARE {
            shelves.swap(1, 2);
        }
        let is_idle = |key: &&Key| {
            (self.by_key.get(*key)).is_some_and(|it| Arc::strong_count(&it.value) == 1)
        };
        let mut by_age = shelves.into_iter().flat_map(|it| it.by_last_use.values());
        by_age.find(is_idle).cloned()
    }

    /// The oldest entry that has been idle for long enough to give way to a column.
    fn stale(&self, only_columns: bool) -> Option<Key> {
        let shelves = [
            (&self.columns, STALE_COLUMN),
            (&self.rows, STALE_ENTRY),
            (&self.others, STALE_ENTRY),
        ];
        let mut shelves = shelves.into_iter().take(if only_columns { 1 } else { 3 });
        shelves.find_map(|(shelf, age)| {
            let oldest = shelf.by_last_use.values().next()?;
            (self.by_key.get(oldest)?.used_at.elapsed() >= age).then(|| oldest.clone())
        })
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
        entry.used_at = Instant::now();
        let before = std::mem::replace(&mut entry.last_use, now);
        let by_last_use = &mut entries.shelf_of(key).by_last_use;
        by_last_use.remove(&before);
        by_last_use.insert(now, key.clone());
        value.downcast().ok()
    }

    /// That is no use of it.
    pub fn has(&self, key: &Key) -> bool {
        self.entries.lock().by_key.contains_key(key)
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
        self.remove_from(first, |key| *key <= last);
    }

    pub fn forget_table(&self, table: Uuid) {
        self.remove_from(Key::new(table, "", Item::Footer), |key| key.table == table);
    }

    fn remove_from(&self, first: Key, goes_on: impl Fn(&Key) -> bool) {
        let mut entries = self.entries.lock();
        let later = entries.by_key.range(first..).map(|(key, _)| key);
        let keys: Vec<_> = later.take_while(|key| goes_on(key)).cloned().collect();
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

    /// Whether that many more bytes of columns may be cached.
    pub(crate) fn make_room_for_columns(&self, bytes: usize) -> bool {
        // A small node needs its memory for the gaps that columns leave in the allocator.
        let share = (self.limit().saturating_sub(128 << 20) / 2).max(self.limit() / 8);
        let (room, mut entries) = (self.cache_room(), self.cache.entries.lock());
        loop {
            let exceeds_share = entries.columns.bytes + bytes > share;
            if !exceeds_share && entries.bytes() + bytes <= room {
                return true;
            }
            let Some(stale) = entries.stale(exceeds_share).filter(|_| bytes <= share) else {
                return false;
            };
            entries.remove(&stale);
            entries.evictions += 1;
        }
    }

    /// Whether the indexes would take at most so many `quarters` of the cache with `bytes` more.
    pub(crate) fn has_room_for_index(&self, bytes: usize, quarters: usize) -> bool {
        let room = self.cache_room() / 4 * quarters;
        self.cache.entries.lock().others.bytes + bytes <= room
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
            used_at: Instant::now(),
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
