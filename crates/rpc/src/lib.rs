//! The worker channel between processes.
//!
//! [`RemoteWorkers`] is the calling side. [`WorkerHost`] is the other: it keeps a worker
//! registered, and lets it work only for the newest leader and only while its lease holds.

mod client;
mod host;
mod members;
mod peering;
mod probes;
mod service;
mod term;
#[cfg(test)]
mod tests;
mod tunnel;
mod wire;

pub use host::{HostOptions, WorkerHost};
pub use members::{Link, RemoteWorkers};
pub use peering::{MEMBER_PROOF, MemberChannel, Peering, host_of};
pub use service::WorkerService;
