//! SQL over Grebe's tables.
//!
//! [`Session::prepare`] parses a statement (`syntax`) and makes its logical plan (`plan`) from the
//! catalog alone, correcting what DataFusion would compute wrongly (`analysis`, `optimizer`). [`Session::execute`] takes the locks, then one snapshot of all its tables, and puts
//! scans of those snapshots (`scan`) into the plan. DataFusion only ever runs queries: a write is a
//! query whose rows stream into the coordinator (`write`). In a cluster, queries run on the
//! workers (`distributed`).

mod analysis;
mod catalog;
mod distributed;
mod engine;
mod error;
mod functions;
mod hive;
mod library;
mod memory;
mod optimizer;
mod plan;
mod prepared;
mod queries;
mod restraints;
mod results;
mod runtime;
mod scan;
mod session;
mod sources;
mod syntax;
#[cfg(test)]
mod tests;
mod write;

pub use catalog::ViewColumns;
pub use distributed::{COUNT_TASKS_ACTION, DirectRead, OFFER_ACTION, QueryHost, WorkerEndpoint};
pub use engine::Engine;
pub use prepared::{Control, Prepared};
pub use queries::{QueryState, QueryStatus};
pub use restraints::MemoryDemand;
pub use results::{Output, RowStream};
pub use session::Session;
pub use sources::{
    NewSource, SourceCommand, SourceControl, SourceOptions, SourceState, SourceStatus,
};
#[cfg(any(test, feature = "fuzzing"))]
pub use syntax::fuzzing;
pub use write::{Defaults, IfExists, IfMissing, IngestTarget, additions};

/// The name of the one catalog, for clients that expect three-part names.
pub const CATALOG: &str = "grebe";
