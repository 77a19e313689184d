//! From the columns of a data file to those of its table.

use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, AsArray, ListArray, MapArray, RecordBatch, RecordBatchOptions, StructArray,
    UInt32Array, new_null_array,
};
use arrow::compute::take;
use arrow::datatypes::{DataType, Fields, Schema, SchemaRef};
use grebe_base::{Error, Result};

use super::history::{Source as Writer, Version};
use super::names::stored_name;
use super::promote::promote;
use super::scalars::Misfit;
use super::stored::{entries_of, map_of};
use super::{Column, ColumnType, META_COLUMNS, RECORD_KEY, TableSchema, meta_columns};
use crate::{InstantTime, KeyGenerator, TableConfig};

/// A base file, or a block of a log.
#[derive(Clone, Copy, Debug)]
pub struct StoredRows<'a> {
    pub schema: &'a Schema,
    pub partition: &'a str,
    pub instant: InstantTime,
}

/// A file names its columns as the table did when it was written, and gives them whatever Arrow
/// types its reader prefers. This finds each wanted column by its id, and restores its type.
#[derive(Debug)]
pub struct ColumnMapping {
    file_columns: Vec<usize>,
    /// One for each wanted column.
    sources: Vec<Source>,
    output: SchemaRef,
    /// Another writer's file need not have every column of its time.
    is_lenient: bool,
}

#[derive(Debug)]
enum Source {
    /// The column is younger than the file, or the block is partial.
    Absent,
    Stored {
        file_column: usize,
        written: ColumnType,
        wanted: ColumnType,
    },
    /// One value, from the partition's folder.
    Constant(ArrayRef),
    /// The record key of a table without meta columns, from its key columns.
    Key(Box<KeyGenerator>, Vec<Source>),
}

struct Resolver<'a> {
    rows: StoredRows<'a>,
    config: &'a TableConfig,
    table: &'a TableSchema,
    written: &'a Version,
    meta: [Column; 5],
}

impl Resolver<'_> {
    fn source(&self, index: usize) -> Result<Source> {
        let dialect = &self.config.dialect;
        let Some(user_index) = index.checked_sub(META_COLUMNS.len()) else {
            let column = &self.meta[index];
            return match column.name == RECORD_KEY && dialect.lacks_meta_columns {
                true => self.built_key(),
                false => self.stored(column, column, index),
            };
        };
        let column = &self.table.user_columns()[user_index];
        if dialect.drops_partition_columns
            && let Some(value) = self.config.folder_value(column, self.rows.partition)?
        {
            return Ok(Source::Constant(value));
        }
        // A column is nearly always where it was, which spares a wide table the searches.
        let written = &self.written.columns;
        let mut then = written.get(user_index).into_iter().chain(written);
        let then = then.find(|it| it.id == column.id);
        then.map_or(Ok(Source::Absent), |then| self.stored(then, column, index))
    }

    fn stored(&self, then: &Column, now: &Column, likely: usize) -> Result<Source> {
        let fields = self.rows.schema.fields();
        let in_place = fields.get(likely).filter(|it| *it.name() == then.name);
        match (in_place.map(|_| likely)).or_else(|| position(fields, &then.name)) {
            Some(file_column) => Ok(Source::Stored {
                file_column,
                written: then.kind.clone(),
                wanted: now.kind.clone(),
            }),
            None if self.written.source == Writer::Foreign => Ok(Source::Absent),
            None => Err(Error::data_loss(format!(
                "the file lacks the column {}",
                then.name
            ))),
        }
    }

    fn built_key(&self) -> Result<Source> {
        let generator = KeyGenerator::new(self.config, self.table)?;
        let parts = (generator.key_columns()).map(|at| self.source(META_COLUMNS.len() + at));
        let parts = parts.collect::<Result<Vec<_>>>()?;
        Ok(match parts.is_empty() {
            true => Source::Absent,
            false => Source::Key(Box::new(generator), parts),
        })
    }
}

fn is_coded_text(array: &ArrayRef) -> bool {
    matches!(array.data_type(), DataType::Dictionary(_, values) if **values == DataType::Utf8)
}

/// Rows that are cached as they were written still have the column's own name.
fn position(fields: &Fields, name: &str) -> Option<usize> {
    let stored = stored_name(name);
    let exact = fields
        .iter()
        .position(|field| [name, &stored].contains(&field.name().as_str()));
    exact.or_else(|| (fields.iter()).position(|field| field.name().eq_ignore_ascii_case(&stored)))
}

impl Source {
    fn add_file_columns(&self, columns: &mut Vec<usize>) {
        match self {
            Self::Stored { file_column, .. } => columns.push(*file_column),
            Self::Key(_, parts) => parts.iter().for_each(|it| it.add_file_columns(columns)),
            Self::Absent | Self::Constant(_) => {}
        }
    }
}

impl ColumnMapping {
    /// `wanted` indexes `table.with_meta()`.
    pub fn new(
        rows: StoredRows,
        config: &TableConfig,
        table: &TableSchema,
        wanted: &[usize],
    ) -> Result<Self> {
        let output = table.with_meta().project(wanted).map_err(Error::internal)?;
        let resolver = Resolver {
            rows,
            config,
            table,
            written: table.written_at(rows.instant),
            meta: meta_columns(),
        };
        let sources = wanted.iter().map(|index| resolver.source(*index));
        let sources = sources.collect::<Result<Vec<_>>>()?;
        let mut file_columns = Vec::new();
        (sources.iter()).for_each(|source| source.add_file_columns(&mut file_columns));
        file_columns.sort_unstable();
        file_columns.dedup();
        Ok(Self {
            file_columns,
            sources,
            output: Arc::new(output),
            is_lenient: resolver.written.source == Writer::Foreign,
        })
    }

    /// The top-level columns of the file to read, ascending.
    pub fn file_columns(&self) -> &[usize] {
        &self.file_columns
    }

    /// For each wanted column, the column of the file that it is read from.
    pub fn origins(&self) -> impl Iterator<Item = Option<usize>> {
        self.sources.iter().map(|source| match source {
            Source::Stored { file_column, .. } => Some(*file_column),
            _ => None,
        })
    }

    /// Whether each wanted column is the file's column of that place, with the same nested ids.
    pub fn is_identity(&self) -> bool {
        self.sources.iter().enumerate().all(|(at, source)| {
            matches!(source, Source::Stored { file_column, written, wanted }
                if *file_column == at && written == wanted)
        })
    }

    /// Turns exactly [`Self::file_columns`] into the wanted columns. Text in a dictionary array stays so.
    pub fn apply(&self, read: &RecordBatch) -> Result<RecordBatch> {
        let (columns, mut schema) = (self.columns(read)?, Arc::clone(&self.output));
        if columns.iter().any(is_coded_text) {
            let fields = schema.fields().iter().zip(&columns).map(|(field, column)| {
                (field.as_ref().clone()).with_data_type(column.data_type().clone())
            });
            schema = Arc::new(Schema::new(Fields::from_iter(fields)));
        }
        let options = RecordBatchOptions::new().with_row_count(Some(read.num_rows()));
        RecordBatch::try_new_with_options(schema, columns, &options).map_err(Error::data_loss)
    }

    /// As [`Self::apply`], but a column that must not be null may be absent, as from a partial row.
    pub fn columns(&self, read: &RecordBatch) -> Result<Vec<ArrayRef>> {
        let (given, expected) = (read.num_columns(), self.file_columns.len());
        if given != expected {
            return Err(Error::internal(format!(
                "{given} columns were read from a file instead of {expected}"
            )));
        }
        let columns = self.sources.iter().zip(self.output.fields());
        let columns = columns.map(|(source, field)| {
            if let (Source::Stored { file_column, .. }, DataType::Utf8) =
                (source, field.data_type())
                && let array = self.stored(*file_column, read)
                && is_coded_text(array)
            {
                return Ok(Arc::clone(array));
            }
            self.column(source, field.data_type(), read)
                .map_err(|it| Error::data_loss(format!("column {}: {}", field.name(), it.reason)))
        });
        columns.collect()
    }

    fn stored<'a>(&self, file_column: usize, read: &'a RecordBatch) -> &'a ArrayRef {
        read.column(self.file_columns.partition_point(|it| *it < file_column))
    }

    fn column(
        &self,
        source: &Source,
        data_type: &DataType,
        read: &RecordBatch,
    ) -> Result<ArrayRef, Misfit> {
        Ok(match source {
            Source::Absent => new_null_array(data_type, read.num_rows()),
            Source::Constant(value) => {
                take(value, &UInt32Array::from_value(0, read.num_rows()), None)?
            }
            Source::Stored {
                file_column,
                written,
                wanted,
            } => {
                let array = self.stored(*file_column, read);
                match array.data_type() == data_type && written == wanted {
                    true => array.clone(),
                    false => self.adapt(array, written, wanted)?,
                }
            }
            Source::Key(generator, parts) => {
                let parts = parts.iter().zip(generator.key_types());
                let parts = parts.map(|(part, kind)| self.column(part, &kind, read));
                let keys = generator.record_keys_of(&parts.collect::<Result<Vec<_>, _>>()?);
                Arc::new(keys.map_err(Misfit::of_type)?)
            }
        })
    }

    fn adapt(
        &self,
        array: &ArrayRef,
        written: &ColumnType,
        wanted: &ColumnType,
    ) -> Result<ArrayRef, Misfit> {
        use ColumnType::{KeyedMap, List, Map, Struct};
        let nulls = array.nulls().cloned();
        Ok(match (array.data_type(), written, wanted) {
            (DataType::List(_), List(then), List(now)) => {
                let list = array.as_list::<i32>();
                let items = self.adapt(list.values(), &then.kind, &now.kind)?;
                let offsets = list.offsets().clone();
                Arc::new(ListArray::try_new(now.field(), offsets, items, nulls)?)
            }
            (DataType::List(_), KeyedMap(then), KeyedMap(now)) => map_of(
                self.adapt(array, &List(then.clone()), &List(now.clone()))?
                    .as_list(),
            )?,
            (DataType::Map(..), KeyedMap(_), KeyedMap(_)) => self.adapt(
                &(Arc::new(entries_of(array.as_map())?) as _),
                written,
                wanted,
            )?,
            (DataType::Map(..), Map(then), Map(now)) => {
                let map = array.as_map();
                let keys = promote(map.keys(), &ColumnType::String)?;
                let values = self.adapt(map.values(), &then.kind, &now.kind)?;
                let entries = StructArray::try_new(now.entry_fields(), vec![keys, values], None)?;
                let (field, offsets) = (now.entry_field(), map.offsets().clone());
                Arc::new(MapArray::try_new(field, offsets, entries, nulls, false)?)
            }
            (DataType::Struct(_), Struct(then), Struct(now)) => {
                let children = (now.iter()).map(|it| self.adapt_field(array.as_struct(), then, it));
                let children = children.collect::<Result<_, _>>()?;
                let fields = now.iter().map(Column::field).collect();
                Arc::new(StructArray::try_new(fields, children, nulls)?)
            }
            _ => promote(array, wanted)?,
        })
    }

    fn adapt_field(
        &self,
        array: &StructArray,
        written: &[Column],
        wanted: &Column,
    ) -> Result<ArrayRef, Misfit> {
        let then = written.iter().find(|then| then.id == wanted.id);
        match then.map(|then| (then, position(array.fields(), &then.name))) {
            Some((then, Some(at))) => self.adapt(array.column(at), &then.kind, &wanted.kind),
            Some((then, None)) if !self.is_lenient => {
                Err(Misfit::of_type(format!("no field {}", then.name)))
            }
            _ => Ok(new_null_array(&wanted.kind.arrow(), array.len())),
        }
    }
}
