//! Reading a committed Parquet file by ranges.

use std::ops::Range;
use std::sync::Arc;

use async_stream::try_stream;
use bytes::Bytes;
use grebe_base::{Error, ErrorKind, Result};
use grebe_guard::parquet::{check_fetched, check_offset_indexes};
use grebe_guard::without_panic;
use grebe_hudi::{PageChecksums, read_footer};
use grebe_storage::Store;
use grebe_tasks::{Batches, TableInfo};
use parquet::DecodeResult;
use parquet::arrow::push_decoder::ParquetPushDecoderBuilder;
use parquet::file::metadata::{
    PageIndexPolicy, ParquetMetaData, ParquetMetaDataPushDecoder, RowGroupMetaData,
};

use crate::worker::Worker;

/// A file up to this size is cheaper to fetch whole than footer first.
const ONE_READ_BYTES: u64 = 1 << 20;

/// A committed file, whose every fault is damage.
#[derive(Clone)]
pub(crate) struct Source {
    pub table: Arc<TableInfo>,
    store: Arc<dyn Store>,
    pub path: Arc<str>,
}

impl Source {
    pub async fn read(&self, ranges: &[Range<u64>]) -> Result<Vec<Bytes>> {
        let read = self.store.get_ranges(&self.path, ranges).await;
        read.map_err(Error::missing_is_data_loss)
    }

    pub fn damaged(&self, cause: impl std::fmt::Display) -> Error {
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

    pub async fn footer(&self, size: u64) -> Result<(ParquetMetaData, PageChecksums)> {
        self.footer_in(size, None).await
    }

    /// All the rows of the file, with one row group in memory at a time.
    pub fn into_rows(self, size: u64, check: fn(&Self, &ParquetMetaData) -> Result<()>) -> Batches {
        Box::pin(try_stream! {
            let whole = Vec::from_iter((size <= ONE_READ_BYTES).then_some(0..size));
            let content = if whole.is_empty() { Vec::new() } else { self.read(&whole).await? };
            let (footer, checksums) = self.footer_in(size, content.first()).await?;
            let footer = Arc::new(footer);
            check(&self, &footer)?;
            self.check_pages(&checksums, footer.row_groups(), &whole, &content)?;
            let build = || ParquetPushDecoderBuilder::try_new_decoder(Arc::clone(&footer))?.build();
            let mut decoder = self.decode(build)?;
            self.decode(|| decoder.push_ranges(whole, content))?;
            loop {
                match self.decode(|| decoder.try_decode())? {
                    DecodeResult::Data(rows) => yield rows,
                    DecodeResult::Finished => break,
                    DecodeResult::NeedsData(ranges) => {
                        let data = self.read(&ranges).await?;
                        self.check_pages(&checksums, footer.row_groups(), &ranges, &data)?;
                        self.decode(|| decoder.push_ranges(ranges, data))?;
                    }
                }
            }
        })
    }

    /// With its page index. `whole` is the file, if it has been read already.
    async fn footer_in(
        &self,
        size: u64,
        whole: Option<&Bytes>,
    ) -> Result<(ParquetMetaData, PageChecksums)> {
        let damaged = |cause| self.damaged(cause);
        let found = read_footer(&*self.store, &self.path, 0..size, whole).await?;
        let footer = found.metadata;
        let known = found.page_index.or_else(|| Some((0, whole?.clone())));
        let decoder = self
            .decode(|| ParquetMetaDataPushDecoder::try_new_with_metadata(size, footer.clone()))?;
        let mut decoder = decoder.with_page_index_policy(PageIndexPolicy::Optional);
        loop {
            match self.decode(|| decoder.try_decode())? {
                DecodeResult::Data(metadata) => return Ok((metadata, found.checksums)),
                DecodeResult::Finished => return Err(self.damaged("it has no footer")),
                DecodeResult::NeedsData(ranges) => {
                    for range in ranges {
                        let index = self.part(range.clone(), known.as_ref()).await?;
                        check_offset_indexes(footer.row_groups(), range.start, &index)
                            .map_err(damaged)?;
                        self.decode(|| decoder.push_range(range, index))?;
                    }
                }
            }
        }
    }

    /// `known` is bytes that have been read already, and where they start.
    async fn part(&self, range: Range<u64>, known: Option<&(u64, Bytes)>) -> Result<Bytes> {
        let covers = |(start, bytes): &&(u64, Bytes)| {
            *start <= range.start && range.end <= start + bytes.len() as u64
        };
        match known.filter(covers) {
            Some((start, bytes)) => {
                Ok(bytes.slice((range.start - start) as usize..(range.end - start) as usize))
            }
            None => Ok(self.read(&[range]).await?.pop().unwrap_or_default()),
        }
    }
}

impl Worker {
    pub(crate) fn source(&self, table: &Arc<TableInfo>, path: &str) -> Result<Source> {
        Ok(Source {
            table: Arc::clone(table),
            store: self.store_of(table, path)?,
            path: path.into(),
        })
    }
}
