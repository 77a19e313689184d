//! The timeline: the record of what has happened to a table.
//!
//! Each action is an *instant*, identified by its requested time `R`. It leaves a file for each
//! state that it reaches, and the last also carries its completion time `C`:
//!
//! ```text
//! R.deltacommit.requested    R.deltacommit.inflight    R_C.deltacommit
//! ```
//!
//! The completed file is the commit point. Hudi's readers take it to mean that every data file
//! with `R` in its name is valid, and an empty one to mean that nothing was written, so it must
//! appear whole and last.
//!
//! Unlike Hudi's Java writer, Grebe keeps no markers or heartbeats, and signs the requested file of
//! a write, a clustering or a log compaction, so that it can tell its own unfinished work from
//! another writer's.

mod begin;
mod clean;
mod clustering;
mod commit;
mod compaction;
mod container;
mod history;
mod instant;
mod rollback;
mod savepoint;
#[cfg(test)]
mod service_tests;
#[cfg(test)]
mod tests;
mod time;

pub use begin::{begin_files, read_mark};
pub use clean::Clean;
pub use clustering::clustering_plan_avro;
pub use commit::{CommitMetadata, Operation, WriteStat};
pub use compaction::{CompactionOperation, CompactionPlan};
pub use container::is_written_by_grebe;
#[cfg(any(test, feature = "fuzzing"))]
pub(crate) use container::without_checksum;
pub use history::{Archival, History};
pub(crate) use instant::latest_states;
pub use instant::{Action, Instant, State, TIMELINE_FOLDER, list_timeline};
pub use rollback::Rollback;
pub use savepoint::{Restore, Savepoint};
pub use time::InstantTime;
