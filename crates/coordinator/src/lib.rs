//! The coordinator: the catalog, each table's timeline, locks, and the write pipeline.
//!
//! It decides, and workers do. All of its state is rebuilt from the warehouse at the start of a
//! *term*, the time for which one coordinator leads, and from then on is kept in memory: no
//! write or query of a table that Grebe writes lists storage or reads the timeline.

mod alter;
mod catalog;
mod change_feed;
mod coordinator;
mod custody;
mod ddl;
mod definition;
mod folders;
mod locks;
mod names;
mod node;
mod partitions;
mod retry;
mod room;
mod services;
mod session;
mod snapshot;
mod supervision;
mod table;
mod tasks;
mod term;
mod transaction;
mod write;

pub use alter::Alteration;
pub use change_feed::{ChangeFeed, CommitChanges};
pub use coordinator::Coordinator;
pub use definition::{TableDefinition, TableFormat, TableSettings, TableSpec};
pub use grebe_worker::{Change, Worker};
pub use locks::{Caller, LockMode, LockRequest, Locks};
pub use names::{DEFAULT_DATABASE, TableName};
pub use node::{MIN_MEMORY_BYTES, Node, NodeOptions, default_grace};
pub use services::{
    CleanOutcome, ClusteringOutcome, CompactionKind, CompactionRecord, CompactionState, Retention,
};
pub use session::{Activity, ClientSession, LockEntry, TransactionEntry};
pub use snapshot::{QueryKind, Snapshot, TableRead};
pub use table::{TableEntry, TimelineEntry};
pub use term::{ClusterOptions, open_control_store};
pub use transaction::Mark;
pub use write::{Overwrite, ProducerState, Write, WriteMode, WriteOutcome};
