//! Grebe's one port: Flight SQL and gRPC over HTTP/2, and pages and health checks over HTTP/1 or 2.
//!
//! A call passes through `connection` (HTTP), `auth` (who makes it), `sessions` (what it follows
//! on) and `flight` or `api` (what it asks for). In a cluster, `standby` first sends it to the
//! leader if that is another node. A worker's port is `worker_server`, which has no sessions.

mod api;
mod auth;
mod cluster;
mod computing;
mod connection;
mod console;
mod cork;
mod delivery;
mod flight;
#[cfg(any(test, feature = "fuzzing"))]
pub mod fuzzing;
mod limits;
mod metrics;
mod port;

mod request_body;
mod server;
mod sessions;
mod standby;
mod status;
mod tls;
mod worker_server;

pub use auth::{User, Users, parse_right};
pub use cluster::JoinOptions;
pub use grebe_rpc::Peering;
pub use port::Listener;
pub use server::{Server, ServerOptions};
pub use status::code_of;
pub use tls::Tls;
pub use worker_server::{WorkerOptions, WorkerServer};
