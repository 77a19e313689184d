//! A row's record key and partition path: the text by which Hudi knows it.
//!
//! Both must come out as Hudi's Java key generators would build them, or a Spark writer would not
//! find the row. Those escape too little to keep every pair of values apart, so where two rows
//! could end up with one key, or a value would not be read back from its folder, it is refused.

mod partition;
mod record;
#[cfg(test)]
mod tests;
mod text;

use arrow::array::{ArrayRef, StringArray};
use grebe_base::{Error, Result};

pub use partition::DEFAULT_PARTITION;
use partition::PathFormat;
use record::KeyFormat;

use crate::schema::ColumnType;
use crate::{TableConfig, TableSchema};

/// A key or partition column.
#[derive(Clone, Debug)]
struct KeyField {
    name: String,
    index: usize,
    kind: ColumnType,
}

/// In its methods `columns` is as [`TableSchema::conform`] returns it, and errors count rows from
/// `first_row + 1`.
#[derive(Clone, Debug)]
pub struct KeyGenerator {
    keys: KeyFormat,
    paths: PathFormat,
}

impl KeyGenerator {
    /// Refuses key and partition columns whose types have no dependable text.
    pub fn new(config: &TableConfig, schema: &TableSchema) -> Result<Self> {
        let key_fields = resolve(&config.key_fields, schema, Role::Key)?;
        let partition_fields = resolve(&config.partition_fields, schema, Role::Partition)?;
        let named = key_fields.len() > 1 || config.key_generator_type() == "COMPLEX";
        Ok(Self {
            keys: KeyFormat::new(key_fields, named),
            paths: PathFormat {
                fields: partition_fields,
                hive_style: config.hive_style,
                url_encode: config.url_encode,
            },
        })
    }

    pub fn record_keys(&self, columns: &[ArrayRef], first_row: u64) -> Result<StringArray> {
        let key_columns = select(&self.keys.fields, columns)?;
        self.keys.check(&key_columns, first_row)?;
        self.keys.build(&key_columns)
    }

    /// The keys to look for, given the key fields alone, in order and in the table's types. Values
    /// that a write would refuse are no error: no row has them.
    pub fn record_keys_of(&self, key_columns: &[ArrayRef]) -> Result<StringArray> {
        self.keys.build(key_columns)
    }

    /// The distinct paths, and each row's index into them.
    pub fn partition_paths(
        &self,
        columns: &[ArrayRef],
        first_row: u64,
    ) -> Result<(Vec<String>, Vec<u32>)> {
        let rows = columns.first().map_or(0, |column| column.len());
        let partition_columns = select(&self.paths.fields, columns)?;
        self.paths.build(&partition_columns, rows, first_row)
    }

    /// An array for each partition field. It has NULL for [`DEFAULT_PARTITION`], whose rows may hold
    /// NULL, the empty string or that name.
    pub fn partition_values(&self, paths: &[&str]) -> Result<Vec<ArrayRef>> {
        self.paths.parse(paths)
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Role {
    Key,
    Partition,
}

fn resolve(names: &[String], schema: &TableSchema, role: Role) -> Result<Vec<KeyField>> {
    use ColumnType::{
        Boolean, Date, Decimal, Int8, Int16, Int32, Int64, String, Timestamp, TimestampNtz,
    };
    let (noun, allowed) = match role {
        Role::Key => ("key", "an integer, DECIMAL, DATE or a timestamp"),
        Role::Partition => (
            "partition",
            "an integer, DATE or a DECIMAL of scale 6 at most",
        ),
    };
    let fields = names.iter().map(|name| {
        let index = schema.index_of(name).ok_or_else(|| {
            Error::invalid(format!("the {noun} column {name} is not in the table"))
        })?;
        let column = &schema.user_columns()[index];
        match column.kind {
            String | Boolean | Int8 | Int16 | Int32 | Int64 | Date => {}
            Decimal { scale: 0..=6, .. } => {}
            // A partition's value is read back from its folder, where these would be an epoch count
            // or have an exponent.
            Timestamp | TimestampNtz | Decimal { .. } if role == Role::Key => {}
            ref kind => {
                return Err(Error::invalid(format!(
                    "the {noun} column {name} is {kind}: it must be STRING, BOOLEAN, {allowed}"
                )));
            }
        }
        Ok(KeyField {
            name: column.name.clone(),
            index,
            kind: column.kind.clone(),
        })
    });
    fields.collect()
}

fn select(fields: &[KeyField], columns: &[ArrayRef]) -> Result<Vec<ArrayRef>> {
    let selected = fields.iter().map(|field| {
        let column = columns.get(field.index).cloned();
        column.ok_or_else(|| Error::internal(format!("column {} was left out", field.name)))
    });
    selected.collect()
}

fn refuse(field: &KeyField, row: u64, reason: impl std::fmt::Display) -> Error {
    Error::invalid(format!("column {}, row {}: {reason}", field.name, row + 1))
}

/// The start of a value, for an error message.
fn excerpt(value: &str) -> String {
    let shown: String = value.chars().take(60).collect();
    let rest = if shown.len() < value.len() { "…" } else { "" };
    format!("'{}{rest}'", shown.escape_debug())
}
