//! The server that clients talk to: alone, or as one coordinator of a cluster.

use std::sync::Arc;
use std::time::Duration;

use futures::FutureExt;
use grebe_base::{Env, Result};
use grebe_coordinator::{Node, NodeOptions};
use grebe_sql::Engine;
use grebe_storage::Stores;
use tokio::io::DuplexStream;
use tokio::sync::Semaphore;
use tokio::time::timeout;

use crate::cluster::{CoordinatorNode, JoinOptions};
use crate::connection::Endpoint;
use crate::flight::Flight;
use crate::limits::{DIRECT_READS, Limits};
use crate::port::{Listener, Tasks};
use crate::sessions::Sessions;
use crate::standby::Gateway;

const PIPE_BYTES: usize = 4 << 20;
/// A leader that is stopping takes no calls, so a slow statement must not keep it in office.
const HANDOVER_DELAY: Duration = Duration::from_secs(1);

pub struct ServerOptions {
    pub node: NodeOptions,
    /// How long a query may take, fetching included, and how long an ingest may be silent.
    pub query_time: Duration,
}

/// A coordinator behind Flight SQL.
pub struct Server {
    role: Role,
    endpoint: Endpoint,
    tasks: Tasks,
}

enum Role {
    Alone(Node),
    InCluster(CoordinatorNode),
}

impl Server {
    /// Claims the warehouse and recovers it.
    pub async fn start(options: ServerOptions) -> Result<Self> {
        let (env, stores) = (options.node.env.clone(), options.node.stores.clone());
        let limits = Limits::new(options.node.memory_bytes, options.query_time);
        let node = Node::start(options.node).await?;
        let engine = Engine::new(node.coordinator.clone(), node.worker.clone(), env.clone())?;
        Ok(Self::of(
            Role::Alone(node),
            engine,
            None,
            stores,
            limits,
            env,
        ))
    }

    /// Returns once the node stands for election. Until it leads, it passes calls on.
    pub async fn join(options: ServerOptions, cluster: JoinOptions) -> Result<Self> {
        let (env, stores) = (options.node.env.clone(), options.node.stores.clone());
        let limits = Limits::new(options.node.memory_bytes, options.query_time);
        let node = CoordinatorNode::start(options, cluster).await?;
        let engine = Engine::new(node.coordinator.clone(), node.worker.clone(), env.clone())?;
        let engine = engine.distributed_over(node.workers.clone())?;
        let gateway = Some(Arc::clone(&node.gateway));
        Ok(Self::of(
            Role::InCluster(node),
            engine,
            gateway,
            stores,
            limits,
            env,
        ))
    }

    fn of(
        role: Role,
        engine: Engine,
        gateway: Option<Arc<Gateway>>,
        stores: Arc<dyn Stores>,
        limits: Limits,
        env: Env,
    ) -> Self {
        let tasks = Tasks::new(env.clone());
        let flight = Flight {
            coordinator: engine.coordinator().clone(),
            tasks: tasks.clone(),
            limits,
            direct_reads: Arc::new(Semaphore::new(DIRECT_READS)),
        };
        let sessions = Sessions::new(engine, env);
        let endpoint = Endpoint::new(flight, sessions, gateway, stores, tasks.stopping.clone());
        Self {
            role,
            endpoint,
            tasks,
        }
    }

    /// Serves the port in the background, until [`Self::shutdown`].
    pub fn listen(&self, listener: Listener) {
        let endpoint = self.endpoint.clone();
        (self.tasks).accept_all(listener, move |stream| endpoint.clone().serve(stream));
    }

    /// A connection for a client in this process, which needs no port.
    pub fn open_pipe(&self) -> DuplexStream {
        let (ours, theirs) = tokio::io::duplex(PIPE_BYTES);
        let connection = self.endpoint.clone().serve(ours);
        self.tasks.spawn(async move {
            connection.await;
            Ok(())
        });
        theirs
    }

    /// Takes no more calls, lets those under way finish for a while, and frees the warehouse.
    pub async fn shutdown(self) {
        let calls_ended = self.tasks.stop().shared();
        match self.role {
            Role::Alone(node) => {
                calls_ended.await;
                node.shutdown().await;
            }
            Role::InCluster(node) => {
                let _ = timeout(HANDOVER_DELAY, calls_ended.clone()).await;
                node.shutdown().await;
                calls_ended.await;
            }
        }
    }
}
