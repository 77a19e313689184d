//! Tests of the real binary, from outside: through its command line and its port.

#![allow(clippy::unwrap_used, clippy::disallowed_methods)]

mod command_line;
mod concurrency;
mod cut_streams;
mod flight;
mod ingest;
mod lifecycle;
mod load;
mod malformed;
mod sql;
mod standby;
mod support;
mod walkthrough;
