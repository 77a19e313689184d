//! One statement, from its start to its last row.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{Arc, OnceLock};
use std::task::Poll;
use std::time::Duration;

use futures::StreamExt;
use futures::stream;
use futures::task::AtomicWaker;
use grebe_base::{Error, Identity, Result, TaskGroup};
use grebe_coordinator::LockEntry;
use parking_lot::Mutex;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use super::{Queries, QueryState, QueryStatus};
use crate::runtime::Batches;
use crate::{Engine, Output, RowStream};

const MAX_SQL_BYTES: usize = 4096;
/// A statement that takes this long is logged.
const SLOW: Duration = Duration::from_secs(5);

pub(super) struct Running {
    pub id: u64,
    pub who: Identity,
    pub session: u64,
    sql: Arc<str>,
    started: Instant,
    started_millis: i64,
    /// A light statement has none.
    group: Option<TaskGroup>,
    rows: AtomicU64,
    waits_for_client: AtomicBool,
    /// Here, so that a kill frees it even if its client has stopped reading.
    stream: Mutex<Option<Batches>>,
    reader: AtomicWaker,
    death: OnceLock<Error>,
    killed: CancellationToken,
}

impl Running {
    /// A commit that has begun goes on to its end.
    pub fn kill(&self, reason: Error) {
        self.group.iter().for_each(|it| it.stop(reason.clone()));
        let _ = self.death.set(reason);
        self.killed.cancel();
        // Whoever has the lock is computing, and looks at `death` when that has stopped.
        drop(self.stream.try_lock().and_then(|mut it| it.take()));
        self.reader.wake();
    }

    pub fn status(&self, locks: &[LockEntry]) -> QueryStatus {
        let waiting_for = if let Some(lock) = locks
            .iter()
            .find(|it| it.session == self.session && !it.acquired)
        {
            Some(format!("a lock on {}", lock.table))
        } else if self.group.as_ref().is_some_and(TaskGroup::waits_for_memory) {
            Some("memory".to_owned())
        } else {
            self.waits_for_client
                .load(Relaxed)
                .then(|| "its client".to_owned())
        };
        QueryStatus {
            id: self.id,
            who: self.who.clone(),
            state: if self.death.get().is_some() {
                QueryState::Killed
            } else {
                QueryState::Running
            },
            started_millis: self.started_millis,
            seconds: self.started.elapsed().as_secs_f64(),
            rows: self.rows.load(Relaxed),
            memory_bytes: Some(self.group.as_ref().map_or(0, TaskGroup::held_bytes)),
            waiting_for,
            sql: Arc::clone(&self.sql),
            error: None,
        }
    }

    /// Counts the rows of `batches`, and fails once the statement is killed. `is_upload` says that
    /// they come from the client.
    fn watch(self: &Arc<Self>, batches: Batches, is_upload: bool) -> Batches {
        *self.stream.lock() = Some(batches);
        let running = Arc::clone(self);
        stream::poll_fn(move |context| {
            running.reader.register(context.waker());
            running.waits_for_client.store(false, Relaxed);
            let next = running
                .stream
                .lock()
                .as_mut()
                .map_or(Poll::Ready(None), |it| it.poll_next_unpin(context));
            if let Some(reason) = running.death.get() {
                drop(running.stream.lock().take());
                return Poll::Ready(Some(Err(reason.clone())));
            }
            if let Poll::Ready(Some(Ok(batch))) = &next {
                running.rows.fetch_add(batch.num_rows() as u64, Relaxed);
            }
            running
                .waits_for_client
                .store(next.is_pending() == is_upload, Relaxed);
            next
        })
        .boxed()
    }
}

/// Lists its statement as running until it is dropped.
pub(crate) struct Tracker {
    queries: Arc<Queries>,
    running: Arc<Running>,
    /// It is logged however quick it is.
    is_audited: bool,
    outcome: Option<Result<()>>,
}

impl Tracker {
    pub fn start(
        engine: &Engine,
        who: &Identity,
        session: u64,
        sql: &str,
        is_audited: bool,
    ) -> Self {
        let end = sql.floor_char_boundary(MAX_SQL_BYTES);
        let sql = if end < sql.len() {
            format!("{}…", &sql[..end]).into()
        } else {
            sql.into()
        };
        let running = engine.queries.add(|id| Running {
            id,
            who: who.clone(),
            session,
            sql,
            started: Instant::now(),
            started_millis: engine.env.unix_millis(),
            group: TaskGroup::current(),
            rows: AtomicU64::new(0),
            waits_for_client: AtomicBool::new(false),
            stream: Mutex::default(),
            reader: AtomicWaker::new(),
            death: OnceLock::new(),
            killed: CancellationToken::new(),
        });
        Self {
            queries: Arc::clone(&engine.queries),
            running,
            is_audited,
            outcome: None,
        }
    }

    pub fn watch_upload(&self, batches: Batches) -> Batches {
        self.running.watch(batches, true)
    }

    /// For rows that the client fetches from the workers.
    pub async fn unless_killed(&mut self, fetch: impl Future) {
        self.running.waits_for_client.store(true, Relaxed);
        self.outcome = self
            .running
            .killed
            .run_until_cancelled(fetch)
            .await
            .map(|_| Ok(()));
    }

    pub fn end<T>(mut self, outcome: Result<T>) -> Result<T> {
        let outcome = outcome.map_err(|error| self.running.death.get().cloned().unwrap_or(error));
        self.outcome = Some(outcome.as_ref().map(drop).map_err(Error::clone));
        outcome
    }

    /// A query goes on until its last row is taken.
    pub fn follow(self, output: Result<Output>) -> Result<Output> {
        let RowStream { schema, batches } = match output {
            Ok(Output::Rows(rows)) => rows,
            Ok(Output::Done { count, result }) => {
                self.running.rows.store(count, Relaxed);
                return self.end(Ok(Output::Done { count, result }));
            }
            failure => return self.end(failure),
        };
        let batches = stream::try_unfold(
            (self.running.watch(batches, false), self),
            async |(mut batches, tracker)| match batches.next().await.transpose() {
                Ok(Some(batch)) => Ok(Some((batch, (batches, tracker)))),
                end => tracker.end(end).map(|_| None),
            },
        );
        Ok(Output::Rows(RowStream {
            schema,
            batches: batches.boxed(),
        }))
    }
}

impl Drop for Tracker {
    fn drop(&mut self) {
        drop(self.running.stream.lock().take());

        let (state, error) = match (self.outcome.take(), self.running.death.get()) {
            (Some(Ok(())), _) => (QueryState::Finished, None),
            (_, Some(reason)) => (QueryState::Killed, Some(reason.to_string())),
            (Some(Err(error)), None) => (QueryState::Failed, Some(error.to_string())),
            (None, None) => (QueryState::Cancelled, None),
        };
        let status = QueryStatus {
            state,
            error,
            memory_bytes: None,
            waiting_for: None,
            ..self.running.status(&[])
        };
        if self.is_audited || status.seconds >= SLOW.as_secs_f64() {
            let (Identity { user, host, .. }, what) = (
                &status.who,
                if self.is_audited {
                    "an administrative"
                } else {
                    "a slow"
                },
            );
            tracing::info!(target: "grebe::statements", %user, %host, seconds = status.seconds, state = state.name(), sql = &*status.sql, "{what} statement");
        }
        self.queries.end(status);
    }
}
