//! The live rows of a table's files.

use std::ops::{Range, RangeInclusive};
use std::sync::Arc;

use arrow::array::new_null_array;
use arrow::array::{ArrayRef, BooleanArray, RecordBatch, RecordBatchOptions, UInt32Array};
use arrow::compute::{FilterBuilder, take};
use arrow::datatypes::{Fields, SchemaRef};
use async_stream::try_stream;
use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt};
use grebe_base::{Error, Result};
use grebe_storage::Store;
use serde::{Deserialize, Serialize};

use crate::columns::match_columns;
use crate::deletes::Deletes;
use crate::events::{INSERT, Identity};
use crate::file::{Format, OpenFile, Rows};
use crate::values::Converter;
use crate::{Memory, Partition, Settings, partition_column};

/// The stripes of one file that start within a range of its bytes.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Piece {
    /// Into the partition's files.
    pub file: usize,
    pub bytes: Range<u64>,
}

/// Only rows whose integer, date or timestamp in this column lies within `counts` are wanted.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Bound {
    pub column: String,
    pub counts: RangeInclusive<i64>,
}

#[derive(Clone)]
pub struct Reader {
    pub store: Arc<dyn Store>,
    pub settings: Settings,
    /// All that the files may hold, in the table's order: its columns but the partition columns.
    pub stored_columns: Fields,
    /// The columns to give, by name.
    pub output: SchemaRef,
    /// Rows outside them may still be given.
    pub bounds: Vec<Bound>,
    pub memory: Arc<dyn Memory>,
}

/// Where a column of the output comes from.
enum Origin {
    /// Its place among the columns that are read, and among the file's.
    Stored {
        read: usize,
        column: usize,
    },
    Partition(ArrayRef),
    /// It was added after the file was written.
    Absent,
}

impl Reader {
    /// Pieces of one partition should follow one another, so that its delete events are read once.
    pub fn read(
        self,
        pieces: Vec<(Arc<Partition>, Piece)>,
    ) -> BoxStream<'static, Result<RecordBatch>> {
        let batches = try_stream! {
            for run in pieces.chunk_by(|a, b| Arc::ptr_eq(&a.0, &b.0)) {
                let partition = &run[0].0;
                let deletes = Deletes::of(partition, &self).await?;
                for (_, piece) in run {
                    let file = partition.files.get(piece.file);
                    let file = file.ok_or_else(|| Error::internal("a piece names no file"))?;
                    let mut file = OpenFile::open(&self.store, file).await?;
                    let (columns, origins) = self.origins(partition, &file)?;
                    self.skip_row_groups(&mut file, &origins);
                    let mut batches = file.read(&columns, piece.bytes.clone(), &*self.memory);
                    while let Some(rows) = batches.try_next().await? {
                        let live = self.live(&file, &rows, &deletes)?;
                        yield self.assemble(&file, &origins, &rows, live)?;
                    }
                }
            }
        };
        batches.boxed()
    }

    /// Also gives the file's columns that are needed, ascending.
    fn origins(&self, partition: &Partition, file: &OpenFile) -> Result<(Vec<usize>, Vec<Origin>)> {
        let places = match_columns(&file.columns, &self.stored_columns, &self.settings);
        let places = places.map_err(|error| file.source.name(error))?;
        let place_of = |name: &str| {
            let mut stored = self.stored_columns.iter().zip(&places);
            *stored.find(|it| it.0.name().eq_ignore_ascii_case(name))?.1
        };
        let fields = self.output.fields().iter();
        let mut columns: Vec<_> = fields
            .clone()
            .filter_map(|it| place_of(it.name()))
            .collect();
        columns.sort_unstable();
        columns.dedup();
        let origins = fields.map(|field| {
            Ok(
                match (place_of(field.name()), partition.value_of(field.name())) {
                    (Some(column), _) => Origin::Stored {
                        read: columns.partition_point(|it| *it < column),
                        column,
                    },
                    (None, Some(_)) => Origin::Partition(partition_column([partition], field)?),
                    (None, None) => Origin::Absent,
                },
            )
        });
        let origins = origins.collect::<Result<_>>()?;
        Ok((columns, origins))
    }

    fn skip_row_groups(&self, file: &mut OpenFile, origins: &[Origin]) {
        let converter = self.converter(file, false);
        let Format::Parquet(parquet) = &mut file.format else {
            return;
        };
        for (origin, field) in origins.iter().zip(self.output.fields()) {
            let Origin::Stored { column, .. } = origin else {
                continue;
            };
            // The statistics are of stored values, which a calendar or a zone may change.
            let is_read_as_stored = |values: &ArrayRef| {
                converter
                    .convert(values, values.data_type(), field.data_type())
                    .is_ok_and(|read| *read == **values)
            };
            for bound in self.bounds.iter().filter(|it| it.column == *field.name()) {
                parquet.skip_outside(*column, &bound.counts, is_read_as_stored);
            }
        }
    }

    fn converter(&self, file: &OpenFile, is_zoned: bool) -> Converter<'_> {
        Converter {
            settings: &self.settings,
            proleptic: file.proleptic.or(self.settings.proleptic),
            is_zoned,
        }
    }

    /// `None` if all are.
    fn live(
        &self,
        file: &OpenFile,
        rows: &Rows,
        deletes: &Deletes,
    ) -> Result<Option<BooleanArray>> {
        let indices = 0..rows.count;
        let live: Vec<bool> = match &rows.events {
            Some(events) => {
                let is_live = |index| {
                    let row =
                        events.committed(index, INSERT, &self.settings.writes, &file.source)?;
                    Ok(row.is_some_and(|row| !deletes.contains(row)))
                };
                indices.map(is_live).collect::<Result<_>>()?
            }
            None if deletes.is_empty() => return Ok(None),
            None => {
                let first = deletes.first_row_of(file)?;
                let row = |index| {
                    first
                        .row
                        .saturating_add_unsigned(rows.position + index as u64)
                };
                let identity = |index| Identity {
                    row: row(index),
                    ..first
                };
                indices
                    .map(|index| !deletes.contains(identity(index)))
                    .collect()
            }
        };
        Ok(live.contains(&false).then(|| live.into()))
    }

    fn assemble(
        &self,
        file: &OpenFile,
        origins: &[Origin],
        rows: &Rows,
        live: Option<BooleanArray>,
    ) -> Result<RecordBatch> {
        let filter = live.map(|live| FilterBuilder::new(&live).optimize().build());
        let count = filter.as_ref().map_or(rows.count, |filter| filter.count());
        let converter = self.converter(file, rows.is_zoned);
        let columns = origins
            .iter()
            .zip(self.output.fields())
            .map(|(origin, field)| {
                let column = match origin {
                    Origin::Absent => Ok(new_null_array(field.data_type(), count)),
                    Origin::Partition(value) => {
                        take(value, &UInt32Array::from(vec![0; count]), None)
                            .map_err(Error::internal)
                    }
                    Origin::Stored { read, column } => {
                        let values = match &filter {
                            Some(filter) => filter
                                .filter(&rows.columns[*read])
                                .map_err(Error::internal)?,
                            None => Arc::clone(&rows.columns[*read]),
                        };
                        converter.convert(
                            &values,
                            file.columns[*column].data_type(),
                            field.data_type(),
                        )
                    }
                };
                column.map_err(|error| error.context(format_args!("column {}", field.name())))
            });
        let options = RecordBatchOptions::new().with_row_count(Some(count));
        let batch = columns.collect::<Result<_>>().and_then(|columns| {
            RecordBatch::try_new_with_options(Arc::clone(&self.output), columns, &options)
                .map_err(Error::invalid)
        });
        batch.map_err(|error| file.source.name(error))
    }
}
