//! Holds DataFusion to the limits on a query's memory and time, where it is not held by itself.
//!
//! DataFusion counts what sorts, joins and aggregates keep, but not the batches that it builds. It
//! sizes those in rows, so wide or repeated values make them as large as they like. Here their
//! size is worked out before they are built, and counted in a `budget`. A query whose batches are
//! too large starts again with fewer rows in each, unless it has given rows already.
//!
//! | Module | What it restrains |
//! |---|---|
//! | `admission` | How many queries run at once |
//! | `operator`, `outflow` | Every operator: it can be stopped, and its batches are counted |
//! | `joins`, `unnest`, `windows`, `expressions` | What these build from their input |
//! | `functions`, `results`, `aggregates` | Functions that are slow, or whose results outgrow their arguments |
//! | `fallback`, `distinct` | A query that runs out of memory, which starts again in a form that spills |
//! | `plan_size` | Statements whose plans are far larger than their text |

mod admission;
mod aggregates;
mod budget;
mod distinct;
mod expressions;
mod fallback;
mod functions;
mod joins;
mod levenshtein;
mod operator;
mod outflow;
mod plan_size;
mod results;
mod threads;
mod unnest;
mod widths;
mod windows;

pub use admission::MemoryDemand;
pub(crate) use budget::{Allowance, Budget, Scratch};
pub(crate) use fallback::Fallback;
pub(crate) use functions::{RestrainCalls, restrain_functions};
pub(crate) use operator::restrain;
pub(crate) use plan_size::check_plan_size;
pub(crate) use threads::{move_tasks_to_groups, plan_apart, until_stopped};
