//! Whether somebody else has changed a key that a transaction changes.
//!
//! A row's commit time survives compaction and clustering, and changes with any write to it. So a
//! key is unchanged if both snapshots give it the same commit time, or neither has it.

use std::sync::Arc;

use arrow::array::{Array, StringArray, StringBuilder};
use futures::TryStreamExt;
use grebe_base::Result;
use grebe_tasks::{COMMIT_TIME_COLUMN, ConflictSearch, KEY_COLUMN};
use hashbrown::HashMap;
use xxhash_rust::xxh3::xxh3_64;

use crate::batches::text_column;
use crate::index::KeyId;
use crate::scan::ScanRequest;
use crate::stage::StagedRows;
use crate::worker::Worker;

const KEY_BYTES_AT_ONCE: usize = 16 << 20;

impl Worker {
    pub(crate) async fn find_conflict(
        self: &Arc<Self>,
        search: ConflictSearch,
    ) -> Result<Option<String>> {
        let bytes = search.staged.iter().map(|run| run.bytes).sum();
        let _working_space = self.memory.admit(bytes).await;
        let mut staged = self.read_runs(search.staged.clone());
        let (mut keys, mut count) = (StringBuilder::new(), 0);
        while let Some(batch) = staged.try_next().await? {
            keys.extend(StagedRows::of(&batch)?.keys.iter().flatten().map(Some));
            count += batch.num_rows() as u64;
            if count >= self.memory.fold_rows() || keys.values_slice().len() >= KEY_BYTES_AT_ONCE {
                if let Some(key) = self.changed_key(&search, keys.finish()).await? {
                    return Ok(Some(key));
                }
                count = 0;
            }
        }
        self.changed_key(&search, keys.finish()).await
    }

    async fn changed_key(
        self: &Arc<Self>,
        search: &ConflictSearch,
        keys: StringArray,
    ) -> Result<Option<String>> {
        if keys.is_empty() {
            return Ok(None);
        }
        let keys = Arc::new(keys);
        let id = |key| self.key_hasher.id(key);
        // Sums, since another writer may have left several rows with one key.
        let mut differences: HashMap<KeyId, u64> =
            keys.iter().flatten().map(|key| (id(key), 0)).collect();
        for (slices, sign) in [(&search.before, 1), (&search.after, u64::MAX)] {
            let mut rows = self.scan(ScanRequest {
                keys: Some(Arc::clone(&keys)),
                ..ScanRequest::whole(&search.table, slices, vec![KEY_COLUMN, COMMIT_TIME_COLUMN])
            });
            while let Some(rows) = rows.try_next().await? {
                for (key, time) in text_column(&rows, 0)?.iter().zip(text_column(&rows, 1)?) {
                    let key = self.key_hasher.id(key.unwrap_or_default());
                    if let Some(sum) = differences.get_mut(&key) {
                        let version = xxh3_64(time.unwrap_or_default().as_bytes());
                        *sum = sum.wrapping_add(version.wrapping_mul(sign));
                    }
                }
            }
        }
        for file in &search.tombstones {
            let mark = |key| differences.get_mut(&key).into_iter().for_each(|it| *it = 1);
            self.each_deleted_key(&search.table, file, mark).await?;
        }
        let changed = keys.iter().flatten().find(|key| differences[&id(key)] != 0);
        Ok(changed.map(str::to_owned))
    }
}
