use std::collections::BTreeMap;
use std::sync::{Arc, Weak};

use parking_lot::Mutex;
use tokio::sync::{OwnedRwLockReadGuard, OwnedRwLockWriteGuard, RwLock};

/// A lock for each key, so that work on different keys waits for no common turn.
pub(crate) struct Turns<K>(Mutex<BTreeMap<K, Weak<RwLock<()>>>>);

impl<K> Default for Turns<K> {
    fn default() -> Self {
        Self(Mutex::default())
    }
}

impl<K: Ord> Turns<K> {
    pub async fn exclusive(&self, key: K) -> OwnedRwLockWriteGuard<()> {
        self.lock_of(key).write_owned().await
    }

    pub async fn shared(&self, key: K) -> OwnedRwLockReadGuard<()> {
        self.lock_of(key).read_owned().await
    }

    fn lock_of(&self, key: K) -> Arc<RwLock<()>> {
        let mut locks = self.0.lock();
        locks.retain(|_, lock| lock.strong_count() > 0);
        let lock = locks.get(&key).and_then(Weak::upgrade).unwrap_or_default();
        locks.insert(key, Arc::downgrade(&lock));
        lock
    }
}
