//! The worker channel between processes.
//!
//! [`RemoteWorkers`] is the calling side. [`WorkerHost`] is the other: it keeps a worker
//! registered, and lets it work only for the newest leader and only while its lease holds.

mod client;
mod host;
mod peering;
mod service;
mod shift;
#[cfg(test)]
mod tests;
mod wire;

pub use client::{Link, RemoteWorkers};
pub use host::{HostOptions, WorkerHost};
pub use peering::{MEMBER_PROOF, MemberChannel, Peering, host_of};
pub use service::WorkerService;
