//! What a statement gives back.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, Int64Array, RecordBatch, RecordBatchOptions, StringArray};
use arrow::compute::{CastOptions, cast_with_options};
use arrow::datatypes::{DataType, Field, FieldRef, Schema, SchemaRef};
use futures::StreamExt;
use futures::stream::{self, BoxStream};
use grebe_base::Result;
use grebe_hudi::{Instant, UUID_BYTES, uuid_bytes};

use crate::error::Classify;
use crate::runtime::Batches;

pub enum Output {
    Rows(RowStream),
    /// The statement has taken effect. `result` is one row that starts with `count`.
    Done {
        count: u64,
        result: RecordBatch,
    },
}

/// Holds the query's read locks until it ends. Dropping it stops the query.
pub struct RowStream {
    pub schema: SchemaRef,
    pub batches: BoxStream<'static, Result<RecordBatch>>,
}

impl RowStream {
    /// Casts the batches to `schema`.
    pub(crate) fn new(schema: SchemaRef, batches: Batches) -> Self {
        let shape = Arc::clone(&schema);
        let batches = batches.map(move |batch| with_schema(&batch?, &shape));
        let batches = batches.boxed();
        Self { schema, batches }
    }
}

impl Output {
    /// `held` is dropped with the last row.
    pub(crate) fn rows(schema: SchemaRef, batches: Batches, held: impl Send + 'static) -> Self {
        let batches = stream::try_unfold((batches, held), |(mut batches, held)| async move {
            Ok(batches
                .next()
                .await
                .transpose()?
                .map(|batch| (batch, (batches, held))))
        });
        Self::Rows(RowStream::new(schema, batches.boxed()))
    }

    pub(crate) fn batch(batch: RecordBatch) -> Self {
        Self::Rows(RowStream {
            schema: batch.schema(),
            batches: stream::iter([Ok(batch)]).boxed(),
        })
    }

    pub(crate) fn written(count: u64, instant: Option<Instant>) -> Result<Self> {
        let instant = instant.map(|instant| instant.requested.to_string());
        Self::done(write_schema(), count, instant)
    }

    pub(crate) fn message(count: u64, message: String) -> Result<Self> {
        Self::done(message_schema(), count, Some(message))
    }

    pub(crate) fn noted(count: u64, message: String, notes: [&[String]; 2]) -> Result<Self> {
        let parts: Vec<_> = [&[message], notes[0], notes[1]].concat();
        Self::message(count, parts.join("; "))
    }

    fn done(schema: SchemaRef, count: u64, detail: Option<String>) -> Result<Self> {
        let columns: Vec<ArrayRef> = vec![
            Arc::new(Int64Array::from(vec![count as i64])),
            Arc::new(StringArray::from(vec![detail])),
        ];
        Ok(Self::Done {
            count,
            result: RecordBatch::try_new(schema, columns).classify()?,
        })
    }
}

pub(crate) fn write_schema() -> SchemaRef {
    count_and("instant")
}

pub(crate) fn message_schema() -> SchemaRef {
    count_and("message")
}

fn count_and(detail: &str) -> SchemaRef {
    let count = Field::new("count", DataType::Int64, false);
    Arc::new(Schema::new(vec![
        count,
        Field::new(detail, DataType::Utf8, true),
    ]))
}

/// The same values without views, dictionaries or runs, which not every client reads.
pub(crate) fn plain_type(data_type: &DataType) -> DataType {
    let plain = |field: &FieldRef| {
        Arc::new(
            field
                .as_ref()
                .clone()
                .with_data_type(plain_type(field.data_type())),
        )
    };
    match data_type {
        DataType::Utf8View | DataType::LargeUtf8 => DataType::Utf8,
        DataType::BinaryView | DataType::LargeBinary => DataType::Binary,
        DataType::Float16 => DataType::Float32,
        DataType::Decimal32(precision, scale) | DataType::Decimal64(precision, scale) => {
            DataType::Decimal128(*precision, *scale)
        }
        DataType::Dictionary(_, values) => plain_type(values),
        DataType::RunEndEncoded(_, values) => plain_type(values.data_type()),
        DataType::List(element)
        | DataType::LargeList(element)
        | DataType::FixedSizeList(element, _)
        | DataType::ListView(element)
        | DataType::LargeListView(element) => DataType::List(plain(element)),
        DataType::Map(entries, sorted) => DataType::Map(plain(entries), *sorted),
        DataType::Struct(fields) => DataType::Struct(fields.iter().map(plain).collect()),
        other => other.clone(),
    }
}

/// A cast that fails where Arrow's default would give a null.
pub(crate) fn cast_strictly(values: &ArrayRef, to: &DataType) -> Result<ArrayRef> {
    if values.data_type() == to {
        return Ok(Arc::clone(values));
    }
    if *to == UUID_BYTES && plain_type(values.data_type()) == DataType::Utf8 {
        return Ok(Arc::new(
            uuid_bytes(cast_strictly(values, &DataType::Utf8)?.as_string()).classify()?,
        ));
    }
    cast_with_options(
        values,
        to,
        &CastOptions {
            safe: false,
            ..CastOptions::default()
        },
    )
    .classify()
}

fn with_schema(batch: &RecordBatch, schema: &SchemaRef) -> Result<RecordBatch> {
    let columns = batch.columns().iter().zip(schema.fields());
    let columns = columns.map(|(values, field)| cast_strictly(values, field.data_type()));
    let options = RecordBatchOptions::new().with_row_count(Some(batch.num_rows()));
    RecordBatch::try_new_with_options(
        Arc::clone(schema),
        columns.collect::<Result<_>>()?,
        &options,
    )
    .classify()
}
