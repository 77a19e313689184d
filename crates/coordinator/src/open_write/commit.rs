//! The end of an open write: its locks, its decision, and its acknowledgement.

use std::sync::Arc;

use grebe_base::{Env, ErrorKind, Result};
use tokio::time::Instant;

use super::{PlannedCreation, Write};
use crate::commits::Publication;
use crate::ddl::{Alteration, Creation, name_is_taken};
use crate::leader::Leader;
use crate::locks::{Caller, Held, LockMode, LockRequest, Locks};
use crate::write::{Answer, Redefinition, Staged, WriteMode, WriteOutcome};

/// A write that is final. Later ones can follow it, but other engines may not see it yet.
#[must_use]
pub struct DecidedWrite {
    outcome: WriteOutcome,
    publication: Option<Publication>,
    env: Env,
    started: Instant,
}

impl DecidedWrite {
    pub fn is_duplicate(&self) -> bool {
        self.outcome.duplicate
    }

    /// Returns once it may be acknowledged. Its only error is `Unknown`.
    pub async fn published(self) -> Result<WriteOutcome> {
        let Some(publication) = self.publication else {
            return Ok(self.outcome);
        };
        publication.await?;
        if self.outcome.instant.is_some() {
            (self.env.metrics()).count_commit(self.outcome.rows_sent, self.started.elapsed());
        }
        Ok(self.outcome)
    }
}

impl Write {
    /// Takes the write's own locks, so the caller must hold none on the table.
    pub async fn commit(self, caller: &Caller) -> Result<WriteOutcome> {
        self.decide(caller).await?.published().await
    }

    /// For a caller that took EXCL_WRITE before its snapshot. Once polled, the commit goes on to
    /// its end even if this future is dropped. In a transaction, it only adds the write to that.
    pub async fn commit_under(self, locks: Locks) -> Result<WriteOutcome> {
        self.failure.clone().map_or(Ok(()), Err)?;
        self.decide_under(locks).await?.published().await
    }

    /// The first half of [`Self::commit`].
    pub async fn decide(mut self, caller: &Caller) -> Result<DecidedWrite> {
        self.failure.clone().map_or(Ok(()), Err)?;
        if let Some(creation) = self.creation.take() {
            let (term, started) = (Arc::clone(&self.leader.term), Instant::now());
            let answer;
            (self, answer) = term.run(self.create(creation)).await?;
            if let Some((outcome, publication)) = answer {
                return Ok(self.ending(started)(outcome, Some(publication)));
            }
        }
        // A transaction's DDL takes effect at once, and without rows there is only DDL.
        if self.transaction.is_some() || self.staged.rows == 0 {
            Box::pin(self.alter_first(caller)).await?;
        }
        let requests = match self.transaction {
            Some(_) => Vec::new(),
            None => self.staged.lock_requests(),
        };
        let locks = (self.locks.acquire(caller, requests, Held::ByStatement)).await?;
        self.decide_under(locks).await
    }

    fn ending(
        &self,
        started: Instant,
    ) -> impl FnOnce(WriteOutcome, Option<Publication>) -> DecidedWrite + use<> {
        let (env, rows_sent) = (self.leader.term.env.clone(), self.staged.rows);
        move |outcome, publication| DecidedWrite {
            outcome: WriteOutcome {
                rows_sent,
                ..outcome
            },
            publication,
            env,
            started,
        }
    }

    async fn decide_under(self, locks: Locks) -> Result<DecidedWrite> {
        let end = self.ending(Instant::now());
        let Self {
            leader,
            staged,
            transaction,
            ..
        } = self;
        staged.table.check_writable()?;
        staged.check_not_renamed()?;
        leader.term.check_locks(&locks)?;
        leader.term.env.fault_point("commit.staged");
        if staged.rows == 0 && staged.mode == WriteMode::Merge {
            return Ok(end(WriteOutcome::default(), None));
        }
        staged.add_folders()?;
        let (outcome, publication) = match transaction {
            Some(transaction) => return Ok(end(transaction.add(staged).await?, None)),
            None if staged.redefinition.is_some() => {
                (Arc::clone(&leader.term).run(redefine(leader, staged, locks))).await?
            }
            None => leader.writes.submit(staged, locks).await?,
        };
        Ok(end(outcome, Some(publication)))
    }

    /// Without an answer, the table exists now, and the rows are still to be written to it.
    async fn create(mut self, creation: PlannedCreation) -> Result<(Self, Option<Answer>)> {
        let (leader, table) = (Arc::clone(&self.leader), Arc::clone(&self.staged.table));
        let name = table.entry().definition.name.clone();
        self.staged.add_folders()?;
        let has_rows = self.transaction.is_none() && self.staged.rows > 0;
        loop {
            let rows = has_rows.then_some(&mut self.staged);
            match leader.ddl.create(&table, rows).await? {
                Creation::Decided(answer) if has_rows => return Ok((self, Some(answer))),
                Creation::Decided((_, publication)) => {
                    return publication.await.map(|()| (self, None));
                }
                Creation::NameIsTaken => {}
            }
            let mode = creation
                .otherwise
                .clone()
                .ok_or_else(|| name_is_taken(&name))?;
            let other = match leader.directory.open_to_write(&name).await {
                // It has been dropped again.
                Err(cause)
                    if cause.kind() == ErrorKind::NotFound
                        && leader.tables.get(&name).is_none() =>
                {
                    continue;
                }
                other => other?,
            };
            self.staged.fit_to(&leader.times, other).await?;
            self.staged.mode = mode;
            return Ok((self, None));
        }
    }

    /// Adds the write's new columns to its table now, unless another client has.
    async fn alter_first(&mut self, caller: &Caller) -> Result<()> {
        if !self.staged.adds_columns() {
            return Ok(());
        }
        let (table, leader) = (Arc::clone(&self.staged.table), &self.leader);
        let name = table.entry().definition.name.clone();
        let request = LockRequest::table(name.clone(), LockMode::Exclusive);
        let locks = self
            .locks
            .acquire(caller, vec![request], Held::ByStatement)
            .await?;
        table.check_writable()?;
        self.staged
            .fit_to(&leader.times, Arc::clone(&table))
            .await?;
        if let Some(Redefinition::AddColumns { changes, .. }) = self.staged.redefinition.take() {
            let alteration = Alteration::Columns {
                changes,
                comments: Vec::new(),
            };
            (leader
                .term
                .run(Arc::clone(&leader.ddl).alter(name, alteration, locks)))
            .await?;
            self.staged.fit_to(&leader.times, table).await?;
        }
        Ok(())
    }
}

/// Commits a write that gives its table another definition, and has locked it exclusively.
async fn redefine(leader: Arc<Leader>, mut staged: Staged, locks: Locks) -> Result<Answer> {
    let table = Arc::clone(&staged.table);
    let _services = leader.services.finish_and_stop(&table).await?;
    if staged.adds_columns() {
        staged.fit_to(&leader.times, table).await?;
    }
    let answer = leader.writes.submit(staged, locks).await?;
    // No service may see the new definition before other engines do.
    answer.1.clone().await.map(|()| answer)
}
