//! Several Parquet files as one run of batches.

use std::fmt::Display;
use std::fs::File;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::{Field, Schema, SchemaRef};
use grebe_client::{Error, Result};
use parquet::arrow::arrow_reader::ParquetRecordBatchReaderBuilder;

use crate::failure::invalid;

const BATCH_BYTES: i64 = 2 << 20;
const BATCH_ROWS: i64 = 16 << 10;

pub struct ParquetFiles {
    paths: Vec<PathBuf>,
    /// The first file's columns, all nullable: that a file has no nulls says little of the next.
    pub schema: SchemaRef,
    pub rows: u64,
}

impl ParquetFiles {
    /// Reads every footer, so that a wrong file is found before any row is sent.
    pub fn open(paths: Vec<PathBuf>) -> Result<Self> {
        let mut files = Self {
            paths,
            schema: Arc::new(Schema::empty()),
            rows: 0,
        };
        for (index, path) in files.paths.iter().enumerate() {
            let file = guarded(path, || open(path))?;
            if index == 0 {
                let columns = file.schema().fields().iter();
                let columns = columns
                    .map(|column| Field::new(column.name(), column.data_type().clone(), true));
                files.schema = Arc::new(Schema::new(columns.collect::<Vec<_>>()));
            }
            files.column_order(path, file.schema())?;
            files.rows = files
                .rows
                .saturating_add(file.metadata().file_metadata().num_rows() as u64);
        }
        Ok(files)
    }

    /// Hands each batch to `take`, until that returns false.
    pub fn read(&self, mut take: impl FnMut(RecordBatch) -> bool) -> Result<()> {
        for path in &self.paths {
            let file = guarded(path, || open(path))?;
            let order = self.column_order(path, file.schema())?;
            let mut unread = file.metadata().file_metadata().num_rows();
            let row_groups = file.metadata().row_groups().iter();
            let row_bytes =
                row_groups.map(|group| group.total_byte_size() / group.num_rows().max(1));
            let batch_rows = (BATCH_BYTES / row_bytes.fold(1, i64::max)).clamp(1, BATCH_ROWS);
            let reader = file.with_batch_size(batch_rows as usize);
            let mut reader = guarded(path, || {
                reader.build().map_err(|cause| damaged(path, cause))
            })?;

            let mut next = || {
                reader
                    .next()
                    .transpose()
                    .map_err(|cause| damaged(path, cause))
            };
            while let Some(batch) = guarded(path, &mut next)? {
                unread -= batch.num_rows() as i64;
                let columns = order
                    .iter()
                    .map(|&index| batch.column(index).clone())
                    .collect();
                let batch = RecordBatch::try_new(self.schema.clone(), columns);
                if !take(batch.map_err(|cause| damaged(path, cause))?) {
                    return Ok(());
                }
            }
            if unread != 0 {
                return Err(damaged(
                    path,
                    "it does not hold as many rows as its footer says",
                ));
            }
        }
        Ok(())
    }

    /// Where a file has each of the first file's columns.
    fn column_order(&self, path: &Path, file: &Schema) -> Result<Vec<usize>> {
        let differs = |how: String| {
            invalid(format!(
                "{} has other columns than {}: {how}",
                path.display(),
                self.paths[0].display()
            ))
        };
        if let Some(extra) = file
            .fields()
            .iter()
            .find(|column| self.schema.index_of(column.name()).is_err())
        {
            return Err(differs(format!("it also has {}", extra.name())));
        }
        let find = |wanted: &Arc<Field>| match file.column_with_name(wanted.name()) {
            Some((index, found)) if found.data_type() == wanted.data_type() => Ok(index),
            Some((_, found)) => Err(differs(format!(
                "{} is {}, not {}",
                wanted.name(),
                found.data_type(),
                wanted.data_type()
            ))),
            None => Err(differs(format!("it lacks {}", wanted.name()))),
        };
        self.schema.fields().iter().map(find).collect()
    }
}

fn open(path: &Path) -> Result<ParquetRecordBatchReaderBuilder<File>> {
    let name = path.display();
    if path.is_dir() {
        return Err(invalid(format!(
            "{name} is a folder: name the Parquet files in it"
        )));
    }
    let file = File::open(path).map_err(|cause| invalid(format!("cannot read {name}: {cause}")))?;
    ParquetRecordBatchReaderBuilder::try_new(file)
        .map_err(|cause| invalid(format!("{name} is not a whole Parquet file: {cause}")))
}

/// The Parquet reader panics on some kinds of damage.
fn guarded<T>(path: &Path, read: impl FnOnce() -> Result<T>) -> Result<T> {
    catch_unwind(AssertUnwindSafe(read))
        .unwrap_or_else(|_| Err(damaged(path, "it cannot be decoded")))
}

fn damaged(path: &Path, cause: impl Display) -> Error {
    invalid(format!("{} is damaged: {cause}", path.display()))
}
