use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use grebe_base::{Error, ErrorKind, Result};
use grebe_hudi::{
    BlockContent, DataFile, DataFileName, DecodedBlock, LogDirectory, block_len, decode_block,
    file_path,
};
use grebe_storage::Store;
use grebe_tasks::TableInfo;

use crate::cache::{Item, Key};
use crate::worker::Worker;

/// Most blocks come whole with the read that finds their length.
const FIRST_READ_BYTES: u64 = 256 << 10;

pub(crate) struct LogBlock {
    pub decoded: DecodedBlock,
    pub stored_bytes: u64,
}

impl LogBlock {
    pub fn cache_key(table: &TableInfo, path: &str, offset: u64) -> Key {
        Key::new(table.id, path, Item::LogBlock { offset })
    }

    pub fn memory_bytes(&self) -> usize {
        let values = self.decoded.delete_values.as_ref();
        let content = match &self.decoded.content {
            BlockContent::Rows(rows) => rows.get_array_memory_size(),
            BlockContent::Deletes(keys) => arrow::array::Array::get_array_memory_size(keys),
        };
        content + values.map_or(0, |it| it.memory_bytes())
    }
}

impl Worker {
    /// Where the first block of `log` starts that is not before `offset`. In version 6 a file also
    /// holds the blocks of other instants, and what failed ones left.
    pub(crate) async fn next_block(
        &self,
        table: &TableInfo,
        partition: &str,
        log: &DataFile,
        offset: u64,
    ) -> Result<u64> {
        let dialect = &table.config.dialect;
        let is_appended =
            || DataFileName::parse(&log.name).is_some_and(|it| it.instant != log.instant);
        if !(dialect.attached && (dialect.version == 6 || is_appended())) {
            return Ok(offset);
        }
        let path = file_path(partition, &log.name);
        let load = async {
            let directory =
                LogDirectory::read(&*self.store_of(table, &path)?, &path, log.size).await?;
            let bytes = directory.memory_bytes();
            Ok((directory, bytes))
        };
        let key = Key::new(table.id, &format!("{path}/{}", log.size), Item::Footer);
        let directory = self.memory.cached(key, load).await?;
        let next = directory.next_block(log.instant, offset);
        next.ok_or_else(|| table.damaged(&path, format!("a block of {} is gone", log.instant)))
    }

    /// The block that starts at `offset` of a committed log.
    pub(crate) async fn log_block(
        &self,
        table: &TableInfo,
        partition: &str,
        log: &DataFile,
        offset: u64,
    ) -> Result<Arc<LogBlock>> {
        let path = file_path(partition, &log.name);
        let load = async {
            let block = self.read_log_block(table, &path, log.size, offset).await?;
            let size = block.memory_bytes();
            Ok((block, size))
        };
        let key = LogBlock::cache_key(table, &path, offset);
        self.memory.cached(key, load).await
    }

    /// As [`Self::log_block`], past the cache.
    pub(super) async fn read_log_block(
        &self,
        table: &TableInfo,
        path: &str,
        log_size: u64,
        offset: u64,
    ) -> Result<LogBlock> {
        let damaged = |cause: Error| match cause.kind() {
            ErrorKind::InvalidArgument => cause.context(format_args!("{}/{path}", table.location)),
            _ => table.damaged(path, format!("block at byte {offset}: {cause}")),
        };
        let store = self.store_of(table, path)?;
        let first_end = log_size.min(offset + FIRST_READ_BYTES);
        let mut bytes = read_committed(&*store, path, offset..first_end).await?;
        let stored_bytes = block_len(&bytes).map_err(damaged)?;
        if stored_bytes == 0 || stored_bytes > log_size - offset {
            return Err(damaged(Error::data_loss(
                "it runs past the end of the file",
            )));
        }
        if stored_bytes > bytes.len() as u64 {
            bytes = read_committed(&*store, path, offset..offset + stored_bytes).await?;
        }
        bytes.truncate(stored_bytes as usize);
        let decoded = self.env.compute(move || decode_block(&bytes)).await;
        Ok(LogBlock {
            decoded: decoded.map_err(damaged)?,
            stored_bytes,
        })
    }
}

async fn read_committed(store: &dyn Store, path: &str, range: Range<u64>) -> Result<Bytes> {
    let read = store.get_ranges(path, std::slice::from_ref(&range)).await;
    Ok((read.map_err(Error::missing_is_data_loss)?.pop()).unwrap_or_default())
}
