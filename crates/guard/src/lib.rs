//! Stands between damaged input and the libraries that decode it.
//!
//! A decoder that panics can be [`caught`]. One that runs out of stack or memory ends the process,
//! so the numbers that it would believe have to be checked before it sees them.

pub mod memory;
mod panics;
pub mod parquet;

pub use panics::{caught, without_panic};
