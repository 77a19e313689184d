//! A coordinator and one worker in a single process.

use std::sync::Arc;
use std::time::Duration;

use grebe_base::{Env, Error, Result};
use grebe_cluster::{Claimant, Membership, SoleLeader, WarehouseClaim};
use grebe_storage::{Location, Stores};
use grebe_worker::{Peers, Worker, WorkerChannel, WorkerId};

use crate::coordinator::Coordinator;
use crate::options::{ClusterOptions, INLINE_BYTES};
use crate::term::open_control_store;

pub const MIN_MEMORY_BYTES: usize = 32 << 20;

/// How long storage may take a paused node's request, with five minutes for clocks that differ.
pub fn default_grace(warehouse: &Location) -> Duration {
    warehouse.request_life() + Duration::from_secs(5 * 60)
}

/// How long queries from before a storage failure are spared by the term that follows it.
const QUERY_TIME_LIMIT: Duration = Duration::from_secs(60 * 60);

pub struct NodeOptions {
    pub warehouse: Location,
    /// Where, besides the warehouse, a table's `LOCATION` may lie.
    pub allowed_locations: Vec<Location>,
    pub memory_bytes: usize,
    /// How long a claim on a warehouse in object storage outlasts its last heartbeat.
    pub lease: Duration,
    pub stores: Arc<dyn Stores>,
    pub env: Env,
}

pub struct Node {
    pub coordinator: Coordinator,
    pub worker: Arc<Worker>,
    claim: Arc<WarehouseClaim>,
}

impl Node {
    /// Claims the warehouse, and returns once what was unfinished in it is settled.
    pub async fn start(options: NodeOptions) -> Result<Self> {
        let (stores, env) = (options.stores, options.env);
        if options.memory_bytes < MIN_MEMORY_BYTES {
            let least = MIN_MEMORY_BYTES >> 20;
            return Err(Error::invalid(format!(
                "memory must be at least {least}MiB"
            )));
        }
        let id: WorkerId = "local".into();
        let peers = Arc::new(NoPeers);
        let worker = Worker::new(
            id.clone(),
            env.clone(),
            stores.clone(),
            peers,
            options.memory_bytes,
        );
        let membership = Membership {
            workers: vec![id],
            group_rows: worker.memory().group_rows(),
            ..Membership::default()
        };
        let control = open_control_store(&*stores, &options.warehouse)?;
        let claim =
            WarehouseClaim::take(control.clone(), Claimant::Alone, options.lease, &env).await?;
        control.sweep_scratch().await?;
        // A file lock outlasts any pause, but a heartbeat's former holder may yet wake.
        let may_outlive_lead = !options.warehouse.is_local();
        let paused_node_grace = match may_outlive_lead {
            true => default_grace(&options.warehouse),
            false => Duration::ZERO,
        };

        let alone = ClusterOptions {
            warehouse: options.warehouse,
            allowed_locations: options.allowed_locations,
            stores,
            env,
            coordination: claim.guard(SoleLeader::new(membership)),
            workers: Arc::new(DirectCalls(Arc::clone(&worker))),
            own_worker: None,
            may_outlive_lead,
            paused_node_grace,
            inline_bytes: INLINE_BYTES,
            query_time_limit: QUERY_TIME_LIMIT,
        };
        let started = Coordinator::start(alone).await;
        if started.is_err() {
            claim.release().await;
        }
        Ok(Self {
            coordinator: started?,
            worker,
            claim,
        })
    }

    /// Lets the commits under way finish, then frees the warehouse.
    pub async fn shutdown(self) {
        self.coordinator.shutdown().await;
        self.claim.release().await;
    }
}

struct DirectCalls(Arc<Worker>);

impl Peers for DirectCalls {
    fn channel(&self, worker: &WorkerId) -> Result<Arc<dyn WorkerChannel>> {
        self.0.channel_to(worker)
    }
}

struct NoPeers;

impl Peers for NoPeers {
    fn channel(&self, worker: &WorkerId) -> Result<Arc<dyn WorkerChannel>> {
        Err(Error::unavailable(format!("there is no worker {worker}")))
    }
}
