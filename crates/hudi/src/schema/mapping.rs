//! From the columns of a data file to those of its table.

use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, AsArray, ListArray, MapArray, RecordBatch, RecordBatchOptions, StructArray,
    new_null_array,
};
use arrow::datatypes::{DataType, Schema, SchemaRef};
use grebe_base::{Error, Result};

use super::scalars::{self, Misfit};
use super::{Column, ColumnType, TableSchema, meta_columns};

/// A file names its columns as the table did when it was written, and gives them whatever Arrow
/// types its reader prefers. This finds each wanted column by its id, and restores its type.
#[derive(Debug)]
pub struct ColumnMapping {
    file_columns: Vec<usize>,
    /// One for each wanted column; none for a column that is younger than the file.
    sources: Vec<Option<Source>>,
    output: SchemaRef,
}

#[derive(Debug)]
struct Source {
    file_column: usize,
    written: ColumnType,
    wanted: ColumnType,
}

impl ColumnMapping {
    /// `written` is the table's schema as it was when the file was written, and `wanted` indexes
    /// `table.with_meta()`.
    pub fn new(
        file: &Schema,
        written: &TableSchema,
        table: &TableSchema,
        wanted: &[usize],
    ) -> Result<Self> {
        let output = table.with_meta().project(wanted).map_err(Error::internal)?;
        let meta = meta_columns();
        let source_of = |&index: &usize| {
            let column = meta.get(index);
            let column = column.unwrap_or_else(|| &table.user_columns()[index - meta.len()]);
            let mut then = meta.iter().chain(written.user_columns());
            let Some(then) = then.find(|then| then.id == column.id) else {
                return Ok(None);
            };
            let (file_column, _) = file.fields().find(&then.name).ok_or_else(|| {
                Error::data_loss(format!("the file lacks the column {}", then.name))
            })?;
            Ok(Some(Source {
                file_column,
                written: then.kind.clone(),
                wanted: column.kind.clone(),
            }))
        };
        let sources = wanted.iter().map(source_of).collect::<Result<Vec<_>>>()?;
        let mut file_columns: Vec<_> = sources.iter().flatten().map(|it| it.file_column).collect();
        file_columns.sort_unstable();
        file_columns.dedup();
        Ok(Self {
            file_columns,
            sources,
            output: Arc::new(output),
        })
    }

    /// The top-level columns of the file to read, ascending.
    pub fn file_columns(&self) -> &[usize] {
        &self.file_columns
    }

    /// Turns exactly [`Self::file_columns`] into the wanted columns.
    pub fn apply(&self, read: &RecordBatch) -> Result<RecordBatch> {
        let (given, expected) = (read.num_columns(), self.file_columns.len());
        if given != expected {
            return Err(Error::internal(format!(
                "{given} columns were read from a file instead of {expected}"
            )));
        }
        let columns = self.sources.iter().zip(self.output.fields());
        let columns = columns.map(|(source, field)| {
            let Some(source) = source else {
                return Ok(new_null_array(field.data_type(), read.num_rows()));
            };
            let place = (self.file_columns).partition_point(|&it| it < source.file_column);
            let array = read.column(place);
            if array.data_type() == field.data_type() && source.written == source.wanted {
                return Ok(array.clone());
            }
            adapt(array, &source.written, &source.wanted).map_err(|misfit| {
                Error::data_loss(format!("column {}: {}", field.name(), misfit.reason))
            })
        });
        let columns = columns.collect::<Result<_>>()?;
        let options = RecordBatchOptions::new().with_row_count(Some(read.num_rows()));
        RecordBatch::try_new_with_options(self.output.clone(), columns, &options)
            .map_err(Error::data_loss)
    }
}

fn adapt(array: &ArrayRef, written: &ColumnType, wanted: &ColumnType) -> Result<ArrayRef, Misfit> {
    use ColumnType::{List, Map, Struct};
    let nulls = array.nulls().cloned();
    Ok(match (array.data_type(), written, wanted) {
        (DataType::List(_), List(then), List(now)) => {
            let list = array.as_list::<i32>();
            let items = adapt(list.values(), &then.kind, &now.kind)?;
            let offsets = list.offsets().clone();
            Arc::new(ListArray::try_new(now.field(), offsets, items, nulls)?)
        }
        (DataType::Map(..), Map(then), Map(now)) => {
            let map = array.as_map();
            let keys = scalars::convert(map.keys(), &ColumnType::String)?;
            let values = adapt(map.values(), &then.kind, &now.kind)?;
            let entries = StructArray::try_new(now.entry_fields(), vec![keys, values], None)?;
            let (field, offsets) = (now.entry_field(), map.offsets().clone());
            Arc::new(MapArray::try_new(field, offsets, entries, nulls, false)?)
        }
        (DataType::Struct(_), Struct(then), Struct(now)) => {
            let children = now
                .iter()
                .map(|it| adapt_field(array.as_struct(), then, it));
            let children = children.collect::<Result<_, _>>()?;
            let fields = now.iter().map(Column::field).collect();
            Arc::new(StructArray::try_new(fields, children, nulls)?)
        }
        _ => scalars::convert(array, wanted)?,
    })
}

fn adapt_field(
    array: &StructArray,
    written: &[Column],
    wanted: &Column,
) -> Result<ArrayRef, Misfit> {
    let Some(then) = written.iter().find(|then| then.id == wanted.id) else {
        return Ok(new_null_array(&wanted.kind.arrow(), array.len()));
    };
    let child = array.column_by_name(&then.name);
    let child = child.ok_or_else(|| Misfit::of_type(format!("no field {}", then.name)))?;
    adapt(child, &then.kind, &wanted.kind)
}
