//! The coordinator as its callers see it: one handle that outlives its terms.

mod access;
mod ddl;
mod services;
mod sources;

use std::sync::Arc;
use std::time::Duration;

use grebe_base::{Identity, Result};
use grebe_cluster::Membership;
use grebe_hudi::FileView;
use tokio_util::sync::{CancellationToken, DropGuard};

pub use self::access::Access;
use crate::catalog::{Position, ProducerState};
use crate::definition::ViewDefinition;
use crate::leader::Leader;
use crate::locks::{Caller, Held, LockRequest, Locks};
use crate::names::TableName;
use crate::open_write::{Write, WriteTarget};
use crate::options::ClusterOptions;
use crate::session::{ClientSession, LockEntry, Sessions, TransactionEntry};
use crate::snapshot::Snapshot;
use crate::supervision::Supervisor;
use crate::table::{Table, TableEntry};
use crate::write::WriteMode;

#[derive(Clone)]
pub struct Coordinator(Arc<Handle>);

struct Handle {
    supervisor: Supervisor,
    sessions: Arc<Sessions>,
    stop: CancellationToken,
    _stop_when_dropped: DropGuard,
}

impl std::fmt::Debug for Coordinator {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("Coordinator")
    }
}

impl Coordinator {
    /// Stands by until this node is elected, and again after each term.
    pub fn join(options: ClusterOptions) -> Result<Self> {
        Ok(Self::supervise(options.resolved()?, None))
    }

    /// Returns once the first term has begun. No query outlives the process that led before.
    pub(crate) async fn start(options: ClusterOptions) -> Result<Self> {
        let options = options.resolved()?;
        let leadership = Arc::clone(&options.coordination).lead().await?;
        let first = Leader::begin(&options, leadership, Duration::ZERO, Default::default()).await?;
        Ok(Self::supervise(options, Some(first)))
    }

    fn supervise(options: ClusterOptions, first: Option<Arc<Leader>>) -> Self {
        let (env, stop) = (options.env.clone(), CancellationToken::new());
        let supervisor = Supervisor::start(options, first, stop.clone());
        Self(Arc::new(Handle {
            sessions: Sessions::start(supervisor.clone(), &env),
            supervisor,
            _stop_when_dropped: stop.clone().drop_guard(),
            stop,
        }))
    }

    /// Lets the commits under way finish, then gives up the lead.
    pub async fn shutdown(&self) {
        self.0.stop.cancel();
        let _ = self.0.supervisor.leaders.clone().wait_for(|_| false).await;
    }

    /// Whether the present term found no warehouse, and made one.
    pub fn has_new_warehouse(&self) -> bool {
        self.0
            .supervisor
            .current()
            .is_some_and(|it| it.term.is_first)
    }

    pub fn is_ready(&self) -> bool {
        self.epoch().is_some()
    }

    /// `None` unless this coordinator leads.
    pub fn epoch(&self) -> Option<u64> {
        let leader = self.0.supervisor.current().filter(|it| it.term.leads());
        leader.map(|it| it.term.epoch())
    }

    /// The files of the tables that Grebe writes and has loaded. Empty unless it leads.
    pub fn loaded_views(&self) -> Vec<(TableName, FileView)> {
        let tables = self.0.supervisor.current().map(|it| it.tables.loaded());
        let named = |table: Arc<Table>| (table.entry().definition.name.clone(), table.view());
        tables.into_iter().flatten().map(named).collect()
    }

    /// Empty unless this coordinator leads.
    pub fn membership(&self) -> Arc<Membership> {
        (self.0.supervisor.current()).map_or_else(Arc::default, |it| it.workers.membership())
    }

    async fn leader(&self) -> Result<Arc<Leader>> {
        self.0.supervisor.leader().await
    }

    async fn leader_with_room(&self) -> Result<Arc<Leader>> {
        self.0.supervisor.leader_with_room().await
    }

    pub async fn databases(&self) -> Result<Vec<String>> {
        Ok((self
            .leader()
            .await?
            .term
            .catalog()
            .databases
            .values()
            .cloned())
        .collect())
    }

    pub async fn tables(&self, database: &str) -> Result<Vec<Arc<TableEntry>>> {
        let tables = self.leader().await?.directory.tables_in(database)?;
        Ok(tables.iter().map(|it| it.entry()).collect())
    }

    pub async fn table(&self, name: &TableName) -> Result<Arc<TableEntry>> {
        self.leader().await?.table(name).await
    }

    pub async fn view(&self, name: &TableName) -> Result<Option<Arc<ViewDefinition>>> {
        Ok(self.leader().await?.term.catalog().view(name))
    }

    async fn views(&self, database: &str) -> Result<Vec<Arc<ViewDefinition>>> {
        let leader = self.leader().await?;
        let catalog = leader.term.catalog();
        Ok(catalog
            .views_in(&catalog.database(database)?)
            .cloned()
            .collect())
    }

    pub async fn snapshot(&self, name: &TableName) -> Result<Snapshot> {
        Ok(self.snapshots(std::slice::from_ref(name)).await?.remove(0))
    }

    /// At one moment: each transaction is in all of them or in none.
    pub async fn snapshots(&self, names: &[TableName]) -> Result<Vec<Snapshot>> {
        self.leader().await?.snapshots(names).await
    }

    pub async fn begin_write(&self, target: WriteTarget<'_>, mode: WriteMode) -> Result<Write> {
        let (leader, locks) = (
            self.leader_with_room().await?,
            self.0.sessions.locks.clone(),
        );
        leader.term.catalog().check_not_mirrored(target.name())?;
        Write::begin(leader, locks, None, target, mode).await
    }

    /// The last batch that the producer has committed to the table, if it has reached `sequence`.
    pub async fn producer(
        &self,
        table: &TableName,
        id: &str,
        sequence: u64,
    ) -> Result<Option<ProducerState>> {
        let (leader, table) = self.loaded(table).await?;
        let last = table.state.lock().ledger.producers.get(id);
        let reached = last.filter(|it| it.sequence >= sequence);
        if reached.is_some() {
            // The answer counts as an acknowledgement.
            leader.commits.publication(&table).await?;
        }
        Ok(reached)
    }

    /// As the last [`ClientSession::commit_at`] has set it.
    pub async fn position(&self, source: &str) -> Result<Option<Position>> {
        Ok((self.leader().await?.term.catalog().positions.get(source)).cloned())
    }

    async fn loaded(&self, name: &TableName) -> Result<(Arc<Leader>, Arc<Table>)> {
        let leader = self.leader().await?;
        let table = leader.directory.open(name).await?;
        Ok((leader, table))
    }

    /// A statement asks once, for all its tables, before it takes their snapshots.
    pub async fn lock(&self, caller: &Caller, requests: Vec<LockRequest>) -> Result<Locks> {
        (self.0.sessions.lock(caller, requests, Held::ByStatement)).await
    }

    pub fn open_session(&self, who: &Identity) -> ClientSession {
        self.0.sessions.open_session(who)
    }

    /// How long a session may run no statement before its locks and transaction lapse.
    pub fn set_idle_limit(&self, limit: Duration) {
        self.0.sessions.set_idle_limit(limit);
    }

    /// That session's statements which wait for locks fail.
    pub fn stop_waiting(&self, session: u64) {
        self.0.sessions.locks.stop_waiting(session);
    }

    /// Holders and waiters, in the order of arrival.
    pub async fn locks(&self) -> Result<Vec<LockEntry>> {
        self.0.sessions.lock_entries().await
    }

    /// Oldest first.
    pub async fn transactions(&self) -> Result<Vec<TransactionEntry>> {
        self.0.sessions.transactions().await
    }

    /// Aborts none unless all exist. One whose commit has its locks can no longer be found.
    pub async fn abort_transactions(&self, ids: &[u64]) -> Result<()> {
        self.0.sessions.abort_transactions(ids).await
    }
}
