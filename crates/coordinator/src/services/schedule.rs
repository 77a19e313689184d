//! When the background loops run, and how compaction and writes share the machine.

use std::sync::Arc;
use std::time::Duration;

use grebe_base::Result;
use grebe_hudi::CommitMetadata;
use tokio::time::Instant;

use super::Services;
use super::policy::{Pressure, compaction_due};
use crate::commits::CommitListener;
use crate::table::{Table, Tables};

const TICK: Duration = Duration::from_secs(5);

/// With doubling pauses, about eleven minutes. After that, the next commit starts the loop again.
const ATTEMPTS: u32 = 16;

/// A resting loop looks this often whether the logs have outgrown its patience.
const REST_CHECKS: Duration = Duration::from_millis(250);
const LONGEST_REST: Duration = Duration::from_secs(60);

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Loop {
    Compaction,
    Cleaning,
    Indexing,
}

#[derive(Clone, Copy, Default, PartialEq)]
pub(super) enum LoopState {
    #[default]
    Idle,
    Running,
    /// It must look for work once more before it stops.
    Woken,
}

impl CommitListener for Services {
    fn committed(self: Arc<Self>, table: &Arc<Table>, commit: &CommitMetadata) {
        let settings = &table.settings();
        let is_compacting = self.of(table).compactions.lock().is_making_progress();
        let state = table.state.lock();
        let view = &state.current.view;
        let written =
            || (commit.stats.iter()).filter_map(|it| view.slice(&it.partition, &it.file_id));
        let compacts = !state.compactions.is_empty()
            || written().any(|slice| compaction_due(slice, settings).is_some());
        let pressure = Pressure::of(written(), settings);
        let cleans =
            self.cleaning_is_due(table, &state, false) || self.archivable(table, &state).is_some();
        drop(state);
        let slowdown = if is_compacting {
            pressure.slowdown()
        } else {
            0.0
        };
        self.writes.slow_down(table.id(), slowdown);
        if compacts {
            self.wake(table, Loop::Compaction);
        }
        if cleans {
            self.wake(table, Loop::Cleaning);
        }
    }
}

impl Services {
    pub fn resume(self: &Arc<Self>, table: &Arc<Table>) {
        self.wake(table, Loop::Compaction);
    }

    /// For what becomes due with time alone, and what is too little to be worth a commit's notice.
    pub fn start_timer(self: &Arc<Self>, tables: Arc<Tables>) {
        let services = Arc::clone(self);
        self.term.run(async move {
            while services.term.pause(TICK).await {
                for table in &tables.loaded() {
                    services.commits.forget_retired(table);
                    let state = table.state.lock();
                    let due = services.cleaning_is_due(table, &state, true)
                        || services.archivable(table, &state).is_some();
                    drop(state);
                    if due {
                        services.wake(table, Loop::Cleaning);
                    }
                    if services.indexing_is_due(table) {
                        services.wake(table, Loop::Indexing);
                    }
                }
            }
            Ok(())
        });
    }

    pub(super) fn pressure(table: &Table) -> Pressure {
        let settings = table.settings();
        Pressure::of(table.state.lock().current.view.slices(), &settings)
    }

    pub(super) fn wake(self: &Arc<Self>, table: &Arc<Table>, which: Loop) {
        let before = std::mem::replace(
            &mut *self.of(table).loops[which as usize].lock(),
            LoopState::Woken,
        );
        if before == LoopState::Idle {
            let (services, table) = (Arc::clone(self), Arc::clone(table));
            (self.term).run(async move { services.run_loop(&table, which).await });
        }
    }

    async fn run_loop(self: &Arc<Self>, table: &Arc<Table>, which: Loop) -> Result<()> {
        let own = self.of(table);
        let (state, mut failures) = (&own.loops[which as usize], 0);
        loop {
            *state.lock() = LoopState::Running;
            let started = Instant::now();
            let outcome = match which {
                Loop::Compaction => self.compact_what_is_due(table).await,
                Loop::Cleaning => self.clean_and_archive(table).await,
                Loop::Indexing => self.index(table).await,
            };
            if !self.term.leads() || table.check_writable().is_err() {
                *state.lock() = LoopState::Idle;
                return Ok(());
            }
            failures = outcome.as_ref().map_or(failures + 1, |()| 0);
            if let Err(cause) = outcome {
                tracing::warn!(%cause, table = table.info().name, service = ?which, "a table service failed");
                self.term.pause(Duration::from_millis(10 << failures)).await;
            } else if which == Loop::Compaction {
                self.rest(table, started.elapsed()).await;
            }
            let mut state = state.lock();
            if failures == ATTEMPTS || (failures == 0 && *state == LoopState::Running) {
                *state = LoopState::Idle;
                return Ok(());
            }
        }
    }

    /// Leaves the workers to queries and writes, for a time that shrinks as the logs grow.
    async fn rest(&self, table: &Table, worked: Duration) {
        let started = Instant::now();
        loop {
            let rest = worked
                .mul_f64(Self::pressure(table).rest())
                .min(LONGEST_REST);
            let left = rest.saturating_sub(started.elapsed());
            if left.is_zero() || !self.term.pause(left.min(REST_CHECKS)).await {
                return;
            }
        }
    }
}
