//! One run of a planned statement: its locks first, then its snapshot, then its work.

use std::sync::Arc;

use async_stream::try_stream;
use datafusion::logical_expr::LogicalPlan;
use futures::{StreamExt, TryStreamExt};
use grebe_base::{Error, Result};
use grebe_coordinator::Locks;

use super::Context;
use crate::catalog::{queries, workers};
use crate::plan::{Snapshots, WantedLocks, with_values};
use crate::prepared::{Action, Arguments, Planned, Tables};
use crate::runtime::Batches;
use crate::{Engine, Output, write};

/// How often a statement locks partitions and then finds a new one, before it locks whole tables.
const TRIES_WITH_PARTITIONS: usize = 3;
/// Each row of a batch has its own partitions, and finding them costs about as much as running it.
const MAX_ROWS_WITH_PARTITIONS: usize = 256;

pub(crate) struct Execution<'a> {
    pub context: &'a Context<'a>,
    pub tables: &'a Tables,
    pub wanted: WantedLocks,
    pub locks: Option<Locks>,
    pub input: Input,
}

/// A statement's query, with all that it needs to run.
pub(crate) struct Input {
    pub engine: Engine,
    query: Option<LogicalPlan>,
    pub arguments: Arguments,
    pub snapshots: Snapshots,
}

/// `None` if a table is no longer the one that the plan was made for.
pub(super) async fn run(
    context: &Context<'_>,
    planned: &Planned,
    arguments: &Arguments,
) -> Result<Option<Output>> {
    let engine = context.engine;
    let Some(execution) = Execution::start(context, planned, arguments, false).await? else {
        return Ok(None);
    };
    let once = |statement: &str| match arguments.rows {
        1 => Ok(()),
        rows => Err(Error::invalid(format!(
            "{statement} takes one row of parameters, not {rows}"
        ))),
    };
    Ok(Some(match &planned.action {
        Action::Query(_) => {
            let held = (execution.locks, Arc::clone(&context.activity));
            let batches = execution.input.all_rows().await?;
            Output::rows(Arc::clone(&planned.schema), batches, held)
        }
        Action::Explain(explain, action) => {
            once("EXPLAIN")?;
            Output::batch(super::explain::explain(&execution.input, action, *explain).await?)
        }
        Action::Copy(copy, _, schema) => {
            once("COPY")?;
            copy.run(&execution.input, schema).await?
        }
        Action::Show(listing) => Output::batch(listing.rows(engine, &planned.environment).await?),
        Action::ShowWorkers => Output::batch(workers::list(engine, context.who).await?),
        Action::ShowQueries => Output::batch(queries::list(engine, context.who).await?),
        Action::Write(write) => match write.run(execution).await? {
            Some(output) => output,
            None => match Execution::start(context, planned, arguments, true).await? {
                Some(execution) => return write.run(execution).await,
                None => return Ok(None),
            },
        },
        Action::Restore(name, time) => write::restore(execution, name, *time).await?,
        Action::CreateTable(create, query) => {
            once("CREATE TABLE")?;
            write::create_table(execution, create, query.as_ref()).await?
        }
        Action::Command(_) | Action::CreateView(_) => {
            return Err(Error::internal("a command has no plan to run"));
        }
    }))
}

impl<'a> Execution<'a> {
    /// `None` if a table is no longer the one that the plan was made for.
    pub(super) async fn start(
        context: &'a Context<'a>,
        planned: &'a Planned,
        arguments: &Arguments,
        whole_tables: bool,
    ) -> Result<Option<Self>> {
        let (engine, tables) = (context.engine, &planned.tables);
        let runtime = &engine.runtime;
        let mut wanted = WantedLocks::new(tables, context.transaction.is_some());
        if whole_tables {
            wanted.widen_all();
        }
        if let Action::Write(write) = &planned.action {
            write.add_locks(&mut wanted, arguments, context.transaction.is_some());
        }
        match &planned.action {
            Action::CreateTable(create, _) => wanted.add(&create.spec.name, None),
            Action::Restore(name, _) => wanted.add(name, None),
            _ => {}
        }
        let mut query = planned.action.query().cloned();
        if let Some(plan) = query.take_if(|_| wanted.has_partitions()) {
            let plan = query.insert(runtime.stop_the_clock(plan)?);
            if arguments.rows > MAX_ROWS_WITH_PARTITIONS {
                wanted.widen_all();
            }
            for row in 0..arguments.rows {
                if wanted.has_partitions() {
                    wanted.add_scans(runtime, with_values(plan, &arguments.row(row)?)?)?;
                }
            }
            wanted.add_present(engine).await?;
        }
        for attempt in 1.. {
            if attempt > TRIES_WITH_PARTITIONS {
                wanted.widen_all();
            }
            let locks = match wanted.requests() {
                requests if requests.is_empty() => None,
                requests => Some(engine.coordinator.lock(&context.caller, requests).await?),
            };
            let Some(snapshots) = Snapshots::take(context.client, tables).await? else {
                break;
            };
            if !tables.views_are_current(engine).await {
                break;
            }
            if wanted.confirm(runtime, &snapshots)? {
                let input = Input {
                    engine: engine.clone(),
                    query,
                    arguments: arguments.clone(),
                    snapshots,
                };
                return Ok(Some(Self {
                    context,
                    tables,
                    wanted,
                    locks,
                    input,
                }));
            }
        }
        Ok(None)
    }
}

impl Input {
    /// The query for one row of the arguments, reading the snapshots.
    pub fn plan(&self, row: usize) -> Result<LogicalPlan> {
        let query = self.query.as_ref();
        let query = query.ok_or_else(|| Error::internal("the statement has no query"))?;
        let plan = with_values(query, &self.arguments.row(row)?)?;
        self.snapshots.fill(&self.engine, plan)
    }

    pub async fn rows(&self, row: usize) -> Result<Batches> {
        let batches = self.engine.run(self.plan(row)?).await?;
        Ok(self.snapshots.pinned_by(batches))
    }

    async fn all_rows(self) -> Result<Batches> {
        if self.arguments.rows == 1 {
            return self.rows(0).await;
        }
        let batches = try_stream! {
            for row in 0..self.arguments.rows {
                let mut batches = self.rows(row).await?;
                while let Some(batch) = batches.try_next().await? {
                    yield batch;
                }
                // A query that finds its rows in memory never waits, so nothing could stop this.
                tokio::task::yield_now().await;
            }
        };
        Ok(batches.boxed())
    }
}
