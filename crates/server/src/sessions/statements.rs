//! A session's prepared statements.
//!
//! JDBC prepares anew for each `Statement.execute`, and never closes the statement before. So only
//! the latest plans are kept. A handle holds its statement's text, from which a plan that has given
//! way is made again.

use std::collections::{HashMap, VecDeque};
use std::hash::{BuildHasher, RandomState};
use std::sync::Arc;

use bytes::Bytes;
use grebe_base::{Env, Error, Result};
use parking_lot::Mutex;
use prost::Message;

use super::{Job, Parameters};
use crate::limits;

/// A client sends the handle with each run, and gets it back in the reply.
const MAX_TEXT_BYTES: usize = 64 << 10;

#[derive(Message)]
struct Handle {
    /// Random, and the same for all of a session's statements.
    #[prost(bytes = "bytes", tag = 1)]
    owner: Bytes,
    #[prost(uint64, tag = 2)]
    number: u64,
    /// Empty if it is too long.
    #[prost(string, tag = 3)]
    sql: String,
    /// A hash of the database and settings that it was planned under.
    #[prost(fixed64, tag = 4)]
    settings: u64,
    #[prost(bytes = "bytes", optional, tag = 5)]
    transaction: Option<Bytes>,
}

pub struct Statements {
    owner: Bytes,
    hasher: RandomState,
    sql: Arc<grebe_sql::Session>,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    plans: HashMap<u64, Plan>,
    /// Rises with each use, and gives a new statement its number.
    clock: u64,
    /// A statement with a greater number and no plan was closed.
    last_evicted: u64,
    /// The last that were closed. An older one may run again, which does no harm.
    closed: VecDeque<u64>,
}

struct Plan {
    job: Job,
    has_text: bool,
    last_used: u64,
}

impl Statements {
    pub(super) fn new(sql: Arc<grebe_sql::Session>, env: &Env) -> Self {
        Self {
            owner: Bytes::copy_from_slice(&env.random_bytes()),
            hasher: RandomState::new(),
            sql,
            state: Mutex::default(),
        }
    }

    /// Returns its handle.
    pub fn keep(&self, sql: String, job: Job) -> Bytes {
        let mut handle = Handle {
            owner: self.owner.clone(),
            number: 0,
            sql: Some(sql)
                .filter(|it| it.len() <= MAX_TEXT_BYTES)
                .unwrap_or_default(),
            settings: self.settings(),
            transaction: job.transaction.clone(),
        };
        let mut state = self.state.lock();
        handle.number = state.clock + 1;
        state.insert(&handle, job);
        handle.encode_to_vec().into()
    }

    pub async fn get(&self, handle: &[u8]) -> Result<Job> {
        let handle = self.decode(handle)?;
        {
            let mut state = self.state.lock();
            if let Some(plan) = state.use_plan(handle.number) {
                return Ok(plan.job.clone());
            }
            if handle.number > state.last_evicted || state.closed.contains(&handle.number) {
                return Err(no_statement());
            }
        }
        // Under other settings, the text could name another table.
        if handle.sql.is_empty() || handle.settings != self.settings() {
            return Err(Error::not_found(format!(
                "the prepared statement is not among this session's last {}: prepare it again",
                limits::STATEMENTS_PER_SESSION
            )));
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
        self.state.lock().insert(&self.decode(handle)?, job);
        Ok(())
    }

    pub fn close(&self, handle: &[u8]) {
        if let Ok(handle) = self.decode(handle) {
            let mut state = self.state.lock();
            state.plans.remove(&handle.number);
            state.closed.truncate(limits::STATEMENTS_PER_SESSION - 1);
            state.closed.push_front(handle.number);
        }
    }

    fn decode(&self, handle: &[u8]) -> Result<Handle> {
        let handle = Handle::decode(handle).ok();
        (handle.filter(|it| it.owner == self.owner)).ok_or_else(no_statement)
    }

    fn settings(&self) -> u64 {
        self.hasher.hash_one(self.sql.options())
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
            self.last_evicted = self.last_evicted.max(number);
        }
    }
}

fn no_statement() -> Error {
    Error::not_found(
        "the prepared statement was closed, or is another session's: prepare it again, or use a \
         new cursor",
    )
}
