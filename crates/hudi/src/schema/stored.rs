//! How files hold the names and types that Hudi lacks.
//!
//! | Type | In the files |
//! |---|---|
//! | TINYINT, SMALLINT | INT |
//! | TIME, DURATION | BIGINT, in microseconds |
//! | INTERVAL | STRING, such as `1 months 2 days 3.000000000 seconds` |
//! | UUID | STRING |
//! | A map whose keys are not strings | An array of structs of `key` and `value` |

use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, AsArray, FixedSizeBinaryArray, ListArray, MapArray, StringArray, StructArray,
};
use arrow::compute::cast;
use arrow::datatypes::{DataType, Field, IntervalMonthDayNano, IntervalMonthDayNanoType};
use arrow::error::ArrowError;
use uuid::Uuid;

use super::names::stored_name;
use super::{Column, ColumnType};

const NANOS_IN_A_SECOND: u64 = 1_000_000_000;

impl Column {
    /// With only names and types that Hudi has.
    pub fn stored(&self) -> Self {
        let child = |column: &Self| Box::new(column.stored());
        let kind = match &self.kind {
            // Spark's vectorized reader fails on a narrower type than the table's schema gives.
            ColumnType::Int8 | ColumnType::Int16 => ColumnType::Int32,
            ColumnType::Time | ColumnType::Duration => ColumnType::Int64,
            ColumnType::Interval | ColumnType::Uuid => ColumnType::String,
            ColumnType::List(element) | ColumnType::KeyedMap(element) => {
                ColumnType::List(child(element))
            }
            ColumnType::Map(value) => ColumnType::Map(child(value)),
            ColumnType::Struct(fields) => {
                ColumnType::Struct(fields.iter().map(Self::stored).collect())
            }
            other => other.clone(),
        };
        Self {
            name: stored_name(&self.name).into_owned(),
            kind,
            ..*self
        }
    }
}

/// A column's values in `stored`, which is the Arrow type of its stored form.
pub(super) fn to_stored(values: &ArrayRef, stored: &DataType) -> Result<ArrayRef, ArrowError> {
    let nulls = values.nulls().cloned();
    Ok(match (values.data_type(), stored) {
        (own, _) if own == stored => Arc::clone(values),
        (DataType::Interval(_), _) => {
            let spans = values.as_primitive::<IntervalMonthDayNanoType>().iter();
            Arc::new(StringArray::from_iter(
                spans.map(|it| it.map(interval_text)),
            ))
        }
        (DataType::List(_), DataType::List(element)) => {
            let list = values.as_list::<i32>();
            let items = to_stored(list.values(), element.data_type())?;
            Arc::new(ListArray::try_new(
                Arc::clone(element),
                list.offsets().clone(),
                items,
                nulls,
            )?)
        }
        (DataType::Map(..), DataType::List(entry) | DataType::Map(entry, _)) => {
            let (_, offsets, entries, ..) = values.as_map().clone().into_parts();
            let (field, entries) = (
                Arc::clone(entry),
                to_stored(&(Arc::new(entries) as _), entry.data_type())?,
            );
            match stored {
                DataType::List(_) => Arc::new(ListArray::try_new(field, offsets, entries, nulls)?),
                _ => Arc::new(MapArray::try_new(
                    field,
                    offsets,
                    entries.as_struct().clone(),
                    nulls,
                    false,
                )?),
            }
        }
        (DataType::Struct(_), DataType::Struct(fields)) => {
            let children = values.as_struct().columns().iter().zip(fields);
            let children = children.map(|(child, field)| to_stored(child, field.data_type()));
            Arc::new(StructArray::try_new(
                fields.clone(),
                children.collect::<Result<_, _>>()?,
                nulls,
            )?)
        }
        _ => cast(values, stored)?,
    })
}

/// Spark and Arrow can both cast this to an interval.
fn interval_text(span: IntervalMonthDayNano) -> String {
    let (sign, nanos) = (
        if span.nanoseconds < 0 { "-" } else { "" },
        span.nanoseconds.unsigned_abs(),
    );
    let (seconds, fraction) = (nanos / NANOS_IN_A_SECOND, nanos % NANOS_IN_A_SECOND);
    format!(
        "{} months {} days {sign}{seconds}.{fraction:09} seconds",
        span.months, span.days
    )
}

/// A map as the list of its entries.
pub(super) fn entries_of(map: &MapArray) -> Result<ListArray, ArrowError> {
    let (_, offsets, entries, nulls, _) = map.clone().into_parts();
    let field = Field::new("element", entries.data_type().clone(), false);
    ListArray::try_new(field.into(), offsets, Arc::new(entries), nulls)
}

pub(super) fn map_of(entries: &ListArray) -> Result<ArrayRef, ArrowError> {
    let (entry, offsets, pairs, nulls) = entries.clone().into_parts();
    let field = Field::new("key_value", entry.data_type().clone(), false);
    Ok(Arc::new(MapArray::try_new(
        field.into(),
        offsets,
        pairs.as_struct().clone(),
        nulls,
        false,
    )?))
}

/// `bytes` has sixteen for each value.
pub fn uuid_texts(bytes: &FixedSizeBinaryArray) -> StringArray {
    let text = |bytes| Some(Uuid::from_slice(bytes).ok()?.to_string());
    bytes.iter().map(|it| it.and_then(text)).collect()
}

pub fn uuid_bytes(texts: &StringArray) -> Result<FixedSizeBinaryArray, ArrowError> {
    let parse = |text| Uuid::try_parse(text).map(Uuid::into_bytes);
    let uuids: Result<Vec<_>, _> = texts.iter().map(|it| it.map(parse).transpose()).collect();
    let uuids = uuids.map_err(|cause| ArrowError::CastError(cause.to_string()))?;
    FixedSizeBinaryArray::try_from_sparse_iter_with_size(uuids.into_iter(), 16)
}
