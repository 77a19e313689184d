//! The server that clients talk to: alone, or as one coordinator of a cluster.

use std::sync::Arc;
use std::time::Duration;

use futures::FutureExt;
use grebe_base::{Env, Result};
use grebe_coordinator::{Node, NodeOptions, SqlDialect, open_control_store};
use grebe_sources::{Secrets, Sources};
use grebe_sql::Engine;
use grebe_storage::{Store, Stores};
use tokio::io::DuplexStream;
use tokio::time::timeout;

use crate::api::ApiContext;
use crate::auth::{Gate, PeerHost, Users, stored_key};
use crate::cluster::{CoordinatorNode, JoinOptions};
use crate::connection::Endpoint;
use crate::delivery::Delivery;
use crate::limits::Limits;
use crate::port::{Listener, Tasks};
use crate::sessions::{Markers, Sessions};

const PIPE_BYTES: usize = 4 << 20;
/// A leader that is stopping takes no calls, so a slow statement must not keep it in office.
const HANDOVER_DELAY: Duration = Duration::from_secs(1);

pub struct ServerOptions {
    pub node: NodeOptions,
    /// How long a query may take, fetching included, and how long an ingest may be silent.
    pub query_time: Duration,
    /// How long a session may be idle before its locks and its transaction lapse.
    pub idle_time: Duration,
    /// Without them, anyone may do anything.
    pub users: Option<Users>,
    /// That of a new session.
    pub dialect: SqlDialect,
    pub secrets: Secrets,
}

/// A coordinator behind Flight SQL.
pub struct Server {
    role: Role,
    sources: Arc<Sources>,
    endpoint: Endpoint,
    tasks: Tasks,
}

enum Role {
    Alone(Node),
    InCluster(CoordinatorNode),
}

/// What is needed of the options once the node has taken its own.
struct Settings {
    limits: Limits,
    idle_time: Duration,
    dialect: SqlDialect,
    secrets: Secrets,
    is_local: bool,
    control: Arc<dyn Store>,
    stores: Arc<dyn Stores>,
    env: Env,
}

impl Settings {
    fn of(options: &ServerOptions) -> Result<Self> {
        let (node, stores) = (&options.node, &options.node.stores);
        Ok(Self {
            limits: Limits::new(node.memory_bytes, options.query_time),
            idle_time: options.idle_time,
            dialect: options.dialect,
            secrets: options.secrets.clone(),
            is_local: node.warehouse.is_local(),
            control: open_control_store(&**stores, &stores.resolve(&node.warehouse)?)?,
            stores: Arc::clone(stores),
            env: node.env.clone(),
        })
    }
}

impl Server {
    /// Claims the warehouse and recovers it.
    pub async fn start(options: ServerOptions) -> Result<Self> {
        let settings = Settings::of(&options)?;
        let (node, env) = (Node::start(options.node).await?, settings.env.clone());
        let gate = match options.users {
            Some(users) => {
                Gate::for_users(users, stored_key(&*settings.control, &env).await?, env)?
            }
            None => Gate::open(env),
        };
        Self::of(Role::Alone(node), gate, settings)
    }

    /// Returns once the node stands for election. Until it leads, it passes calls on.
    pub async fn join(options: ServerOptions, cluster: JoinOptions) -> Result<Self> {
        let settings = Settings::of(&options)?;
        let (users, env) = (options.users.clone(), settings.env.clone());
        let gate = Gate::in_cluster(users, &cluster.peering, &cluster.address, env)?;
        let node = CoordinatorNode::start(options, cluster).await?;
        Self::of(Role::InCluster(node), gate, settings)
    }

    fn of(role: Role, gate: Gate, settings: Settings) -> Result<Self> {
        let (coordinator, worker, gateway) = match &role {
            Role::Alone(node) => (&node.coordinator, &node.worker, None),
            Role::InCluster(node) => (&node.coordinator, &node.worker, Some(node.gateway.clone())),
        };
        coordinator.set_idle_limit(settings.idle_time);
        let (env, gate) = (settings.env, Arc::new(gate));
        let mut engine = Engine::new(coordinator.clone(), worker.clone(), env.clone())?
            .speaking(settings.dialect);
        if let Role::InCluster(node) = &role {
            engine = engine.distributed_over(node.workers.clone())?;
        }
        let sources = Sources::start(
            engine.clone().unlisted(),
            env.clone(),
            settings.secrets,
            settings.is_local,
        );
        let engine = engine.with_sources(sources.clone());
        let tasks = Tasks::new(env.clone());
        let markers = Markers::new(
            settings.control,
            coordinator.clone(),
            tasks.clone(),
            env.clone(),
        );
        let sessions = Sessions::new(engine.clone(), gate.clone(), markers, env.clone());
        let context = ApiContext {
            delivery: Delivery::new(worker.memory().limit(), engine.memory_demand()),
            engine,
            worker: worker.clone(),
            roster: gateway.as_ref().map(|it| it.roster.clone()),
            tasks: tasks.clone(),
            limits: settings.limits,
            env,
        };
        Ok(Self {
            endpoint: Endpoint::new(context, gate, sessions, gateway, settings.stores),
            role,
            sources,
            tasks,
        })
    }

    /// Whether starting has made the warehouse.
    pub fn has_new_warehouse(&self) -> bool {
        matches!(&self.role, Role::Alone(node) if node.coordinator.has_new_warehouse())
    }

    pub fn sources(&self) -> &Sources {
        &self.sources
    }

    /// Serves the port in the background, until [`Self::shutdown`].
    pub fn listen(&self, listener: Listener) {
        let endpoint = self.endpoint.clone();
        (self.tasks).accept_all(listener, move |stream, peer| {
            endpoint.clone().serve(stream, peer)
        });
    }

    /// A connection for a client in this process, which needs no port.
    pub fn open_pipe(&self) -> DuplexStream {
        let (ours, theirs) = tokio::io::duplex(PIPE_BYTES);
        let connection = self
            .endpoint
            .clone()
            .serve(ours, PeerHost("localhost".into()));
        self.tasks.spawn(async move {
            connection.await;
            Ok(())
        });
        theirs
    }

    /// Takes no more calls, lets those under way finish for a while, and frees the warehouse.
    pub async fn shutdown(self) {
        self.sources.stop().await;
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
