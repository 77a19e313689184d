//! A table as workers know it.

use std::sync::Arc;

use arrow::datatypes::DataType;
use grebe_base::{Error, Result};
use grebe_hudi::{ColumnMapping, InstantTime, META_COLUMNS, StoredRows, TableConfig, TableSchema};
use grebe_storage::{Location, Store, Stores};
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use crate::inline::InlineFile;
use crate::write::Layer;

/// Grebe's own files inside a table. Hudi's writers leave this folder alone.
pub const SIDE_FOLDER: &str = ".hoodie/.aux/grebe";

/// Holds the files of replaced file groups, by their own paths, once other engines must no longer
/// find them.
pub const REPLACED_FOLDER: &str = ".hoodie/.aux/grebe/replaced";

// Where the meta columns are among the stored ones.
pub const COMMIT_TIME_COLUMN: usize = 0;
pub const SEQUENCE_COLUMN: usize = 1;
pub const KEY_COLUMN: usize = 2;
pub const PARTITION_COLUMN: usize = 3;
pub const FILE_NAME_COLUMN: usize = 4;

/// All that a worker needs to know of a table. It travels with each request.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct TableInfo {
    /// Differs between a dropped table and a later one of the same name.
    pub id: Uuid,
    pub name: String,
    pub location: Location,
    pub config: TableConfig,
    pub schema: TableSchema,
    pub target_file_bytes: u64,
    /// For the queries of a transaction that has written to the table. Oldest first.
    pub uncommitted: Vec<Arc<Layer>>,
    /// Committed files that storage has refused so far.
    pub unstored: Vec<InlineFile>,
}

pub fn open_table_store(stores: &dyn Stores, table: &Location) -> Result<Arc<dyn Store>> {
    stores.open(table, &format!("{SIDE_FOLDER}/scratch"))
}

impl TableInfo {
    /// Where the named columns are among the user's.
    pub fn user_columns(&self, names: &[String]) -> Result<Vec<usize>> {
        let find = |name: &String| {
            let missing = || Error::internal(format!("{} has no column {name}", self.name));
            self.schema.index_of(name).ok_or_else(missing)
        };
        names.iter().map(find).collect()
    }

    /// Where the record key and then the ordering fields are among the stored columns.
    pub fn index_columns(&self) -> Result<Vec<usize>> {
        let ordering = self.user_columns(&self.config.ordering_fields)?;
        let ordering = ordering.into_iter().map(|at| at + META_COLUMNS.len());
        Ok(std::iter::once(KEY_COLUMN).chain(ordering).collect())
    }

    /// What its indexes are cached under. Another writer may give an ordering column a type whose
    /// values are encoded differently, and they must then be built again.
    pub fn index_id(&self) -> Uuid {
        let fields = self.config.ordering_fields.iter();
        let columns = fields.filter_map(|name| self.schema.index_of(name));
        let types = columns.map(|at| self.schema.columns().field(at).data_type());
        let is_number = |kind: &&DataType| kind.is_integer() || kind.is_temporal();
        let others = types.filter(|it| self.config.dialect.attached && !is_number(it));
        others.fold(self.id, |id, kind| {
            Uuid::from_u128(xxhash_rust::xxh3::xxh3_128(
                format!("{id}{kind}").as_bytes(),
            ))
        })
    }

    /// The table as a file of `instant` must be written, though its columns have changed since.
    pub fn as_of(&self, instant: InstantTime) -> Arc<Self> {
        Arc::new(Self {
            schema: self.schema.as_of(instant),
            ..self.clone()
        })
    }

    pub fn stored_columns(&self) -> Vec<usize> {
        (0..self.schema.with_meta().fields().len()).collect()
    }

    pub fn mapping(&self, rows: StoredRows, wanted: &[usize]) -> Result<ColumnMapping> {
        ColumnMapping::new(rows, &self.config, &self.schema, wanted)
    }

    /// Turns a failure to decode the committed file at `path` into an error that names it.
    pub fn damaged(&self, path: &str, cause: impl std::fmt::Display) -> Error {
        Error::data_loss(format!("{}/{path} is damaged: {cause}", self.location))
    }
}
