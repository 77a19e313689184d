//! Several Parquet files as one run of batches.

use std::fmt::Display;
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::{Field, FieldRef, Schema, SchemaRef};
use grebe_base::{Error, ErrorKind, Result};
use grebe_guard::parquet::{open_with, read_metadata};
use grebe_guard::without_panic;
use parquet::arrow::arrow_reader::{ArrowReaderMetadata, ArrowReaderOptions};

use crate::load::{BATCH_BYTES, BATCH_ROWS, TakeColumns};
use crate::notes::Notes;
use crate::text::Context;
use crate::{IS_DELETED, Input};

pub(crate) struct ParquetFiles {
    /// Each with the places of the wanted columns in it.
    files: Vec<(Input, Vec<usize>)>,
    /// The first file's columns, all nullable: that a file has no nulls says little of the next.
    pub schema: SchemaRef,
    pub rows: u64,
}

impl ParquetFiles {
    pub fn open(inputs: Vec<Input>, context: &Context, notes: &mut Notes) -> Result<Self> {
        let mut all = Self {
            files: Vec::new(),
            schema: Arc::new(Schema::empty()),
            rows: 0,
        };
        let known = context
            .target
            .columns
            .as_ref()
            .filter(|_| context.options.ignore_unknown);
        let is_wanted = |column: &FieldRef| {
            let is = |name: &str| name.eq_ignore_ascii_case(column.name());
            known.is_none_or(|known| is(IS_DELETED) || known.iter().any(|it| is(it.name())))
        };
        for mut input in inputs {
            let file = metadata_of(&mut input)?;
            let (wanted, unknown): (Vec<_>, Vec<_>) =
                file.schema().fields().iter().cloned().partition(is_wanted);
            for column in unknown {
                notes.add(
                    &input,
                    &format!("left out {}, which the table lacks", column.name()),
                );
            }
            if all.files.is_empty() {
                let columns = wanted
                    .iter()
                    .map(|it| Field::new(it.name(), it.data_type().clone(), true));
                all.schema = Arc::new(Schema::new(columns.collect::<Vec<_>>()));
            }
            let order = all.column_order(file.schema(), &wanted).map_err(|how| {
                let first = all.files.first().map_or(&input, |(first, _)| first);
                Error::invalid(format!("{input} has other columns than {first}: {how}"))
            })?;
            all.rows = (all.rows).saturating_add(file.metadata().file_metadata().num_rows() as u64);
            all.files.push((input, order));
        }
        Ok(all)
    }

    pub fn read(&mut self, take: TakeColumns) -> Result<()> {
        for (number, (input, order)) in self.files.iter_mut().enumerate() {
            let metadata = metadata_of(input)?;
            let mut unread = metadata.metadata().file_metadata().num_rows();
            let row_groups = metadata.metadata().row_groups().iter();
            let row_bytes =
                row_groups.map(|group| group.total_byte_size() / group.num_rows().max(1));
            let batch_rows =
                (BATCH_BYTES / row_bytes.fold(1, i64::max) as usize).clamp(1, BATCH_ROWS);
            let file = open_with(input.seekable()?, metadata, batch_rows);
            let file = file.map_err(|error| match error.kind() {
                ErrorKind::ResourceExhausted => error.context(&input),
                _ => damaged(input, error),
            })?;
            let mut reader = decode(input, || file.build())?;
            while unread >= 0
                && let Some(batch) = decode(input, || reader.next().transpose())?
            {
                unread -= batch.num_rows() as i64;
                let ordered = batch.project(order).map(|it| it.columns().to_vec());
                let batch =
                    ordered.and_then(|it| RecordBatch::try_new(Arc::clone(&self.schema), it));
                let batch = batch.map_err(|cause| damaged(input, cause))?;
                take(number, batch.into_parts().1, Vec::new())?;
            }
            if unread != 0 {
                return Err(damaged(
                    input,
                    "it does not hold as many rows as its footer says",
                ));
            }
        }
        Ok(())
    }

    /// Where a file has each of the first file's columns.
    fn column_order(&self, file: &Schema, wanted: &[FieldRef]) -> Result<Vec<usize>, String> {
        if let Some(extra) = wanted
            .iter()
            .find(|it| self.schema.index_of(it.name()).is_err())
        {
            return Err(format!("it also has {}", extra.name()));
        }
        let find = |wanted: &FieldRef| match file.column_with_name(wanted.name()) {
            Some((index, found)) if found.data_type() == wanted.data_type() => Ok(index),
            Some((_, found)) => Err(format!(
                "{} is {}, not {}",
                wanted.name(),
                found.data_type(),
                wanted.data_type()
            )),
            None => Err(format!("it lacks {}", wanted.name())),
        };
        self.schema.fields().iter().map(find).collect()
    }
}

fn metadata_of(input: &mut Input) -> Result<ArrowReaderMetadata> {
    read_metadata(&input.seekable()?, ArrowReaderOptions::new())
        .map_err(|cause| Error::invalid(format!("{input} is not a whole Parquet file: {cause}")))
}

fn decode<T, E: Display>(input: &Input, read: impl FnOnce() -> Result<T, E>) -> Result<T> {
    without_panic(read).map_err(|cause| damaged(input, cause))
}

fn damaged(input: &Input, cause: impl Display) -> Error {
    Error::invalid(format!("{input} is damaged: {cause}"))
}
