//! From a parsed query to a logical plan.
//!
//! The [`Binder`] finds the tables and refuses what DataFusion would pass over in silence. The
//! [`Planner`] looks the tables up and leaves a stand-in for each in the plan, which
//! [`Snapshots`] replaces whenever the plan runs, under the locks that [`WantedLocks`] works out.

mod binder;
mod changes;
mod clauses;
mod context;
mod placeholders;
mod planner;
mod references;
mod repeats;
mod sources;
mod spelling;
mod struct_fields;
mod using;
mod wanted_locks;
mod wide;
mod wildcards;

pub(crate) use binder::Binder;
pub(crate) use placeholders::{Suggestions, listed_values, replace_placeholders, with_values};
pub(crate) use planner::Planner;
pub(crate) use sources::Snapshots;
pub(crate) use spelling::Aliases;
pub(crate) use struct_fields::StructFields;
pub(crate) use wanted_locks::WantedLocks;
