use std::sync::Arc;

use bytes::Bytes;
use grebe_base::{Error, ErrorKind, Result};
use grebe_hudi::{
    BlockContent, DataFile, DataFileName, DecodedBlock, LogDirectory, block_len, decode_block,
    file_path,
};
use grebe_tasks::TableInfo;

use crate::cache::{Item, Key};
use crate::source::Source;
use crate::worker::Worker;

/// Most blocks come whole with the read that finds their length.
const FIRST_READ_BYTES: u64 = 256 << 10;
/// A log up to this size is fetched whole, with however many blocks.
const SMALL_LOG_BYTES: u64 = 2 << 20;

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
        content
            + size_of::<u32>() * self.decoded.content.records()
            + values.map_or(0, |it| it.memory_bytes())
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
            let (file, path) = (self.committed_file(table, &path)?, &path);
            let directory = file
                .read(|store| async move { LogDirectory::read(&*store, path, log.size).await })
                .await?;
            let bytes = directory.memory_bytes();
            Ok((directory, bytes))
        };
        let key = Key::new(table.id, format!("{path}/{}", log.size), Item::Footer);
        let directory = self.memory.cached(key, load).await?;
        let next = directory.next_block(log.instant, offset);
        next.ok_or_else(|| table.damaged(&path, format!("a block of {} is gone", log.instant)))
    }

    /// The block that starts at `offset` of a committed log.
    pub(crate) async fn log_block(
        &self,
        table: &Arc<TableInfo>,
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

    /// Brings the blocks of a small log of Grebe's into the cache, where they stay while the result
    /// lives.
    pub(crate) async fn load_small_log(
        &self,
        table: &Arc<TableInfo>,
        partition: &str,
        log: &DataFile,
    ) -> Result<Vec<Arc<LogBlock>>> {
        let (path, mut blocks) = (file_path(partition, &log.name), Vec::new());
        let key = |offset| LogBlock::cache_key(table, &path, offset);
        if table.config.dialect.attached
            || log.size > SMALL_LOG_BYTES
            || self.memory.cache.get::<LogBlock>(&key(0)).is_some()
        {
            return Ok(blocks);
        }
        let source = self.source(table, &path, log.size)?;
        let (whole, mut offset) = (source.read_range(0..log.size).await?, 0);
        while offset < log.size {
            let front = whole.slice(offset as usize..);
            let block = Arc::new(self.decode_block(&source, log.size, offset, front).await?);
            self.memory.cache.count_miss();
            (self.memory).remember(key(offset), Arc::clone(&block), block.memory_bytes());
            offset += block.stored_bytes;
            blocks.push(block);
        }
        Ok(blocks)
    }

    /// As [`Self::log_block`], past the cache in memory.
    pub(super) async fn read_log_block(
        &self,
        table: &Arc<TableInfo>,
        path: &str,
        log_size: u64,
        offset: u64,
    ) -> Result<LogBlock> {
        let source = self.source(table, path, log_size)?;
        let front = source.read_range(offset..log_size.min(offset + FIRST_READ_BYTES));
        (self.decode_block(&source, log_size, offset, front.await?)).await
    }

    /// `bytes` start at `offset`, and may be fewer than the block's or more.
    async fn decode_block(
        &self,
        log: &Source,
        log_size: u64,
        offset: u64,
        mut bytes: Bytes,
    ) -> Result<LogBlock> {
        let damaged = |cause: Error| match cause.kind() {
            ErrorKind::InvalidArgument => {
                cause.context(format_args!("{}/{}", log.table.location, log.path))
            }
            _ => log.damaged(format!("block at byte {offset}: {cause}")),
        };
        let stored_bytes = block_len(&bytes).map_err(damaged)?;
        if stored_bytes == 0 || stored_bytes > log_size - offset {
            return Err(damaged(Error::data_loss(
                "it runs past the end of the file",
            )));
        }
        if stored_bytes > bytes.len() as u64 {
            bytes = log.read_range(offset..offset + stored_bytes).await?;
        }
        bytes.truncate(stored_bytes as usize);
        let decoded = self.env.compute(move || decode_block(&bytes)).await;
        Ok(LogBlock {
            decoded: decoded.map_err(damaged)?,
            stored_bytes,
        })
    }
}
