//! The memory budget of a node.
//!
//! Three quarters of it are a pool for caches, staged rows and queries; caches give way to the
//! other two. The last quarter is working space for the large tasks that run at one time.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use tokio::sync::{Semaphore, SemaphorePermit};

use crate::base::DecodingQueue;
use crate::cache::Cache;
use crate::read_ahead::ReadAhead;

/// What one large task may hold: changed rows, row groups being encoded, or keys being folded.
const TASK_BYTES: usize = 64 << 20;

/// Tasks with less input than this never queue behind large ones. It grows with the budget.
const SMALL_TASK_BYTES: u64 = 256 << 10;

#[derive(Debug)]
pub struct Memory {
    limit: usize,
    taken: AtomicUsize,
    staged: AtomicUsize,
    most_tasks: usize,
    task_slots: Semaphore,
    pub(crate) cache: Cache,
    pub(crate) read_ahead: ReadAhead,
    pub(crate) decoding: DecodingQueue,
}

impl Memory {
    pub fn new(limit: usize, cores: usize) -> Arc<Self> {
        let most_tasks = (limit / 4 / TASK_BYTES).clamp(1, 2 * cores.max(1));
        Arc::new(Self {
            limit,
            taken: AtomicUsize::new(0),
            staged: AtomicUsize::new(0),
            most_tasks,
            task_slots: Semaphore::new(most_tasks),
            cache: Cache::default(),
            decoding: DecodingQueue::default(),
            read_ahead: ReadAhead::new(limit / 16),
        })
    }

    pub fn limit(&self) -> usize {
        self.limit
    }

    /// What queries and staged rows hold of the pool.
    pub fn taken(&self) -> usize {
        self.taken.load(Relaxed)
    }

    fn pool(&self) -> usize {
        self.limit / 4 * 3
    }

    pub fn try_take(&self, bytes: usize) -> bool {
        let within = |taken: usize| taken.checked_add(bytes).filter(|sum| *sum <= self.pool());
        let granted = self.taken.fetch_update(Relaxed, Relaxed, within).is_ok();
        self.trim_cache();
        granted
    }

    /// Accounts for memory that is already in use, even past the limit.
    pub fn take(&self, bytes: usize) {
        self.taken.fetch_add(bytes, Relaxed);
        self.trim_cache();
    }

    pub fn give_back(&self, bytes: usize) {
        self.taken.fetch_sub(bytes, Relaxed);
    }

    /// What the cache may hold at present.
    pub(crate) fn cache_room(&self) -> usize {
        let free = self.pool().saturating_sub(self.taken.load(Relaxed));
        // The allocator rounds sizes up, and leaves gaps where entries were. It also keeps about
        // as much as a large task holds, in what that task has freed on many threads.
        let tasks = self.most_tasks - self.task_slots.available_permits();
        (free - free / 8).saturating_sub(tasks * TASK_BYTES.min(self.limit / 4))
    }

    pub(crate) fn trim_cache(&self) {
        self.cache.shrink_to(self.cache_room());
    }

    /// Room for staged rows, or `None` if they must go to disk.
    pub(crate) fn hold_staged(self: &Arc<Self>, bytes: usize) -> Option<StagedBytes> {
        let share = self.limit / 3;
        let within = |staged: usize| staged.checked_add(bytes).filter(|sum| *sum <= share);
        self.staged.fetch_update(Relaxed, Relaxed, within).ok()?;
        if !self.try_take(bytes) {
            self.staged.fetch_sub(bytes, Relaxed);
            return None;
        }
        let memory = Arc::clone(self);
        Some(StagedBytes { memory, bytes })
    }

    /// Waits for working space for a task that reads about `input_bytes`.
    pub(crate) async fn admit(&self, input_bytes: u64) -> Option<SemaphorePermit<'_>> {
        if input_bytes < SMALL_TASK_BYTES.max(self.limit as u64 >> 11) {
            return None;
        }
        let slot = self.task_slots.acquire().await.ok();
        self.trim_cache();
        slot
    }

    /// What one task may use to tell keys apart.
    pub(crate) fn fold_bytes(&self) -> u64 {
        (self.limit / 4).min(TASK_BYTES).max(self.limit / 16) as u64
    }

    /// How many keys one task may fold at a time.
    pub(crate) fn fold_rows(&self) -> u64 {
        const BYTES_PER_KEY: u64 = 160;
        self.fold_bytes() / BYTES_PER_KEY
    }

    /// The most that a sort holds before it spills.
    pub(crate) fn sort_bytes(&self) -> usize {
        (self.limit / 8).min(TASK_BYTES)
    }

    /// The most rows in a file group, so that its index and merged state fit in the cache.
    pub fn group_rows(&self) -> u64 {
        (self.limit as u64 / 400).min(4_000_000)
    }
}

#[derive(Debug)]
pub(crate) struct StagedBytes {
    memory: Arc<Memory>,
    bytes: usize,
}

impl Drop for StagedBytes {
    fn drop(&mut self) {
        self.memory.staged.fetch_sub(self.bytes, Relaxed);
        self.memory.give_back(self.bytes);
    }
}

/// A share of the pool, given back on drop.
pub(crate) struct Reservation {
    memory: Arc<Memory>,
    bytes: usize,
}

impl Reservation {
    pub fn new(memory: &Arc<Memory>) -> Self {
        let memory = Arc::clone(memory);
        Self { memory, bytes: 0 }
    }

    pub fn bytes(&self) -> usize {
        self.bytes
    }

    /// Accounts for `bytes` that are in use, and says whether the pool had room for them.
    pub fn grow(&mut self, bytes: usize) -> bool {
        let had_room = self.memory.try_take(bytes);
        if !had_room {
            self.memory.take(bytes);
        }
        self.bytes += bytes;
        had_room
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        self.memory.give_back(self.bytes);
    }
}

#[cfg(test)]
mod tests {
    use uuid::Uuid;

    use super::*;
    use crate::cache::{Item, Key};

    #[test]
    fn a_query_pushes_out_the_least_recently_used_cache_entries() {
        let memory = Memory::new(4000, 1);
        let key = |path: &str| Key::new(Uuid::nil(), path, Item::Footer);
        for path in ["a", "b", "c"] {
            memory.remember(key(path), Arc::new(path.to_owned()), 875);
        }
        assert!(memory.cache.get::<String>(&key("a")).is_some());

        assert!(memory.try_take(1000));
        let kept = ["a", "b", "c"].map(|path| memory.cache.get::<String>(&key(path)).is_some());
        assert_eq!(kept, [true, false, true]);
        let stats = memory.cache_stats();
        assert_eq!((stats.bytes, stats.hits, stats.evictions), (1750, 3, 1));
        assert!(!memory.try_take(2001));
    }

    #[test]
    fn an_entry_stays_counted_while_it_is_in_use() {
        let memory = Memory::new(4000, 1);
        let entry = Arc::new(());
        memory.remember(
            Key::new(Uuid::nil(), "a", Item::Footer),
            entry.clone(),
            2000,
        );
        assert!(memory.try_take(2000));
        assert_eq!(memory.cache_stats().bytes, 2000);
        drop(entry);
        memory.trim_cache();
        assert_eq!(memory.cache_stats().bytes, 0);
    }

    #[test]
    fn staged_rows_get_a_third_and_give_it_back() {
        let memory = Memory::new(3000, 1);
        let held = memory.hold_staged(1000).unwrap();
        assert!(memory.hold_staged(1).is_none());
        drop(held);
        assert!(memory.hold_staged(1000).is_some());
    }
}
