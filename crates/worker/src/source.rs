//! Reading a committed Parquet file by ranges.

use std::ops::Range;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use async_stream::try_stream;
use bytes::Bytes;
use grebe_base::{Error, Result};
use grebe_storage::Store;
use parquet::DecodeResult;
use parquet::arrow::push_decoder::ParquetPushDecoderBuilder;
use parquet::file::metadata::{PageIndexPolicy, ParquetMetaData, ParquetMetaDataPushDecoder};

use crate::protocol::Batches;
use crate::table::TableInfo;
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

    /// The Parquet decoder panics on some malformed files.
    pub fn decode<T, E: std::fmt::Display>(
        &self,
        step: impl FnOnce() -> Result<T, E>,
    ) -> Result<T> {
        match catch_unwind(AssertUnwindSafe(step)) {
            Ok(decoded) => decoded.map_err(|cause| self.damaged(cause)),
            Err(_) => Err(self.damaged("it is not valid Parquet")),
        }
    }

    pub async fn footer(&self, size: u64) -> Result<ParquetMetaData> {
        self.decode_footer(self.decode(|| ParquetMetaDataPushDecoder::try_new(size))?)
            .await
    }

    /// All the rows of the file, with one row group in memory at a time.
    pub fn into_rows(self, size: u64) -> Batches {
        Box::pin(try_stream! {
            let whole = Vec::from_iter((size <= ONE_READ_BYTES).then_some(0..size));
            let content = if whole.is_empty() { Vec::new() } else { self.read(&whole).await? };
            let mut footer = self.decode(|| ParquetMetaDataPushDecoder::try_new(size))?;
            self.decode(|| footer.push_ranges(whole.clone(), content.clone()))?;
            let footer = Arc::new(self.decode_footer(footer).await?);
            let build = || ParquetPushDecoderBuilder::try_new_decoder(footer)?.build();
            let mut decoder = self.decode(build)?;
            self.decode(|| decoder.push_ranges(whole, content))?;
            loop {
                match self.decode(|| decoder.try_decode())? {
                    DecodeResult::Data(rows) => yield rows,
                    DecodeResult::Finished => break,
                    DecodeResult::NeedsData(ranges) => {
                        let data = self.read(&ranges).await?;
                        self.decode(|| decoder.push_ranges(ranges, data))?;
                    }
                }
            }
        })
    }

    async fn decode_footer(
        &self,
        mut decoder: ParquetMetaDataPushDecoder,
    ) -> Result<ParquetMetaData> {
        decoder = decoder.with_page_index_policy(PageIndexPolicy::Optional);
        loop {
            match self.decode(|| decoder.try_decode())? {
                DecodeResult::Data(metadata) => return Ok(metadata),
                DecodeResult::Finished => return Err(self.damaged("it has no footer")),
                DecodeResult::NeedsData(ranges) => {
                    let data = self.read(&ranges).await?;
                    self.decode(|| decoder.push_ranges(ranges, data))?;
                }
            }
        }
    }
}

impl Worker {
    pub(crate) fn source(&self, table: &Arc<TableInfo>, path: &str) -> Result<Source> {
        Ok(Source {
            table: Arc::clone(table),
            store: self.store(table)?,
            path: path.into(),
        })
    }
}
