//! The statements that run on this node, and the last that have ended.

mod tracker;

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use grebe_base::{Env, Error, Identity, Result, Right};
use parking_lot::Mutex;

use self::tracker::Running;
pub(crate) use self::tracker::Tracker;
use crate::Engine;

const RECENT: usize = 200;

#[derive(Clone)]
pub struct QueryStatus {
    pub id: u64,
    pub who: Identity,
    pub state: QueryState,
    pub started_millis: i64,
    pub seconds: f64,
    /// Those that it has given, or changed.
    pub rows: u64,
    /// What its sorts, joins and aggregates hold on this node, while it runs.
    pub memory_bytes: Option<u64>,
    pub waiting_for: Option<String>,
    /// Cut short if it is long.
    pub sql: Arc<str>,
    pub error: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum QueryState {
    Running,
    Finished,
    Failed,
    Killed,
    /// By its client, or by the time limit.
    Cancelled,
}

impl QueryState {
    pub fn name(self) -> &'static str {
        match self {
            Self::Running => "running",
            Self::Finished => "finished",
            Self::Failed => "failed",
            Self::Killed => "killed",
            Self::Cancelled => "cancelled",
        }
    }
}

pub(crate) struct Queries(Mutex<Lists>);

struct Lists {
    next_id: u64,
    running: BTreeMap<u64, Arc<Running>>,
    /// Newest first.
    recent: VecDeque<QueryStatus>,
}

impl Queries {
    /// Ids start from the clock, so that one from before a failover names no later statement.
    pub fn new(env: &Env) -> Arc<Self> {
        Arc::new(Self(Mutex::new(Lists {
            next_id: env.unix_millis().unsigned_abs(),
            running: BTreeMap::new(),
            recent: VecDeque::new(),
        })))
    }

    fn add(&self, start: impl FnOnce(u64) -> Running) -> Arc<Running> {
        let mut lists = self.0.lock();
        let running = Arc::new(start(lists.next_id));
        lists.next_id += 1;
        lists.running.insert(running.id, Arc::clone(&running));
        running
    }

    fn end(&self, status: QueryStatus) {
        let mut lists = self.0.lock();
        lists.running.remove(&status.id);
        lists.recent.truncate(RECENT - 1);
        lists.recent.push_front(status);
    }
}

fn may_see(viewer: &Identity, owner: &Identity) -> bool {
    viewer.right == Right::Admin || viewer.user == owner.user
}

impl Engine {
    /// For work whose statements are no user's, and would crowd theirs out.
    pub fn unlisted(self) -> Self {
        Self {
            queries: Queries::new(&self.env),
            ..self
        }
    }

    /// Those that run, oldest first, and then those that have ended, newest first.
    pub async fn queries(&self, viewer: &Identity) -> Result<Vec<QueryStatus>> {
        let locks = self.coordinator.locks().await?;
        let lists = self.queries.0.lock();
        let running = lists.running.values().map(|it| it.status(&locks));
        Ok(running
            .chain(lists.recent.iter().cloned())
            .filter(|it| may_see(viewer, &it.who))
            .collect())
    }

    /// Another user's statement is answered as one that does not exist.
    pub(crate) async fn kill_query(&self, killer: &Identity, id: u64) -> Result<()> {
        let running = self
            .queries
            .0
            .lock()
            .running
            .get(&id)
            .cloned()
            .filter(|it| may_see(killer, &it.who));
        let running =
            running.ok_or_else(|| Error::not_found(format!("query {id} is not running")))?;
        running.kill(Error::aborted(format!(
            "the statement was killed by {}",
            killer.user
        )));
        self.coordinator.stop_waiting(running.session);
        Ok(())
    }
}
