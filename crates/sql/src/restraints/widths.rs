//! The bytes of each row of an array, as a copy of the row would take them.

use arrow::array::{Array, ArrayRef, AsArray, OffsetSizeTrait};
use arrow::datatypes::DataType;

/// No value counts for less, so that a list's width also bounds the number of its elements.
pub(super) const LEAST_WIDTH: usize = 4;

/// The width of every value of the type, if they all have the same.
pub(super) fn fixed_width(kind: &DataType) -> Option<usize> {
    let width = match kind {
        DataType::Null | DataType::Boolean => 0,
        other => other.primitive_width()?,
    };
    Some(width.max(LEAST_WIDTH))
}

/// For each of `rows`, the bytes of its values in all of `columns`.
pub(super) fn widths<'a>(
    columns: impl IntoIterator<Item = &'a ArrayRef>,
    rows: usize,
) -> Vec<usize> {
    let mut widths = vec![0; rows];
    for column in columns {
        add(column, &mut widths);
    }
    widths
}

fn add(array: &dyn Array, widths: &mut [usize]) {
    match array.data_type() {
        DataType::Utf8 => add_spans(array.as_string::<i32>().value_offsets(), widths),
        DataType::LargeUtf8 => add_spans(array.as_string::<i64>().value_offsets(), widths),
        DataType::Binary => add_spans(array.as_binary::<i32>().value_offsets(), widths),
        DataType::LargeBinary => add_spans(array.as_binary::<i64>().value_offsets(), widths),
        DataType::Utf8View => add_each(array.as_string_view().lengths().map(widen), widths),
        DataType::BinaryView => add_each(array.as_binary_view().lengths().map(widen), widths),
        DataType::List(_) => {
            let list = array.as_list::<i32>();
            add_lists(list.value_offsets(), list.values(), widths);
        }
        DataType::LargeList(_) => {
            let list = array.as_list::<i64>();
            add_lists(list.value_offsets(), list.values(), widths);
        }
        DataType::Map(..) => {
            let map = array.as_map();
            add_lists(map.value_offsets(), map.entries(), widths);
        }
        DataType::Struct(_) => {
            for field in array.as_struct().columns() {
                add(field, widths);
            }
        }
        other => {
            let average = || array.get_buffer_memory_size() / array.len().max(1);
            let width = fixed_width(other).unwrap_or_else(average);
            widths.iter_mut().for_each(|sum| *sum += width);
        }
    }
}

fn widen(length: u32) -> usize {
    length as usize
}

fn add_each(sizes: impl Iterator<Item = usize>, widths: &mut [usize]) {
    for (sum, size) in widths.iter_mut().zip(sizes) {
        *sum += LEAST_WIDTH + size;
    }
}

fn add_spans<O: OffsetSizeTrait>(offsets: &[O], widths: &mut [usize]) {
    let spans = offsets
        .windows(2)
        .map(|ends| (ends[1] - ends[0]).as_usize());
    add_each(spans, widths);
}

fn add_lists<O: OffsetSizeTrait>(offsets: &[O], elements: &dyn Array, widths: &mut [usize]) {
    let fixed = fixed_width(elements.data_type());
    let sizes = offsets.windows(2).map(|ends| {
        let (start, count) = (ends[0].as_usize(), (ends[1] - ends[0]).as_usize());
        match fixed {
            Some(width) => width * count,
            None => widths_of(&elements.slice(start, count)).iter().sum(),
        }
    });
    add_each(sizes, widths);
}

pub(super) fn widths_of(array: &ArrayRef) -> Vec<usize> {
    widths([array], array.len())
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use arrow::array::{Int64Array, ListBuilder, StringBuilder};

    use super::*;

    #[test]
    fn a_slice_counts_only_its_own_rows() {
        let mut lists = ListBuilder::new(StringBuilder::new());
        lists.append_value([Some("left out")]);
        lists.append_value([Some("abc"), None]);
        lists.append_null();
        let lists: ArrayRef = Arc::new(lists.finish().slice(1, 2));
        let numbers: ArrayRef = Arc::new(Int64Array::from(vec![1, 2]));
        assert_eq!(widths([&lists, &numbers], 2), [4 + 7 + 4 + 8, 4 + 8]);
    }
}
