//! Reading a committed file by ranges, through the local cache if it is remote.

use std::ops::Range;
use std::sync::Arc;

use async_stream::try_stream;
use bytes::Bytes;
use futures::{StreamExt, TryFutureExt};
use grebe_base::{Error, ErrorKind, Result};
use grebe_guard::parquet::{check_fetched, check_offset_indexes, footer_range};
use grebe_guard::without_panic;
use grebe_hudi::{PageChecksums, read_footer};
use grebe_storage::{FileCache, FileId};
use grebe_tasks::{Batches, TableInfo};
use parquet::DecodeResult;
use parquet::arrow::push_decoder::ParquetPushDecoderBuilder;
use parquet::file::metadata::{
    PageIndexPolicy, ParquetMetaData, ParquetMetaDataPushDecoder, RowGroupMetaData,
};

use crate::cache::{Item, Key};
use crate::committed::CommittedFile;
use crate::worker::Worker;

/// A file up to this size is cheaper to fetch whole than footer first.
const ONE_READ_BYTES: u64 = 1 << 20;
/// Enough for most footers and page indexes: this much, and one part in so many of the file.
const TAIL_BYTES: u64 = 64 << 10;
const TAIL_SHARE: u64 = 256;

/// A committed file, whose every fault is damage.
#[derive(Clone)]
pub(crate) struct Source {
    pub table: Arc<TableInfo>,
    file: CommittedFile,
    cache: Option<Arc<FileCache>>,
    pub path: Arc<str>,
    size: u64,
}

impl Source {
    pub fn key(&self, item: Item) -> Key {
        Key::new(self.table.id, Arc::clone(&self.path), item)
    }

    pub async fn read(&self, ranges: &[Range<u64>]) -> Result<Vec<Bytes>> {
        Ok(self.read_counting_hits(ranges).await?.0)
    }

    pub async fn read_range(&self, range: Range<u64>) -> Result<Bytes> {
        Ok(self.read(&[range]).await?.pop().unwrap_or_default())
    }

    /// Also gives about how many of the bytes the cache had.
    pub async fn read_counting_hits(&self, ranges: &[Range<u64>]) -> Result<(Vec<Bytes>, u64)> {
        let (owner, path) = (self.table.id.as_u128(), &*self.path);
        let Some(cache) = &self.cache else {
            let read = self
                .file
                .read(|store| async move { store.get_ranges(path, ranges).await });
            return Ok((read.await.map_err(Error::missing_is_data_loss)?, 0));
        };
        let read = self
            .file
            .read(|store| async move { cache.read(&*store, owner, path, self.size, ranges).await });
        let (parts, fetched) = read.await.map_err(Error::missing_is_data_loss)?;
        let bytes: u64 = parts.iter().map(|it| it.len() as u64).sum();
        Ok((parts, bytes.saturating_sub(fetched)))
    }

    /// The file may be mended, so the cache must not keep the damage.
    pub fn forget(&self) {
        if let Some(cache) = &self.cache
            && tokio::runtime::Handle::try_current().is_ok()
        {
            cache.forget(FileId::new(self.table.id.as_u128(), &self.path));
        }
    }

    pub fn damaged(&self, cause: impl std::fmt::Display) -> Error {
        self.forget();
        self.table.damaged(&self.path, cause)
    }

    /// For the error of a check, which finds either damage or too great a need for memory.
    pub fn unreadable(&self, error: Error) -> Error {
        match error.kind() {
            ErrorKind::ResourceExhausted => {
                error.context(format_args!("{}/{}", self.table.location, self.path))
            }
            _ => self.damaged(error),
        }
    }

    /// The Parquet decoder panics on some malformed files.
    pub fn decode<T, E: std::fmt::Display>(
        &self,
        step: impl FnOnce() -> Result<T, E>,
    ) -> Result<T> {
        without_panic(step).map_err(|cause| self.damaged(cause))
    }

    /// For what was read of the columns of `row_groups`, before it is decoded or copied.
    pub fn check_pages(
        &self,
        checksums: &PageChecksums,
        row_groups: &[RowGroupMetaData],
        ranges: &[Range<u64>],
        data: &[Bytes],
    ) -> Result<()> {
        let damaged = |cause| self.damaged(cause);
        for (range, bytes) in ranges.iter().zip(data) {
            checksums.verify(range.start, bytes).map_err(damaged)?;
        }
        check_fetched(row_groups, ranges, data).map_err(|error| self.unreadable(error))
    }

    /// In one read, unless it is far larger than usual. `notes_bytes` is what its notes should take.
    pub async fn footer(&self, notes_bytes: u64) -> Result<(ParquetMetaData, PageChecksums)> {
        let rest = TAIL_BYTES + self.size / TAIL_SHARE;
        let last = |bytes: u64| self.read_range(self.size.saturating_sub(bytes)..self.size);
        let mut tail = last(notes_bytes + rest).await?;
        let footer = footer_range(&tail, self.size).map_err(|it| self.damaged(it))?;
        if self.size - footer.start > notes_bytes + rest / 2 && self.size > tail.len() as u64 {
            tail = last(self.size - footer.start + rest).await?;
        }
        self.footer_in(&tail).await
    }

    /// The rows of some row groups, given the file's footer, and perhaps its `known` bytes.
    pub fn into_rows_of(
        self,
        footer: Arc<(Arc<ParquetMetaData>, PageChecksums)>,
        row_groups: Vec<usize>,
        known: Option<Bytes>,
    ) -> Batches {
        Box::pin(try_stream! {
            let (footer, checksums) = &*footer;
            let builder = || ParquetPushDecoderBuilder::try_new_decoder(Arc::clone(footer));
            let mut decoder = self.decode(|| builder()?.with_row_groups(row_groups).build())?;
            if let Some(whole) = known {
                let (ranges, data) = (Vec::from_iter(Some(0..self.size)), vec![whole]);
                self.check_pages(checksums, footer.row_groups(), &ranges, &data)?;
                self.decode(|| decoder.push_ranges(ranges, data))?;
            }
            loop {
                match self.decode(|| decoder.try_decode())? {
                    DecodeResult::Data(rows) => yield rows,
                    DecodeResult::Finished => break,
                    DecodeResult::NeedsData(ranges) => {
                        let data = self.read(&ranges).await?;
                        self.check_pages(checksums, footer.row_groups(), &ranges, &data)?;
                        self.decode(|| decoder.push_ranges(ranges, data))?;
                    }
                }
            }
        })
    }

    /// All the rows of the file, with one row group in memory at a time.
    pub fn into_rows(self, check: fn(&Self, &ParquetMetaData) -> Result<()>) -> Batches {
        let open = async move {
            let whole = match self.size <= ONE_READ_BYTES {
                true => Some(self.read_range(0..self.size).await?),
                false => None,
            };
            let (footer, checksums) = match &whole {
                Some(whole) => self.footer_in(whole).await?,
                None => self.footer(0).await?,
            };
            check(&self, &footer)?;
            let all = (0..footer.num_row_groups()).collect();
            Ok(self.into_rows_of(Arc::new((Arc::new(footer), checksums)), all, whole))
        };
        open.try_flatten_stream().boxed()
    }

    /// With its page index. `tail` is the end of the file.
    async fn footer_in(&self, tail: &Bytes) -> Result<(ParquetMetaData, PageChecksums)> {
        let (size, damaged) = (self.size, |cause| self.damaged(cause));
        let found = self.file.read(|store| async move {
            read_footer(&*store, &self.path, 0..size, Some(tail)).await
        });
        let found = found.await.inspect_err(|_| self.forget())?;
        let footer = found.metadata;
        let known = (found.page_index).unwrap_or_else(|| (size - tail.len() as u64, tail.clone()));
        let decoder = self
            .decode(|| ParquetMetaDataPushDecoder::try_new_with_metadata(size, footer.clone()))?;
        let mut decoder = decoder.with_page_index_policy(PageIndexPolicy::Optional);
        loop {
            match self.decode(|| decoder.try_decode())? {
                DecodeResult::Data(metadata) => return Ok((metadata, found.checksums)),
                DecodeResult::Finished => return Err(self.damaged("it has no footer")),
                DecodeResult::NeedsData(ranges) => {
                    for range in ranges {
                        let index = self.part(range.clone(), &known).await?;
                        check_offset_indexes(footer.row_groups(), range.start, &index)
                            .map_err(damaged)?;
                        self.decode(|| decoder.push_range(range, index))?;
                    }
                }
            }
        }
    }

    /// `known` is bytes that have been read already, and where they start.
    async fn part(&self, range: Range<u64>, (start, known): &(u64, Bytes)) -> Result<Bytes> {
        match *start <= range.start && range.end <= start + known.len() as u64 {
            true => Ok(known.slice((range.start - start) as usize..(range.end - start) as usize)),
            false => self.read_range(range).await,
        }
    }
}

impl Worker {
    pub(crate) fn source(&self, table: &Arc<TableInfo>, path: &str, size: u64) -> Result<Source> {
        let is_stored = !table.unstored.iter().any(|file| file.path == path);
        let file = self.committed_file(table, path)?;
        Ok(Source {
            table: Arc::clone(table),
            path: Arc::clone(&file.path),
            file,
            cache: self.file_cache(table).filter(|_| is_stored).cloned(),
            size,
        })
    }
}
