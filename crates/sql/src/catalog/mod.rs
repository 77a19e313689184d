//! What SHOW, DESCRIBE and `information_schema` say about databases and tables.

mod columns;
mod compactions;
mod definition;
mod locks;
pub(crate) mod queries;
mod rows;
mod sizes;
mod table;
mod views;
mod warehouse;
pub(crate) mod workers;

use std::fmt;
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use async_trait::async_trait;
use datafusion::catalog::{Session, TableProvider};
use datafusion::datasource::memory::MemorySourceConfig;
use datafusion::logical_expr::{Expr, TableType};
use datafusion::physical_plan::ExecutionPlan;
use grebe_base::{Error, Result};
use grebe_coordinator::{SqlDialect, TableEntry, TableFormat, TableName};
use grebe_hudi::Action;

pub(crate) use self::definition::declared_properties;
pub(crate) use self::locks::LockFilter;
pub(crate) use self::rows::{number, optional, text};
pub use self::views::ViewColumns;
pub(crate) use self::views::all_views;
use crate::Engine;
use crate::error::into_datafusion;
use crate::plan::Environment;

#[derive(Debug)]
pub(crate) enum Listing {
    Databases {
        pattern: Option<String>,
    },
    /// Views are among them.
    Tables {
        database: String,
        only_views: bool,
        pattern: Option<String>,
    },
    Functions {
        dialect: SqlDialect,
        pattern: Option<String>,
    },
    Table(TableName, TableListing),
    /// Of one table, or of all.
    Compactions(Option<TableName>),
    Savepoints(TableName),
    Locks(LockFilter),
    Transactions,
    Sources,
    Grants {
        user: Option<String>,
    },
    DroppedTables,
    AllDatabases,
    AllTables,
    AllColumns,
    AllSizes,
}

#[derive(Clone, Copy, Debug)]
pub(crate) enum TableListing {
    Columns,
    Definition,
    Properties,
    Partitions,
    Timeline,
    Files,
    /// The columns, and then the rest of the definition.
    Details,
    Indexes,
    RestorePoints,
    /// The latest so many.
    Commits(usize),
    Instants(Action, usize),
}

impl Listing {
    pub fn information_schema(view: &str) -> Result<Self> {
        match view {
            "schemata" => Ok(Self::AllDatabases),
            "tables" => Ok(Self::AllTables),
            "columns" => Ok(Self::AllColumns),
            "table_sizes" => Ok(Self::AllSizes),
            _ => Err(Error::not_found(format!(
                "information_schema has schemata, tables, columns and table_sizes, but no {view}"
            ))),
        }
    }

    /// The one that it is about, if it names one.
    pub fn table(&self) -> Option<&TableName> {
        match self {
            Self::Table(name, _)
            | Self::Compactions(Some(name))
            | Self::Savepoints(name)
            | Self::Locks(LockFilter::Table(name, _)) => Some(name),
            _ => None,
        }
    }

    pub fn schema(&self) -> SchemaRef {
        let columns = match self {
            Self::Databases { .. } => "database",
            Self::Tables {
                only_views: true, ..
            } => "view_name",
            Self::Tables { .. } => "table_name",
            Self::Functions { .. } => "function",
            Self::Table(_, TableListing::Indexes) => "index_name col_name index_type",
            Self::Table(_, TableListing::Commits(_)) => {
                "commit_time state_transition_time action #total_bytes_written #total_records_written #total_update_records_written"
            }
            Self::Table(_, TableListing::Instants(Action::Compaction, _)) => {
                "timestamp #operation_size state"
            }
            Self::Table(_, TableListing::Instants(..)) => "timestamp #output_group_size state",
            Self::Table(_, TableListing::Columns | TableListing::Details) => {
                "column_name data_type is_nullable role comment"
            }
            Self::Table(_, TableListing::Definition) => "statement",
            Self::Table(_, TableListing::Properties) => "key value",
            Self::Table(_, TableListing::Partitions) => "partition",
            Self::Table(_, TableListing::Timeline) => {
                "requested_time completion_time action state operation #inserts #updates #deletes #files #bytes user"
            }
            Self::Table(_, TableListing::Files) => {
                "partition file_id base_file #log_files #rows #bytes worker"
            }
            Self::Compactions(_) => compactions::COLUMNS,
            Self::Savepoints(_) => "savepoint_time user comments",
            Self::Locks(_) => locks::LOCK_COLUMNS,
            Self::Transactions => locks::TRANSACTION_COLUMNS,
            Self::Sources => {
                "name state position ~lag_seconds error progress #rows kind address tables"
            }
            Self::Table(_, TableListing::RestorePoints) => "restore_point_time next_change_time",
            Self::Grants { .. } => "user privilege database table",
            Self::DroppedTables => "database table dropped kept_until",
            Self::AllSizes => sizes::COLUMNS,
            Self::AllDatabases => "catalog_name schema_name",
            Self::AllTables => {
                "table_catalog table_schema table_name table_type hudi_table_type location comment"
            }
            Self::AllColumns => {
                "table_catalog table_schema table_name column_name #ordinal_position is_nullable data_type comment"
            }
        };
        schema_of(columns)
    }

    pub async fn rows(&self, engine: &Engine, environment: &Environment) -> Result<RecordBatch> {
        rows::into_batch(
            self.schema(),
            warehouse::list(self, engine, environment).await?,
        )
    }
}

pub(crate) fn check_has_history(table: &TableEntry) -> Result<()> {
    match table.definition.format {
        TableFormat::Hudi => Ok(()),
        format => Err(Error::invalid(format!(
            "{} is a {} table, which has only its present rows: no timeline, file groups or history",
            table.definition.name,
            if format == TableFormat::Parquet {
                "Parquet"
            } else {
                "Hive"
            }
        ))),
    }
}

/// A `#` marks a column of integers, and a `~` one of doubles.
fn schema_of(columns: &str) -> SchemaRef {
    let fields = columns.split(' ').map(|name| match name.split_at(1) {
        ("#", name) => Field::new(name, DataType::Int64, true),
        ("~", name) => Field::new(name, DataType::Float64, true),
        _ => Field::new(name, DataType::Utf8, true),
    });
    Arc::new(Schema::new(fields.collect::<Vec<_>>()))
}

/// A listing in a FROM clause. It is read anew each time that the query runs.
pub(crate) struct ListingTable {
    pub listing: Listing,
    pub engine: Engine,
    pub environment: Environment,
}

#[async_trait]
impl TableProvider for ListingTable {
    fn schema(&self) -> SchemaRef {
        self.listing.schema()
    }

    fn table_type(&self) -> TableType {
        TableType::View
    }

    async fn scan(
        &self,
        _: &dyn Session,
        projection: Option<&Vec<usize>>,
        _: &[Expr],
        _: Option<usize>,
    ) -> datafusion::error::Result<Arc<dyn ExecutionPlan>> {
        let rows = self
            .listing
            .rows(&self.engine, &self.environment)
            .await
            .map_err(into_datafusion)?;
        Ok(MemorySourceConfig::try_new_exec(
            &[vec![rows]],
            self.schema(),
            projection.cloned(),
        )?)
    }
}

impl fmt::Debug for ListingTable {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.listing.fmt(f)
    }
}
