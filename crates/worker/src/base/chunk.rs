//! One column of one row group, as bytes: read from a file, or on its way to one.

use bytes::{Buf, Bytes};
use parquet::arrow::arrow_writer::ArrowColumnChunk;
use parquet::column::writer::ColumnCloseResult;
use parquet::errors::ParquetError;
use parquet::file::metadata::ParquetMetaData;
use parquet::file::page_index::column_index::ColumnIndexMetaData;
use parquet::file::reader::{ChunkReader, Length};

pub(super) enum Chunk {
    Encoded(ArrowColumnChunk),
    Stored(StoredChunk, ColumnCloseResult),
}

impl Chunk {
    pub fn copied(
        footer: &ParquetMetaData,
        row_group: usize,
        leaf: usize,
        stored: StoredChunk,
    ) -> Self {
        let column_index = (footer.column_index()).and_then(|all| all.get(row_group)?.get(leaf));
        let offset_index = (footer.offset_index()).and_then(|all| all.get(row_group)?.get(leaf));
        let description = ColumnCloseResult {
            bytes_written: stored.bytes.len() as u64,
            rows_written: footer.row_group(row_group).num_rows() as u64,
            metadata: footer.row_group(row_group).column(leaf).clone(),
            bloom_filter: None,
            column_index: (column_index.cloned())
                .filter(|index| !matches!(index, ColumnIndexMetaData::NONE)),
            offset_index: offset_index.cloned(),
        };
        Self::Stored(stored, description)
    }

    /// The parts in which a reader fetches it: the dictionary, which may be empty, and each page.
    pub fn page_lengths(&self) -> Vec<usize> {
        let description = match self {
            Self::Encoded(chunk) => chunk.close(),
            Self::Stored(_, description) => description,
        };
        let whole = description.metadata.compressed_size() as usize;
        let pages = (description.offset_index.iter()).flat_map(|it| it.page_locations());
        let pages = pages.map(|page| page.compressed_page_size as usize);
        match pages.clone().try_fold(whole, usize::checked_sub) {
            Some(dictionary) => std::iter::once(dictionary).chain(pages).collect(),
            None => vec![whole],
        }
    }
}

/// Addressed as in the file that it came from.
#[derive(Clone)]
pub(super) struct StoredChunk {
    pub start: u64,
    pub bytes: Bytes,
}

impl Length for StoredChunk {
    fn len(&self) -> u64 {
        self.start + self.bytes.len() as u64
    }
}

impl ChunkReader for StoredChunk {
    type T = bytes::buf::Reader<Bytes>;

    fn get_read(&self, start: u64) -> Result<Self::T, ParquetError> {
        let rest = self.len().saturating_sub(start) as usize;
        Ok(self.get_bytes(start, rest)?.reader())
    }

    fn get_bytes(&self, start: u64, length: usize) -> Result<Bytes, ParquetError> {
        let outside = || ParquetError::EOF("a read outside the column chunk".to_owned());
        let offset = start.checked_sub(self.start).ok_or_else(outside)?;
        self.bytes.get_bytes(offset, length)
    }
}
