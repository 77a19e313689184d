//! Checks a client's rows against a table's schema, and gives them its types.

use std::collections::HashSet;
use std::hash::Hash;
use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, AsArray, BooleanArray, ListArray, MapArray, RecordBatch, StructArray,
    UInt32Array, new_null_array,
};
use arrow::buffer::{NullBuffer, OffsetBuffer};
use arrow::compute::{cast, nullif, take};
use arrow::datatypes::{DataType, Fields};
use arrow::row::{RowConverter, SortField};
use arrow::util::display::array_value_to_string;
use grebe_base::{Error, Result};

use super::scalars::{self, Misfit};
use super::stored::map_of;
use super::{Column, ColumnType, TableSchema};

/// An array of Arrow's null type takes no bytes to send, whatever length it claims.
const MAX_UNTYPED_NULLS: usize = 1 << 24;

impl TableSchema {
    /// One array for each of [`Self::columns`], matched by name and all null if absent. A type is
    /// cast only where no value changes. Errors count rows from `first_row + 1`.
    ///
    /// NOT NULL is checked only inside nested values: a delete need not fill every column.
    pub fn conform(&self, batch: &RecordBatch, first_row: u64) -> Result<Vec<ArrayRef>> {
        let columns = self.user_columns();
        let mut arrays = vec![None; columns.len()];
        for (field, array) in batch.schema_ref().fields().iter().zip(batch.columns()) {
            let name = field.name();
            let index = self.index_of(name).ok_or_else(|| {
                let known: Vec<&str> = columns.iter().map(|it| it.name.as_str()).collect();
                let known = known.join(", ");
                Error::invalid(format!("unknown column {name}: the table has {known}"))
            })?;
            if arrays[index].is_some() {
                return Err(Error::invalid(format!("column {name} is given twice")));
            }
            let converted = convert(array, &columns[index].kind).map_err(|misfit| {
                let error = Error::invalid(misfit.reason);
                match misfit.index.map(|index| first_row + index as u64 + 1) {
                    Some(row) => error.context(format_args!("column {name}, row {row}")),
                    None => error.context(format_args!("column {name}")),
                }
            })?;
            arrays[index] = Some(converted);
        }
        let filled = arrays.into_iter().zip(self.columns().fields());
        let filled = filled.map(|(array, field)| {
            array.unwrap_or_else(|| new_null_array(field.data_type(), batch.num_rows()))
        });
        Ok(filled.collect())
    }
}

fn convert(array: &ArrayRef, kind: &ColumnType) -> Result<ArrayRef, Misfit> {
    match (array.data_type(), kind) {
        (DataType::Null, _) if array.len() > MAX_UNTYPED_NULLS => Err(Misfit::of_type(format!(
            "over {MAX_UNTYPED_NULLS} untyped nulls in one batch: send fewer rows"
        ))),
        (DataType::Null, _) => Ok(new_null_array(&kind.arrow(), array.len())),
        (DataType::Dictionary(..), _) => {
            let dictionary = array.as_any_dictionary();
            convert(&take(dictionary.values(), dictionary.keys(), None)?, kind)
        }
        (DataType::LargeList(item) | DataType::FixedSizeList(item, _), ColumnType::List(_)) => {
            convert(&cast(array, &DataType::List(item.clone()))?, kind)
        }
        (DataType::List(_), ColumnType::List(element)) => convert_list(array.as_list(), element),
        (DataType::Map(..), ColumnType::Map(value)) => convert_map(array.as_map(), value),
        (DataType::Struct(_), ColumnType::Struct(columns)) => {
            convert_struct(array.as_struct(), columns)
        }
        (DataType::Map(..), ColumnType::KeyedMap(entry)) => {
            convert_keyed_map(array.as_map(), entry)
        }
        (
            _,
            ColumnType::List(_)
            | ColumnType::Map(_)
            | ColumnType::KeyedMap(_)
            | ColumnType::Struct(_),
        ) => Err(Misfit::wrong_type(array, kind)),
        _ => scalars::convert(array, kind),
    }
}

/// Converts a nested column. Where `parent` is null, it has no value to check.
fn convert_child(
    array: &ArrayRef,
    column: &Column,
    parent: Option<&NullBuffer>,
) -> Result<ArrayRef, Misfit> {
    let check = || {
        let converted = convert(array, &column.kind)?;
        let is_missing = |&index: &usize| {
            converted.is_null(index) && parent.is_none_or(|parent| parent.is_valid(index))
        };
        if !column.nullable
            && converted.null_count() > 0
            && let Some(index) = (0..converted.len()).find(is_missing)
        {
            return Err(Misfit::at(index, "must not be null"));
        }
        Ok(converted)
    };
    check().map_err(|misfit| Misfit {
        reason: format!("{}: {}", column.name, misfit.reason),
        ..misfit
    })
}

fn convert_struct(array: &StructArray, columns: &[Column]) -> Result<ArrayRef, Misfit> {
    let mut given = vec![None; columns.len()];
    for (field, child) in array.fields().iter().zip(array.columns()) {
        let name = field.name();
        let index = columns
            .iter()
            .position(|column| column.name.eq_ignore_ascii_case(name))
            .ok_or_else(|| Misfit::of_type(format_args!("unknown field {name}")))?;
        if given[index].replace(child).is_some() {
            return Err(Misfit::of_type(format_args!("field {name} is given twice")));
        }
    }
    let hidden = array.nulls().map(|it| BooleanArray::from(!it.inner()));
    let children = columns.iter().zip(given).map(|(column, child)| {
        let child = match (child, &hidden) {
            (None, _) => new_null_array(&column.kind.arrow(), array.len()),
            // What lies under a null struct is arbitrary, and must not fail the batch.
            (Some(child), Some(hidden)) if can_hide(child.data_type()) => nullif(child, hidden)?,
            (Some(child), _) => child.clone(),
        };
        convert_child(&child, column, array.nulls())
    });
    let children = children.collect::<Result<Vec<_>, _>>()?;
    let fields: Fields = columns.iter().map(Column::field).collect();
    let converted = StructArray::try_new(fields, children, array.nulls().cloned())?;
    Ok(Arc::new(converted))
}

/// Whether arrays of this type have a null buffer.
fn can_hide(data_type: &DataType) -> bool {
    !matches!(
        data_type,
        DataType::Null | DataType::Union(..) | DataType::RunEndEncoded(..)
    )
}

fn convert_list(array: &ListArray, element: &Column) -> Result<ArrayRef, Misfit> {
    let (offsets, values) = visible_items(array.offsets(), array.nulls(), array.values())?;
    let values = convert_child(&values, element, None).map_err(|it| in_row(it, &offsets))?;
    let converted = ListArray::try_new(element.field(), offsets, values, array.nulls().cloned())?;
    Ok(Arc::new(converted))
}

fn convert_map(array: &MapArray, value: &Column) -> Result<ArrayRef, Misfit> {
    let (offsets, keys) = visible_items(array.offsets(), array.nulls(), array.keys())?;
    let (_, values) = visible_items(array.offsets(), array.nulls(), array.values())?;
    let key = value.map_key();
    let keys = convert_child(&keys, &key, None).map_err(|it| in_row(it, &offsets))?;
    let values = convert_child(&values, value, None).map_err(|it| in_row(it, &offsets))?;

    let texts = keys.as_string::<i32>();
    check_keys(&offsets, &keys, |index| texts.value(index))?;
    let entries = StructArray::try_new(value.entry_fields(), vec![keys, values], None)?;
    let nulls = array.nulls().cloned();
    let converted = MapArray::try_new(value.entry_field(), offsets, entries, nulls, false)?;
    Ok(Arc::new(converted))
}

fn convert_keyed_map(array: &MapArray, entry: &Column) -> Result<ArrayRef, Misfit> {
    let (offsets, keys) = visible_items(array.offsets(), array.nulls(), array.keys())?;
    let (_, values) = visible_items(array.offsets(), array.nulls(), array.values())?;
    let columns = entry.kind.children();
    let parts = [keys, values].into_iter().zip(columns);
    let parts = parts.map(|(part, column)| {
        convert_child(&part, column, None).map_err(|it| in_row(it, &offsets))
    });
    let entries = StructArray::try_new(
        columns.iter().map(Column::field).collect(),
        parts.collect::<Result<_, _>>()?,
        None,
    )?;

    let keys = entries.column(0);
    let encoded = RowConverter::new(vec![SortField::new(keys.data_type().clone())])?
        .convert_columns(std::slice::from_ref(keys))?;
    check_keys(&offsets, keys, |index| encoded.row(index))?;
    Ok(map_of(&ListArray::try_new(
        entry.field(),
        offsets,
        Arc::new(entries),
        array.nulls().cloned(),
    )?)?)
}

/// Readers disagree on which of two entries with one key counts.
fn check_keys<K: Eq + Hash>(
    offsets: &OffsetBuffer<i32>,
    keys: &ArrayRef,
    key_at: impl Fn(usize) -> K,
) -> Result<(), Misfit> {
    let mut seen = HashSet::new();
    for (row, ends) in offsets.windows(2).enumerate() {
        seen.clear();
        if let Some(index) =
            (ends[0] as usize..ends[1] as usize).find(|it| !seen.insert(key_at(*it)))
        {
            let key = array_value_to_string(keys, index)?;
            return Err(Misfit::at(row, format!("map key '{key}' is given twice")));
        }
    }
    Ok(())
}

/// The items of a list or map, without those that were sliced off or lie under a null.
fn visible_items(
    offsets: &OffsetBuffer<i32>,
    nulls: Option<&NullBuffer>,
    items: &ArrayRef,
) -> Result<(OffsetBuffer<i32>, ArrayRef), Misfit> {
    let ranges = offsets.windows(2).enumerate().map(|(row, ends)| {
        let is_null = nulls.is_some_and(|nulls| nulls.is_null(row));
        ends[0] as u32..ends[usize::from(!is_null)] as u32
    });
    let visible = OffsetBuffer::from_lengths(ranges.clone().map(|range| range.len()));
    let (first, last) = (offsets[0], offsets[offsets.len() - 1]);
    let items = if visible[visible.len() - 1] == last - first {
        items.slice(first as usize, (last - first) as usize)
    } else {
        let indices = UInt32Array::from_iter_values(ranges.flatten());
        take(items, &indices, None)?
    };
    Ok((visible, items))
}

/// Turns the index of an item into that of its list.
fn in_row(misfit: Misfit, offsets: &OffsetBuffer<i32>) -> Misfit {
    let row_of = |item: usize| offsets.partition_point(|&start| start as usize <= item) - 1;
    Misfit {
        index: misfit.index.map(row_of),
        ..misfit
    }
}
