//! The ordering values of the keys in a delete block. Such a delete loses to a greater row.

use std::sync::Arc;

use arrow::array::{ArrayRef, Decimal128Array, Float64Array, Int64Array, StringArray};
use arrow::compute::cast;
use arrow::datatypes::DataType;
use grebe_base::{Error, Result};

use crate::TableConfig;

/// Of every decimal in a delete block.
const DECIMAL_SCALE: i8 = 15;

#[derive(Clone, Debug, PartialEq)]
pub(super) enum Scalar {
    /// Booleans, dates and times too.
    Integer(i64),
    Float(f64),
    Decimal(i128),
    Text(String),
    /// Of a type that no ordering column has.
    Other,
}

/// For each key its fields, which are none if the delete is unconditional.
#[derive(Clone, Debug, PartialEq)]
pub struct DeleteValues(pub(super) Vec<Vec<Scalar>>);

impl DeleteValues {
    /// The values as columns of `types`. As in Hudi, a delete whose value is of another type is
    /// unconditional: that field is then null.
    pub fn columns(&self, config: &TableConfig, types: &[DataType]) -> Result<Vec<ArrayRef>> {
        let column = |(at, kind): (usize, &DataType)| {
            let values = self.0.iter().map(|fields| fields.get(at));
            let is_millis =
                config.dialect.orders_by_millis && matches!(kind, DataType::Timestamp(..));
            let array: ArrayRef = match kind {
                DataType::Utf8 => Arc::new(StringArray::from_iter(values.map(|it| match it? {
                    Scalar::Text(text) => Some(text),
                    _ => None,
                }))),
                DataType::Float32 | DataType::Float64 => {
                    Arc::new(Float64Array::from_iter(values.map(|it| match it? {
                        Scalar::Float(number) => Some(*number),
                        _ => None,
                    })))
                }
                DataType::Decimal128(..) => {
                    let decimals = Decimal128Array::from_iter(values.map(|it| match it? {
                        Scalar::Decimal(unscaled) => Some(*unscaled),
                        _ => None,
                    }));
                    Arc::new(decimals.with_data_type(DataType::Decimal128(38, DECIMAL_SCALE)))
                }
                _ => Arc::new(Int64Array::from_iter(values.map(|it| match it? {
                    Scalar::Integer(millis) if is_millis => millis.checked_mul(1000),
                    Scalar::Integer(number) => Some(*number),
                    _ => None,
                }))),
            };
            cast(&array, kind).map_err(Error::internal)
        };
        types.iter().enumerate().map(column).collect()
    }

    pub fn memory_bytes(&self) -> usize {
        self.0.len() * (size_of::<Vec<Scalar>>() + 2 * size_of::<Scalar>())
    }
}
