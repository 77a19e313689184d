use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use grebe_base::{Error, Result};
use grebe_hudi::{BlockContent, DataFile, block_len, decode_block, file_path};
use grebe_storage::Store;

use crate::cache::{Item, Key};
use crate::table::TableInfo;
use crate::worker::Worker;

/// Most blocks come whole with the read that finds their length.
const FIRST_READ_BYTES: u64 = 256 << 10;

pub(crate) struct LogBlock {
    pub content: BlockContent,
    pub stored_bytes: u64,
}

impl LogBlock {
    pub fn cache_key(table: &TableInfo, path: &str, offset: u64) -> Key {
        Key::new(table.id, path, Item::LogBlock { offset })
    }

    pub fn memory_bytes(&self) -> usize {
        match &self.content {
            BlockContent::Rows(rows) => rows.get_array_memory_size(),
            BlockContent::Deletes(keys) => arrow::array::Array::get_array_memory_size(keys),
        }
    }
}

impl Worker {
    /// The block that starts at `offset` of a committed log.
    pub(crate) async fn log_block(
        &self,
        table: &TableInfo,
        partition: &str,
        log: &DataFile,
        offset: u64,
    ) -> Result<Arc<LogBlock>> {
        let path = file_path(partition, &log.name);
        let damaged = |cause| table.damaged(&path, format!("block at byte {offset}: {cause}"));
        let load = async {
            let store = self.store(table)?;
            let first_end = log.size.min(offset + FIRST_READ_BYTES);
            let mut bytes = read_committed(&*store, &path, offset..first_end).await?;
            let stored_bytes = block_len(&bytes).map_err(damaged)?;
            if stored_bytes == 0 || stored_bytes > log.size - offset {
                return Err(damaged(Error::data_loss(
                    "it runs past the end of the file",
                )));
            }
            if stored_bytes > bytes.len() as u64 {
                bytes = read_committed(&*store, &path, offset..offset + stored_bytes).await?;
            }
            bytes.truncate(stored_bytes as usize);
            let content = self.env.blocking(move || decode_block(&bytes)).await;
            let block = LogBlock {
                content: content.map_err(damaged)?,
                stored_bytes,
            };
            let size = block.memory_bytes();
            Ok((block, size))
        };
        let key = LogBlock::cache_key(table, &path, offset);
        self.memory.cached(key, load).await
    }
}

async fn read_committed(store: &dyn Store, path: &str, range: Range<u64>) -> Result<Bytes> {
    let read = store.get_ranges(path, std::slice::from_ref(&range)).await;
    Ok((read.map_err(Error::missing_is_data_loss)?.pop()).unwrap_or_default())
}
