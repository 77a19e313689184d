//! Reading the footer of a Parquet file, which may lie inside a log.

use std::fmt::Display;
use std::ops::Range;
use std::panic::{AssertUnwindSafe, catch_unwind};

use bytes::Bytes;
use grebe_base::{Error, Result};
use grebe_storage::Store;
use parquet::file::metadata::{ParquetMetaData, ParquetMetaDataReader};

const TAIL_BYTES: u64 = 8;

pub(crate) async fn read_range(store: &dyn Store, path: &str, range: Range<u64>) -> Result<Bytes> {
    let read = store.get_ranges(path, std::slice::from_ref(&range)).await;
    Ok((read.map_err(Error::missing_is_data_loss)?.pop()).unwrap_or_default())
}

pub(crate) fn damaged_file(store: &dyn Store, path: &str, cause: impl Display) -> Error {
    Error::data_loss(format!("{}/{path} is damaged: {cause}", store.location()))
}

/// The Parquet decoder panics on some malformed files.
pub(crate) fn without_panic<T, E: Display>(decode: impl FnOnce() -> Result<T, E>) -> Result<T> {
    match catch_unwind(AssertUnwindSafe(decode)) {
        Ok(decoded) => decoded.map_err(Error::data_loss),
        Err(_) => Err(Error::data_loss("it is not valid Parquet")),
    }
}

/// Of the Parquet file that takes up the bytes `within` of `path`.
pub(crate) async fn read_footer(
    store: &dyn Store,
    path: &str,
    within: Range<u64>,
) -> Result<ParquetMetaData> {
    let no_footer = || damaged_file(store, path, "it has no Parquet footer");
    let before = |end: u64, length| end.checked_sub(length).filter(|at| *at >= within.start);
    let end = before(within.end, TAIL_BYTES).ok_or_else(no_footer)?;
    let tail = read_range(store, path, end..within.end).await?;
    let length = tail.strip_suffix(b"PAR1").and_then(|it| it.try_into().ok());
    let start = length.and_then(|it| before(end, u32::from_le_bytes(it).into()));
    let footer = read_range(store, path, start.ok_or_else(no_footer)?..end).await?;
    without_panic(|| ParquetMetaDataReader::decode_metadata(&footer))
        .map_err(|cause| damaged_file(store, path, cause))
}

pub(crate) fn rows_in(footer: &ParquetMetaData) -> u64 {
    footer.file_metadata().num_rows().try_into().unwrap_or(0)
}
