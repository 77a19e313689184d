//! A row's record key and partition path: the text by which Hudi knows it.
//!
//! Both must come out as Hudi's Java key generators would build them, or a Spark writer would not
//! find the row. Those escape too little to keep every pair of values apart, so where two rows
//! could end up with one key, or a value would not be read back from its folder, it is refused.

mod bucket;
mod partition;
mod periods;
mod record;
#[cfg(test)]
mod tests;
mod text;
mod time_folders;

use arrow::array::{ArrayRef, StringArray};
use arrow::datatypes::DataType;
use grebe_base::{Error, Result};

use bucket::BucketHash;
pub use bucket::{Buckets, bucket_file_id, bucket_of};
pub use partition::DEFAULT_PARTITION;
use partition::PathFormat;
pub use periods::Period;
use record::KeyFormat;
pub(crate) use time_folders::TimeFolders;

use crate::schema::ColumnType;
use crate::schema::stored_name;
use crate::{TableConfig, TableSchema};
use std::ops::RangeInclusive;

/// A key, partition or bucket column.
#[derive(Clone, Debug)]
struct KeyField {
    name: String,
    /// What keys and folders call it.
    label: String,
    /// Only of a partition column.
    period: Option<Period>,
    index: usize,
    kind: ColumnType,
}

/// In its methods `columns` is as [`TableSchema::conform`] returns it, and errors count rows from
/// `first_row + 1`.
#[derive(Clone, Debug)]
pub struct KeyGenerator {
    /// An attached table can be read although Grebe cannot build its keys or paths.
    keys: Result<KeyFormat>,
    paths: Result<PathFormat>,
    buckets: Result<Option<BucketHash>>,
}

impl KeyGenerator {
    /// Refuses key, partition and bucket columns whose types have no dependable text. For an
    /// attached table, that is left to the methods that need them.
    pub fn new(config: &TableConfig, schema: &TableSchema) -> Result<Self> {
        let keys = KeyFormat::new(config, schema);
        let buckets = match (&keys, &config.buckets) {
            (Ok(keys), Some(buckets)) => {
                let fields = resolve(&buckets.fields, schema, Role::Bucket)?;
                Ok(Some(BucketHash::new(fields, buckets.count, &keys.fields)?))
            }
            (Err(error), Some(_)) => Err(error.clone()),
            (_, None) => Ok(None),
        };
        let generator = Self {
            keys,
            paths: PathFormat::new(config, schema),
            buckets,
        };
        if !config.dialect.attached {
            generator.check()?;
        }
        Ok(generator)
    }

    /// Whether it can place every row.
    pub(crate) fn check(&self) -> Result<()> {
        self.keys().and(self.paths()).map(drop)
    }

    fn keys(&self) -> Result<&KeyFormat> {
        self.keys.as_ref().map_err(Error::clone)
    }

    fn paths(&self) -> Result<&PathFormat> {
        self.paths.as_ref().map_err(Error::clone)
    }

    /// Where among the user's columns those are that keys are built from.
    pub(crate) fn key_columns(&self) -> impl Iterator<Item = usize> {
        (self.keys.iter()).flat_map(|keys| keys.fields.iter().map(|field| field.index))
    }

    pub(crate) fn key_types(&self) -> impl Iterator<Item = DataType> {
        (self.keys.iter()).flat_map(|keys| keys.fields.iter().map(|field| field.kind.arrow()))
    }

    pub fn record_keys(&self, columns: &[ArrayRef], first_row: u64) -> Result<StringArray> {
        let keys = self.keys()?;
        let key_columns = select(&keys.fields, columns)?;
        keys.check(&key_columns, first_row)?;
        keys.build(&key_columns)
    }

    /// Hudi's bucket of each row: by its record key if there are `keys` and the table has key
    /// columns, and otherwise by its bucket columns alone. Both give the same.
    pub fn buckets(&self, columns: &[ArrayRef], keys: Option<&StringArray>) -> Result<Vec<u32>> {
        let hash = self.buckets.as_ref().map_err(Error::clone)?.as_ref();
        let hash = hash.ok_or_else(|| Error::internal("the table has no buckets"))?;
        hash.buckets(self.keys()?, columns, keys)
    }

    /// The keys to look for, given the key fields alone, in order and in the table's types. Values
    /// that a write would refuse are no error: no row has them.
    pub fn record_keys_of(&self, key_columns: &[ArrayRef]) -> Result<StringArray> {
        self.keys()?.build(key_columns)
    }

    /// The distinct paths, and each row's index into them.
    pub fn partition_paths(
        &self,
        columns: &[ArrayRef],
        first_row: u64,
    ) -> Result<(Vec<String>, Vec<u32>)> {
        let rows = columns.first().map_or(0, |column| column.len());
        let partition_columns = select(&self.paths()?.fields, columns)?;
        self.paths()?.build(&partition_columns, rows, first_row)
    }

    /// An array for each partition field. It has NULL for [`DEFAULT_PARTITION`], whose rows may hold
    /// NULL, the empty string or that name, and the first moment of a period. Fails if the paths do
    /// not tell the values for sure.
    pub fn partition_values(&self, paths: &[&str]) -> Result<Vec<ArrayRef>> {
        self.paths()?.parse(paths, RangeInclusive::start)
    }

    /// The same, with the last moment of each period.
    pub fn last_partition_values(&self, paths: &[&str]) -> Result<Vec<ArrayRef>> {
        self.paths()?.parse(paths, RangeInclusive::end)
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Role {
    Key,
    Partition,
    /// A partition column whose folder is a formatted time.
    Time,
    Bucket,
}

fn resolve(names: &[String], schema: &TableSchema, role: Role) -> Result<Vec<KeyField>> {
    use ColumnType::{
        Boolean, Date, Decimal, Int8, Int16, Int32, Int64, String, Timestamp, TimestampNtz,
    };
    let (noun, allowed) = match role {
        Role::Key => ("key", "an integer, DECIMAL, DATE or a timestamp"),
        Role::Bucket => ("bucket", "an integer, DECIMAL, DATE or a timestamp"),
        Role::Partition | Role::Time => (
            "partition",
            "an integer, DATE, a timestamp or a DECIMAL of scale 6 at most",
        ),
    };
    let fields = names.iter().map(|name| {
        let index = schema.index_of(name).ok_or_else(|| {
            Error::invalid(format!("the {noun} column {name} is not in the table"))
        })?;
        let column = &schema.user_columns()[index];
        match column.kind {
            String | ColumnType::Uuid | Boolean | Int8 | Int16 | Int32 | Int64 | Date => {}
            Decimal { scale: 0..=6, .. } => {}
            // A partition's value is read back from its folder, where these would be an epoch count
            // or have an exponent.
            Timestamp | TimestampNtz | Decimal { .. } if role != Role::Partition => {}
            ref kind => {
                return Err(Error::invalid(format!(
                    "the {noun} column {name} is {kind}: it must be STRING, BOOLEAN, {allowed}"
                )));
            }
        }
        Ok(KeyField {
            name: column.name.clone(),
            label: stored_name(&column.name).into_owned(),
            period: None,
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
