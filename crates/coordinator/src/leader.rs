//! Taking over, wiring the parts together, and handing over.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use futures::{StreamExt, stream};
use grebe_base::Result;
use grebe_cluster::{Handover, Leadership, Unpublished};
use grebe_hudi::Action;
use tokio::sync::Semaphore;

use crate::catalog::{Custody, Decision};
use crate::commits::Commits;
use crate::ddl::{Ddl, Folders};
use crate::directory::Directory;
use crate::names::TableName;
use crate::options::ClusterOptions;
use crate::other_writers::OtherWriters;
use crate::services::Services;
use crate::snapshot::Snapshot;
use crate::table::{Decided, Table, TableEntry, Tables};
use crate::term::Term;
use crate::times::{Times, TimesByFolder};
use crate::transaction::Transactions;
use crate::workers::Workers;
use crate::write::Writes;

pub(crate) const MAX_OPEN_WRITES: usize = 1024;
const TABLES_LOADED_AT_ONCE: usize = 8;
const RETRY_PAUSE: Duration = Duration::from_secs(1);

/// All parts of a coordinator, for one term.
pub(crate) struct Leader {
    pub term: Arc<Term>,
    pub workers: Arc<Workers>,
    pub tables: Arc<Tables>,
    pub times: Arc<Times>,
    pub commits: Arc<Commits>,
    pub writes: Arc<Writes>,
    pub services: Arc<Services>,
    pub directory: Arc<Directory>,
    pub transactions: Arc<Transactions>,
    pub ddl: Arc<Ddl>,
    pub open_writes: Arc<Semaphore>,
    /// Whether every table has been looked at since the last leader that did not hand over.
    is_recovered: AtomicBool,
}

impl Leader {
    /// Returns once all that was decided is published. `taken` is from [`Self::finish`].
    pub async fn begin(
        options: &ClusterOptions,
        leadership: Arc<dyn Leadership>,
        cleaning_hold: Duration,
        taken: TimesByFolder,
    ) -> Result<Arc<Self>> {
        let tables = Arc::<Tables>::default();
        let counted = Arc::clone(&tables);
        let table_bytes = move || counted.bytes();
        let (term, predecessors) = Term::begin(options, leadership, table_bytes).await?;
        let times = Times::new(&term, taken, options.may_outlive_lead);
        let cleaning_hold = if predecessors.are_none {
            Duration::ZERO
        } else {
            cleaning_hold
        };
        let leader = Self::wire(options, term, tables, times, cleaning_hold);
        let behind = leader.register_tables(predecessors.unpublished, predecessors.is_format_1)?;
        for (table, _) in leader.ddl.unpurged() {
            leader.ddl.try_to_purge(table).await;
        }
        // The release that wrote format 1 left its tables open to other writers.
        match predecessors.is_format_1 {
            true => leader.load(leader.tables.all()).await,
            false => leader.load(behind).await,
        }
        if let Err(cause) = leader.term.check_room().await {
            tracing::warn!(%cause, "the warehouse takes no writes yet");
        }
        match predecessors.handed_over || predecessors.are_none {
            true => leader.is_recovered.store(true, Relaxed),
            false => leader.start_recovery(),
        }
        leader.start_retrying();
        leader.start_deleting();
        leader.services.start_timer(Arc::clone(&leader.tables));
        Ok(leader)
    }

    fn wire(
        options: &ClusterOptions,
        term: Arc<Term>,
        tables: Arc<Tables>,
        times: Arc<Times>,
        cleaning_hold: Duration,
    ) -> Arc<Self> {
        let workers = Workers::new(&term, options);
        let commits = Commits::new(&workers, &tables, &times);
        let other_writers = OtherWriters::new(&term, &commits);
        let writes = Writes::new(&workers, &times, &commits, options.inline_bytes);
        let services = Services::new(
            &workers,
            &times,
            &commits,
            &writes,
            &other_writers,
            cleaning_hold,
        );
        let directory = Directory::new(&term, &tables, &times, &commits, &other_writers, &services);
        let transactions = Arc::new(Transactions {
            workers: workers.clone(),
            tables: tables.clone(),
            times: times.clone(),
            writes: writes.clone(),
            services: services.clone(),
        });
        let ddl = Arc::new(Ddl {
            term: term.clone(),
            workers: workers.clone(),
            tables: tables.clone(),
            times: times.clone(),
            commits: commits.clone(),
            other_writers,
            writes: writes.clone(),
            services: services.clone(),
            directory: directory.clone(),
            folders: Folders::new(options.allowed_locations.clone()),
            source_turn: Default::default(),
        });
        Arc::new(Self {
            term,
            workers,
            tables,
            times,
            commits,
            writes,
            services,
            directory,
            transactions,
            ddl,
            open_writes: Arc::new(Semaphore::new(MAX_OPEN_WRITES)),
            is_recovered: AtomicBool::new(false),
        })
    }

    /// Gives the tables that have something to publish.
    fn register_tables(
        &self,
        unpublished: Vec<Unpublished<Decision>>,
        is_format_1: bool,
    ) -> Result<Vec<Arc<Table>>> {
        let catalog = self.term.catalog();
        let is_written =
            |id: &_| (catalog.tables.get(id)).is_some_and(|it| it.stored.custody == Custody::Grebe);
        let mut backlogs = BTreeMap::<_, Vec<Unpublished<Decision>>>::new();
        for decided in unpublished {
            let Some(table) = decided.change.publisher().filter(is_written) else {
                decided.mark_published();
                continue;
            };
            let backlog = backlogs.entry(table).or_default();
            // Its writer published each of a table's events before it decided the next.
            if let Some(earlier) = backlog.pop_if(|it| is_format_1 && it.change.event().is_some()) {
                earlier.mark_published();
            }
            backlog.push(decided);
        }
        let mut behind = Vec::new();
        for (id, known) in &catalog.tables {
            let table = self.directory.new_table(Arc::clone(&known.stored))?;
            if let Some(backlog) = backlogs.remove(id) {
                for decision in backlog {
                    table
                        .backlog
                        .push(Decided::new(decision, table.info(), false, None));
                }
                behind.push(Arc::clone(&table));
            }
            self.tables.insert(table);
        }
        Ok(behind)
    }

    /// A table fails alone, and is tried again when it is used.
    async fn load(&self, tables: Vec<Arc<Table>>) {
        let load = async |table: Arc<Table>| {
            if let Err(cause) = self.directory.load(&table).await
                && self.term.leads()
            {
                tracing::error!(%cause, "cannot open a table");
            }
        };
        (stream::iter(tables).for_each_concurrent(TABLES_LOADED_AT_ONCE, load)).await;
    }

    /// Any table may have a write to roll back or a compaction to finish.
    fn start_recovery(self: &Arc<Self>) {
        let leader = Arc::clone(self);
        self.term.run(async move {
            leader.load(leader.tables.all()).await;
            leader.is_recovered.store(leader.term.leads(), Relaxed);
            Ok(())
        });
    }

    /// Catches up on what storage has refused.
    fn start_retrying(self: &Arc<Self>) {
        let leader = Arc::clone(self);
        self.term.run(async move {
            while leader.term.pause(RETRY_PAUSE).await {
                if let Err(cause) = leader.term.keep_room().await {
                    tracing::debug!(%cause, "storage has no room to spare");
                    continue;
                }
                let mut behind = leader.tables.all();
                behind.retain(|it| it.backlog.has_failure());
                let retry = async |table: Arc<Table>| {
                    if let Err(cause) = leader.publish_backlog(&table).await {
                        tracing::debug!(%cause, table = table.info().name, "a change stays unpublished");
                    }
                };
                (stream::iter(behind).for_each_concurrent(TABLES_LOADED_AT_ONCE, retry)).await;
            }
            Ok(())
        });
    }

    /// For the dropped tables whose time is up, and the caches of workers that missed an erasure.
    fn start_deleting(self: &Arc<Self>) {
        let leader = Arc::clone(self);
        self.term.run(async move {
            while leader.term.pause(RETRY_PAUSE).await {
                leader.ddl.purge_expired().await;
                let announce = leader
                    .term
                    .ending
                    .run_until_cancelled(leader.workers.announce_erasures());
                if let Some(Err(cause)) = announce.await {
                    tracing::debug!(%cause, "a worker has not heard of an erasure");
                }
            }
            Ok(())
        });
    }

    async fn publish_backlog(&self, table: &Arc<Table>) -> Result<()> {
        self.directory.load(table).await?;
        self.commits.publish_backlog(table).await
    }

    /// Lets the work under way end, and hands over if it still can. Gives the times that a later
    /// term of this process must start above, though they are not reserved.
    pub async fn finish(&self) -> TimesByFolder {
        self.term.stop_work().await;
        let releases = self.times.release();
        if !releases.is_empty() && self.term.holds_lead() {
            // Without this record, the next leader waits a moment before it writes.
            let _ = self.term.decide_in_catalog(releases).await;
        }
        for table in self.tables.all() {
            let _ = self.workers.forget_here(table.id()).await;
        }
        let tables = self.tables.loaded();
        let late = tables
            .iter()
            .filter_map(|table| self.late_files_until(table));
        let late_files_until = late.fold(self.term.earlier_puts_until, i64::max);
        let handover = Handover { late_files_until };
        (self
            .term
            .finish(self.is_recovered.load(Relaxed).then_some(handover)))
        .await;
        let taken =
            |table: &Arc<Table>| Some((table.folder.clone(), table.state.lock().latest_time()?));
        let unreserved = tables.iter().filter(|_| !self.times.are_reserved());
        unreserved.filter_map(taken).collect()
    }

    fn late_files_until(&self, table: &Table) -> Option<i64> {
        let state = table.state.lock();
        let has_failed_write = state
            .pending
            .values()
            .any(|it| it.action != Action::Compaction);
        match has_failed_write || table.backlog.has_failure() {
            true => Some(self.term.end_of_grace()),
            false => table.late_files.lock().until(),
        }
    }

    pub async fn table(&self, name: &TableName) -> Result<Arc<TableEntry>> {
        match self.directory.table(name)? {
            // Its other writer may have changed its columns.
            table if table.following.is_some() => Ok(self.directory.open(name).await?.entry()),
            table => Ok(table.entry()),
        }
    }

    pub async fn open_all(&self, names: &[TableName]) -> Result<Vec<Arc<Table>>> {
        let opening = names.iter().map(|name| self.directory.open(name));
        futures::future::try_join_all(opening).await
    }

    /// At one moment: each transaction is in all of them or in none.
    pub async fn snapshots(&self, names: &[TableName]) -> Result<Vec<Snapshot>> {
        let versions = self.tables.versions_of(&self.open_all(names).await?);
        Ok(Vec::from_iter(
            versions
                .into_iter()
                .map(|it| Snapshot::new(&self.workers, it)),
        ))
    }
}
