//! `unnest` copies the rest of a row for each element of its lists, and makes all the rows of one
//! input row at once. So its input is cut into pieces that each give about one batch.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, ListArray, RecordBatch};
use arrow::buffer::OffsetBuffer;
use datafusion::error::Result;
use datafusion::physical_plan::unnest::ListUnnest;

use super::budget::Need;
use super::widths::{LEAST_WIDTH, widths, widths_of};

/// For each row that it makes, the operator works out where its values come from.
const INDEX_BYTES: usize = 16;

/// One batch of input, and how much of it has been passed on.
pub(super) struct Pieces {
    batch: RecordBatch,
    lists: Vec<usize>,
    /// Whether a row's lists can be cut, which takes plain ones that are unnested one level.
    is_divisible: bool,
    /// For each row, how many it gives at most, and the bytes that each of those copies.
    lengths: Vec<usize>,
    copied: Vec<usize>,
    row: usize,
    element: usize,
}

impl Pieces {
    pub fn new(batch: RecordBatch, lists: &[ListUnnest]) -> Self {
        let (mut lengths, mut is_divisible) = (vec![1; batch.num_rows()], true);
        for list in lists {
            let column = batch.column(list.index_in_input_schema);
            let plain = column.as_list_opt::<i32>().filter(|_| list.depth == 1);
            is_divisible &= plain.is_some();
            let counts: Vec<_> = match plain {
                Some(plain) => (plain.offsets().lengths().enumerate())
                    .map(|(row, count)| if plain.is_valid(row) { count } else { 0 })
                    .collect(),
                None => (widths_of(column).iter().map(|it| it / LEAST_WIDTH)).collect(),
            };
            for (length, count) in lengths.iter_mut().zip(counts) {
                *length = count.max(*length);
            }
        }
        let lists: Vec<_> = lists.iter().map(|it| it.index_in_input_schema).collect();
        let others = (0..batch.num_columns()).filter(|it| !lists.contains(it));
        Self {
            copied: widths(others.map(|it| batch.column(it)), batch.num_rows()),
            batch,
            lists,
            is_divisible,
            lengths,
            row: 0,
            element: 0,
        }
    }

    /// The next rows, which give at most `batch_rows` if they can be cut so.
    pub fn next(&mut self, batch_rows: usize) -> Result<Option<(RecordBatch, Need)>> {
        let start = self.row;
        let Some(&length) = self.lengths.get(start) else {
            return Ok(None);
        };
        if length > batch_rows && self.is_divisible {
            return self.part_of_row(batch_rows).map(Some);
        }
        let (mut given, mut need) = (0, Need::default());
        while let Some(&length) = self.lengths.get(self.row)
            && (given == 0 || given + length <= batch_rows)
        {
            let each = self.copied[self.row] + INDEX_BYTES;
            let all = each.saturating_mul(length);
            need.bytes = need.bytes.saturating_add(all);
            need.least = need.least.max(if self.is_divisible { each } else { all });
            given += length;
            self.row += 1;
        }
        Ok(Some((self.batch.slice(start, self.row - start), need)))
    }

    fn part_of_row(&mut self, batch_rows: usize) -> Result<(RecordBatch, Need)> {
        let (schema, mut columns, _) = self.batch.slice(self.row, 1).into_parts();
        for &index in &self.lists {
            let list = self.batch.column(index).as_list::<i32>().slice(self.row, 1);
            columns[index] = part_of_list(list, self.element, batch_rows)?;
        }
        let each = self.copied[self.row] + INDEX_BYTES;
        self.element += batch_rows;
        if self.element >= self.lengths[self.row] {
            (self.row, self.element) = (self.row + 1, 0);
        }
        let need = Need::of_rows(each * batch_rows, batch_rows);
        Ok((RecordBatch::try_new(schema, columns)?, need))
    }
}

/// Up to `count` elements of the one list, from `start` on.
fn part_of_list(list: ListArray, start: usize, count: usize) -> Result<ArrayRef> {
    let elements = list.value(0);
    let start = start.min(elements.len());
    let part = elements.slice(start, count.min(elements.len() - start));
    let (field, _, _, nulls) = list.into_parts();
    let offsets = OffsetBuffer::from_lengths([part.len()]);
    Ok(Arc::new(ListArray::try_new(field, offsets, part, nulls)?))
}
