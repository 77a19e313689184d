//! The coordinator as its callers see it: one handle that outlives its terms.

use std::sync::Arc;
use std::time::Duration;

use grebe_base::{Error, Result};
use grebe_cluster::Membership;
use tokio::sync::watch;
use tokio_util::sync::{CancellationToken, DropGuard};

use crate::locks::LockManager;
use crate::table::Table;
use crate::term::{ClusterOptions, Term};
use crate::{
    Caller, LockRequest, Locks, Snapshot, TableEntry, TableName, TableSpec, Write, WriteMode,
};

/// How long a call waits for a new term before it fails as unavailable.
const TERM_WAIT: Duration = Duration::from_secs(5);
const PAUSE_BETWEEN_TAKEOVERS: Duration = Duration::from_millis(500);

#[derive(Clone)]
pub struct Coordinator(Arc<Handle>);

struct Handle {
    term: watch::Receiver<Option<Arc<Term>>>,
    locks: LockManager,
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
        (options.env.clone()).spawn(keep_leading(options, terms, stop.clone()));
        Self(Arc::new(Handle {
            term,
            locks: LockManager::default(),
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
        self.0.term.borrow().as_ref().is_some_and(|it| it.leads())
    }

    /// Empty unless this coordinator leads.
    pub fn membership(&self) -> Arc<Membership> {
        (self.0.term.borrow().as_ref()).map_or_else(Arc::default, |term| term.membership())
    }

    pub(crate) async fn term(&self) -> Result<Arc<Term>> {
        let mut terms = self.0.term.clone();
        let leading = terms.wait_for(|term| term.as_ref().is_some_and(|it| it.leads()));
        match tokio::time::timeout(TERM_WAIT, leading).await {
            Ok(Ok(term)) => term
                .clone()
                .ok_or_else(|| Error::internal("a term vanished")),
            Ok(Err(_)) => Err(Error::unavailable("the server is shutting down")),
            Err(_) => Err(Error::unavailable(
                "this coordinator does not lead, or is still recovering; its log has the cause",
            )),
        }
    }

    pub async fn databases(&self) -> Result<Vec<String>> {
        Ok(self.term().await?.databases())
    }

    pub async fn tables(&self, database: &str) -> Result<Vec<Arc<TableEntry>>> {
        let tables = self.term().await?.tables_in(database)?;
        Ok(tables.iter().map(|it| Arc::clone(&it.entry)).collect())
    }

    pub async fn table(&self, name: &TableName) -> Result<Arc<TableEntry>> {
        Ok(Arc::clone(&self.term().await?.table(name)?.entry))
    }

    pub async fn create_database(&self, name: &str) -> Result<()> {
        let (term, name) = (self.term().await?, name.to_owned());
        term.run(term.clone().create_database(name)).await
    }

    pub async fn drop_database(&self, caller: &Caller, name: &str, cascade: bool) -> Result<()> {
        let term = self.term().await?;
        let tables = term.tables_in(name)?.into_iter().filter(|_| cascade);
        let tables: Vec<_> = tables.map(|it| it.entry.definition.name.clone()).collect();
        let locks = self.lock_exclusively(caller, &tables).await?;
        (term.run(term.clone().drop_database(name.to_owned(), tables, locks))).await
    }

    /// Gives notes for the user on the table's properties.
    pub async fn create_table(&self, spec: &TableSpec) -> Result<Vec<String>> {
        let term = self.term().await?;
        term.run(term.clone().create_table(spec.clone())).await
    }

    pub async fn drop_table(&self, caller: &Caller, name: &TableName) -> Result<()> {
        let locks = (self.lock_exclusively(caller, std::slice::from_ref(name))).await?;
        let term = self.term().await?;
        term.run(term.clone().drop_table(name.clone(), locks)).await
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
        let mut locks = self.0.locks.acquire(caller, requests).await?;
        locks.epoch = Some(self.term().await?.epoch());
        Ok(locks)
    }

    pub async fn snapshot(&self, name: &TableName) -> Result<Snapshot> {
        let (term, table) = self.loaded(name).await?;
        Ok(Snapshot::of(table, term.membership(), term.env.clone()))
    }

    pub async fn begin_write(&self, table: &Arc<TableEntry>, mode: WriteMode) -> Result<Write> {
        let term = self.term().await?;
        let table = term.same_table(table)?;
        term.load(&table).await?;
        Write::begin(term, table, self.0.locks.clone(), mode)
    }

    pub(crate) async fn loaded(&self, name: &TableName) -> Result<(Arc<Term>, Arc<Table>)> {
        let term = self.term().await?;
        let table = term.table(name)?;
        term.load(&table).await?;
        Ok((term, table))
    }
}

/// A term ends when the lead is lost or a decision's outcome is unknown. The next one finds out
/// what happened, just as after a restart.
async fn keep_leading(
    context: ClusterOptions,
    terms: watch::Sender<Option<Arc<Term>>>,
    stop: CancellationToken,
) -> Result<()> {
    while !stop.is_cancelled() || terms.borrow().is_some() {
        let current = terms.borrow().clone();
        if let Some(term) = current {
            stop.run_until_cancelled(term.lost()).await;
            terms.send_replace(None);
            term.finish().await;
            continue;
        }
        let Some(elected) = stop
            .run_until_cancelled(Arc::clone(&context.coordination).lead())
            .await
        else {
            break;
        };
        match async { Term::begin(&context, elected?, context.query_time_limit).await }.await {
            Ok(term) => drop(terms.send_replace(Some(term))),
            Err(cause) => {
                tracing::error!(%cause, "cannot take over the warehouse");
                (stop.run_until_cancelled(tokio::time::sleep(PAUSE_BETWEEN_TAKEOVERS))).await;
            }
        }
    }
    // The claim on the warehouse must be free by the time that `shutdown` returns.
    drop(context);
    Ok(())
}
