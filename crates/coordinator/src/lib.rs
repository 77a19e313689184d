//! The coordinator: the catalog, each table's timeline, locks, and the write pipeline.
//!
//! It decides, and workers do. All of its state is rebuilt from the warehouse during a *term*, the
//! time for which one coordinator leads. Once a table that Grebe writes is loaded, no write or query
//! of it lists storage or reads the timeline.
//!
//! `docs/architecture.md` lists the modules by their jobs, in the order in which they may import
//! each other.

mod catalog;
mod commits;
mod coordinator;
mod ddl;
mod definition;
mod directory;
mod leader;
mod locks;
mod names;
mod node;
mod open_write;
mod options;
mod other_writers;
mod partitions;
mod services;
mod session;
mod snapshot;
mod state;
mod supervision;
mod table;
mod term;
mod times;
mod transaction;
mod turns;
mod workers;
mod write;

pub use catalog::{Grant, Position, Privilege, ProducerState};
pub use commits::PositionChange;
pub use coordinator::{Access, Coordinator};
pub use ddl::{Alteration, DROPPED_TABLES_STAY};
pub use definition::{
    Retention, SourceDefinition, SourceKind, SourceTable, SqlDialect, StoredSql, TableDefinition,
    TableFormat, TableSettings, TableSpec, ViewDefinition, confirm_hudi_setting,
};
pub use grebe_tasks::Change;
pub use grebe_worker::Worker;
pub use locks::{Caller, LockMode, LockRequest, Locks};
pub use names::{DEFAULT_DATABASE, TableName};
pub use node::{MIN_MEMORY_BYTES, Node, NodeOptions, default_grace};
pub use open_write::{DecidedWrite, Write, WriteTarget};
pub use options::{ClusterOptions, INLINE_BYTES};
pub use services::{
    CleanOutcome, ClusteringOutcome, CompactionKind, CompactionRecord, CompactionState,
};
pub use session::{Activity, ClientSession, LockEntry, TransactionEntry};
pub use snapshot::{ChangeFeed, CommitChanges, QueryKind, Snapshot, TableRead, WayBack};
pub use state::{RestorePoint, TimelineEntry};
pub use table::TableEntry;
pub use term::open_control_store;
pub use transaction::Mark;
pub use write::{Overwrite, WriteMode, WriteOutcome};
