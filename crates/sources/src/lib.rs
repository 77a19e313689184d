//! Sources: outside logs, turned into ordinary writes on the leader.
//!
//! [`Sources`] carries out the statements, and keeps a task running for each source. A task holds
//! nothing that it could not read again: each attempt starts from the catalog, and from the
//! position that was committed together with the last rows.

mod control;
mod job;
mod kafka;
mod mirror;
mod network;
mod options;
mod postgres;
mod progress;
mod secrets;
mod sink;

pub use control::Sources;
pub use mirror::Mirror;
pub use secrets::Secrets;
