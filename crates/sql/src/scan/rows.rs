//! Testing a scan's rows against its conditions.

use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, AsArray, BooleanArray, Int32DictionaryArray, RecordBatch, RecordBatchOptions,
    new_null_array,
};
use arrow::buffer::BooleanBuffer;
use arrow::compute::cast;
use arrow::datatypes::{Fields, Schema};
use datafusion::error::Result;
use grebe_worker::RowFilter;

use super::condition::{Condition, Conditions};
use super::like::LikePattern;
use crate::error::Classify;

/// Once no more than one row in so many is left, it pays to test only those.
const FEW_LEFT: usize = 16;

impl RowFilter for Conditions {
    fn columns(&self) -> &[usize] {
        &self.columns
    }

    fn keep(&self, rows: &RecordBatch) -> grebe_base::Result<BooleanBuffer> {
        let mut passing = BooleanBuffer::new_set(rows.num_rows());
        for (condition, places) in &self.all {
            let left = passing.count_set_bits();
            if left == 0 {
                break;
            }
            let only = (left * FEW_LEFT <= rows.num_rows()).then_some(&passing);
            let columns = Vec::from_iter(places.iter().map(|at| Arc::clone(rows.column(*at))));
            let coded = columns.first().and_then(|it| it.as_dictionary_opt());
            let meeting = match coded.filter(|_| columns.len() == 1) {
                Some(coded) => condition.test_dictionary(coded),
                None => condition.test(columns, rows.num_rows(), only),
            };
            passing = &passing & &meeting.classify()?;
        }
        Ok(passing)
    }
}

impl Condition {
    /// What it says of the rows outside `only` is arbitrary.
    fn test(
        &self,
        mut columns: Vec<ArrayRef>,
        rows: usize,
        only: Option<&BooleanBuffer>,
    ) -> Result<BooleanBuffer> {
        for (column, field) in columns.iter_mut().zip(self.schema.fields()) {
            if column.data_type() != field.data_type() {
                *column = cast(column, field.data_type())?;
            }
        }
        if let ([column], None) = (&columns[..], only)
            && let Some(text) = column.as_string_opt()
            && let Some(pattern) = LikePattern::of(&self.predicate)
        {
            return Ok(is_true(&pattern.test(text)));
        }
        // A dictionary is also tested for a NULL, whatever its column allows.
        let fields = self.schema.fields().iter();
        let fields = Fields::from_iter(fields.map(|it| it.as_ref().clone().with_nullable(true)));
        let options = RecordBatchOptions::new().with_row_count(Some(rows));
        let batch =
            RecordBatch::try_new_with_options(Schema::new(fields).into(), columns, &options)?;
        let answers = match only {
            Some(only) => (self.predicate).evaluate_selection(&batch, &only.clone().into())?,
            None => self.predicate.evaluate(&batch)?,
        };
        let answers = answers.into_array(rows)?;
        Ok((answers.as_boolean_opt()).map_or_else(|| BooleanBuffer::new_unset(rows), is_true))
    }

    /// Tests each distinct value once.
    fn test_dictionary(&self, column: &Int32DictionaryArray) -> Result<BooleanBuffer> {
        let (keys, values) = (column.keys().values(), column.values());
        let answers = self.test(vec![Arc::clone(values)], values.len(), None)?;
        let passing = match answers.count_set_bits() {
            0 => BooleanBuffer::new_unset(keys.len()),
            _ => {
                let answers = Vec::from_iter(&answers);
                let passes = |row: usize| answers.get(keys[row] as usize) == Some(&true);
                BooleanBuffer::collect_bool(keys.len(), passes)
            }
        };
        let Some(known) = column.nulls().map(|it| it.inner()) else {
            return Ok(passing);
        };
        let null = new_null_array(values.data_type(), 1);
        Ok(match self.test(vec![null], 1, None)?.value(0) {
            true => &passing | &!known,
            false => &passing & known,
        })
    }
}

fn is_true(answers: &BooleanArray) -> BooleanBuffer {
    let values = answers.values();
    (answers.nulls()).map_or_else(|| values.clone(), |known| values & known.inner())
}
