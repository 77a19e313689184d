//! The parts of a coordinator process, put together.

use std::sync::Arc;
use std::time::Duration;

use grebe_base::{Error, Result};
use grebe_cluster::{
    Candidate, Claimant, Election, Etcd, EtcdOptions, WarehouseClaim, is_undecided,
};
use grebe_coordinator::{
    ClusterOptions, Coordinator, INLINE_BYTES, MIN_MEMORY_BYTES, Worker, default_grace,
    open_control_store,
};
use grebe_rpc::{Peering, RemoteWorkers};

use crate::standby::Gateway;
use crate::{ServerOptions, tls};

pub struct JoinOptions {
    pub etcd: EtcdOptions,
    /// The `host:port` at which other coordinators reach this one.
    pub address: String,
    pub peering: Peering,
    /// How much of etcd's history to keep. Without it, etcd is never compacted.
    pub etcd_history: Option<Duration>,
    /// How long a file may still land after its writer has lost the right to write it.
    /// Without it, that follows from the kind of storage.
    pub paused_node_grace: Option<Duration>,
}

pub(crate) struct CoordinatorNode {
    pub coordinator: Coordinator,
    /// No member: it owns no file group, and only reads for the queries that run here.
    pub worker: Arc<Worker>,
    pub workers: RemoteWorkers,
    pub gateway: Arc<Gateway>,
    etcd: Arc<Etcd>,
    claim: Arc<WarehouseClaim>,
}

impl CoordinatorNode {
    pub async fn start(options: ServerOptions, cluster: JoinOptions) -> Result<Self> {
        let ServerOptions {
            node, query_time, ..
        } = options;
        let (stores, env) = (node.stores, node.env);
        check_memory(node.memory_bytes)?;
        let authority = cluster.peering.authority.as_deref();
        let tls = authority.map(tls::connector).transpose()?;
        let warehouse = stores.resolve(&node.warehouse)?;
        let control = open_control_store(&*stores, &warehouse)?;
        let lease = cluster.etcd.lease;
        let etcd = Etcd::connect(cluster.etcd, &env).await?;
        let candidate = Candidate {
            address: cluster.address.clone(),
            warehouse: warehouse.to_string(),
            warehouse_is_new: is_undecided(&*control).await?,
            history: cluster.etcd_history,
        };
        let claim = WarehouseClaim::take(control, Claimant::Cluster, lease, &env).await?;
        let election = match Election::enter(Arc::clone(&etcd), candidate).await {
            Ok(election) => election,
            Err(refusal) => {
                claim.release().await;
                return Err(refusal);
            }
        };

        let workers = RemoteWorkers::start(&etcd, &cluster.address, cluster.peering.clone(), &env);
        let workers = Arc::new(workers);
        let worker = Worker::new(
            "coordinator".into(),
            env.clone(),
            Arc::clone(&stores),
            workers.clone(),
            node.memory_bytes,
        );
        // A standby hears of no erasure, so it keeps nothing of an earlier term.
        worker.clear_file_cache();
        let paused_node_grace = (cluster.paused_node_grace).unwrap_or(default_grace(&warehouse));
        let coordinator = Coordinator::join(ClusterOptions {
            inline_bytes: INLINE_BYTES,
            warehouse,
            allowed_locations: node.allowed_locations,
            stores,
            env: env.clone(),
            coordination: claim.guard(election),
            workers: workers.clone(),
            own_worker: Some(Arc::new(worker.channel())),
            query_time_limit: query_time,
            may_outlive_lead: true,
            paused_node_grace,
        })?;
        let gateway = Arc::new(Gateway {
            coordinator: coordinator.clone(),
            roster: etcd.roster(),
            workers: RemoteWorkers::clone(&workers),
            address: cluster.address,
            peering: cluster.peering,
            tls,
            env,
        });
        Ok(Self {
            coordinator,
            worker,
            workers: RemoteWorkers::clone(&workers),
            gateway,
            etcd,
            claim,
        })
    }

    pub async fn shutdown(self) {
        self.coordinator.shutdown().await;
        self.etcd.leave().await;
        self.claim.release().await;
    }
}

pub(crate) fn check_memory(bytes: usize) -> Result<()> {
    if bytes < MIN_MEMORY_BYTES {
        let least = MIN_MEMORY_BYTES >> 20;
        return Err(Error::invalid(format!(
            "memory must be at least {least}MiB"
        )));
    }
    Ok(())
}
