//! A tombstone file has the record key, the ordering fields and the time of each delete event.

use std::sync::Arc;

use arrow::array::{AsArray, Int64Array, RecordBatch};
use arrow::compute::{cast, max};
use arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use bytes::Bytes;
use futures::{StreamExt, TryStreamExt};
use grebe_base::{Error, Result};
use grebe_hudi::{InstantTime, PageChecksums};
use grebe_tasks::{Batches, OrderingKey, TableInfo, TombstoneFile, tombstone_path};
use parquet::arrow::ArrowWriter;
use parquet::basic::Compression;
use parquet::file::metadata::{KeyValue, ParquetMetaData};
use parquet::file::properties::WriterProperties;

use crate::batches::OrInternal;
use crate::delivery::Delivery;
use crate::index::{IndexEntries, KeyHasher, KeyId};
use crate::source::Source;
use crate::worker::Worker;

/// In Unix milliseconds. No column of a table can have this name.
const TIME_COLUMN: &str = "_hoodie_commit_time";
const FORMAT_KEY: &str = "grebe.format";
const FORMAT: &str = "1";
/// A search for one key decodes a whole row group.
const ROW_GROUP_ROWS: usize = 4096;
const ROW_GROUP_BYTES: usize = 2 << 20;

pub(super) struct Tombstone {
    pub key: KeyId,
    pub time: i64,
    pub value: OrderingKey,
}

fn file_schema(table: &TableInfo) -> Result<SchemaRef> {
    let indexed = table.schema.with_meta().project(&table.index_columns()?);
    let mut fields = indexed.or_internal()?.fields().to_vec();
    fields.push(Arc::new(Field::new(TIME_COLUMN, DataType::Int64, false)));
    Ok(Arc::new(Schema::new(fields)))
}

/// A file that names no format has the first.
pub(super) fn check_format(source: &Source, footer: &ParquetMetaData) -> Result<()> {
    let mut notes = footer
        .file_metadata()
        .key_value_metadata()
        .into_iter()
        .flatten();
    match notes
        .find(|it| it.key == FORMAT_KEY)
        .and_then(|it| it.value.as_deref())
    {
        None | Some(FORMAT) => Ok(()),
        Some(format) => Err(Error::invalid(format!(
            "table {}: {} has format {format}, which needs a newer Grebe",
            source.table.name, source.path
        ))),
    }
}

pub(super) fn times_of(rows: &RecordBatch) -> Result<&Int64Array> {
    let times = rows.columns().last().and_then(|it| it.as_primitive_opt());
    times.ok_or_else(|| Error::internal("tombstones have no times"))
}

pub(super) fn tombstones_in(
    rows: &RecordBatch,
    hasher: &KeyHasher,
) -> Result<impl Iterator<Item = Tombstone> + use<>> {
    let times = times_of(rows)?.clone();
    let mut indexed = rows.clone();
    indexed.remove_column(rows.num_columns() - 1);
    let (keys, values) = IndexEntries::of(&indexed, hasher)?.into_parts();
    Ok((0..).zip(keys).map(move |(row, key)| Tombstone {
        key,
        time: times.value(row),
        value: values.get(row),
    }))
}

struct ChecksummedWriter {
    file: ArrowWriter<Vec<u8>>,
    checksums: PageChecksums,
    row_groups_taken: usize,
}

impl ChecksummedWriter {
    /// The bytes of those that were completed since the last call.
    fn take_row_groups(&mut self) -> Result<Bytes> {
        self.file.sync().or_internal()?;
        let encoded = std::mem::take(self.file.inner_mut());
        let new = &self.file.flushed_row_groups()[self.row_groups_taken..];
        self.row_groups_taken += new.len();
        // A reader fetches whole column chunks.
        let chunks = new.iter().flat_map(|it| it.columns());
        let lengths = chunks.map(|it| it.compressed_size() as usize);
        self.checksums.add(&encoded, lengths)?;
        Ok(encoded.into())
    }

    /// The rest of the file.
    fn finish(mut self) -> Result<Bytes> {
        self.file.flush().or_internal()?;
        let rows = self.take_row_groups()?;
        let tail = self.checksums.seal(self.file.into_inner().or_internal()?)?;
        Ok([&rows[..], &tail].concat().into())
    }
}

impl Worker {
    /// Writes nothing if there are no rows.
    pub(super) async fn write_tombstone_file(
        &self,
        table: &TableInfo,
        lane: &str,
        instant: InstantTime,
        number: u32,
        mut rows: Batches,
        delivery: &Delivery,
    ) -> Result<Option<TombstoneFile>> {
        let mut file = TombstoneFile {
            lane: lane.to_owned(),
            path: tombstone_path(instant, number),
            size: 0,
            rows: 0,
            newest: i64::MIN,
            is_hashed: false,
        };
        let schema = file_schema(table)?;
        let properties = WriterProperties::builder()
            .set_compression(Compression::SNAPPY)
            .set_key_value_metadata(Some(vec![KeyValue::new(
                FORMAT_KEY.into(),
                FORMAT.to_owned(),
            )]))
            .set_dictionary_enabled(false)
            .set_max_row_group_row_count(Some(ROW_GROUP_ROWS))
            .set_max_row_group_bytes(Some(ROW_GROUP_BYTES));
        let writer = ArrowWriter::try_new(Vec::new(), schema.clone(), Some(properties.build()));
        let mut writer = ChecksummedWriter {
            file: writer.or_internal()?,
            checksums: PageChecksums::default(),
            row_groups_taken: 0,
        };
        let mut upload = self.new_file(table, &file.path, delivery).await?;
        while let Some(batch) = rows.try_next().await? {
            file.rows += batch.num_rows() as u64;
            file.newest = file.newest.max(max(times_of(&batch)?).unwrap_or(i64::MIN));
            let batch = RecordBatch::try_new(schema.clone(), batch.columns().to_vec());
            writer.file.write(&batch.or_internal()?).or_internal()?;
            upload.write(writer.take_row_groups()?).await?;
        }
        if file.rows == 0 {
            return Ok(None);
        }
        upload.write(writer.finish()?).await?;
        file.size = upload.finish().await?;
        Ok(Some(file))
    }

    pub(super) fn read_tombstone_file(
        &self,
        table: &Arc<TableInfo>,
        file: &TombstoneFile,
    ) -> Result<Batches> {
        let source = self.source(table, &file.path, file.size)?;
        in_table_types(&source, source.clone().into_rows(check_format))
    }
}

/// An ordering column may have been widened since.
pub(super) fn in_table_types(source: &Source, rows: Batches) -> Result<Batches> {
    let (schema, source) = (file_schema(&source.table)?, source.clone());
    let convert = move |rows: Result<RecordBatch>| {
        let rows = rows?;
        let columns = rows.columns().iter().zip(schema.fields());
        let columns = columns.map(|(column, field)| cast(column, field.data_type()));
        source.decode(|| RecordBatch::try_new(schema.clone(), columns.collect::<Result<_, _>>()?))
    };
    Ok(rows.map(convert).boxed())
}
