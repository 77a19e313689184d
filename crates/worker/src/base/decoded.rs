//! One column of a row group, decoded whole. It has the rows that logs replace, so it never changes.

use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, AsArray, BooleanArray, DictionaryArray, Int32Array, UInt32Array,
};
use arrow::compute::{cast, filter, interleave, take};
use arrow::datatypes::{DataType, Decimal128Type, Int32Type, Int64Type};
use arrow::error::ArrowError;

use super::BATCH_ROWS;

/// Some rows of a row group.
pub(super) struct Rows {
    /// They ascend, and are counted from the offset `first`.
    pub offsets: UInt32Array,
    pub first: usize,
    /// The same as bits, if those are at hand.
    pub mask: Option<BooleanArray>,
}

pub(super) struct DecodedColumn {
    /// Each but the last has [`BATCH_ROWS`] rows.
    batches: Vec<ArrayRef>,
    /// If the batches are dictionary arrays, the values that they share.
    dictionary: Option<ArrayRef>,
    /// The column's type, if the batches hold its numbers in 32 bits. That is quicker to fill and to read.
    wide_type: Option<DataType>,
}

/// `None` unless the batch has wider numbers, which all fit.
fn narrow(batch: &ArrayRef) -> Option<ArrayRef> {
    fn fit<T: Copy + Into<i128>>(values: &[T], cut: impl Fn(T) -> i32) -> Option<Vec<i32>> {
        let all_fit = values.iter().fold(true, |so_far, it| {
            so_far & (i128::from(cut(*it)) == (*it).into())
        });
        all_fit.then(|| values.iter().map(|it| cut(*it)).collect())
    }
    let values = match batch.data_type() {
        DataType::Int64 => fit(batch.as_primitive::<Int64Type>().values(), |it| it as i32),
        DataType::Decimal128(..) => fit(batch.as_primitive::<Decimal128Type>().values(), |it| {
            it as i32
        }),
        _ => None,
    };
    Some(Arc::new(Int32Array::new(
        values?.into(),
        batch.nulls().cloned(),
    )))
}

fn widen(numbers: &Int32Array, wide_type: &DataType) -> ArrayRef {
    match wide_type {
        DataType::Int64 => Arc::new(numbers.unary::<_, Int64Type>(i64::from)),
        _ => Arc::new(
            numbers
                .unary::<_, Decimal128Type>(i128::from)
                .with_data_type(wide_type.clone()),
        ),
    }
}

impl DecodedColumn {
    pub fn new(mut batches: Vec<ArrayRef>) -> Result<Self, ArrowError> {
        let first = (batches.first()).and_then(|it| it.as_dictionary_opt::<Int32Type>());
        let mut dictionary = first.map(|it| Arc::clone(it.values()));
        if let Some(values) = dictionary.clone() {
            let is_shared = |it: &ArrayRef| **it.as_any_dictionary().values() == *values;
            dictionary.take_if(|_| !batches.iter().all(is_shared));
            for batch in &mut batches {
                *batch = match dictionary {
                    Some(_) => batch.as_any_dictionary().with_values(Arc::clone(&values)),
                    None => cast(batch, values.data_type())?,
                };
            }
        }
        let narrowed: Option<Vec<_>> = batches.iter().map(narrow).collect();
        let first = batches.first().filter(|_| narrowed.is_some());
        let wide_type = first.map(|it| it.data_type().clone());
        Ok(Self {
            batches: narrowed.unwrap_or(batches),
            dictionary,
            wide_type,
        })
    }

    pub fn dictionary_type(&self) -> Option<&DataType> {
        (self.dictionary.as_ref()).map(|_| self.batches[0].data_type())
    }

    pub fn memory_bytes(&self) -> usize {
        let bytes = |it: &ArrayRef| it.get_array_memory_size();
        let shared = self.dictionary.as_ref().map_or(0, bytes);
        let own = self.batches.iter().map(|it| bytes(it) - shared);
        shared + own.sum::<usize>()
    }

    pub fn values(&self, rows: &Rows) -> Result<ArrayRef, ArrowError> {
        let taken = self.take(rows)?;
        match &self.dictionary {
            Some(values) => take(values, taken.as_any_dictionary().keys(), None),
            None => Ok(taken),
        }
    }

    /// As [`Self::values`], but a dictionary array stays one.
    pub fn take(&self, rows: &Rows) -> Result<ArrayRef, ArrowError> {
        let taken = self.take_as_held(rows)?;
        Ok(match &self.wide_type {
            Some(wide_type) => widen(taken.as_primitive(), wide_type),
            None => taken,
        })
    }

    /// A whole batch is not copied.
    fn take_as_held(&self, rows: &Rows) -> Result<ArrayRef, ArrowError> {
        let (first, mask, rows) = (rows.first, &rows.mask, &rows.offsets);
        let batch = &self.batches[first / BATCH_ROWS];
        let end = rows.values().last().map_or(0, |last| *last as usize + 1);
        if first.is_multiple_of(BATCH_ROWS) && end <= batch.len() {
            // Text is quicker to copy in runs than row by row.
            let in_runs = |mask: &&BooleanArray| {
                mask.len() == batch.len() && *batch.data_type() == DataType::Utf8
            };
            return match mask.as_ref().filter(in_runs) {
                _ if rows.len() == batch.len() => Ok(batch.clone()),
                Some(mask) => filter(batch, mask),
                None => take(batch, rows, None),
            };
        }
        let offsets = rows.values().iter().map(|row| first + *row as usize);
        let places = Vec::from_iter(offsets.map(|it| (it / BATCH_ROWS, it % BATCH_ROWS)));
        let Some(values) = &self.dictionary else {
            return interleave(
                &Vec::from_iter(self.batches.iter().map(|it| &**it)),
                &places,
            );
        };
        let keys = self.batches.iter().map(|it| it.as_any_dictionary().keys());
        let keys = interleave(&Vec::from_iter(keys), &places)?;
        let keys = keys.as_primitive::<Int32Type>().clone();
        Ok(Arc::new(DictionaryArray::try_new(keys, values.clone())?))
    }
}

#[cfg(test)]
mod tests {
    use arrow::array::{Decimal128Array, Int64Array};

    use super::*;

    #[test]
    fn numbers_come_back_as_they_were_whether_or_not_they_fit_32_bits() {
        let (least, most) = (i64::from(i32::MIN), i64::from(i32::MAX));
        for (edge, fits) in [
            (least, true),
            (most, true),
            (least - 1, false),
            (most + 1, false),
            (1 << 32, false),
        ] {
            let values = [Some(-1), None, Some(edge)];
            let decimals = Decimal128Array::from_iter(values.map(|it| it.map(i128::from)));
            let arrays: [ArrayRef; 2] = [
                Arc::new(Int64Array::from_iter(values)),
                Arc::new(decimals.with_data_type(DataType::Decimal128(15, 2))),
            ];
            for array in arrays {
                let column = DecodedColumn::new(vec![array.clone()]).unwrap();
                assert_eq!(column.wide_type.is_some(), fits);
                let rows = Rows {
                    offsets: vec![1, 2].into(),
                    first: 0,
                    mask: None,
                };
                assert_eq!(&column.values(&rows).unwrap(), &array.slice(1, 2));
            }
        }
    }
}
