//! Table services, and what sets them going.
//!
//! Each table has two background loops, so that a long compaction holds up no cleaning. One
//! *reshapes* (compaction; clustering shares its turn) and the other *tidies* (cleaning, then
//! archival). A commit wakes them when it leaves work, and a timer wakes the second.

mod api;
mod archival;
mod cleaning;
mod clustering;
mod compaction;
mod compaction_log;
mod policy;
mod savepoints;
mod sweeping;

use std::sync::Arc;
use std::time::Duration;

use grebe_base::Result;
use grebe_hudi::CommitMetadata;
use parking_lot::Mutex;
use tokio::time::Instant;

pub use self::cleaning::CleanOutcome;
pub use self::clustering::ClusteringOutcome;
pub(crate) use self::compaction::Priority;
use self::compaction_log::CompactionLog;
pub use self::compaction_log::{CompactionRecord, CompactionState};
pub use self::policy::{CompactionKind, Retention};
use crate::table::Table;
use crate::term::Term;

const TICK: Duration = Duration::from_secs(5);

/// With doubling pauses, about eleven minutes. After that, the next commit starts the loop again.
const ATTEMPTS: u32 = 16;

/// After a round of compaction its loop rests this many times as long, to leave the workers to
/// queries and writes.
const REST_FACTOR: u32 = 3;
const LONGEST_REST: Duration = Duration::from_secs(60);

/// A table's share of the services. Turns are taken in the order of the fields.
#[derive(Default)]
pub(crate) struct Services {
    reshaping_turn: tokio::sync::Mutex<()>,
    tidying_turn: tokio::sync::Mutex<()>,
    loops: [Mutex<Activity>; 2],
    compactions: Mutex<CompactionLog>,
}

impl Services {
    /// No service runs while the result lives.
    pub async fn stop(&self) -> impl Sized {
        (
            self.reshaping_turn.lock().await,
            self.tidying_turn.lock().await,
        )
    }
}

#[derive(Clone, Copy, Debug)]
enum Loop {
    Reshaping,
    Tidying,
}

#[derive(Clone, Copy, Default, PartialEq)]
enum Activity {
    #[default]
    Idle,
    Running,
    /// It must look for work once more before it stops.
    Woken,
}

impl Term {
    pub fn resume_services(self: &Arc<Self>, table: &Arc<Table>) {
        self.wake(table, Loop::Reshaping);
    }

    pub fn tend_after(self: &Arc<Self>, table: &Arc<Table>, commit: &CommitMetadata) {
        let settings = &table.settings();
        let state = table.state.lock();
        let view = &state.current.view;
        let mut written = commit
            .stats
            .iter()
            .filter_map(|it| view.slice(&it.partition, &it.file_id));
        let reshapes = !state.compactions.is_empty()
            || written.any(|slice| policy::compaction_due(slice, settings).is_some());
        let tidies =
            self.cleaning_is_due(table, &state, false) || self.archivable(table, &state).is_some();
        drop(state);
        if reshapes {
            self.wake(table, Loop::Reshaping);
        }
        if tidies {
            self.wake(table, Loop::Tidying);
        }
    }

    /// For what becomes due with time alone, and what is too little to be worth a commit's notice.
    pub fn start_timer(self: &Arc<Self>) {
        let term = Arc::clone(self);
        self.run(async move {
            while term.pause(TICK).await {
                let tables: Vec<_> = term.directory.read().tables.values().cloned().collect();
                for table in tables.iter().filter(|table| table.is_loaded()) {
                    term.forget_retired(table);
                    let state = table.state.lock();
                    let due = term.cleaning_is_due(table, &state, true)
                        || term.archivable(table, &state).is_some();
                    drop(state);
                    if due {
                        term.wake(table, Loop::Tidying);
                    }
                }
            }
            Ok(())
        });
    }

    /// `false` if the term has ended.
    pub async fn pause(&self, time: Duration) -> bool {
        self.ending
            .run_until_cancelled(tokio::time::sleep(time))
            .await
            .is_some()
    }

    fn wake(self: &Arc<Self>, table: &Arc<Table>, which: Loop) {
        let before = std::mem::replace(
            &mut *table.services.loops[which as usize].lock(),
            Activity::Woken,
        );
        if before == Activity::Idle {
            let (term, table) = (Arc::clone(self), Arc::clone(table));
            self.run(async move { term.run_loop(&table, which).await });
        }
    }

    async fn run_loop(self: &Arc<Self>, table: &Arc<Table>, which: Loop) -> Result<()> {
        let activity = &table.services.loops[which as usize];
        let mut failures = 0;
        loop {
            *activity.lock() = Activity::Running;
            let started = Instant::now();
            let (outcome, mut rest) = match which {
                Loop::Reshaping => (self.reshape(table).await, started.elapsed() * REST_FACTOR),
                Loop::Tidying => (self.tidy(table).await, Duration::ZERO),
            };
            if !self.leads() || table.check_not_dropped().is_err() {
                *activity.lock() = Activity::Idle;
                return Ok(());
            }
            failures = outcome.as_ref().map_or(failures + 1, |()| 0);
            if let Err(cause) = outcome {
                tracing::warn!(%cause, table = table.info().name, service = ?which, "a table service failed");
                rest = Duration::from_millis(10 << failures);
            }
            self.pause(if failures == 0 {
                rest.min(LONGEST_REST)
            } else {
                rest
            })
            .await;
            let mut activity = activity.lock();
            if failures == ATTEMPTS || (failures == 0 && *activity == Activity::Running) {
                *activity = Activity::Idle;
                return Ok(());
            }
        }
    }
}
