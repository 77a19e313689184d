//! What every other crate shares: one error type, and the outside world as a value.

mod env;
mod error;

pub use env::{Clock, Env, FaultHook, ManualClock, Task};
pub use error::{Error, ErrorKind, Result};
