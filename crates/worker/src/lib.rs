//! Work on file groups: staging, placing and writing rows, table services, and merged scans.
//!
//! A worker keeps nothing that matters. Every request names the files that it is about, so all
//! state here is a cache of committed files or a copy of rows that are not committed yet, and
//! any worker can be asked about any slice. Workers make data files; only the coordinator
//! touches the timeline.

mod base;
mod batches;
mod cache;
mod changes;
mod committed;
mod conflict;
mod convert;
mod delivery;
mod index;
mod log;
mod memory;
mod ordering;
mod patch;
mod place;
mod read_ahead;
mod scan;
mod services;
mod sort;
mod source;
mod spill;
mod spool;
mod stage;
#[cfg(test)]
mod tests;
mod tombstones;
mod uncommitted;
mod worker;
mod write;

pub use batches::batch_bytes;
pub use changes::{ChangeFormat, change_schema, json_rows};
pub use grebe_tasks::*;
pub use memory::Memory;
pub use ordering::not_late;
pub use scan::{Part, RowFilter, RowGroupFilter, ScanCounters, ScanRequest};
pub use worker::{DirectChannel, Worker};
