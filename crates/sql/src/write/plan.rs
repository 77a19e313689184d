//! Running a write for the rows of its parameters, as one commit.
//!
//! Rows that cannot affect one another make a *run*, which reads one snapshot and is one write.
//! Several runs are a transaction, so that each sees those before it.

use std::ops::Range;
use std::sync::Arc;

use datafusion::logical_expr::LogicalPlan;
use grebe_base::{Error, Result};
use grebe_coordinator::{ClientSession, TableEntry, Write, WriteMode, WriteOutcome, WriteTarget};

use super::steps::StepKind;
use super::{InsertPlan, ModifyPlan};
use crate::Output;
use crate::plan::{Snapshots, WantedLocks};
use crate::prepared::Arguments;
use crate::session::Execution;

pub(crate) enum WritePlan {
    Insert(InsertPlan),
    Modify(ModifyPlan),
}

impl WritePlan {
    pub fn query(&self) -> Option<&LogicalPlan> {
        match self {
            Self::Insert(insert) => insert.query(),
            Self::Modify(modify) => Some(&modify.rows),
        }
    }

    /// For EXPLAIN.
    pub fn describe(&self) -> String {
        let verb = match self {
            Self::Insert(insert) if insert.overwrite.is_some() => "Overwrite",
            Self::Insert(_) => "Upsert into",
            Self::Modify(modify) if modify.is_merge => "Merge into",
            Self::Modify(modify) if modify.steps.iter().all(|it| it.kind == StepKind::Delete) => {
                "Delete from"
            }
            Self::Modify(_) => "Update",
        };
        let table = &self.table().definition;
        format!("{verb} {} ({})", table.name, table.config.table_type)
    }

    /// Whether it inserts a few values as they are given.
    pub fn is_light(&self, parameter_rows: usize) -> bool {
        matches!(self, Self::Insert(insert) if insert.is_light(parameter_rows))
    }

    fn table(&self) -> &Arc<TableEntry> {
        match self {
            Self::Insert(insert) => &insert.table,
            Self::Modify(modify) => &modify.table,
        }
    }

    fn mode(&self) -> WriteMode {
        match self {
            Self::Insert(InsertPlan {
                overwrite: Some(what),
                ..
            }) => WriteMode::Overwrite(what.clone()),
            _ => WriteMode::Merge,
        }
    }

    /// What it must lock beyond what its query reads.
    pub fn add_locks(&self, wanted: &mut WantedLocks, arguments: &Arguments, in_transaction: bool) {
        let Self::Insert(insert) = self else {
            return;
        };
        let name = &insert.table.definition.name;
        if insert.overwrite.is_some() {
            wanted.add(name, insert.folder.clone());
        } else if insert.reads_own_rows && arguments.rows > 1 && !in_transaction {
            wanted.hold_for_writing(name);
        }
    }

    fn runs(&self, arguments: &Arguments) -> Result<Vec<Range<usize>>> {
        let all = 0..arguments.rows;
        match self {
            Self::Modify(modify) => modify.runs(arguments),
            Self::Insert(insert) if insert.reads_own_rows => Ok(all.map(|it| it..it + 1).collect()),
            Self::Insert(_) => Ok(vec![all]),
        }
    }

    fn count(&self, outcome: &WriteOutcome) -> u64 {
        match self {
            Self::Insert(insert) if insert.is_truncate() => outcome.rows_replaced,
            Self::Insert(_) => outcome.rows_sent,
            Self::Modify(_) => outcome.rows_sent - outcome.rows_ignored,
        }
    }

    async fn stage(
        &self,
        execution: &Execution<'_>,
        rows: Range<usize>,
        write: &mut Write,
    ) -> Result<bool> {
        match self {
            Self::Insert(insert) => {
                (insert.stage(&execution.input, rows, write).await).map(|()| true)
            }
            Self::Modify(modify) => modify.stage(execution, rows, write).await,
        }
    }

    /// `None`, with nothing changed, if it has to start over with whole tables locked.
    pub async fn run(&self, mut execution: Execution<'_>) -> Result<Option<Output>> {
        let (context, arguments) = (execution.context, &execution.input.arguments);
        if arguments.rows == 0 {
            return Output::written(0, None).map(Some);
        }
        let runs = self.runs(arguments)?;
        if let [rows] = runs.as_slice() {
            return self.run_once(execution, rows.clone()).await;
        }
        if context.transaction.is_some() {
            let mark = context.client.mark();
            let count = self.add_runs(&mut execution, None, runs).await;
            if !matches!(count, Ok(Some(_))) {
                context.client.undo_to(mark);
            }
            return count?.map(|count| Output::written(count, None)).transpose();
        }
        let own = context.engine.coordinator.open_session(context.who);
        own.begin().await?;
        let _busy = own.enter().await?;
        let Some(count) = self.add_runs(&mut execution, Some(&own), runs).await? else {
            return Ok(None);
        };
        let instants = own
            .commit_under(execution.locks.ok_or_else(no_lock)?)
            .await?;
        Output::written(count, instants.first().map(|(_, instant)| *instant)).map(Some)
    }

    async fn run_once(
        &self,
        execution: Execution<'_>,
        rows: Range<usize>,
    ) -> Result<Option<Output>> {
        let context = execution.context;
        let mut write = context
            .begin_write(WriteTarget::Table(self.table()), self.mode())
            .await?;
        if !self.stage(&execution, rows, &mut write).await? {
            return Ok(None);
        }
        let is_blind = matches!(self, Self::Insert(insert) if insert.overwrite.is_none());
        let outcome = if is_blind || context.transaction.is_some() {
            // Asking for a lock while holding another could deadlock.
            drop(execution);
            write.commit(&context.caller).await?
        } else {
            (write.commit_under(execution.locks.ok_or_else(no_lock)?)).await?
        };
        Output::written(self.count(&outcome), outcome.instant).map(Some)
    }

    /// Adds them to the transaction of `own`, or else to that of the statement's session.
    async fn add_runs(
        &self,
        execution: &mut Execution<'_>,
        own: Option<&ClientSession>,
        runs: Vec<Range<usize>>,
    ) -> Result<Option<u64>> {
        let context = execution.context;
        let mut count = 0;
        for rows in runs {
            let snapshots = Snapshots::take(own.unwrap_or(context.client), execution.tables);
            let Some(snapshots) = snapshots.await? else {
                return Ok(None);
            };
            // The transaction's snapshot is later than the one that the locks were checked against.
            if rows.start == 0
                && !(execution.wanted).confirm(&context.engine.runtime, &snapshots)?
            {
                return Ok(None);
            }
            execution.input.snapshots = snapshots;
            let mut write = match own {
                Some(own) => {
                    own.begin_write(WriteTarget::Table(self.table()), self.mode())
                        .await?
                }
                None => {
                    context
                        .begin_write(WriteTarget::Table(self.table()), self.mode())
                        .await?
                }
            };
            if !self.stage(execution, rows, &mut write).await? {
                return Ok(None);
            }
            count += self.count(&write.commit(&context.caller).await?);
        }
        Ok(Some(count))
    }
}

fn no_lock() -> Error {
    Error::internal("a change ran without its lock")
}
