//! The coordinator as its callers see it: one handle that outlives its terms.

use std::sync::Arc;
use std::time::Duration;

use grebe_base::{Error, Result};
use grebe_cluster::Membership;
use grebe_hudi::FileView;
use grebe_storage::Store;
use grebe_worker::open_table_store;
use tokio::sync::watch;
use tokio_util::sync::{CancellationToken, DropGuard};

use crate::locks::{Held, LockManager};
use crate::room::is_full;
use crate::session::Sessions;
use crate::supervision::{FailedTakeover, end_lapsed_sessions, keep_leading};
use crate::table::Table;
use crate::term::{ClusterOptions, Term};
use crate::transaction::Transaction;
use crate::write::Staged;
use crate::{
    Alteration, Caller, LockRequest, Locks, ProducerState, Snapshot, TableEntry, TableName,
    TableSpec, Write, WriteMode,
};

/// How long a call waits for a new term before it fails as unavailable.
const TERM_WAIT: Duration = Duration::from_secs(5);

#[derive(Clone)]
pub struct Coordinator(Arc<Handle>);

struct Handle {
    term: watch::Receiver<Option<Arc<Term>>>,
    failed_takeover: FailedTakeover,
    locks: LockManager,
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
        let first = Term::begin(&options, leadership, Duration::ZERO).await?;
        Ok(Self::supervise(options, Some(first)))
    }

    fn supervise(options: ClusterOptions, first: Option<Arc<Term>>) -> Self {
        let (terms, term) = watch::channel(first);
        let stop = CancellationToken::new();
        let (env, sessions) = (options.env.clone(), Arc::<Sessions>::default());
        let failed_takeover = FailedTakeover::default();
        env.spawn(keep_leading(
            options,
            terms,
            Arc::clone(&failed_takeover),
            stop.clone(),
        ));
        env.spawn(end_lapsed_sessions(Arc::clone(&sessions), term.clone()));
        Self(Arc::new(Handle {
            term,
            failed_takeover,
            locks: LockManager::new(env),
            sessions,
            _stop_when_dropped: stop.clone().drop_guard(),
            stop,
        }))
    }

    /// Lets the commits under way finish, then gives up the lead.
    pub async fn shutdown(&self) {
        self.0.stop.cancel();
        // The channel closes when the last term has ended.
        let _ = self.0.term.clone().wait_for(|_| false).await;
    }

    pub fn is_ready(&self) -> bool {
        self.epoch().is_some()
    }

    /// `None` unless this coordinator leads.
    pub fn epoch(&self) -> Option<u64> {
        let term = self.0.term.borrow();
        term.as_ref().filter(|it| it.leads()).map(|it| it.epoch())
    }

    pub(crate) fn sessions(&self) -> &Sessions {
        &self.0.sessions
    }

    pub(crate) fn lock_manager(&self) -> &LockManager {
        &self.0.locks
    }

    /// The files of the tables that Grebe writes, with no waiting. Empty unless it leads.
    pub fn loaded_views(&self) -> Vec<(TableName, FileView)> {
        let term = self.0.term.borrow().clone();
        let tables = term.map(|term| term.directory.read().tables.clone());
        let loaded = tables
            .into_iter()
            .flatten()
            .filter(|(_, it)| it.is_loaded());
        loaded.map(|(name, table)| (name, table.view())).collect()
    }

    /// Empty unless this coordinator leads.
    pub fn membership(&self) -> Arc<Membership> {
        (self.0.term.borrow().as_ref()).map_or_else(Arc::default, |term| term.membership())
    }

    pub(crate) async fn term(&self) -> Result<Arc<Term>> {
        let deadline = tokio::time::Instant::now() + TERM_WAIT;
        loop {
            let term = self.wait_for_term(deadline).await?;
            match term.confirm_lead().await {
                Err(_) if !term.leads() && tokio::time::Instant::now() < deadline => {}
                confirmed => return confirmed.map(|()| term),
            }
        }
    }

    async fn term_with_room(&self) -> Result<Arc<Term>> {
        let term = self.term().await?;
        term.check_room().await.map(|()| term)
    }

    async fn wait_for_term(&self, deadline: tokio::time::Instant) -> Result<Arc<Term>> {
        let mut terms = self.0.term.clone();
        let leading = terms.wait_for(|term| term.as_ref().is_some_and(|it| it.leads()));
        match tokio::time::timeout_at(deadline, leading).await {
            Ok(Ok(term)) => term
                .clone()
                .ok_or_else(|| Error::internal("a term vanished")),
            Ok(Err(_)) => Err(Error::unavailable("the server is shutting down")),
            Err(_) => Err(match self.0.failed_takeover.lock().clone() {
                Some(cause) if is_full(&cause) => cause,
                Some(cause) => Error::unavailable(cause),
                None => {
                    Error::unavailable("this coordinator does not lead, or is still recovering")
                }
            }),
        }
    }

    pub async fn databases(&self) -> Result<Vec<String>> {
        Ok(self.term().await?.databases())
    }

    pub async fn tables(&self, database: &str) -> Result<Vec<Arc<TableEntry>>> {
        let tables = self.term().await?.tables_in(database)?;
        Ok(tables.iter().map(|it| it.entry()).collect())
    }

    pub async fn table(&self, name: &TableName) -> Result<Arc<TableEntry>> {
        let term = self.term().await?;
        match term.table(name)? {
            // Its other writer may have changed its columns.
            table if table.following.is_some() => Ok(term.open(name).await?.entry()),
            table => Ok(table.entry()),
        }
    }

    pub async fn create_database(&self, name: &str) -> Result<()> {
        let (term, name) = (self.term_with_room().await?, name.to_owned());
        term.run(term.clone().create_database(name)).await
    }

    pub async fn drop_database(&self, caller: &Caller, name: &str, cascade: bool) -> Result<()> {
        let term = self.term().await?;
        let tables = term.tables_in(name)?.into_iter().filter(|_| cascade);
        let tables: Vec<_> = tables
            .map(|it| it.entry().definition.name.clone())
            .collect();
        let locks = self.lock_exclusively(caller, &tables).await?;
        (term.run(term.clone().drop_database(name.to_owned(), tables, locks))).await
    }

    /// Also gives notes for the user on the table's properties.
    pub async fn create_table(&self, spec: &TableSpec) -> Result<(Arc<TableEntry>, Vec<String>)> {
        let term = self.term_with_room().await?;
        term.run(term.clone().create_table(spec.clone())).await
    }

    pub async fn drop_table(&self, caller: &Caller, name: &TableName) -> Result<()> {
        let (term, locks) = self.alone_with(caller, name).await?;
        term.run(term.clone().drop_table(name.clone(), locks)).await
    }

    /// Takes back a [`Self::create_table`], unless anybody has changed the table or is writing to it.
    pub async fn drop_if_unused(&self, caller: &Caller, created: Arc<TableEntry>) -> Result<()> {
        // Waiting for the lock would hold up the users of a table that is sure to stay.
        if self
            .term()
            .await?
            .unchanged_table(&created)
            .await?
            .is_none()
        {
            return Ok(());
        }
        let (term, locks) = self.alone_with(caller, &created.definition.name).await?;
        term.run(term.clone().drop_if_unused(created, locks)).await
    }

    /// Gives the table up, with its files in a state that Spark can write.
    pub async fn detach_table(&self, caller: &Caller, name: &TableName) -> Result<()> {
        let (term, locks) = self.alone_with(caller, name).await?;
        term.check_room().await?;
        term.run(term.clone().detach(name.clone(), locks)).await
    }

    /// Says whether there was one.
    pub async fn delete_metadata_table(&self, caller: &Caller, name: &TableName) -> Result<bool> {
        let (term, locks) = self.alone_with(caller, name).await?;
        term.check_room().await?;
        term.run(term.clone().delete_metadata_table(name.clone(), locks))
            .await
    }

    /// Gives notes for the user.
    pub async fn alter_table(
        &self,
        caller: &Caller,
        name: &TableName,
        change: Alteration,
    ) -> Result<Vec<String>> {
        let (term, locks) = self.alone_with(caller, name).await?;
        term.check_room().await?;
        term.run(term.clone().alter(name.clone(), change, locks))
            .await
    }

    /// Refuses a folder outside the warehouse and the allowed locations.
    pub async fn open_location(&self, text: &str) -> Result<Arc<dyn Store>> {
        let term = self.term().await?;
        let location = term.allowed_folder(text)?.location(&term.warehouse)?;
        open_table_store(&*term.stores, &location)
    }

    pub(crate) async fn alone_with(
        &self,
        caller: &Caller,
        name: &TableName,
    ) -> Result<(Arc<Term>, Locks)> {
        let locks = self
            .lock_exclusively(caller, std::slice::from_ref(name))
            .await?;
        let term = self.term().await?;
        term.check_locks(&locks).map(|()| (term, locks))
    }

    pub(crate) async fn lock_exclusively(
        &self,
        caller: &Caller,
        tables: &[TableName],
    ) -> Result<Locks> {
        let request =
            |name: &TableName| LockRequest::table(name.clone(), crate::LockMode::Exclusive);
        self.lock(caller, tables.iter().map(request).collect())
            .await
    }

    /// A statement asks once, for all its tables, before it takes their snapshots.
    pub async fn lock(&self, caller: &Caller, requests: Vec<LockRequest>) -> Result<Locks> {
        self.lock_as(caller, requests, Held::ByStatement).await
    }

    pub(crate) async fn lock_as(
        &self,
        caller: &Caller,
        requests: Vec<LockRequest>,
        held: Held,
    ) -> Result<Locks> {
        let mut locks = self.0.locks.acquire(caller, requests, held).await?;
        locks.epoch = Some(self.term().await?.epoch());
        Ok(locks)
    }

    pub async fn snapshot(&self, name: &TableName) -> Result<Snapshot> {
        let (term, table) = self.loaded(name).await?;
        Ok(term.snapshots_of(vec![table]).remove(0))
    }

    /// At one moment: each transaction is in all of them or in none.
    pub async fn snapshots(&self, names: &[TableName]) -> Result<Vec<Snapshot>> {
        if names.is_empty() {
            return Ok(Vec::new());
        }
        let (term, mut tables) = (self.term().await?, Vec::new());
        for name in names {
            tables.push(term.open(name).await?);
        }
        Ok(term.snapshots_of(tables))
    }

    pub async fn begin_write(&self, table: &Arc<TableEntry>, mode: WriteMode) -> Result<Write> {
        self.begin_write_in(None, table, mode).await
    }

    pub(crate) async fn begin_write_in(
        &self,
        transaction: Option<Arc<Transaction>>,
        planned: &TableEntry,
        mode: WriteMode,
    ) -> Result<Write> {
        let term = self.term_with_room().await?;
        let buckets = term.same_table(planned)?.info().config.buckets.clone();
        if buckets.is_some_and(|buckets| buckets.count == 0) {
            return Err(Error::invalid(format!(
                "table {} has buckets, but does not store how many: DETACH it, and attach it with CLUSTERED BY (…) INTO n BUCKETS",
                planned.info.name
            )));
        }
        term.open_to_write(&planned.definition.name).await?;
        let writers = Arc::clone(&term.same_table(planned)?.writers);
        let writer = Arc::new(writers.read_owned().await);
        let table = term.same_table(planned)?;
        if transaction.is_none() {
            term.reserve_ahead(&table)?;
        }
        let mut staged = Staged::new(term, Arc::clone(&table), table.entry(), mode, writer);
        let replacing = transaction.as_ref().and_then(|it| it.replacing(&table));
        staged.choose_definition(planned, replacing.as_deref())?;
        Write::begin(staged, self.0.locks.clone(), transaction)
    }

    /// The last batch that the producer has committed to the table.
    pub async fn producer(&self, table: &TableName, id: &str) -> Result<Option<ProducerState>> {
        let (_, table) = self.loaded(table).await?;
        Ok(table.state.lock().ledger.producers.get(id))
    }

    pub(crate) async fn loaded(&self, name: &TableName) -> Result<(Arc<Term>, Arc<Table>)> {
        let term = self.term().await?;
        let table = term.open(name).await?;
        Ok((term, table))
    }

    pub(crate) async fn writable(&self, name: &TableName) -> Result<(Arc<Term>, Arc<Table>)> {
        let term = self.term_with_room().await?;
        let table = term.open_to_write(name).await?;
        Ok((term, table))
    }

    /// As [`Self::writable`], but also on full storage, unless the table must be claimed first.
    pub(crate) async fn cleanable(&self, name: &TableName) -> Result<(Arc<Term>, Arc<Table>)> {
        match self.loaded(name).await? {
            (_, table) if table.following.is_some() => self.writable(name).await,
            own => Ok(own),
        }
    }
}
