//! Running a table's queue: starting instants as their turns come, and answering their writers.
//!
//! A turn ends when its instant is decided, so the next is placed while that one is published.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use grebe_base::{Error, ErrorKind, Result};
use tokio::sync::oneshot;
use tokio::time::Instant;

use super::instant::{Attempts, Failure, TableWrites};
use super::queue::{Scope, Sharing};
use super::staged::Staged;
use super::{WriteMode, WriteOutcome, Writes};
use crate::commits::Publication;
use crate::locks::Locks;
use crate::table::Table;
use crate::term::Term;

const LONGEST_SLOWDOWN: Duration = Duration::from_secs(2);

/// A decided write, which may be acknowledged once it is published.
pub(crate) type Answer = (WriteOutcome, Publication);

pub(super) enum Job {
    Write(Box<Waiter>),
    /// Somebody who needs a moment with no write under way.
    Alone(oneshot::Sender<Turn>),
}

pub(super) struct Waiter {
    staged: Staged,
    locks: Locks,
    reply: oneshot::Sender<Result<Answer>>,
}

impl Waiter {
    fn answer(self, answer: Result<Answer>) {
        drop((self.staged, self.locks));
        // The client may have gone; the write stands all the same.
        let _ = self.reply.send(answer);
    }
}

/// Dropping it lets the next jobs start.
pub(crate) struct Turn {
    writes: Arc<Writes>,
    table: Arc<Table>,
    number: u64,
}

impl Drop for Turn {
    fn drop(&mut self) {
        if let Some(queue) = self.writes.queues.lock().get_mut(&self.table.id()) {
            queue.finish(self.number);
        }
        self.writes.start_turns(&self.table);
    }
}

impl Writes {
    pub async fn submit(self: &Arc<Self>, staged: Staged, locks: Locks) -> Result<Answer> {
        let (table, (reply, answer)) = (Arc::clone(&staged.table), oneshot::channel());
        let shares = staged.mode == WriteMode::Merge && staged.redefinition.is_none();
        let sharing = shares.then(|| Sharing {
            left_out: staged.left_out.clone(),
            bytes: staged.bytes(),
            is_small: staged.bytes() <= self.inline_limit(&table),
        });
        let mut scope = staged.scope();
        // A producer's batches keep their order, whatever their partitions, as if it were one of
        // them. No partition's path starts with a slash.
        if let Some(partitions) = &mut scope {
            partitions.extend(
                staged
                    .sequenced
                    .iter()
                    .map(|it| format!("/{}", it.producer)),
            );
        }
        let waiter = Box::new(Waiter {
            staged,
            locks,
            reply,
        });
        self.enqueue(&table, scope, sharing, Job::Write(waiter));
        let lost = |_| Error::unknown("the write's task failed, and it may have committed");
        answer.await.map_err(lost)?
    }

    pub async fn turn_alone(self: &Arc<Self>, table: &Arc<Table>) -> Result<Turn> {
        self.turn_in(table, None).await
    }

    /// A time in which no write to these partitions is under way.
    pub async fn turn_in(self: &Arc<Self>, table: &Arc<Table>, scope: Scope) -> Result<Turn> {
        let (grant, turn) = oneshot::channel();
        self.enqueue(table, scope, None, Job::Alone(grant));
        turn.await.map_err(|_| Term::ended())
    }

    fn enqueue(
        self: &Arc<Self>,
        table: &Arc<Table>,
        scope: Scope,
        sharing: Option<Sharing>,
        job: Job,
    ) {
        (self.queues.lock().entry(table.id()).or_default()).push(scope, sharing, job);
        self.start_turns(table);
    }

    fn next_turn(&self, table: &Table) -> Option<(u64, Vec<Job>)> {
        let mut queues = self.queues.lock();
        let queue = queues.get_mut(&table.id())?;
        let next = queue.start_next();
        if queue.is_idle() {
            queues.remove(&table.id());
        }
        next
    }

    fn start_turns(self: &Arc<Self>, table: &Arc<Table>) {
        while let Some((number, jobs)) = self.next_turn(table) {
            let (writes, table) = (Arc::clone(self), Arc::clone(table));
            let (mut turn, mut waiters) = (
                Some(Turn {
                    writes,
                    table,
                    number,
                }),
                Vec::new(),
            );
            for job in jobs {
                match job {
                    Job::Write(waiter) => waiters.push(*waiter),
                    Job::Alone(grant) => drop(turn.take().map(|turn| grant.send(turn))),
                }
            }
            if let Some(turn) = turn {
                self.term.run_always(async move {
                    turn.writes.use_turn(&turn.table, waiters).await;
                    Ok(())
                });
            }
        }
    }

    async fn use_turn(&self, table: &Arc<Table>, mut waiters: Vec<Waiter>) {
        let started = Instant::now();
        while !waiters.is_empty() {
            let ready = self.take_unapplied(table, &mut waiters);
            self.write_together(table, ready).await;
        }
        let slowdown = self.slowdowns.lock().get(&table.id()).copied();
        if let Some(factor) = slowdown {
            let pause = started.elapsed().mul_f64(factor);
            self.term.pause(pause.min(LONGEST_SLOWDOWN)).await;
        }
    }

    async fn write_together(&self, table: &Arc<Table>, mut waiters: Vec<Waiter>) {
        if waiters.is_empty() {
            return;
        }
        let answer = self.write_with_retries(table, &mut waiters).await;
        let may_be_one_writes_fault = (answer.as_ref())
            .is_err_and(|it| !matches!(it.kind(), ErrorKind::Unavailable | ErrorKind::Unknown));
        if may_be_one_writes_fault && waiters.len() > 1 {
            for mut waiter in waiters {
                let alone = std::slice::from_mut(&mut waiter);
                let answer = self.write_with_retries(table, alone).await;
                waiter.answer(answer);
            }
        } else {
            waiters.into_iter().for_each(|it| it.answer(answer.clone()));
        }
    }

    async fn write_with_retries(
        &self,
        table: &Arc<Table>,
        waiters: &mut [Waiter],
    ) -> Result<Answer> {
        let mut attempts = Attempts::default();
        loop {
            attempts.begin(&self.term)?;
            match self.write_once(table, waiters).await {
                Ok(answer) => return Ok(answer),
                Err(failure) => attempts.fail(failure)?,
            }
        }
    }

    async fn write_once(
        &self,
        table: &Arc<Table>,
        waiters: &mut [Waiter],
    ) -> Result<Answer, Failure> {
        for waiter in &mut *waiters {
            waiter.staged.replace_lost_holders().await?;
        }
        let mut writes: Vec<_> = waiters.iter().map(|waiter| &waiter.staged).collect();
        let completed;
        if let [first, later @ ..] = &writes[..]
            && first.left_out.is_some()
        {
            writes.iter().try_for_each(|it| it.check_columns())?;
            let version = table.version();
            let info = Arc::clone(&first.entry).with_unstored(version.entry.info.unstored.clone());
            completed = first.completed(later, &info.info, &version.view).await?;
            writes = vec![&completed];
        }
        let parts = [TableWrites::new(table, writes)];
        let (mut outcomes, publication) = self.write_instants(&parts, None).await?;
        Ok((outcomes.pop().unwrap_or_default(), publication))
    }

    /// Answers the batches that are committed already, and takes those that can share an instant.
    /// One that repeats another of them is left, until it is known whether that one commits.
    fn take_unapplied(&self, table: &Arc<Table>, waiters: &mut Vec<Waiter>) -> Vec<Waiter> {
        let (mut ready, mut last_ready) = (Vec::new(), BTreeMap::new());
        for waiter in std::mem::take(waiters) {
            let Some(batches) = waiter.staged.sequenced.first().cloned() else {
                ready.push(waiter);
                continue;
            };
            let has_reached = |it| {
                table
                    .state
                    .lock()
                    .ledger
                    .producers
                    .has_reached(&batches.producer, it)
            };
            if has_reached(batches.last) {
                let outcome = WriteOutcome {
                    duplicate: true,
                    ..WriteOutcome::default()
                };
                waiter.answer(Ok((outcome, self.commits.publication(table))));
            } else if has_reached(batches.first) {
                waiter.answer(Err(Error::aborted(
                    "another call has committed some of these batches; nothing was written",
                )));
            } else if last_ready.get(&batches.producer) >= Some(&batches.first) {
                waiters.push(waiter);
            } else {
                last_ready.insert(batches.producer, batches.last);
                ready.push(waiter);
            }
        }
        ready
    }
}
