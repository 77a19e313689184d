//! The values and rows that listings are made of.

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use chrono::{DateTime, SecondsFormat};
use datafusion::common::ScalarValue;
use grebe_base::Result;

use crate::error::Classify;

pub(super) type Row = Vec<ScalarValue>;

pub(crate) fn text(value: impl ToString) -> ScalarValue {
    ScalarValue::Utf8(Some(value.to_string()))
}

pub(crate) fn optional(value: Option<impl ToString>) -> ScalarValue {
    value.map_or(ScalarValue::Utf8(None), text)
}

pub(crate) fn number(value: impl TryInto<i64>) -> ScalarValue {
    ScalarValue::Int64(value.try_into().ok())
}

pub(super) fn time(unix_millis: i64) -> ScalarValue {
    optional(
        DateTime::from_timestamp_millis(unix_millis)
            .map(|it| it.to_rfc3339_opts(SecondsFormat::Millis, true)),
    )
}

pub(super) fn into_batch(schema: SchemaRef, rows: Vec<Row>) -> Result<RecordBatch> {
    if rows.is_empty() {
        return Ok(RecordBatch::new_empty(schema));
    }
    let column =
        |index: usize| ScalarValue::iter_to_array(rows.iter().map(|row| row[index].clone()));
    let columns = (0..schema.fields().len())
        .map(column)
        .collect::<Result<_, _>>()
        .classify()?;
    RecordBatch::try_new(schema, columns).classify()
}
