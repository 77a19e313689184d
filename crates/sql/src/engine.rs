use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use grebe_base::{Env, Result};
use grebe_coordinator::Coordinator;
use grebe_worker::Worker;

use crate::Session;
use crate::runtime::Runtime;

/// What all the sessions of a node share.
#[derive(Clone)]
pub struct Engine {
    pub(crate) coordinator: Coordinator,
    pub(crate) worker: Arc<Worker>,
    pub(crate) env: Env,
    pub(crate) runtime: Arc<Runtime>,
    sessions: Arc<AtomicU64>,
}

impl Engine {
    pub fn new(coordinator: Coordinator, worker: Arc<Worker>, env: Env) -> Result<Self> {
        let runtime = Arc::new(Runtime::new(Arc::clone(worker.memory()), env.clone())?);
        Ok(Self {
            coordinator,
            worker,
            env,
            runtime,
            sessions: Arc::default(),
        })
    }

    pub fn session(&self) -> Arc<Session> {
        let id = self.sessions.fetch_add(1, Ordering::Relaxed) + 1;
        Arc::new(Session::new(self.clone(), id))
    }

    pub fn coordinator(&self) -> &Coordinator {
        &self.coordinator
    }
}
