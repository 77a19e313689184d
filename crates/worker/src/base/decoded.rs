//! One column of a row group, decoded whole. It has the rows that logs replace, so it never changes.

use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, ArrowPrimitiveType, AsArray, BooleanArray, DictionaryArray, Int32Array,
    PrimitiveArray, UInt32Array,
};
use arrow::buffer::{BooleanBuffer, NullBuffer};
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

/// All of `numbers`, or those at `offsets`.
fn widen(numbers: &Int32Array, offsets: Option<&[u32]>, wide_type: &DataType) -> ArrayRef {
    fn to<T: ArrowPrimitiveType<Native: From<i32>>>(
        numbers: &Int32Array,
        offsets: Option<&[u32]>,
    ) -> PrimitiveArray<T> {
        let (Some(offsets), values) = (offsets, &numbers.values()[..]) else {
            return numbers.unary(T::Native::from);
        };
        let wide = offsets
            .iter()
            .map(|it| T::Native::from(values[*it as usize]));
        let is_valid = |nulls: &NullBuffer| {
            BooleanBuffer::collect_bool(offsets.len(), |at| nulls.is_valid(offsets[at] as usize))
                .into()
        };
        PrimitiveArray::new(Vec::from_iter(wide).into(), numbers.nulls().map(is_valid))
    }
    match wide_type {
        DataType::Int64 => Arc::new(to::<Int64Type>(numbers, offsets)),
        _ => Arc::new(to::<Decimal128Type>(numbers, offsets).with_data_type(wide_type.clone())),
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

    /// As [`Self::values`], but a dictionary array stays one. A whole batch is not copied.
    pub fn take(&self, rows: &Rows) -> Result<ArrayRef, ArrowError> {
        let (batch, offsets) = (&self.batches[rows.first / BATCH_ROWS], &rows.offsets);
        let end = offsets.values().last().map_or(0, |last| *last as usize + 1);
        let (batch, offsets) = match rows.first.is_multiple_of(BATCH_ROWS) && end <= batch.len() {
            true => (batch, Some(offsets).filter(|it| it.len() < batch.len())),
            false => (&self.across_batches(rows)?, None),
        };
        // Text is quicker to copy in runs than row by row.
        let in_runs = |mask: &&BooleanArray| {
            mask.len() == batch.len() && *batch.data_type() == DataType::Utf8
        };
        match (&self.wide_type, offsets, rows.mask.as_ref().filter(in_runs)) {
            (Some(wide_type), ..) => Ok(widen(
                batch.as_primitive(),
                offsets.map(|it| &it.values()[..]),
                wide_type,
            )),
            (_, None, _) => Ok(batch.clone()),
            (_, Some(_), Some(mask)) => filter(batch, mask),
            (_, Some(offsets), None) => take(batch, offsets, None),
        }
    }

    fn across_batches(&self, rows: &Rows) -> Result<ArrayRef, ArrowError> {
        let (first, rows) = (rows.first, &rows.offsets);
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
