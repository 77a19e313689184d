//! The Apache Hudi table format, version 9: what the files of a table are called and what is in
//! them. `docs/format.md` is the reference.
//!
//! A table is a folder of *partitions*. A partition holds *file groups*, and the current version
//! of a group is its *slice*: a Parquet base file and the Avro logs written on top of it. A data
//! file counts only once the *instant* in its name has completed on the *timeline*.
//!
//! Apart from [`list_timeline`] and [`History`], everything here turns values into bytes or bytes
//! into values. When to write what is the business of the crates above.

mod base_file;
mod config;
mod file_names;
mod file_view;
mod keys;
mod log;
mod schema;
#[cfg(test)]
mod testing;
mod timeline;

pub use base_file::{KeyFilter, parquet_schema, schema_footer};
pub use config::{PROPERTIES_PATH, TableConfig, TableType};
pub use file_names::{
    DataFileName, PARTITION_METADATA, base_file_name, file_path, log_file_name, new_file_id,
    partition_metadata,
};
pub use file_view::{DataFile, FileSlice, FileView};
pub use keys::{DEFAULT_PARTITION, KeyGenerator};
pub use log::{BLOCK_PREFIX_LEN, BlockContent, BlockEncoder, Positions, block_len, decode_block};
pub use schema::{
    COMMIT_TIME, ColumnMapping, IS_DELETED, META_COLUMNS, PARTITION_PATH, RECORD_KEY, TableSchema,
    type_name,
};
pub use timeline::{
    Action, Archival, Clean, CommitMetadata, CompactionOperation, CompactionPlan, History, Instant,
    InstantTime, Operation, Restore, Rollback, Savepoint, State, TIMELINE_FOLDER, WriteStat,
    begin_files, clustering_plan_avro, list_timeline, read_mark,
};
