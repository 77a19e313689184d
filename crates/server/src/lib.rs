//! Grebe's one port: Arrow Flight SQL over HTTP/2, and health checks over HTTP/1 or 2.
//!
//! A call passes through `connection` (HTTP), `sessions` (whose it is) and `flight` (what it asks
//! for), and ends in `grebe-sql`.

mod connection;
mod flight;
mod limits;
mod request_body;
mod server;
mod sessions;
mod status;

pub use server::{Listener, Server, ServerOptions};
pub use status::code_of;
