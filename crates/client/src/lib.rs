//! A small Flight SQL client for Grebe: [`Client::query`] streams a result, [`Client::execute`]
//! runs a statement for its count, and [`Client::ingest`] writes a stream of batches as one commit.

mod client;
mod error;
mod ingest;
mod rows;

pub use client::Client;
pub use error::{Code, Error, Result};
pub use ingest::{Ingest, IngestMode};
pub use rows::Rows;
