//! What every other crate shares: one error type, and the outside world as a value.

mod env;
mod error;
mod identity;
mod metrics;
mod task_group;

pub use env::{Clock, Env, FaultHook, ManualClock, Task};
pub use error::{Error, ErrorKind, Result};
pub use identity::{Identity, Right, check_user_name};
pub use metrics::Metrics;
pub use task_group::{STACK_BYTES, TaskGroup};
