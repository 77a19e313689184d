//! One coordinator's time as leader, from its takeover of the decision log.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Weak};
use std::time::Duration;

use futures::{StreamExt, stream};
use grebe_base::{Env, Error, ErrorKind, Result, Task};
use grebe_cluster::{
    Coordination, DecidedState, DecisionLog, Leadership, Membership, Reserve, Unpublished,
};
use grebe_storage::{Location, Permit, Store, Stores, fenced};
use grebe_worker::{Peers, WorkerChannel, WorkerId};
use parking_lot::{Mutex, RwLock};
use tokio::sync::Semaphore;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;
use uuid::Uuid;

use crate::catalog::{Catalog, Custody, Decision};
use crate::table::{Reservations, Table};
use crate::write::MAX_OPEN_WRITES;
use crate::{DEFAULT_DATABASE, Locks, TableEntry, TableName};

/// The warehouse's folder for the decision log and the claim.
pub(crate) const CONTROL_FOLDER: &str = ".grebe";

const TABLES_LOADED_AT_ONCE: usize = 8;
const MAX_QUEUED_COMPACTIONS: usize = 256;

/// The store of the decision log and the claims.
pub fn open_control_store(stores: &dyn Stores, warehouse: &Location) -> Result<Arc<dyn Store>> {
    stores.open(&warehouse.join(CONTROL_FOLDER)?, "scratch")
}

/// What a coordinator is given. `coordination` and `workers` are the two seams between one
/// process and a cluster.
pub struct ClusterOptions {
    pub warehouse: Location,
    /// Where, besides the warehouse, a table's `LOCATION` may lie.
    pub allowed_locations: Vec<Location>,
    pub stores: Arc<dyn Stores>,
    pub env: Env,
    pub coordination: Arc<dyn Coordination>,
    pub workers: Arc<dyn Peers>,
    /// A new leader knows nothing of the queries under way, and so cleans nothing for this long.
    pub query_time_limit: Duration,
    /// Whether this node may still be running when another leads. A lock on a file rules that out.
    pub may_outlive_lead: bool,
    /// How long a node that lost its lease may still write a file of a rolled-back instant.
    pub paused_node_grace: Duration,
}

impl ClusterOptions {
    /// With symbolic links resolved, so that locations can be compared.
    pub(crate) fn resolved(mut self) -> Result<Self> {
        for location in self
            .allowed_locations
            .iter_mut()
            .chain([&mut self.warehouse])
        {
            *location = self.stores.resolve(location)?;
        }
        Ok(self)
    }
}

/// The catalog as it is shown: a table appears once it is published.
pub(crate) struct Directory {
    pub databases: BTreeMap<String, String>,
    pub tables: BTreeMap<TableName, Arc<Table>>,
    pub unpurged: BTreeMap<Uuid, String>,
}

pub(crate) struct Term {
    pub warehouse: Location,
    pub allowed_locations: Vec<Location>,
    pub stores: Arc<dyn Stores>,
    pub env: Env,
    /// Weak, so that a write which a client holds open cannot keep the warehouse claimed.
    coordination: Weak<dyn Coordination>,
    workers: Arc<dyn Peers>,
    /// Given up when the term ends, whoever still refers to the term.
    leadership: RwLock<Option<Arc<dyn Leadership>>>,
    log: DecisionLog<Catalog>,
    /// The lease under which the log was last known to end with this term's own records.
    confirmed_lease: Mutex<Option<u64>>,
    pub reserve: Reserve,
    pub warehouse_id: Uuid,
    pub directory: RwLock<Directory>,
    /// Those that earlier terms knew.
    pub inherited_tables: BTreeSet<Uuid>,
    /// Catalog changes run one at a time.
    pub catalog_turn: tokio::sync::Mutex<()>,
    pub open_writes: Arc<Semaphore>,
    pub queued_compactions: Arc<Semaphore>,
    cleans_from: Instant,
    pub paused_node_grace: Duration,
    pub reservations: Reservations,
    /// Written while one decision is shown in several tables, and read to take their snapshots.
    pub showing: RwLock<()>,
    pub ending: CancellationToken,
    tasks: TaskTracker,
}

impl Term {
    /// Takes over, publishes what was decided, and rolls back what was not.
    pub async fn begin(
        context: &ClusterOptions,
        leadership: Arc<dyn Leadership>,
        cleaning_hold: Duration,
    ) -> Result<Arc<Self>> {
        let control = open_control_store(&*context.stores, &context.warehouse)?;
        let reserve = Reserve::open(Arc::clone(&control)).await?;
        let lease = leadership.lease();
        let takeover = match lease {
            Some(_) => DecisionLog::take_over(control, &context.env, || leadership.holds()).await?,
            None => DecisionLog::<Catalog>::open(control, &context.env).await?,
        };
        let (log, mut catalog) = (takeover.log, takeover.state);
        let warehouse_id = catalog
            .warehouse_id
            .unwrap_or_else(|| context.env.new_uuid());
        let is_first_term = catalog.warehouse_id.is_none();
        if is_first_term {
            fence(&log, &*leadership).await?;
            let name = DEFAULT_DATABASE.to_owned();
            let founding = vec![
                Decision::CreateWarehouse { id: warehouse_id },
                Decision::CreateDatabase { name },
            ];
            for decided in log.decide(founding).await? {
                catalog.apply(&decided.change);
                decided.mark_published();
            }
        }

        let stores = while_leading(context, &leadership);
        let reserved = std::mem::take(&mut catalog.reserved_times);
        let directory =
            open_directory(&*stores, &context.warehouse, catalog, takeover.unpublished)?;
        let tables: Vec<_> = directory.tables.values().cloned().collect();
        let term = Arc::new(Self {
            warehouse: context.warehouse.clone(),
            allowed_locations: context.allowed_locations.clone(),
            stores,
            env: context.env.clone(),
            coordination: Arc::downgrade(&context.coordination),
            workers: Arc::clone(&context.workers),
            leadership: RwLock::new(Some(leadership)),
            log,
            confirmed_lease: Mutex::new(lease),
            reserve,
            warehouse_id,
            directory: RwLock::new(directory),
            inherited_tables: tables.iter().map(|table| table.id()).collect(),
            catalog_turn: tokio::sync::Mutex::new(()),
            open_writes: Arc::new(Semaphore::new(MAX_OPEN_WRITES)),
            queued_compactions: Arc::new(Semaphore::new(MAX_QUEUED_COMPACTIONS)),
            cleans_from: Instant::now()
                + if is_first_term {
                    Duration::ZERO
                } else {
                    cleaning_hold
                },
            paused_node_grace: context.paused_node_grace,
            reservations: Reservations::new(reserved, context.may_outlive_lead),
            showing: RwLock::new(()),
            ending: CancellationToken::new(),
            tasks: TaskTracker::new(),
        });
        term.purge_dropped_tables().await;
        // One damaged table must not keep the others closed. It is tried again when it is used.
        let load = async |table: Arc<Table>| {
            if let Err(cause) = term.load(&table).await {
                tracing::error!(%cause, "cannot open a table");
            }
        };
        (stream::iter(tables).for_each_concurrent(TABLES_LOADED_AT_ONCE, load)).await;
        if let Err(cause) = term.check_room().await {
            tracing::warn!(%cause, "the warehouse takes no writes yet");
        }
        term.start_keeping_room();
        term.start_timer();
        term.start_watching();
        Ok(term)
    }

    /// How much longer queries that this term knows nothing of may be running.
    pub fn cleaning_hold(&self) -> Duration {
        self.cleans_from.saturating_duration_since(Instant::now())
    }

    /// Whether a node that was found paused at this time may still wake and write.
    pub fn is_within_grace(&self, since_unix_millis: i64) -> bool {
        let waited = (self.env.unix_millis() - since_unix_millis).max(0) as u128;
        waited < self.paused_node_grace.as_millis()
    }

    pub fn leads(&self) -> bool {
        !self.ending.is_cancelled()
            && !self.log.is_closed()
            && self.leadership().is_ok_and(|it| it.holds())
    }

    pub fn leadership(&self) -> Result<Arc<dyn Leadership>> {
        self.leadership.read().clone().ok_or_else(Self::ended)
    }

    pub fn epoch(&self) -> u64 {
        self.log.epoch()
    }

    pub fn is_fenced(&self) -> bool {
        self.log.is_fenced()
    }

    /// Comes before this term writes any file of a table, or decides anything.
    pub async fn fence(&self) -> Result<()> {
        match self.is_fenced() {
            true => Ok(()),
            false => fence(&self.log, &*self.leadership()?).await,
        }
    }

    /// Fails unless this term knows of every write that has been acknowledged. That costs nothing
    /// while a takeover record and an unbroken lease keep other leaders out.
    pub async fn confirm_lead(&self) -> Result<()> {
        let lease = self.leadership()?.lease().filter(|_| self.is_fenced());
        if lease.is_none() || lease != *self.confirmed_lease.lock() {
            self.log.confirm().await?;
            *self.confirmed_lease.lock() = lease;
        }
        Ok(())
    }

    pub async fn lost(&self) {
        let Ok(leadership) = self.leadership() else {
            return;
        };
        tokio::select! {
            biased;
            () = self.ending.cancelled() => {}
            () = self.log.closed() => {}
            () = leadership.lost() => {}
        }
    }

    /// Waits for the work under way, so that none of it writes a file behind the next term.
    pub async fn finish(&self) {
        self.ending.cancel();
        self.tasks.close();
        self.tasks.wait().await;
        let releases = self.reservations.release();
        if !releases.is_empty() && self.leadership().is_ok_and(|it| it.holds()) {
            // Without this record, the next leader waits a moment before it writes.
            let _ = self.decide_in_catalog(releases).await;
        }
        self.log.close().await;
        self.leadership.write().take();
    }

    /// Work that goes on to its end even if its caller goes away.
    pub fn run<T: Send + 'static>(
        &self,
        work: impl Future<Output = Result<T>> + Send + 'static,
    ) -> Task<T> {
        let ending = self.ending.clone();
        let leadership = self.leadership.read().as_ref().map(Arc::downgrade);
        self.run_always(async move {
            if ending.is_cancelled() {
                return Err(Self::ended());
            }
            let holds = || {
                leadership
                    .and_then(|it| it.upgrade())
                    .is_some_and(|it| it.holds())
            };
            work.await.map_err(|cause| match cause.kind() {
                // A deposed leader misses the files that its successor has cleaned or archived.
                ErrorKind::DataLoss if !holds() => {
                    Error::unavailable(format!("this coordinator no longer leads: {cause}"))
                }
                _ => cause,
            })
        })
    }

    /// Like [`Self::run`], for work that itself checks whether the term has ended.
    pub fn run_always<T: Send + 'static>(
        &self,
        work: impl Future<Output = Result<T>> + Send + 'static,
    ) -> Task<T> {
        self.env.spawn(self.tasks.track_future(work))
    }

    pub fn ended() -> Error {
        Error::unavailable("the coordinator is stopping or recovering; nothing was changed")
    }

    /// Another leader may have granted the same locks meanwhile.
    pub fn check_locks(&self, locks: &Locks) -> Result<()> {
        if locks.epoch.is_some_and(|epoch| epoch != self.epoch()) {
            return Err(Error::unavailable(
                "the leader changed during the statement, and its locks are gone; nothing was changed",
            ));
        }
        Ok(())
    }

    pub fn count_commit(&self, rows: u64, started: Instant) {
        let metrics = self.env.metrics();
        metrics
            .commit_seconds
            .observe(started.elapsed().as_secs_f64());
        metrics.rows_written.inc_by(rows);
    }

    pub async fn decide(&self, decisions: Vec<Decision>) -> Result<Vec<Unpublished<Decision>>> {
        self.fence().await?;
        self.log.decide(decisions).await
    }

    /// For a decision that is final but not on the table's timeline. Memory and storage now
    /// disagree, so the term ends, and the next one publishes it.
    pub fn abandon(&self, cause: &Error) -> Error {
        self.ending.cancel();
        Error::unknown(format!(
            "the change was decided, and will show once storage recovers: {cause}"
        ))
    }

    /// What the requested files of this warehouse start with.
    pub fn mark_prefix(&self) -> String {
        format!("grebe warehouse {} ", self.warehouse_id)
    }

    pub fn mark(&self) -> String {
        format!("{}epoch {}", self.mark_prefix(), self.epoch())
    }

    pub fn membership(&self) -> Arc<Membership> {
        (self.coordination.upgrade()).map_or_else(Arc::default, |it| it.membership())
    }

    pub fn worker(&self, worker: &WorkerId) -> Result<Arc<dyn WorkerChannel>> {
        // A worker takes no epoch from two leaders, and this one may yet be another's.
        if !self.is_fenced() {
            return Err(Error::exhausted(
                "storage is too full for a leader to take over",
            ));
        }
        self.workers.channel_under(worker, self.epoch())
    }

    /// Frees a job's rows on the workers, in the background.
    pub fn discard(&self, job: Uuid, holders: impl IntoIterator<Item = WorkerId>) {
        for holder in holders {
            let channel = self.worker(&holder);
            self.env.spawn(async move { channel?.discard(job).await });
        }
    }

    pub fn databases(&self) -> Vec<String> {
        self.directory.read().databases.values().cloned().collect()
    }

    /// The database's own spelling of `name`.
    pub fn database(&self, name: &str) -> Result<String> {
        let directory = self.directory.read();
        let spelling = directory.databases.get(&name.to_ascii_lowercase()).cloned();
        spelling.ok_or_else(|| Error::not_found(format!("database {name} does not exist")))
    }

    pub fn tables_in(&self, database: &str) -> Result<Vec<Arc<Table>>> {
        let database = self.database(database)?;
        let directory = self.directory.read();
        let tables = directory
            .tables
            .iter()
            .filter(|(name, _)| name.database == database);
        Ok(tables.map(|(_, table)| Arc::clone(table)).collect())
    }

    pub fn table(&self, name: &TableName) -> Result<Arc<Table>> {
        let table = self.directory.read().tables.get(name).cloned();
        table.ok_or_else(|| match self.database(&name.database) {
            Ok(_) => Error::not_found(format!("table {name} does not exist")),
            Err(no_database) => no_database,
        })
    }

    /// The table of `entry`, and not a later one of that name.
    pub fn same_table(&self, entry: &TableEntry) -> Result<Arc<Table>> {
        let name = &entry.definition.name;
        let table = self.table(name).ok().filter(|it| it.id() == entry.info.id);
        table.ok_or_else(|| Error::not_found(format!("table {name} was dropped")))
    }
}

/// Without the lease, a takeover could leave a leader that has it serving old snapshots.
async fn fence(log: &DecisionLog<Catalog>, leadership: &dyn Leadership) -> Result<()> {
    if log.is_fenced() {
        return Ok(());
    }
    leadership.regain_lease().await?;
    if !leadership.holds() {
        return Err(Term::ended());
    }
    log.fence().await
}

/// The tables' stores, which a deposed leader cannot change.
fn while_leading(context: &ClusterOptions, leadership: &Arc<dyn Leadership>) -> Arc<dyn Stores> {
    let leadership = Arc::downgrade(leadership);
    let permit = Permit::new(move || match leadership.upgrade() {
        Some(leadership) if leadership.holds() => Ok(()),
        _ => Err(Error::unavailable("this coordinator no longer leads")),
    });
    let issue = move || Ok(permit.clone());
    fenced(Arc::clone(&context.stores), &context.env, issue)
}

fn open_directory(
    stores: &dyn Stores,
    warehouse: &Location,
    catalog: Catalog,
    unpublished: Vec<Unpublished<Decision>>,
) -> Result<Directory> {
    let mut by_table = BTreeMap::<Uuid, Vec<_>>::new();
    for decided in unpublished {
        match decided.change.publisher().filter(|id| {
            (catalog.tables.get(id)).is_some_and(|it| it.stored.custody == Custody::Grebe)
        }) {
            Some(table) => by_table.entry(table).or_default().push(decided),
            None => decided.mark_published(),
        }
    }
    let mut tables = BTreeMap::new();
    for (id, known) in catalog.tables {
        let unpublished = by_table.remove(&id).unwrap_or_default();
        let table = Table::new(stores, warehouse, known, unpublished)?;
        tables.insert(table.entry().definition.name.clone(), table);
    }
    Ok(Directory {
        databases: catalog.databases,
        tables,
        unpurged: catalog.unpurged,
    })
}
