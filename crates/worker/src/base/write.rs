//! Assembling a Parquet file from column chunks, which are encoded elsewhere or copied.

use std::sync::Arc;

use grebe_base::Result;
use grebe_hudi::{KeyFilter, PageChecksums, parquet_schema, schema_footer};
use grebe_storage::Upload;
use grebe_tasks::TableInfo;
use parquet::errors::ParquetError;
use parquet::file::writer::SerializedFileWriter;

use super::chunk::Chunk;
use super::encode::Encoder;
use crate::batches::OrInternal;

/// Small row groups let a rewrite copy most of a file, and bound what is decoded at once.
pub(super) const ROW_GROUP_ROWS: usize = 32_768;
pub(super) const ROW_GROUP_BYTES: usize = 10 << 20;

pub(super) struct BaseWriter {
    file: SerializedFileWriter<Vec<u8>>,
    upload: Box<dyn Upload>,
    checksums: PageChecksums,
    /// Of the last row group, which the next is likely to resemble.
    row_group_bytes: usize,
    pub rows: u64,
}

impl BaseWriter {
    pub fn new(table: &TableInfo, upload: Box<dyn Upload>) -> Result<(Self, Encoder)> {
        let leaves = parquet_schema(&table.schema)?;
        let file = SerializedFileWriter::new(Vec::new(), leaves.root_schema_ptr(), Arc::default());
        let mut file = file.or_internal()?;
        for entry in schema_footer(&table.config.name, &table.schema) {
            file.append_key_value_metadata(entry);
        }
        let writer = Self {
            file,
            upload,
            checksums: PageChecksums::default(),
            row_group_bytes: 0,
            rows: 0,
        };
        let schema = table.schema.clone();
        Ok((writer, Encoder { schema, leaves }))
    }

    pub async fn append(&mut self, chunks: Vec<Chunk>) -> Result<()> {
        (self.file.inner_mut()).reserve(self.row_group_bytes + self.row_group_bytes / 8);
        let pages: Vec<_> = chunks.iter().flat_map(Chunk::page_lengths).collect();
        self.rows += append_row_group(&mut self.file, chunks).or_internal()?;
        self.file.flush().or_internal()?;
        let encoded = std::mem::take(self.file.inner_mut());
        self.checksums.add(&encoded, pages)?;
        self.row_group_bytes = encoded.len();
        self.upload.write(encoded.into()).await
    }

    /// Gives the file's size, once it is delivered.
    pub async fn finish(mut self, keys: &KeyFilter) -> Result<u64> {
        for entry in keys.to_footer() {
            self.file.append_key_value_metadata(entry);
        }
        let rest = self.checksums.seal(self.file.into_inner().or_internal()?)?;
        self.upload.write(rest.into()).await?;
        self.upload.finish().await
    }
}

pub(super) fn append_row_group(
    file: &mut SerializedFileWriter<Vec<u8>>,
    chunks: Vec<Chunk>,
) -> Result<u64, ParquetError> {
    let mut row_group = file.next_row_group()?;
    for chunk in chunks {
        match chunk {
            Chunk::Encoded(chunk) => chunk.append_to_row_group(&mut row_group)?,
            Chunk::Stored(bytes, description) => row_group.append_column(&bytes, description)?,
        }
    }
    Ok(row_group.close()?.num_rows() as u64)
}
