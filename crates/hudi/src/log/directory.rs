//! The blocks of a log that another writer may have appended to, torn or rolled back, found
//! without reading their content.

use std::collections::HashMap;
use std::ops::Range;

use bytes::Bytes;
use grebe_base::{Error, Result};
use grebe_storage::Store;

use super::frame::{BLOCK_PREFIX_LEN, Head, Header, Input, Kind, MAGIC, block_len, damaged};
use crate::InstantTime;
use crate::base_file::{damaged_file, read_footer, read_range, rows_in};

const WINDOW_BYTES: u64 = 64 << 10;
/// Each takes a read at the place where it should have ended.
const MAX_TORN_BLOCKS: usize = 1024;
/// The version and the count of rows, with which the content of an Avro block starts.
const COUNT_END: usize = 8;

/// A whole block of rows or deletes.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct BlockEntry {
    pub bytes: Range<u64>,
    pub instant: InstantTime,
    pub rows: u64,
    /// Hudi's log compaction wrote it, in place of blocks that are still there.
    pub is_merged: bool,
}

#[derive(Debug, Default)]
pub struct LogDirectory {
    /// Without those that a later block of this log rolls back.
    pub(crate) blocks: Vec<BlockEntry>,
    /// The instants that it rolls back, which also holds for the earlier logs of its slice.
    pub(crate) rolled_back: Vec<InstantTime>,
}

impl LogDirectory {
    /// Of the first `size` bytes. Like Hudi's reader it passes over what is no whole block: only a
    /// commit can tell whether something is missing.
    pub async fn read(store: &dyn Store, path: &str, size: u64) -> Result<Self> {
        let mut log = Window {
            store,
            path,
            size,
            start: 0,
            bytes: Bytes::new(),
            torn_blocks: 0,
        };
        let (mut directory, mut offset) = (Self::default(), 0);
        let mut last_rollbacks = HashMap::new();
        while offset < size {
            offset = match log.whole_block_at(offset).await? {
                Some(block) => {
                    let target = directory.add(&mut log, block.clone()).await?;
                    last_rollbacks.extend(target.map(|target| (target, offset)));
                    block.end
                }
                None => log.next_magic(offset + 1).await?,
            };
        }
        let stands = |it: &BlockEntry| last_rollbacks.get(&it.instant) < Some(&it.bytes.start);
        directory.blocks.retain(stands);
        Ok(directory)
    }

    /// Where the first block of `instant` starts that is not before `offset`.
    pub fn next_block(&self, instant: InstantTime, offset: u64) -> Option<u64> {
        let later = &self.blocks[self.blocks.partition_point(|it| it.bytes.start < offset)..];
        let block = later.iter().find(|block| block.instant == instant)?;
        Some(block.bytes.start)
    }

    pub fn memory_bytes(&self) -> usize {
        size_of::<Self>() + size_of_val(&*self.blocks)
    }

    /// Gives the instant that the block rolls back, if it is such a block.
    async fn add(
        &mut self,
        log: &mut Window<'_>,
        bytes: Range<u64>,
    ) -> Result<Option<InstantTime>> {
        let (store, path) = (log.store, log.path);
        let place = format!("block at byte {}", bytes.start);
        let damaged_block = |cause: Error| damaged_file(store, path, cause.context(&place));
        let (whole, mut length) = (bytes.end - bytes.start, WINDOW_BYTES / 4);
        let mut front = log.read(bytes.start, length.min(whole)).await?;
        while length < whole && !has_count(&front) {
            length *= 8;
            front = log.read(bytes.start, length.min(whole)).await?;
        }
        let mut rest = Input(&front[BLOCK_PREFIX_LEN..]);
        let head = Head::parse(&mut rest).map_err(damaged_block)?;
        let kind = head.kind();
        let kind = kind.map_err(|it| it.context(format_args!("{}/{path}", store.location())))?;
        let time = |header| {
            let time = head.time(header);
            time.ok_or_else(|| damaged_block(damaged("it lacks an instant")))
        };
        let rows = match kind {
            Kind::Command => {
                let target = time(Header::TargetInstant)?;
                self.rolled_back.push(target);
                return Ok(Some(target));
            }
            Kind::Deletes => 0,
            Kind::Rows => {
                let count = rest.u32().and_then(|_| rest.u32());
                count.map_err(damaged_block)?.into()
            }
            Kind::Parquet => {
                let start = bytes.start + (front.len() - rest.0.len()) as u64;
                let end = start.saturating_add(head.content_length).min(bytes.end);
                rows_in(&read_footer(store, path, start..end, None).await?.metadata)
            }
        };
        self.blocks.push(BlockEntry {
            instant: time(Header::InstantTime)?,
            is_merged: head.header(Header::CompactedInstants).is_some(),
            bytes,
            rows,
        });
        Ok(None)
    }
}

fn has_count(front: &[u8]) -> bool {
    let mut rest = Input(&front[BLOCK_PREFIX_LEN..]);
    Head::parse(&mut rest).is_ok() && rest.0.len() >= COUNT_END
}

/// The part of a log that was read last.
struct Window<'a> {
    store: &'a dyn Store,
    path: &'a str,
    size: u64,
    start: u64,
    bytes: Bytes,
    torn_blocks: usize,
}

impl Window<'_> {
    /// Gives fewer bytes at the end of the log.
    async fn read(&mut self, start: u64, length: u64) -> Result<Bytes> {
        let end = self.size.min(start + length);
        if start < self.start || end > self.start + self.bytes.len() as u64 {
            let ahead = self.size.min(start + WINDOW_BYTES).max(end);
            self.bytes = read_range(self.store, self.path, start..ahead).await?;
            self.start = start;
        }
        Ok((self.bytes).slice((start - self.start) as usize..(end - self.start) as usize))
    }

    /// A block is whole if the length at its end agrees with that at its start.
    async fn whole_block_at(&mut self, offset: u64) -> Result<Option<Range<u64>>> {
        let length = block_len(&self.read(offset, BLOCK_PREFIX_LEN as u64).await?);
        let Some(length) = length.ok().filter(|it| *it <= self.size - offset) else {
            return Ok(None);
        };
        let closing = self.read(offset + length - 8, 8).await?;
        if closing[..] == (length - 8).to_be_bytes() {
            return Ok(Some(offset..offset + length));
        }
        self.torn_blocks += 1;
        if self.torn_blocks > MAX_TORN_BLOCKS {
            let cause = format!("over {MAX_TORN_BLOCKS} of its blocks are torn");
            return Err(damaged_file(self.store, self.path, cause));
        }
        Ok(None)
    }

    async fn next_magic(&mut self, mut offset: u64) -> Result<u64> {
        while offset < self.size {
            self.read(offset, MAGIC.len() as u64).await?;
            let bytes = &self.bytes[(offset - self.start) as usize..];
            if let Some(at) = bytes.windows(MAGIC.len()).position(|it| it == MAGIC) {
                return Ok(offset + at as u64);
            }
            // The mark may straddle the end of the window.
            offset += bytes.len().saturating_sub(MAGIC.len()) as u64 + 1;
        }
        Ok(self.size)
    }
}
