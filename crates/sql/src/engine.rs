use std::sync::Arc;

use datafusion::logical_expr::LogicalPlan;
use grebe_base::{Env, Identity, Result};
use grebe_coordinator::{Coordinator, SqlDialect, TableEntry};
use grebe_rpc::RemoteWorkers;
use grebe_worker::Worker;

use crate::distributed::Dispatcher;
use crate::queries::Queries;
use crate::restraints::{MemoryDemand, until_stopped};
use crate::runtime::{Batches, Runtime};
use crate::{Defaults, Session, SourceControl};

/// What all the sessions of a node share.
#[derive(Clone)]
pub struct Engine {
    pub(crate) coordinator: Coordinator,
    pub(crate) worker: Arc<Worker>,
    pub(crate) env: Env,
    pub(crate) runtime: Arc<Runtime>,
    /// Only in a cluster.
    pub(crate) dispatcher: Option<Arc<Dispatcher>>,
    /// That of a new session.
    pub(crate) dialect: SqlDialect,
    pub(crate) sources: Option<Arc<dyn SourceControl>>,
    pub(crate) queries: Arc<Queries>,
}

impl Engine {
    pub fn new(coordinator: Coordinator, worker: Arc<Worker>, env: Env) -> Result<Self> {
        let runtime = Arc::new(Runtime::new(Arc::clone(worker.memory()), env.clone())?);
        Ok(Self {
            queries: Queries::new(&env),
            coordinator,
            worker,
            env,
            runtime,
            dispatcher: None,
            dialect: SqlDialect::Default,
            sources: None,
        })
    }

    pub fn speaking(self, dialect: SqlDialect) -> Self {
        Self { dialect, ..self }
    }

    /// For the rows of one write.
    pub fn defaults_of(&self, table: &Arc<TableEntry>) -> Result<Defaults> {
        Defaults::new(&self.runtime, table)
    }

    /// Runs queries on the workers of a cluster, and only what cannot travel on this node.
    pub fn distributed_over(mut self, workers: RemoteWorkers) -> Result<Self> {
        let (runtime, worker) = (Arc::clone(&self.runtime), Arc::clone(&self.worker));
        let dispatcher = Dispatcher::new(runtime, workers, worker, self.env.clone())?;
        self.dispatcher = Some(Arc::new(dispatcher));
        Ok(self)
    }

    /// `None` if the plan runs on this node.
    pub(crate) fn dispatcher_for(&self, plan: &LogicalPlan) -> Option<&Arc<Dispatcher>> {
        self.dispatcher.as_ref().filter(|_| Dispatcher::wants(plan))
    }

    /// Starts an analysed plan whose tables have their snapshots.
    pub(crate) async fn run(&self, plan: LogicalPlan) -> Result<Batches> {
        Ok(until_stopped(match self.dispatcher_for(&plan) {
            Some(dispatcher) => dispatcher.run(plan)?,
            None => self.runtime.run(plan).await?,
        }))
    }

    pub fn memory_demand(&self) -> MemoryDemand {
        MemoryDemand(Arc::clone(&self.runtime.budget))
    }

    /// A session with every right.
    pub fn session(&self) -> Arc<Session> {
        self.session_for(Identity::anonymous("localhost"))
    }

    pub fn session_for(&self, who: Identity) -> Arc<Session> {
        Arc::new(Session::new(self.clone(), who))
    }

    pub fn coordinator(&self) -> &Coordinator {
        &self.coordinator
    }
}
