//! Running a table's queue: starting instants as their turns come, and answering their writers.

use std::collections::BTreeMap;
use std::sync::Arc;

use grebe_base::{Error, ErrorKind, Result};
use tokio::sync::oneshot;

use super::instant::{Failure, TableWrites};
use super::queue::{Queue, Scope};
use super::staged::Staged;
use super::{WriteMode, WriteOutcome};
use crate::Locks;
use crate::table::Table;
use crate::term::Term;

/// A write that storage or a worker failed is tried under this many instants.
pub(crate) const ATTEMPTS: usize = 3;

pub(crate) type WriteQueue = Queue<Job>;

pub(crate) enum Job {
    Write(Box<Waiter>),
    /// Somebody who needs a moment with no write under way.
    Alone(oneshot::Sender<Turn>),
}

pub(crate) struct Waiter {
    staged: Staged,
    locks: Locks,
    reply: oneshot::Sender<Result<WriteOutcome>>,
}

impl Waiter {
    fn answer(self, outcome: Result<WriteOutcome>) {
        drop((self.staged, self.locks));
        // The client may have gone; the write stands all the same.
        let _ = self.reply.send(outcome);
    }
}

/// Dropping it lets the next jobs start.
pub(crate) struct Turn {
    term: Arc<Term>,
    table: Arc<Table>,
    number: u64,
}

impl Drop for Turn {
    fn drop(&mut self) {
        self.table.queue.lock().finish(self.number);
        self.term.start_turns(&self.table);
    }
}

impl Term {
    pub(super) async fn submit(
        self: &Arc<Self>,
        table: &Arc<Table>,
        staged: Staged,
        locks: Locks,
    ) -> Result<WriteOutcome> {
        let (reply, outcome) = oneshot::channel();
        let shares = staged.mode == WriteMode::Merge && staged.left_out.is_none();
        let mut scope = staged.scope();
        // A producer's batches keep their order, whatever their partitions. No path starts so.
        if let Some((partitions, batch)) = scope.as_mut().zip(staged.sequenced.as_ref()) {
            partitions.insert(format!("/{}", batch.producer));
        }
        let waiter = Box::new(Waiter {
            staged,
            locks,
            reply,
        });
        table.queue.lock().push(scope, shares, Job::Write(waiter));
        self.start_turns(table);
        let lost = |_| Error::unknown("the write's task failed, and it may have committed");
        outcome.await.map_err(lost)?
    }

    pub async fn turn_alone(self: &Arc<Self>, table: &Arc<Table>) -> Result<Turn> {
        self.turn_in(table, None).await
    }

    /// A time in which no write to these partitions is under way.
    pub async fn turn_in(self: &Arc<Self>, table: &Arc<Table>, scope: Scope) -> Result<Turn> {
        let (grant, turn) = oneshot::channel();
        table.queue.lock().push(scope, false, Job::Alone(grant));
        self.start_turns(table);
        turn.await.map_err(|_| Self::ended())
    }

    fn start_turns(self: &Arc<Self>, table: &Arc<Table>) {
        loop {
            let Some((number, jobs)) = table.queue.lock().start_next() else {
                return;
            };
            let mut turn = Some(Turn {
                term: Arc::clone(self),
                table: Arc::clone(table),
                number,
            });
            let mut waiters = Vec::new();
            for job in jobs {
                match job {
                    Job::Write(waiter) => waiters.push(*waiter),
                    Job::Alone(grant) => drop(turn.take().map(|turn| grant.send(turn))),
                }
            }
            if let Some(turn) = turn {
                self.run_always(async move {
                    while !waiters.is_empty() {
                        let ready = take_unapplied(&turn.table, &mut waiters);
                        turn.term.write_together(&turn.table, ready).await;
                    }
                    Ok(())
                });
            }
        }
    }

    async fn write_together(self: &Arc<Self>, table: &Arc<Table>, mut waiters: Vec<Waiter>) {
        if waiters.is_empty() {
            return;
        }
        let outcome = self.write_with_retries(table, &mut waiters).await;
        let may_be_one_writes_fault = (outcome.as_ref())
            .is_err_and(|it| !matches!(it.kind(), ErrorKind::Unavailable | ErrorKind::Unknown));
        if may_be_one_writes_fault && waiters.len() > 1 {
            for mut waiter in waiters {
                let alone = std::slice::from_mut(&mut waiter);
                let outcome = self.write_with_retries(table, alone).await;
                waiter.answer(outcome);
            }
        } else {
            waiters
                .into_iter()
                .for_each(|it| it.answer(outcome.clone()));
        }
    }

    /// Each attempt has a new instant, since a reader that lists storage would find a failed
    /// task's files if its instant ever completed.
    async fn write_with_retries(
        self: &Arc<Self>,
        table: &Arc<Table>,
        waiters: &mut [Waiter],
    ) -> Result<WriteOutcome> {
        let mut outcome = Err(Self::ended());
        for _ in 0..ATTEMPTS {
            if !self.leads() {
                break;
            }
            for waiter in &mut *waiters {
                waiter.staged.replace_lost_holders().await?;
            }
            match self.write_once(table, waiters).await {
                Ok(written) => return Ok(written),
                Err(Failure { cause, may_retry }) => {
                    outcome = Err(cause);
                    if !may_retry {
                        break;
                    }
                }
            }
        }
        outcome
    }

    async fn write_once(
        self: &Arc<Self>,
        table: &Arc<Table>,
        waiters: &[Waiter],
    ) -> Result<WriteOutcome, Failure> {
        let mut writes: Vec<_> = waiters.iter().map(|waiter| &waiter.staged).collect();
        let completed;
        if let [partial] = writes[..]
            && partial.left_out.is_some()
        {
            partial.check_columns()?;
            let (view, _pin) = table.pinned_view();
            completed = partial.completed(&partial.entry.info, &view).await?;
            writes = vec![&completed];
        }
        let outcomes = self
            .write_instants(&[TableWrites { table, writes }])
            .await?;
        Ok(outcomes.into_iter().next().unwrap_or_default())
    }
}

/// Answers the batches that are committed already, and takes those that can share an instant. One
/// that repeats another of them is left, until it is known whether that one commits.
fn take_unapplied(table: &Table, waiters: &mut Vec<Waiter>) -> Vec<Waiter> {
    let (mut ready, mut last_ready) = (Vec::new(), BTreeMap::new());
    for waiter in std::mem::take(waiters) {
        let Some(batch) = waiter.staged.sequenced.clone() else {
            ready.push(waiter);
            continue;
        };
        if table.state.lock().ledger.producers.has_applied(&batch) {
            waiter.answer(Ok(WriteOutcome {
                duplicate: true,
                ..WriteOutcome::default()
            }));
        } else if last_ready.get(&batch.producer) >= Some(&batch.sequence) {
            waiters.push(waiter);
        } else {
            last_ready.insert(batch.producer, batch.sequence);
            ready.push(waiter);
        }
    }
    ready
}
