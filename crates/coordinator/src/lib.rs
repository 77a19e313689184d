//! The coordinator: the catalog, each table's timeline, locks, and the write pipeline.
//!
//! It decides, and workers do. All of its state is rebuilt from the warehouse at the start of a
//! *term*, the time for which one coordinator leads, and from then on is kept in memory: no
//! write or query lists storage or reads the timeline.

mod catalog;
mod change_feed;
mod coordinator;
mod ddl;
mod definition;
mod locks;
mod names;
mod node;
mod partitions;
mod retry;
mod services;
mod snapshot;
mod table;
mod term;
mod write;

pub use change_feed::ChangeFeed;
pub use coordinator::Coordinator;
pub use definition::{TableDefinition, TableSettings, TableSpec};
pub use grebe_worker::{Change, Worker};
pub use locks::{Caller, LockMode, LockRequest, Locks};
pub use names::{DEFAULT_DATABASE, TableName};
pub use node::{MIN_MEMORY_BYTES, Node, NodeOptions};
pub use services::{
    CleanOutcome, ClusteringOutcome, CompactionKind, CompactionRecord, CompactionState, Retention,
};
pub use snapshot::{QueryKind, Snapshot, TableRead};
pub use table::{TableEntry, TimelineEntry};
pub use term::{ClusterOptions, open_control_store};
pub use write::{Overwrite, Write, WriteMode, WriteOutcome};
