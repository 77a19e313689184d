//! Clearing the caches of a table whose history was purged.

use std::time::{Duration, SystemTime};

use grebe_base::Result;
use grebe_tasks::CacheErasure;

use crate::worker::Worker;

/// The time is the leader's, and that of a cached file is this machine's.
const CLOCK_DIFFERENCE: Duration = Duration::from_secs(60 * 60);

impl Worker {
    pub(super) async fn erase_caches(&self, CacheErasure(tables): CacheErasure) -> Result<()> {
        for (table, unix_millis) in tables {
            if self.erased.lock().get(&table) == Some(&unix_millis) {
                continue;
            }
            self.memory.cache.forget_table(table);
            if let Some(cache) = self.stores.cache() {
                let time =
                    SystemTime::UNIX_EPOCH + Duration::from_millis(unix_millis.max(0) as u64);
                cache
                    .erase(table.as_u128(), time + CLOCK_DIFFERENCE)
                    .await?;
            }
            self.erased.lock().insert(table, unix_millis);
        }
        Ok(())
    }
}
