//! A session's prepared statements.
//!
//! JDBC prepares anew for each `Statement.execute`, and never closes the statement before. So only
//! the latest plans are kept. A handle holds its statement's text, from which a plan that has given
//! way is made again. So is one that went with its server, as ADBC does not prepare it again.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;

use bytes::Bytes;
use grebe_base::{Env, Error, Result};
use parking_lot::Mutex;
use prost::Message;
use ring::digest::{SHA256, digest};

use super::{Job, Parameters};
use crate::limits;

/// A client sends the handle with each run, and gets it back in the reply.
const MAX_TEXT_BYTES: usize = 64 << 10;

#[derive(Message)]
struct Handle {
    /// Random.
    #[prost(fixed64, tag = 1)]
    number: u64,
    /// Empty if it is too long.
    #[prost(string, tag = 2)]
    sql: String,
    /// A hash of the session, and of the database and settings that it was planned under.
    #[prost(bytes = "bytes", tag = 3)]
    context: Bytes,
    #[prost(bytes = "bytes", optional, tag = 4)]
    transaction: Option<Bytes>,
}

pub struct Statements {
    session: u128,
    sql: Arc<grebe_sql::Session>,
    env: Env,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    plans: HashMap<u64, Plan>,
    /// Rises with each use.
    clock: u64,
    /// The last that were closed. An older one may run again, which does no harm.
    closed: VecDeque<u64>,
}

struct Plan {
    job: Job,
    has_text: bool,
    last_used: u64,
}

impl Statements {
    pub(super) fn new(session: u128, sql: Arc<grebe_sql::Session>, env: Env) -> Self {
        Self {
            session,
            sql,
            env,
            state: Mutex::default(),
        }
    }

    /// Returns its handle.
    pub fn keep(&self, sql: String, job: Job) -> Bytes {
        let handle = Handle {
            number: u128::from_le_bytes(self.env.random_bytes()) as u64,
            sql: Some(sql)
                .filter(|it| it.len() <= MAX_TEXT_BYTES)
                .unwrap_or_default(),
            context: self.context(),
            transaction: job.transaction.clone(),
        };
        self.state.lock().insert(&handle, job);
        handle.encode_to_vec().into()
    }

    pub async fn get(&self, handle: &[u8]) -> Result<Job> {
        let handle = Handle::parse(handle)?;
        {
            let mut state = self.state.lock();
            if let Some(plan) = state.use_plan(handle.number) {
                return Ok(plan.job.clone());
            }
            if state.closed.contains(&handle.number) {
                return Err(no_statement());
            }
        }
        // Under other settings, the text could name another table.
        if handle.sql.is_empty() || handle.context != self.context() {
            return Err(no_statement());
        }
        let job = Job {
            transaction: handle.transaction.clone(),
            ..Job::new(self.sql.prepare(&handle.sql).await?)
        };
        self.state.lock().insert(&handle, job.clone());
        Ok(job)
    }

    /// The values stay for every later run, until others are bound.
    pub async fn bind(&self, handle: &[u8], parameters: Parameters) -> Result<()> {
        let job = Job {
            parameters: Arc::new(parameters),
            ..self.get(handle).await?
        };
        self.state.lock().insert(&Handle::parse(handle)?, job);
        Ok(())
    }

    pub fn close(&self, handle: &[u8]) {
        if let Ok(handle) = Handle::parse(handle) {
            let mut state = self.state.lock();
            state.plans.remove(&handle.number);
            state.closed.truncate(limits::STATEMENTS_PER_SESSION - 1);
            state.closed.push_front(handle.number);
        }
    }

    /// The same on any server.
    fn context(&self) -> Bytes {
        let context = format!(
            "{:?}",
            (
                self.session,
                self.sql.options(),
                self.sql.has_temporary_views()
            )
        );
        Bytes::copy_from_slice(digest(&SHA256, context.as_bytes()).as_ref())
    }
}

impl Handle {
    fn parse(handle: &[u8]) -> Result<Self> {
        Self::decode(handle).map_err(|_| no_statement())
    }
}

impl State {
    fn use_plan(&mut self, number: u64) -> Option<&Plan> {
        let plan = self.plans.get_mut(&number)?;
        self.clock += 1;
        plan.last_used = self.clock;
        Some(plan)
    }

    fn insert(&mut self, handle: &Handle, job: Job) {
        self.plans.remove(&handle.number);
        if self.plans.len() >= limits::STATEMENTS_PER_SESSION {
            self.evict();
        }
        self.clock += 1;
        let plan = Plan {
            job,
            has_text: !handle.sql.is_empty(),
            last_used: self.clock,
        };
        self.plans.insert(handle.number, plan);
    }

    /// The least recently used, and if possible one that its handle can bring back whole.
    fn evict(&mut self) {
        let rank = |plan: &Plan| {
            let has_values = !plan.job.parameters.batches.is_empty();
            (has_values || !plan.has_text, plan.last_used)
        };
        let first = self.plans.iter().min_by_key(|(_, plan)| rank(plan));
        if let Some(number) = first.map(|(number, _)| *number) {
            self.plans.remove(&number);
        }
    }
}

fn no_statement() -> Error {
    Error::not_found(format!(
        "the prepared statement was closed, is another session's, or is not among this session's \
         last {}: prepare it again, or use a new cursor",
        limits::STATEMENTS_PER_SESSION
    ))
}
