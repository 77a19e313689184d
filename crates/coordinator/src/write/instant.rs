//! One instant in each of some tables, for one or more staged writes.

use std::sync::Arc;

use grebe_base::{Error, ErrorKind, Result};
use grebe_hudi::{Instant, State};

use super::attempt::Attempt;
use super::staged::{Redefinition, Staged};
use super::{WriteOutcome, Writes};
use crate::commits::{Definition, PositionChange, Proposal, Publication};
use crate::table::Table;
use crate::term::Term;

/// A write that storage or a worker failed is tried under this many instants.
pub(super) const ATTEMPTS: usize = 3;

/// The writes that share one table's instant. The queue keeps others off their partitions.
pub(crate) struct TableWrites<'a> {
    pub table: &'a Arc<Table>,
    pub writes: Vec<&'a Staged>,
    /// Set if they create the table.
    pub first_commit: Option<Instant>,
}

impl<'a> TableWrites<'a> {
    pub fn new(table: &'a Arc<Table>, writes: Vec<&'a Staged>) -> Self {
        let first_commit = None;
        Self {
            table,
            writes,
            first_commit,
        }
    }

    /// The write that gives the table another definition. A transaction keeps none from before it.
    pub fn redefining(&self) -> Option<&Staged> {
        let first = self.writes.first().copied();
        first.filter(|it| it.redefinition.is_some())
    }
}

/// An instant that is rolled back unless it commits.
pub(super) struct Begun<'a> {
    pub table: &'a Arc<Table>,
    pub instant: Instant,
    /// The data files that it may have stored. `None` if it has left storage alone.
    pub files: Option<Vec<String>>,
}

pub(crate) struct Failure {
    pub cause: Error,
    pub may_retry: bool,
}

impl From<Error> for Failure {
    /// For what fails before an instant has begun.
    fn from(cause: Error) -> Self {
        Self {
            may_retry: cause.kind() == ErrorKind::Unavailable,
            cause,
        }
    }
}

/// A write's attempts. Each has new instants, since a reader that lists storage would find a failed
/// task's files if its instant ever completed.
#[derive(Default)]
pub(crate) struct Attempts(Vec<Error>);

impl Attempts {
    pub fn begin(&mut self, term: &Term) -> Result<()> {
        match term.leads() {
            true => Ok(()),
            false => Err(self.0.pop().unwrap_or_else(Term::ended)),
        }
    }

    /// Gives the failure back, unless another attempt is to follow.
    pub fn fail(&mut self, Failure { cause, may_retry }: Failure) -> Result<()> {
        if !may_retry || self.0.len() + 1 == ATTEMPTS {
            return Err(cause);
        }
        self.0.push(cause);
        Ok(())
    }
}

impl Writes {
    /// An instant in each table, in the order of their ids, which are all decided together.
    pub async fn write_instants(
        &self,
        parts: &[TableWrites<'_>],
        position: Option<PositionChange>,
    ) -> Result<(Vec<WriteOutcome>, Publication), Failure> {
        let mut kept_open = Vec::new();
        for part in parts {
            kept_open.push(part.table.keep_open().await?);
            (part.writes.iter()).try_for_each(|write| write.check_columns())?;
            self.commits.retry_failed_commits(part.table).await?;
        }
        let mut begun = Vec::new();
        let decided = async {
            let (mut proposals, mut outcomes) = (Vec::new(), Vec::new());
            for part in parts {
                let (proposal, outcome) = self.propose(part, &mut begun).await?;
                proposals.push(proposal);
                outcomes.push(outcome);
            }
            let decided = self.commits.decide(proposals, position).await?;
            for (outcome, time) in outcomes.iter_mut().zip(decided.times) {
                (outcome.instant.iter_mut()).for_each(|it| it.state = State::Completed(time));
            }
            Ok((outcomes, decided.publication))
        };
        let cause: Error = match decided.await {
            Ok(decided) => return Ok(decided),
            Err(cause) => cause,
        };
        // If even a rollback fails, another attempt would only leave one more instant pending.
        let mut may_retry = cause.kind() == ErrorKind::Unavailable;
        if cause.kind() != ErrorKind::Unknown {
            let is_new = parts.iter().any(|it| it.first_commit.is_some());
            for begun in begun {
                may_retry &= self.take_back(begun, is_new).await;
            }
        }
        Err(Failure { cause, may_retry })
    }

    async fn propose<'a>(
        &self,
        part: &TableWrites<'a>,
        begun: &mut Vec<Begun<'a>>,
    ) -> Result<(Proposal, WriteOutcome)> {
        let (commit, outcome) = match part.redefining() {
            Some(it) if matches!(it.redefinition, Some(Redefinition::Replace { .. })) => {
                Box::pin(self.write_replacement(part, it, begun)).await?
            }
            _ => Attempt::run(self, part, begun).await?,
        };
        let definition = match (part.first_commit, part.redefining()) {
            (Some(first_commit), _) => Definition::New { first_commit },
            (None, Some(write)) => Definition::Changed(Arc::clone(&write.entry)),
            (None, None) => Definition::Same,
        };
        Ok((
            Proposal {
                definition,
                ..commit.propose(part.table)
            },
            outcome,
        ))
    }

    /// Says whether that is done.
    async fn take_back(
        &self,
        Begun {
            table,
            instant,
            files,
        }: Begun<'_>,
        is_new: bool,
    ) -> bool {
        match files {
            None => {
                table.state.lock().pending.remove(&instant.requested);
                true
            }
            // It stays pending, as no rollback can be decided before the table exists.
            Some(files) if is_new => table.store.delete(&files).await.is_ok(),
            files => {
                self.commits
                    .roll_back_eventually(table, instant, files)
                    .await
            }
        }
    }
}
