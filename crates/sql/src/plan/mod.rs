//! From a parsed query to a logical plan.
//!
//! The [`Binder`] finds the tables and refuses what DataFusion would pass over in silence. The
//! [`Planner`] looks the tables up and leaves a stand-in for each in the plan, which
//! [`Snapshots`] replaces whenever the plan runs, under the locks that [`WantedLocks`] works out.

mod binder;
mod changes;
mod clauses;
mod constants;
mod context;
mod environment;
mod origins;
mod placeholders;
mod planner;
mod references;
mod repeats;
mod sources;
mod spelling;
mod struct_fields;
mod using;
mod views;
mod wanted_locks;
mod wide;
mod wildcards;

pub(crate) use binder::{Binder, as_double, flow};
pub(crate) use clauses::has_aggregate_clause;
pub(crate) use constants::{Evaluator, analyze_value, evaluate, plan_stored};
pub(crate) use environment::Environment;
pub(crate) use origins::{Origin, is_written, origins};
use placeholders::replace_placeholders;
pub(crate) use placeholders::{Suggestions, listed_values, with_values};
pub(crate) use planner::{Planner, select_all, select_from};
pub(crate) use sources::Snapshots;
pub(crate) use spelling::Aliases;
pub(crate) use struct_fields::StructFields;
pub(crate) use views::view_schema;
pub(crate) use wanted_locks::WantedLocks;
