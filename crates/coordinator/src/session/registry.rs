//! All of a coordinator's sessions: listing what they hold, and ending what has lapsed.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use grebe_base::{Env, Error, Identity, Result};
use parking_lot::Mutex;
use tokio::time::{Instant, timeout};

use super::{ClientSession, Shared, State};
use crate::leader::Leader;
use crate::locks::{Caller, Component, Held, LockManager, LockMode, LockRequest, Locks};
use crate::names::TableName;
use crate::supervision::Supervisor;

const LAPSE_CHECKS: Duration = Duration::from_millis(250);
const DEFAULT_IDLE_LIMIT: Duration = Duration::from_secs(300);

/// Transactions are numbered from a multiple of this in each term, so that an id from an earlier
/// leader names none of them.
const IDS_PER_EPOCH: u64 = 1_000_000;

pub(crate) struct Sessions {
    pub supervisor: Supervisor,
    pub locks: LockManager,
    open: Mutex<BTreeMap<u64, Arc<Shared>>>,
    last_session: AtomicU64,
    last_transaction: AtomicU64,
    idle_limit: Mutex<Duration>,
}

#[derive(Clone, Debug)]
pub struct LockEntry {
    /// The request's number, a dot, and the number of this table or partition in it.
    pub id: String,
    pub table: TableName,
    pub partition: Option<String>,
    pub acquired: bool,
    /// The id of a lock that it waits for.
    pub blocked_by: Option<String>,
    pub mode: LockMode,
    pub transaction: Option<u64>,
    pub last_heartbeat_millis: i64,
    pub acquired_at_millis: Option<i64>,
    pub user: Arc<str>,
    pub host: Arc<str>,
    pub session: u64,
}

#[derive(Clone, Debug)]
pub struct TransactionEntry {
    pub id: u64,
    /// It is lost, and its client has not ended it yet.
    pub aborted: bool,
    pub started_millis: i64,
    pub last_heartbeat_millis: i64,
    pub user: Arc<str>,
    pub host: Arc<str>,
}

impl Sessions {
    pub fn start(supervisor: Supervisor, env: &Env) -> Arc<Self> {
        let sessions = Arc::new(Self {
            supervisor,
            locks: LockManager::new(env.clone()),
            open: Mutex::default(),
            last_session: AtomicU64::new(0),
            last_transaction: AtomicU64::new(0),
            idle_limit: Mutex::new(DEFAULT_IDLE_LIMIT),
        });
        env.spawn(Arc::clone(&sessions).keep_ending_lapsed());
        sessions
    }

    /// Runs until the last term has ended.
    async fn keep_ending_lapsed(self: Arc<Self>) -> Result<()> {
        let mut leaders = self.supervisor.leaders.clone();
        while !matches!(timeout(LAPSE_CHECKS, leaders.changed()).await, Ok(Err(_))) {
            self.end_lapsed(self.supervisor.current().map(|it| it.term.epoch()));
        }
        self.end_lapsed(None);
        Ok(())
    }

    pub async fn leader(&self) -> Result<Arc<Leader>> {
        self.supervisor.leader().await
    }

    /// The locks count only under the present leader.
    pub async fn lock(
        &self,
        caller: &Caller,
        requests: Vec<LockRequest>,
        held: Held,
    ) -> Result<Locks> {
        let mut locks = self.locks.acquire(caller, requests, held).await?;
        locks.epoch = Some(self.leader().await?.term.epoch());
        Ok(locks)
    }

    pub(super) fn forget(&self, id: u64) {
        self.open.lock().remove(&id);
    }

    pub(super) fn next_transaction(&self, epoch: u64) -> u64 {
        self.last_transaction
            .fetch_max(epoch * IDS_PER_EPOCH, Relaxed);
        self.last_transaction.fetch_add(1, Relaxed) + 1
    }

    fn all(&self) -> Vec<Arc<Shared>> {
        self.open.lock().values().cloned().collect()
    }

    /// Frees what belongs to an idle session, or to another term than that of `epoch`.
    fn end_lapsed(&self, epoch: Option<u64>) {
        let limit = *self.idle_limit.lock();
        for session in self.all() {
            let mut state = session.state.lock();
            state.lose_unless_in(epoch);
            if state.idle_time() >= limit {
                let reason = format!("the session was idle for {limit:?}");
                state.lose_locks(&reason);
                let transaction = state.transaction.iter().filter(|it| !it.is_fresh());
                transaction.for_each(|it| it.lose(&reason));
            }
        }
    }
}

impl State {
    fn idle_time(&self) -> Duration {
        match self.statements_running {
            0 => self.last_active.elapsed(),
            _ => Duration::ZERO,
        }
    }

    fn last_heartbeat(&self, now_millis: i64) -> i64 {
        now_millis - self.idle_time().as_millis() as i64
    }
}

impl Sessions {
    pub fn open_session(self: &Arc<Self>, who: &Identity) -> ClientSession {
        let sessions = Arc::clone(self);
        let shared = Arc::new(Shared {
            id: sessions.last_session.fetch_add(1, Relaxed) + 1,
            who: who.clone(),
            state: Mutex::new(State {
                locks: BTreeMap::new(),
                locks_lost: None,
                is_told_of_locks: false,
                transaction: None,
                statements_running: 0,
                last_active: Instant::now(),
                is_closed: false,
            }),
        });
        sessions.open.lock().insert(shared.id, Arc::clone(&shared));
        ClientSession { sessions, shared }
    }

    pub fn set_idle_limit(&self, limit: Duration) {
        *self.idle_limit.lock() = limit;
    }

    pub async fn lock_entries(&self) -> Result<Vec<LockEntry>> {
        let now = self.leader().await?.term.env.unix_millis();
        let components = self.locks.components();
        let mut first_on_table = BTreeMap::new();
        for lock in &components {
            first_on_table
                .entry((lock.ticket, &lock.table))
                .or_insert(lock.number);
        }
        let sessions = self.open.lock().clone();
        let entry = |lock: &Component| {
            let session = sessions.get(&lock.session);
            let state = session.map(|it| it.state.lock());
            let blocker = |ticket| {
                let number = first_on_table.get(&(ticket, &lock.table)).unwrap_or(&1);
                format!("{ticket}.{number}")
            };
            LockEntry {
                id: format!("{}.{}", lock.ticket, lock.number),
                table: lock.table.clone(),
                partition: lock.partition.clone(),
                acquired: lock.behind.is_none(),
                blocked_by: lock.behind.map(blocker),
                mode: lock.mode,
                transaction: state
                    .as_ref()
                    .and_then(|it| Some(it.transaction.as_ref()?.id)),
                last_heartbeat_millis: state.map_or(now, |it| it.last_heartbeat(now)),
                acquired_at_millis: lock.behind.is_none().then_some(lock.since),
                user: session
                    .map(|it| Arc::clone(&it.who.user))
                    .unwrap_or_default(),
                host: session
                    .map(|it| Arc::clone(&it.who.host))
                    .unwrap_or_default(),
                session: lock.session,
            }
        };
        Ok(components.iter().map(entry).collect())
    }

    pub async fn transactions(&self) -> Result<Vec<TransactionEntry>> {
        let now = self.leader().await?.term.env.unix_millis();
        let entry = |session: Arc<Shared>| {
            let state = session.state.lock();
            let transaction = state.transaction.as_ref().filter(|_| !state.is_closed)?;
            Some(TransactionEntry {
                id: transaction.id,
                aborted: transaction.check_not_lost().is_err(),
                started_millis: transaction.started_millis,
                last_heartbeat_millis: state.last_heartbeat(now),
                user: Arc::clone(&session.who.user),
                host: Arc::clone(&session.who.host),
            })
        };
        let mut entries: Vec<_> = self.all().into_iter().filter_map(entry).collect();
        entries.sort_by_key(|entry| entry.id);
        Ok(entries)
    }

    pub async fn abort_transactions(&self, ids: &[u64]) -> Result<()> {
        self.leader().await?;
        let open = self.all().into_iter().filter_map(|session| {
            let transaction = session.state.lock().transaction.clone()?;
            Some((transaction.id, session))
        });
        let open: BTreeMap<_, _> = open.collect();
        let not_open = |id| Error::not_found(format!("transaction {id} is not open"));
        if let Some(id) = ids.iter().find(|id| !open.contains_key(id)) {
            return Err(not_open(id));
        }
        for id in ids {
            let session = &open[id];
            let state = session.state.lock();
            let transaction = state.transaction.as_ref().filter(|it| it.id == *id);
            transaction
                .ok_or_else(|| not_open(id))?
                .lose("ABORT TRANSACTIONS named it");
            self.locks.stop_waiting(session.id);
        }
        Ok(())
    }
}
