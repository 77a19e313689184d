//! Measuring, cutting and joining record batches.

use std::ops::Range;

use arrow::array::{
    Array, ArrayRef, AsArray, RecordBatch, RecordBatchOptions, StringArray, UInt32Array,
};
use arrow::buffer::{Buffer, OffsetBuffer};
use arrow::compute::{concat_batches, interleave_record_batch, take_arrays};
use arrow::datatypes::DataType;
use async_stream::try_stream;
use futures::{Stream, TryStreamExt};
use grebe_base::{Error, Result};
use grebe_tasks::FILE_NAME_COLUMN;

/// For library calls on data that is already checked, where only a fault of ours can fail.
pub(crate) trait OrInternal<T> {
    fn or_internal(self) -> Result<T>;
}

impl<T, E: std::error::Error> OrInternal<T> for Result<T, E> {
    fn or_internal(self) -> Result<T> {
        self.map_err(Error::internal)
    }
}

/// The bytes of these rows alone, though their buffers may be shared with others.
pub fn batch_bytes(batch: &RecordBatch) -> usize {
    let columns = batch.columns().iter();
    columns.map(|column| array_bytes(column)).sum()
}

pub(crate) fn bundle_bytes(batches: &[RecordBatch]) -> usize {
    batches.iter().map(batch_bytes).sum()
}

fn array_bytes(array: &dyn Array) -> usize {
    let of_children = |offsets: &[i32], children: &dyn Array| {
        let (first, last) = (offsets[0] as usize, offsets[offsets.len() - 1] as usize);
        size_of_val(offsets) + array_bytes(&children.slice(first, last - first))
    };
    match array.data_type() {
        DataType::Utf8 if array.nulls().is_none() => {
            let offsets = array.as_string::<i32>().value_offsets();
            4 * array.len() + (offsets[array.len()] - offsets[0]) as usize
        }
        DataType::List(_) => {
            let list = array.as_list::<i32>();
            of_children(list.value_offsets(), list.values())
        }
        DataType::Map(..) => of_children(array.as_map().value_offsets(), array.as_map().entries()),
        DataType::Struct(_) => {
            let fields = array.as_struct().columns().iter();
            fields.map(|field| array_bytes(field)).sum()
        }
        other => match other.primitive_width().filter(|_| array.nulls().is_none()) {
            Some(width) => width * array.len(),
            None => (array.to_data().get_slice_memory_size())
                .unwrap_or_else(|_| array.get_buffer_memory_size()),
        },
    }
}

pub(crate) fn text_column(batch: &RecordBatch, at: usize) -> Result<&StringArray> {
    let column = batch.columns().get(at).and_then(|it| it.as_string_opt());
    column.ok_or_else(|| Error::internal(format!("column {at} of a batch is not text")))
}

pub(crate) fn repeat_text(text: &str, rows: usize) -> ArrayRef {
    let offsets = OffsetBuffer::from_repeated_length(text.len(), rows);
    let values = Buffer::from_vec(text.repeat(rows).into_bytes());
    std::sync::Arc::new(StringArray::new(offsets, values, None))
}

/// One text as a column of any length. Columns of about the same length share their memory.
pub(crate) struct RepeatedText {
    text: String,
    longest: ArrayRef,
}

impl RepeatedText {
    pub fn new(text: &str, rows: usize) -> Self {
        Self {
            text: text.to_owned(),
            longest: repeat_text(text, rows),
        }
    }

    pub fn column(&self, rows: usize) -> ArrayRef {
        match (rows..=rows * 2).contains(&self.longest.len()) {
            true => self.longest.slice(0, rows),
            false => repeat_text(&self.text, rows),
        }
    }

    /// As [`Self::column`], for a caller that will ask for more of that length.
    pub fn next_column(&mut self, rows: usize) -> ArrayRef {
        let column = self.column(rows);
        if rows > self.longest.len() {
            self.longest = column.clone();
        }
        column
    }
}

/// Rows with meta columns, as they go into the file `name`.
pub(crate) fn with_file_name(rows: RecordBatch, name: &str) -> Result<RecordBatch> {
    let (schema, mut columns, count) = rows.into_parts();
    columns[FILE_NAME_COLUMN] = repeat_text(name, count);
    RecordBatch::try_new(schema, columns).or_internal()
}

/// Copies nothing if `rows` is the whole batch in order.
pub(crate) fn take_rows(batch: &RecordBatch, rows: Vec<u32>) -> Result<RecordBatch> {
    if rows.iter().copied().eq(0..batch.num_rows() as u32) {
        return Ok(batch.clone());
    }
    let options = RecordBatchOptions::new().with_row_count(Some(rows.len()));
    let columns = take_arrays(batch.columns(), &UInt32Array::from(rows), None).or_internal()?;
    RecordBatch::try_new_with_options(batch.schema(), columns, &options).or_internal()
}

/// The rows with these numbers of batch and row. Copies nothing if they are most of one batch, in
/// order.
pub(crate) fn pick_rows(batches: &[RecordBatch], rows: &[(usize, usize)]) -> Result<RecordBatch> {
    if let Some(&(batch, first)) = rows.first()
        && rows.len() > batches[batch].num_rows() / 8 * 7
        && (first..).zip(rows).all(|(row, at)| *at == (batch, row))
    {
        return Ok(slice(batches[batch].clone(), first..first + rows.len()));
    }
    interleave_record_batch(&Vec::from_iter(batches), rows).or_internal()
}

/// Spares the whole batch a new handle on each of its columns.
pub(crate) fn slice(batch: RecordBatch, rows: Range<usize>) -> RecordBatch {
    match rows.len() == batch.num_rows() {
        true => batch,
        false => batch.slice(rows.start, rows.len()),
    }
}

pub(crate) fn concat(batches: &[RecordBatch]) -> Result<RecordBatch> {
    match batches {
        [] => Err(Error::internal("no batches to join")),
        [only] => Ok(only.clone()),
        [first, ..] => concat_batches(first.schema_ref(), batches).or_internal(),
    }
}

/// The same rows in bundles that stop at `max_rows`, or just past `max_bytes`.
pub(crate) fn bundle(
    batches: impl Stream<Item = Result<RecordBatch>>,
    max_rows: usize,
    max_bytes: usize,
) -> impl Stream<Item = Result<Vec<RecordBatch>>> {
    try_stream! {
        let mut batches = std::pin::pin!(batches);
        let (mut bundled, mut rows, mut bytes) = (Vec::new(), 0, 0);
        while let Some(batch) = batches.try_next().await? {
            let row_bytes = batch_bytes(&batch).div_ceil(batch.num_rows().max(1)).max(1);
            let mut start = 0;
            while start < batch.num_rows() {
                let room = (max_rows - rows).min((max_bytes - bytes).div_ceil(row_bytes));
                let taken = room.min(batch.num_rows() - start);
                bundled.push(slice(batch.clone(), start..start + taken));
                start += taken;
                rows += taken;
                bytes += taken * row_bytes;
                if rows == max_rows || bytes >= max_bytes {
                    (rows, bytes) = (0, 0);
                    yield std::mem::take(&mut bundled);
                }
            }
        }
        if !bundled.is_empty() {
            yield bundled;
        }
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use arrow::array::Int64Array;
    use futures::stream;

    use super::*;

    async fn bundle_sizes(batches: &[i64], max_rows: usize, max_bytes: usize) -> Vec<usize> {
        let batches = batches.iter().map(|rows| {
            let column: ArrayRef = Arc::new(Int64Array::from_iter_values(0..*rows));
            RecordBatch::try_from_iter([("n", column)]).or_internal()
        });
        let sizes = bundle(stream::iter(batches), max_rows, max_bytes)
            .map_ok(|bundled| bundled.iter().map(RecordBatch::num_rows).sum::<usize>());
        sizes.try_collect().await.unwrap()
    }

    #[tokio::test]
    async fn bundles_end_at_either_limit() {
        assert_eq!(bundle_sizes(&[3, 0, 9, 1], 5, 1000).await, [5, 5, 3]);
        assert_eq!(bundle_sizes(&[3, 4], 100, 20).await, [3, 3, 1]);
        assert_eq!(bundle_sizes(&[2], 100, 1).await, [1, 1]);
    }
}
