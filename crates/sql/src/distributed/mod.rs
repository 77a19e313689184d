//! Queries on the workers of a cluster. Nothing else in Grebe touches `datafusion-distributed`.
//!
//! The coordinator makes an ordinary physical plan. `participants` finds the owners of the slices in it,
//! and `stages` cuts it into stages with a task on each of them. `dispatch` runs that, and runs it
//! again if a worker is lost before the first row. On a worker, `host` takes the tasks in, and the
//! [`task::TaskExec`] at the top of each ties it to its query. Rows are pulled through `channels`.
//!
//! The coordinator's copy of the logical plan holds the snapshots, and so pins their files for
//! the workers, which are only told the files' names.

mod channels;
mod codec;
mod direct;
mod dispatch;
mod errors;
mod host;
mod participants;
mod stages;
mod subqueries;
mod task;

pub use channels::{COUNT_TASKS_ACTION, OFFER_ACTION};
pub use direct::{DirectRead, WorkerEndpoint};
pub(crate) use dispatch::Dispatcher;
pub use host::QueryHost;

use crate::runtime::Plan;
