//! The Rust SDK for Grebe.
//!
//! [`Client::query`] streams a result and [`Client::execute`] runs a statement for its count.
//! [`Client::write`] and a [`Producer`] commit batches exactly once, [`Client::ingest`] writes a
//! stream of any length as one commit, and [`Client::subscribe`] follows a table's changes.

mod client;
mod error;
mod ingest;
mod ipc;
mod options;
mod parameters;
mod pipeline;
mod rows;
mod servers;
mod session;
mod sql;
mod subscribe;
mod write;

pub use client::Client;
pub use error::{Code, Error, Result};
/// The generated messages and clients of the gRPC API.
pub use grebe_proto::v1 as api;
pub use ingest::{Ingest, IngestMode};
pub use options::{ConnectOptions, Credentials};
pub use rows::Rows;
pub use servers::Channel;
pub use subscribe::{Changes, Start, Subscription};
pub use write::{Operation, Producer, Write, Written};
