use std::sync::Arc;
use std::time::Duration;

use grebe_base::{Env, Result};
use grebe_cluster::Coordination;
use grebe_storage::{Location, Stores};
use grebe_tasks::{Peers, WorkerChannel};

/// Inline files are written twice, which pays while it takes less time than the wait that it saves.
pub const INLINE_BYTES: u64 = 1 << 20;

/// What a coordinator is given. `coordination` and `workers` are the two seams between one
/// process and a cluster.
pub struct ClusterOptions {
    pub warehouse: Location,
    /// Where, besides the warehouse, a table's `LOCATION` may lie.
    pub allowed_locations: Vec<Location>,
    pub stores: Arc<dyn Stores>,
    pub env: Env,
    pub coordination: Arc<dyn Coordination>,
    pub workers: Arc<dyn Peers>,
    /// One that is no member, but reads files for this node and so caches them.
    pub own_worker: Option<Arc<dyn WorkerChannel>>,
    /// A new leader knows nothing of the queries under way, and so cleans nothing for this long.
    pub query_time_limit: Duration,
    /// Whether this node may still be running when another leads. A lock on a file rules that out.
    pub may_outlive_lead: bool,
    /// How long a node that lost its lease may still write a file of a rolled-back instant.
    pub paused_node_grace: Duration,
    /// A commit of up to this size travels in its decision. See [`INLINE_BYTES`].
    pub inline_bytes: u64,
}

impl ClusterOptions {
    /// With symbolic links resolved, so that locations can be compared.
    pub(crate) fn resolved(mut self) -> Result<Self> {
        for location in self
            .allowed_locations
            .iter_mut()
            .chain([&mut self.warehouse])
        {
            *location = self.stores.resolve(location)?;
        }
        Ok(self)
    }
}
