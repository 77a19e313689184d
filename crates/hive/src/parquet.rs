//! Parquet files: those of insert-only tables, and plain ones.

use std::collections::BTreeSet;
use std::ops::{Range, RangeInclusive};
use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray};
use arrow::compute::cast;
use arrow::datatypes::{DataType, Field, Int64Type, Schema, TimeUnit};
use async_stream::try_stream;
use bytes::Bytes;
use futures::StreamExt;
use futures::stream::BoxStream;
use grebe_base::Result;
use grebe_guard::caught;
use grebe_guard::memory::BATCH_BYTES;
use grebe_guard::parquet::{
    TAIL_BYTES, check_fetched, decode_foreign_footer, footer_range, plan_fetched,
};
use parquet::DecodeResult;
use parquet::arrow::ProjectionMask;
use parquet::arrow::arrow_reader::statistics::StatisticsConverter;
use parquet::arrow::arrow_reader::{
    ArrowReaderMetadata, ArrowReaderOptions, ParquetRecordBatchReader,
};
use parquet::arrow::push_decoder::ParquetPushDecoderBuilder;
use parquet::basic::Type;
use parquet::errors::ParquetError;
use parquet::file::metadata::{FileMetaData, ParquetMetaData};

use crate::columns::map_scalars;
use crate::file::{BATCH_ROWS, Format, OpenFile, Rows, Source};
use crate::{Held, Memory};

pub(crate) struct ParquetFile {
    footer: ArrowReaderMetadata,
    skipped_groups: BTreeSet<usize>,
}

impl ParquetFile {
    pub async fn open(source: Source, tail: &Bytes) -> Result<OpenFile> {
        let size = source.file.size;
        let range = footer_range(tail, size).map_err(|cause| source.damaged(cause))?;
        let footer = source
            .before_end(tail, TAIL_BYTES, range.end - range.start)
            .await?;
        let footer = decode_foreign_footer(&footer, size).map_err(|cause| source.damaged(cause))?;
        let metadata = source.decode(|| with_arrow_types(Arc::new(footer)))?;
        let file = metadata.metadata().file_metadata();
        Ok(OpenFile {
            source,
            columns: metadata.schema().fields().clone(),
            rows: file.num_rows() as u64,
            proleptic: is_proleptic(file),
            format: Format::Parquet(Self {
                footer: metadata,
                skipped_groups: BTreeSet::new(),
            }),
        })
    }

    /// Skips the row groups whose statistics put all values of a column outside `counts`.
    pub fn skip_outside(
        &mut self,
        column: usize,
        counts: &RangeInclusive<i64>,
        is_usable: impl Fn(&ArrayRef) -> bool,
    ) {
        let (schema, layout) = (self.footer.schema(), self.footer.parquet_schema());
        let extremes = || {
            let statistics =
                StatisticsConverter::try_new(schema.field(column).name(), schema, layout).ok()?;
            // INT96 has no order.
            let stored = layout
                .column(statistics.parquet_column_index()?)
                .physical_type();
            let groups = self.footer.metadata().row_groups();
            let [least, greatest] = [
                statistics.row_group_mins(groups),
                statistics.row_group_maxes(groups),
            ]
            .map(|values| {
                let values = values
                    .ok()
                    .filter(|it| stored != Type::INT96 && is_usable(it))?;
                Some(
                    cast(&values, &DataType::Int64)
                        .ok()?
                        .as_primitive::<Int64Type>()
                        .clone(),
                )
            });
            least.zip(greatest)
        };
        let Some((least, greatest)) = caught(extremes).flatten() else {
            return;
        };
        for (group, (least, greatest)) in least.iter().zip(&greatest).enumerate() {
            if least.is_some_and(|it| it > *counts.end())
                || greatest.is_some_and(|it| it < *counts.start())
            {
                self.skipped_groups.insert(group);
            }
        }
    }

    pub fn read<'a>(
        &'a self,
        source: &'a Source,
        columns: &'a [usize],
        bytes: Range<u64>,
        memory: &'a dyn Memory,
    ) -> BoxStream<'a, Result<Rows>> {
        let batches = try_stream! {
            let mut position = 0;
            for (index, group) in self.footer.metadata().row_groups().iter().enumerate() {
                let end = position + group.num_rows() as u64;
                // A damaged offset must still fall to one piece, which then finds the damage.
                let start = group.columns().first().map_or(0, |it| it.data_page_offset() as u64);
                let is_wanted = position < end && !self.skipped_groups.contains(&index);
                if is_wanted && bytes.contains(&start.min(source.file.size - 1)) {
                    let (mut reader, _held) = self.fetch(source, index, columns, memory).await?;
                    while position < end {
                        let batch = source.decode(|| reader.next().transpose())?;
                        let batch = batch.ok_or_else(|| source.damaged("a row group ends early"))?;
                        let (_, columns, count) = batch.into_parts();
                        yield Rows { position, count, events: None, columns, is_zoned: false };
                        position += count as u64;
                    }
                }
                position = end;
            }
        };
        batches.boxed()
    }

    async fn fetch(
        &self,
        source: &Source,
        group: usize,
        columns: &[usize],
        memory: &dyn Memory,
    ) -> Result<(ParquetRecordBatchReader, [Held; 2])> {
        let hold = |bytes: u64| {
            let held = memory.hold(bytes as usize);
            held.map_err(|error| source.name(error.context("a row group")))
        };
        let wanted = ProjectionMask::roots(self.footer.parquet_schema(), columns.iter().copied());
        let row_group = self.footer.metadata().row_group(group);
        let chunks = row_group.columns().iter().enumerate();
        let ranges: Vec<_> = (chunks.filter(|(leaf, _)| wanted.leaf_included(*leaf)))
            .map(|(_, chunk)| chunk.byte_range())
            .map(|(start, length)| start..start + length)
            .collect();
        let stored = hold(ranges.iter().map(|it| it.end - it.start).sum())?;
        let contents = source.ranges(&ranges).await?;
        let plan = check_fetched(std::slice::from_ref(row_group), &ranges, &contents)
            .and_then(|()| plan_fetched(row_group, &ranges, &contents, BATCH_ROWS, BATCH_BYTES))
            .map_err(|error| source.unreadable(error))?;
        let decoded = hold(plan.bytes)?;

        let builder = ParquetPushDecoderBuilder::new_with_metadata(self.footer.clone())
            .with_projection(wanted)
            .with_row_groups(vec![group])
            .with_batch_size(plan.rows);
        let mut decoder = source.decode(|| builder.build())?;
        source.decode(|| decoder.push_ranges(ranges, contents))?;
        match source.decode(|| decoder.try_next_reader())? {
            DecodeResult::Data(reader) => Ok((reader, [stored, decoded])),
            _ => Err(source.damaged("a row group has no rows")),
        }
    }
}

/// Hive's timestamps are INT96 instants. Read as nanoseconds, those after 2262 would wrap around.
fn with_arrow_types(metadata: Arc<ParquetMetaData>) -> Result<ArrowReaderMetadata, ParquetError> {
    let options = ArrowReaderOptions::new().with_skip_arrow_metadata(true);
    let plain = ArrowReaderMetadata::try_new(Arc::clone(&metadata), options.clone())?;
    if !(plain.parquet_schema().columns().iter()).any(|it| it.physical_type() == Type::INT96) {
        return Ok(plain);
    }
    let coarser = |kind: &DataType| match kind {
        DataType::Timestamp(TimeUnit::Nanosecond, None) => {
            DataType::Timestamp(TimeUnit::Microsecond, Some("UTC".into()))
        }
        other => other.clone(),
    };
    let fields = (plain.schema().fields().iter())
        .map(|it| Field::clone(it).with_data_type(map_scalars(it.data_type(), &coarser)));
    let schema = Arc::new(Schema::new(fields.collect::<Vec<_>>()));
    ArrowReaderMetadata::try_new(metadata, options.with_schema(schema))
}

fn is_proleptic(file: &FileMetaData) -> Option<bool> {
    let mut entries = file.key_value_metadata().into_iter().flatten();
    if let Some(spark) = entries
        .clone()
        .find(|it| it.key == "org.apache.spark.version")
    {
        let is_legacy = entries.any(|it| it.key.starts_with("org.apache.spark.legacy"));
        return Some(!is_legacy && !spark.value.as_ref()?.starts_with("2."));
    }
    match entries.find(|entry| entry.key == "writer.date.proleptic") {
        Some(entry) => entry.value.as_ref()?.parse().ok(),
        None => (!file.created_by()?.starts_with("parquet-mr")).then_some(true),
    }
}
