//! Table services: what to compact, clean and archive, and running that through commits.
//!
//! Each table has three background loops, so that none holds up another. One compacts (clustering
//! shares its turn), one cleans and then archives, and one writes key files. A commit wakes the
//! first two when it leaves work, and a timer wakes the last two.

mod archival;
mod cleaning;
mod clustering;
mod compaction;
mod compaction_log;
mod erasure;
mod indexing;
mod policy;
mod replaced;
mod restore_points;
mod retention;
mod savepoints;
mod schedule;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use grebe_base::Result;
use parking_lot::Mutex;
use tokio::sync::{OwnedMutexGuard, Semaphore};
use tokio::time::Instant;
use uuid::Uuid;

pub use self::cleaning::CleanOutcome;
pub use self::clustering::ClusteringOutcome;
pub(crate) use self::compaction::Priority;
use self::compaction_log::CompactionLog;
pub use self::compaction_log::{CompactionRecord, CompactionState};
pub use self::policy::CompactionKind;
use self::schedule::LoopState;
use crate::commits::Commits;
use crate::other_writers::OtherWriters;
use crate::table::Table;
use crate::term::Term;
use crate::times::Times;
use crate::workers::Workers;
use crate::write::Writes;

const MAX_QUEUED_COMPACTIONS: usize = 256;

pub(crate) struct Services {
    term: Arc<Term>,
    workers: Arc<Workers>,
    times: Arc<Times>,
    commits: Arc<Commits>,
    writes: Arc<Writes>,
    other_writers: Arc<OtherWriters>,
    by_table: Mutex<BTreeMap<Uuid, Arc<TableServices>>>,
    queued_compactions: Arc<Semaphore>,
    /// Until then, queries that this term knows nothing of may be running.
    cleans_from: Instant,
}

/// Turns are taken in the order of the fields.
#[derive(Default)]
struct TableServices {
    compaction_turn: Arc<tokio::sync::Mutex<()>>,
    cleaning_turn: Arc<tokio::sync::Mutex<()>>,
    loops: [Mutex<LoopState>; 3],
    compactions: Mutex<CompactionLog>,
}

/// None of a table's services runs while this lives.
pub(crate) type Stopped = [OwnedMutexGuard<()>; 2];

impl Services {
    pub fn new(
        workers: &Arc<Workers>,
        times: &Arc<Times>,
        commits: &Arc<Commits>,
        writes: &Arc<Writes>,
        other_writers: &Arc<OtherWriters>,
        cleaning_hold: Duration,
    ) -> Arc<Self> {
        let services = Arc::new(Self {
            term: Arc::clone(&workers.term),
            workers: Arc::clone(workers),
            times: Arc::clone(times),
            commits: Arc::clone(commits),
            writes: Arc::clone(writes),
            other_writers: Arc::clone(other_writers),
            by_table: Mutex::default(),
            queued_compactions: Arc::new(Semaphore::new(MAX_QUEUED_COMPACTIONS)),
            cleans_from: Instant::now() + cleaning_hold,
        });
        commits.set_listener(Arc::<Self>::downgrade(&services));
        services
    }

    fn of(&self, table: &Table) -> Arc<TableServices> {
        Arc::clone(self.by_table.lock().entry(table.id()).or_default())
    }

    /// For a table that is closed.
    pub fn forget(&self, table: &Table) {
        self.by_table.lock().remove(&table.id());
        self.writes.slow_down(table.id(), 0.0);
    }

    /// The table's recent compactions in this term.
    pub fn compactions(&self, table: &Table) -> Vec<CompactionRecord> {
        let services = self.by_table.lock().get(&table.id()).cloned();
        services.map_or_else(Vec::new, |it| it.compactions.lock().records())
    }

    async fn compaction_turn(&self, table: &Table) -> OwnedMutexGuard<()> {
        Arc::clone(&self.of(table).compaction_turn)
            .lock_owned()
            .await
    }

    async fn cleaning_turn(&self, table: &Table) -> OwnedMutexGuard<()> {
        Arc::clone(&self.of(table).cleaning_turn).lock_owned().await
    }

    pub async fn stop(&self, table: &Table) -> Stopped {
        [
            self.compaction_turn(table).await,
            self.cleaning_turn(table).await,
        ]
    }

    /// For a change of definition. A file's instant must say which columns it has, so no
    /// compaction's plan may outlast the change.
    pub async fn finish_and_stop(self: &Arc<Self>, table: &Arc<Table>) -> Result<Stopped> {
        let stopped = self.stop(table).await;
        let _open = table.keep_open().await?;
        self.run_plans(table, Priority::Foreground).await?;
        Ok(stopped)
    }

    fn cleaning_hold(&self) -> Duration {
        self.cleans_from.saturating_duration_since(Instant::now())
    }
}
