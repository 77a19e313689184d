//! Tests of the real binary, from outside: through its command line and its port.

#![allow(clippy::unwrap_used, clippy::disallowed_methods)]

mod command_line;
mod concurrency;
mod cut_streams;
mod driver;
mod flight;
mod flight_transactions;
mod ingest;
mod lifecycle;
mod load;
mod malformed;
mod security;
mod sql;
mod standby;
mod support;
mod walkthrough;
