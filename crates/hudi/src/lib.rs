//! The Apache Hudi table format: what the files of a table are called and what is in
//! them. `docs/internals/format.md` is the reference.
//!
//! A table is a folder of *partitions*. A partition holds *file groups*, and the current version
//! of a group is its *slice*: a Parquet base file and the Avro logs written on top of it. A data
//! file counts only once the *instant* in its name has completed on the *timeline*.
//!
//! Grebe creates tables of version 9, and [`survey`] reads in those of versions 6, 8 and 9 that
//! others wrote. Most else here turns values into bytes or bytes into values. When to write what is
//! the business of the crates above.

mod base_file;
mod checksum;
mod config;
mod dialect;
mod file_names;
mod file_view;
#[cfg(any(test, feature = "fuzzing"))]
pub mod fuzzing;
mod keys;
mod log;
mod ownership;
mod properties;
mod schema;
mod survey;
#[cfg(any(test, feature = "fuzzing"))]
#[cfg_attr(not(test), allow(dead_code))]
#[allow(clippy::unwrap_used)]
mod testing;
mod timeline;

pub use base_file::{Footer, KeyFilter, PageChecksums, parquet_schema, read_footer, schema_footer};
pub use config::{TableConfig, TableType};
pub use dialect::Dialect;
pub use file_names::{
    DataFileName, PARTITION_METADATA, base_file_name, file_path, log_file_name, new_file_id,
    partition_metadata, split_path,
};
pub use file_view::{DataFile, FileSlice, FileView};
pub use keys::{Buckets, DEFAULT_PARTITION, KeyGenerator, Period, bucket_file_id, bucket_of};
pub use log::{
    BLOCK_PREFIX_LEN, BlockContent, BlockEncoder, DecodedBlock, DeleteValues, LogDirectory,
    Positions, block_len, decode_block,
};
pub use ownership::Ownership;
pub use properties::{PROPERTIES_PATH, drop_metadata_table, properties_with, replace_properties};
pub use schema::{
    COMMIT_TIME, ColumnChange, ColumnMapping, IS_DELETED, META_COLUMNS, OPERATION, PARTITION_PATH,
    Place, RECORD_KEY, StoredRows, TableSchema, UUID_BYTES, declared_field, is_uuid, java_text,
    java_texts, quote_name, stored_name, type_name, uuid_bytes, uuid_texts,
};
pub use survey::{Survey, survey};
pub use timeline::{
    Action, Archival, Clean, CommitMetadata, CompactionOperation, CompactionPlan, History, Instant,
    InstantTime, Operation, Restore, Rollback, Savepoint, State, TIMELINE_FOLDER, WriteStat,
    begin_files, clustering_plan_avro, is_written_by_grebe, list_timeline, read_mark,
};
