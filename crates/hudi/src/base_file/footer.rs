//! Reading the footer of a Parquet file, which may lie inside a log.

use std::fmt::Display;
use std::ops::Range;

use bytes::Bytes;
use grebe_base::{Error, Result};
use grebe_guard::parquet::{TAIL_BYTES, decode_footer, footer_range};
use grebe_storage::Store;
use parquet::file::metadata::ParquetMetaData;

pub(crate) async fn read_range(store: &dyn Store, path: &str, range: Range<u64>) -> Result<Bytes> {
    let read = store.get_ranges(path, std::slice::from_ref(&range)).await;
    Ok((read.map_err(Error::missing_is_data_loss)?.pop()).unwrap_or_default())
}

pub(crate) fn damaged_file(store: &dyn Store, path: &str, cause: impl Display) -> Error {
    Error::data_loss(format!("{}/{path} is damaged: {cause}", store.location()))
}

/// Of the Parquet file that takes up the bytes `within` of `path`.
pub(crate) async fn read_footer(
    store: &dyn Store,
    path: &str,
    within: Range<u64>,
) -> Result<ParquetMetaData> {
    let damaged = |cause| damaged_file(store, path, cause);
    let size = within.end.saturating_sub(within.start);
    let tail = read_range(store, path, within.end - size.min(TAIL_BYTES)..within.end).await?;
    let range = footer_range(&tail, size).map_err(damaged)?;
    let range = within.start + range.start..within.start + range.end;
    decode_footer(&read_range(store, path, range).await?, size).map_err(damaged)
}

pub(crate) fn rows_in(footer: &ParquetMetaData) -> u64 {
    footer.file_metadata().num_rows().try_into().unwrap_or(0)
}
