//! A table's columns, and how they look in Arrow, Avro and Parquet.
//!
//! Inside Grebe each SQL type has exactly one Arrow type. Two doors lead to it:
//! [`TableSchema::conform`] for a client's rows, by name, and [`ColumnMapping`] for a file's, by id.

mod avro;
mod column;
mod conform;
#[cfg(test)]
mod evolution_tests;
mod evolve;
mod extent;
mod foreign;
#[cfg(test)]
mod foreign_tests;
mod history;
mod internal;
mod mapping;
mod names;
mod promote;
mod scalars;
mod stored;
#[cfg(test)]
mod tests;

use std::collections::HashMap;
use std::fmt;
use std::sync::Arc;
use std::sync::OnceLock;

use arrow::datatypes::{Schema, SchemaRef};
use grebe_base::{Error, Result};
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use arrow::array::ArrayRef;
use arrow::datatypes::FieldRef;
pub(crate) use column::{Column, ColumnType, decimal_bytes};
pub use column::{UUID_BYTES, declared_field, is_uuid, type_name};
pub use evolve::{ColumnChange, Place};
pub(crate) use extent::check_extent;
pub(crate) use foreign::{AvroColumns, SchemaTrail};
pub(crate) use history::{HISTORY_FOLDER, HISTORY_SUFFIX, history_instant};
use history::{Source, Version};
pub use mapping::{ColumnMapping, StoredRows};
pub(crate) use names::stored_names;
pub use names::{quote_name, stored_name};
pub use promote::{java_text, java_texts};
pub use stored::{uuid_bytes, uuid_texts};

pub const COMMIT_TIME: &str = "_hoodie_commit_time";
pub const RECORD_KEY: &str = "_hoodie_record_key";
pub const PARTITION_PATH: &str = "_hoodie_partition_path";
/// The first five columns of every data file.
pub const META_COLUMNS: [&str; 5] = [
    COMMIT_TIME,
    "_hoodie_commit_seqno",
    RECORD_KEY,
    PARTITION_PATH,
    "_hoodie_file_name",
];
/// A row with this column true is a delete.
pub const IS_DELETED: &str = "_hoodie_is_deleted";
/// Hudi reads some values of a column of this name as deletes.
pub const OPERATION: &str = "_hoodie_operation";

/// The user's columns. Each, nested ones too, has an id that outlives its name, and the schema
/// remembers its earlier versions.
#[derive(Clone)]
pub struct TableSchema(Arc<Inner>);

struct Inner {
    stored: Stored,
    columns: SchemaRef,
    with_meta: SchemaRef,
    in_files: OnceLock<SchemaRef>,
    index_by_lowercase_name: HashMap<String, usize>,
}

/// The form that the catalog keeps.
#[derive(Debug, PartialEq, Eq, Serialize, Deserialize)]
struct Stored {
    #[serde(flatten)]
    current: Version,
    next_id: u32,
    /// Oldest first.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    earlier: Vec<Version>,
}

impl TableSchema {
    /// Takes each Arrow type as the SQL type that holds its values, and refuses what Hudi cannot store.
    pub fn from_arrow(schema: &Schema) -> Result<Self> {
        if schema.fields().is_empty() {
            return Err(Error::invalid("a table needs at least one column"));
        }
        let mut next_id = META_COLUMNS.len() as u32;
        let columns = column::from_fields(schema.fields(), &mut next_id)?;
        columns.iter().try_for_each(check_not_reserved)?;
        let current = Version {
            columns,
            since: None,
            source: Source::Own,
            needs_ids: false,
        };
        Ok(Self::new(Stored {
            current,
            next_id,
            earlier: Vec::new(),
        }))
    }

    fn new(stored: Stored) -> Self {
        let schema_of = |columns: &mut dyn Iterator<Item = &Column>| {
            Arc::new(Schema::new(columns.map(Column::field).collect::<Vec<_>>()))
        };
        let columns = &stored.current.columns;
        let names = columns.iter().map(|it| it.name.to_ascii_lowercase());
        Self(Arc::new(Inner {
            columns: schema_of(&mut columns.iter()),
            with_meta: schema_of(&mut meta_columns().iter().chain(columns)),
            in_files: OnceLock::new(),
            index_by_lowercase_name: names.zip(0..).collect(),
            stored,
        }))
    }

    pub fn columns(&self) -> &SchemaRef {
        &self.0.columns
    }

    /// The columns of a data file: [`META_COLUMNS`], then the user's.
    pub fn with_meta(&self) -> &SchemaRef {
        &self.0.with_meta
    }

    /// [`Self::with_meta`], with the names and types that files give those columns.
    pub fn in_files(&self) -> &SchemaRef {
        self.0.in_files.get_or_init(|| {
            let meta = meta_columns();
            let fields = meta
                .iter()
                .chain(self.user_columns())
                .map(|it| it.stored().field());
            Arc::new(Schema::new(fields.collect::<Vec<_>>()))
        })
    }

    /// The values of column `at` of [`Self::with_meta`], as one of [`Self::in_files`].
    pub fn for_files(&self, at: usize, values: &ArrayRef) -> Result<ArrayRef> {
        stored::to_stored(values, self.in_files().field(at).data_type()).map_err(Error::internal)
    }

    /// Column `at` as clients see it, which differs from [`Self::columns`] only for a UUID.
    pub fn declared(&self, at: usize) -> FieldRef {
        let column = &self.user_columns()[at];
        match column.kind {
            ColumnType::Uuid => declared_field(&column.name, UUID_BYTES)
                .with_nullable(column.nullable)
                .into(),
            _ => Arc::clone(&self.columns().fields()[at]),
        }
    }

    pub fn declared_columns(&self) -> Schema {
        Schema::new(Vec::from_iter(
            (0..self.user_columns().len()).map(|at| self.declared(at)),
        ))
    }

    /// The type of column `at` in SQL.
    pub fn type_name(&self, at: usize) -> String {
        self.user_columns()[at].kind.to_string()
    }

    /// The place of a column in [`Self::columns`], ignoring case.
    pub fn index_of(&self, name: &str) -> Option<usize> {
        let index = &self.0.index_by_lowercase_name;
        index.get(&name.to_ascii_lowercase()).copied()
    }

    pub fn avro_json(&self, table_name: &str, with_meta: bool) -> String {
        let meta = with_meta.then(meta_columns);
        avro::record_json(table_name, meta.iter().flatten().chain(self.user_columns()))
    }

    pub(crate) fn user_columns(&self) -> &[Column] {
        &self.0.stored.current.columns
    }
}

pub(crate) fn meta_columns() -> [Column; 5] {
    std::array::from_fn(|index| Column {
        id: index as u32,
        name: META_COLUMNS[index].to_owned(),
        nullable: true,
        kind: ColumnType::String,
    })
}

fn is_meta_column(name: &str) -> bool {
    META_COLUMNS.contains(&name) || name == OPERATION
}

fn check_not_reserved(column: &Column) -> Result<()> {
    let name = &column.name;
    let is = |reserved: &str| name.eq_ignore_ascii_case(reserved);
    if META_COLUMNS.into_iter().any(is) || is(OPERATION) {
        return Err(Error::invalid(format!(
            "column {name}: Hudi keeps this name for a column of its own"
        )));
    }
    if is(IS_DELETED) && (name != IS_DELETED || column.kind != ColumnType::Boolean) {
        return Err(Error::invalid(format!(
            "column {name} marks deletes, and must be declared as {IS_DELETED} BOOLEAN"
        )));
    }
    Ok(())
}

impl PartialEq for TableSchema {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0) || self.0.stored == other.0.stored
    }
}

impl Eq for TableSchema {}

impl fmt::Debug for TableSchema {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list().entries(self.user_columns()).finish()
    }
}

impl Serialize for TableSchema {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.0.stored.serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for TableSchema {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let schema = Self::new(Stored::deserialize(deserializer)?);
        Self::from_arrow(schema.columns()).map_err(serde::de::Error::custom)?;
        Ok(schema)
    }
}
