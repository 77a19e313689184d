//! One column of a row group, decoded whole. It has the rows that logs replace, so it never changes.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, BooleanArray, DictionaryArray, UInt32Array};
use arrow::compute::{cast, filter, interleave, take};
use arrow::datatypes::{DataType, Int32Type};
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
        Ok(Self {
            batches,
            dictionary,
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
