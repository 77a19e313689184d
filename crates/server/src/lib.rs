//! Grebe's one port: Arrow Flight SQL over HTTP/2, and health checks over HTTP/1 or 2.
//!
//! A call passes through `connection` (HTTP), `sessions` (whose it is) and `flight` (what it asks
//! for), and ends in `grebe-sql`. In a cluster, `standby` first sends it to the leader if that is
//! another node. A worker's port is `worker_server`, which has no sessions.

mod api;
mod cluster;
mod connection;
mod console;
mod flight;
mod limits;
mod metrics;
mod port;
mod request_body;
mod server;
mod sessions;
mod standby;
mod status;
mod worker_server;

pub use cluster::JoinOptions;
pub use port::Listener;
pub use server::{Server, ServerOptions};
pub use status::code_of;
pub use worker_server::{WorkerOptions, WorkerServer};
