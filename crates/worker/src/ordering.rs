//! Ordering values in a form that compares as Hudi compares the fields themselves.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, BooleanArray};
use arrow::compute::cast;
use arrow::datatypes::{DataType, Decimal128Type, Float64Type, Int64Type};
use grebe_base::{Error, Result};
use grebe_tasks::OrderingKey;

use crate::batches::OrInternal;

/// The ordering keys of many rows, packed. Only one of the two layouts is in use.
#[derive(Debug, Default)]
pub(crate) struct Orderings {
    numbers: Vec<u64>,
    bytes: Vec<u8>,
    ends: Vec<usize>,
}

impl Orderings {
    /// A null field gets an arbitrary value: only rows whose ordering is never read have one.
    pub fn encode(fields: &[ArrayRef], rows: usize) -> Result<Self> {
        let mut fields = (fields.iter().map(Field::of)).collect::<Result<Vec<_>>>()?;
        let mut packed = Self::default();
        match fields.as_mut_slice() {
            [] => packed.numbers = vec![0; rows],
            [Field::Numbers(numbers)] => packed.numbers = std::mem::take(numbers),
            fields => {
                for row in 0..rows {
                    (fields.iter()).for_each(|field| field.append(row, &mut packed.bytes));
                    packed.ends.push(packed.bytes.len());
                }
            }
        }
        Ok(packed)
    }

    #[inline]
    pub fn get(&self, row: usize) -> OrderingKey {
        if self.ends.is_empty() {
            return OrderingKey::Number(self.numbers[row]);
        }
        OrderingKey::Bytes(Arc::new(self.bytes_of(row).to_vec()))
    }

    fn bytes_of(&self, row: usize) -> &[u8] {
        let start = row.checked_sub(1).map_or(0, |before| self.ends[before]);
        &self.bytes[start..self.ends[row]]
    }

    /// `expected` is how many rows there will be in the end.
    pub fn extend_from(&mut self, other: &Self, rows: Range<usize>, expected: usize) {
        if other.ends.is_empty() {
            if self.numbers.is_empty() && !rows.is_empty() {
                self.numbers.reserve_exact(expected);
            }
            return self.numbers.extend_from_slice(&other.numbers[rows]);
        }
        for row in rows {
            self.bytes.extend_from_slice(other.bytes_of(row));
            self.ends.push(self.bytes.len());
        }
    }

    pub fn shrink_to_fit(&mut self) {
        self.numbers.shrink_to_fit();
        self.bytes.shrink_to_fit();
        self.ends.shrink_to_fit();
    }

    pub fn memory_bytes(&self) -> usize {
        8 * (self.numbers.capacity() + self.ends.capacity()) + self.bytes.capacity()
    }
}

/// For each row, whether its `new` ordering fields reach its `stored` ones, which have the same
/// types. A row with a null among either is not late.
pub fn not_late(new: &[ArrayRef], stored: &[ArrayRef], rows: usize) -> Result<BooleanArray> {
    let has_null = |row| new.iter().chain(stored).any(|field| field.is_null(row));
    let (new, stored) = (
        Orderings::encode(new, rows)?,
        Orderings::encode(stored, rows)?,
    );
    let reaches = |row| new.get(row) >= stored.get(row) || has_null(row);
    Ok((0..rows).map(reaches).collect::<Vec<_>>().into())
}

enum Field<'a> {
    Numbers(Vec<u64>),
    Decimals(&'a [i128]),
    Text(&'a arrow::array::StringArray),
}

const SIGN: u64 = 1 << 63;

impl<'a> Field<'a> {
    fn of(column: &'a ArrayRef) -> Result<Self> {
        use DataType::*;
        Ok(match column.data_type() {
            Utf8 => Self::Text(column.as_string()),
            Decimal128(..) => Self::Decimals(column.as_primitive::<Decimal128Type>().values()),
            Float32 | Float64 => {
                let wide = cast(column, &Float64).or_internal()?;
                let values = wide.as_primitive::<Float64Type>().values();
                Self::Numbers(values.iter().copied().map(float_rank).collect())
            }
            Boolean | Int8 | Int16 | Int32 | Int64 | Date32 | Timestamp(..) => {
                let wide = cast(column, &Int64).or_internal()?;
                let values = wide.as_primitive::<Int64Type>().values();
                Self::Numbers(values.iter().map(|value| *value as u64 ^ SIGN).collect())
            }
            other => return Err(Error::invalid(format!("{other} values have no order"))),
        })
    }

    fn append(&self, row: usize, key: &mut Vec<u8>) {
        match self {
            Self::Numbers(numbers) => key.extend(numbers[row].to_be_bytes()),
            Self::Decimals(values) => key.extend((values[row] ^ i128::MIN).to_be_bytes()),
            Self::Text(text) => {
                // UTF-8 has no byte 0xff, so adding one frees zero to end the field.
                key.extend(text.value(row).bytes().map(|byte| byte + 1));
                key.push(0);
            }
        }
    }
}

/// Java's order: -0.0 is below 0.0, and all NaNs are equal and above infinity.
fn float_rank(value: f64) -> u64 {
    match value.to_bits() {
        _ if value.is_nan() => u64::MAX,
        bits if bits & SIGN == 0 => bits | SIGN,
        bits => !bits,
    }
}

#[cfg(test)]
mod tests {
    use arrow::array::{Decimal128Array, Float32Array, Int32Array, StringArray};

    use super::*;

    fn assert_rising(fields: &[ArrayRef]) {
        let rows = fields[0].len();
        let keys = Orderings::encode(fields, rows).unwrap();
        for row in 1..rows {
            assert!(keys.get(row - 1) < keys.get(row), "row {row} of {fields:?}");
        }
    }

    #[test]
    fn keys_rise_with_their_values() {
        assert_rising(&[Arc::new(Int32Array::from(vec![i32::MIN, -1, 0, 256]))]);
        assert_rising(&[Arc::new(Decimal128Array::from(vec![-300, -1, 0, 1 << 70]))]);
        assert_rising(&[Arc::new(StringArray::from(vec![
            "", "\0", "a", "\u{ffff}", "😀",
        ]))]);
        let floats = vec![f32::NEG_INFINITY, -1.5, -0.0, 0.0, f32::INFINITY, -f32::NAN];
        assert_rising(&[Arc::new(Float32Array::from(floats))]);
    }

    #[test]
    fn several_fields_compare_left_to_right() {
        assert_rising(&[
            Arc::new(StringArray::from(vec!["a", "a", "a\0", "ab"])),
            Arc::new(Int32Array::from(vec![1, i32::MAX, 0, -5])),
        ]);
    }
}
