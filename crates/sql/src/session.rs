//! A connection's settings, and the running of its statements.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use datafusion::logical_expr::LogicalPlan;
use futures::stream::BoxStream;
use grebe_base::{Error, ErrorKind, Identity, Result, Right};
use grebe_coordinator::{Caller, DEFAULT_DATABASE, Locks, TableName};
use parking_lot::Mutex;

use crate::catalog::workers;
use crate::error::unsupported;
use crate::plan::Snapshots;
use crate::prepared::{Action, Planned};
use crate::runtime::Batches;
use crate::syntax::{Command, quote_name, quote_text};
use crate::write::{self, IngestTarget};
use crate::{DirectRead, Engine, Output, Prepared};

/// Several statements may run in one session at once.
pub struct Session {
    engine: Engine,
    who: Identity,
    database: Mutex<String>,
    caller: Mutex<Caller>,
    worker_endpoints: AtomicBool,
}

/// One run of a statement: its locks, and the snapshots that were taken under them.
pub(crate) struct Execution<'a> {
    pub engine: &'a Engine,
    pub caller: Caller,
    pub locks: Option<Locks>,
    pub snapshots: Snapshots,
}

impl Session {
    pub(crate) fn new(engine: Engine, id: u64, who: Identity) -> Self {
        let database = Mutex::new(DEFAULT_DATABASE.to_owned());
        Self {
            engine,
            who,
            database,
            caller: Mutex::new(Caller::new(id)),
            worker_endpoints: AtomicBool::new(false),
        }
    }

    pub fn database(&self) -> String {
        self.database.lock().clone()
    }

    fn caller(&self) -> Caller {
        *self.caller.lock()
    }

    /// Plans one statement. Executes nothing, and keeps no lock and no snapshot.
    pub async fn prepare(&self, sql: &str) -> Result<Prepared> {
        Ok(Prepared(Arc::new(
            Planned::new(&self.engine, sql, &self.database()).await?,
        )))
    }

    pub async fn begin(&self) -> Result<u64> {
        Err(unsupported("BEGIN"))
    }

    pub async fn commit(&self) -> Result<()> {
        Err(unsupported("COMMIT"))
    }

    pub fn rollback(&self) -> bool {
        false
    }

    pub fn transaction(&self) -> Option<u64> {
        None
    }

    pub fn holds_locks(&self) -> bool {
        false
    }

    pub fn close(&self) {}

    /// As SET, or as USE for `schema`.
    pub async fn set_option(&self, name: &str, value: &str) -> Result<()> {
        let sql = match name {
            "schema" => format!("USE {}", quote_name(value)),
            _ => format!("SET {} = {}", quote_text(name), quote_text(value)),
        };
        self.execute(&self.prepare(&sql).await?).await.map(drop)
    }

    pub fn options(&self) -> Vec<(String, String)> {
        vec![("schema".to_owned(), self.database())]
    }

    /// The statement as it will run with these values.
    pub async fn bind(&self, statement: &Prepared, parameters: &[RecordBatch]) -> Result<Prepared> {
        match parameters.iter().all(|batch| batch.num_columns() == 0) {
            true => Ok(statement.clone()),
            false => Err(Error::invalid("the statement has no parameters")),
        }
    }

    pub async fn execute_with(
        &self,
        statement: &Prepared,
        parameters: &[RecordBatch],
    ) -> Result<Output> {
        self.execute(&self.bind(statement, parameters).await?).await
    }

    /// Runs a statement on the data as it is now.
    pub async fn execute(&self, statement: &Prepared) -> Result<Output> {
        let planned = &statement.0;
        if let Some(execution) = self.start(planned).await? {
            return self.run(planned, execution).await;
        }
        let again = Planned::new(&self.engine, &planned.sql, &planned.database).await?;
        match self.start(&again).await? {
            Some(execution) if again.schema == planned.schema => self.run(&again, execution).await,
            _ => Err(Error::aborted(
                "a table was replaced since the statement was prepared",
            )),
        }
    }

    /// Takes a query's locks and snapshot, and has the workers hold its rows for the client.
    /// `None` if the session has not asked for that or the query does not allow it.
    pub async fn offer(&self, statement: &Prepared) -> Result<Option<DirectRead>> {
        let (engine, planned) = (&self.engine, &statement.0);
        let wanted = (engine.dispatcher.as_ref()).filter(|_| self.worker_endpoints.load(Relaxed));
        let (Some(dispatcher), Action::Query(plan)) = (wanted, &planned.action) else {
            return Ok(None);
        };
        let Some(execution) = self.start(planned).await? else {
            return Ok(None);
        };
        let plan = execution.snapshots.fill(engine, plan)?;
        dispatcher
            .offer(plan, &planned.schema, execution.locks)
            .await
    }

    /// Writes a stream of rows as one commit, if it ends without an error. Returns the rows sent.
    pub async fn ingest(
        &self,
        target: IngestTarget,
        schema: SchemaRef,
        batches: BoxStream<'static, Result<RecordBatch>>,
    ) -> Result<u64> {
        self.who.require(Right::Write)?;
        let name = TableName::new(
            target.database.clone().unwrap_or_else(|| self.database()),
            &target.table,
        );
        write::ingest(&self.engine, self.caller(), name, target, schema, batches).await
    }

    /// `None` if a table is no longer the one that the plan was made for.
    async fn start(&self, planned: &Planned) -> Result<Option<Execution<'_>>> {
        let (engine, caller) = (&self.engine, self.caller());
        let requests = planned.tables.lock_requests();
        let locks = if requests.is_empty() {
            None
        } else {
            Some(engine.coordinator.lock(&caller, requests).await?)
        };
        let snapshots = Snapshots::take(engine, &planned.tables).await?;
        Ok(snapshots.map(|snapshots| Execution {
            engine,
            caller,
            locks,
            snapshots,
        }))
    }

    async fn run(&self, planned: &Planned, execution: Execution<'_>) -> Result<Output> {
        let engine = &self.engine;
        match &planned.action {
            Action::Query(plan) => {
                let batches = execution.rows(plan).await?;
                Ok(Output::rows(
                    Arc::clone(&planned.schema),
                    batches,
                    execution.locks,
                ))
            }
            Action::Explain(explain, plan) => {
                let plan = execution.snapshots.fill(engine, plan)?;
                Ok(Output::batch(match engine.dispatcher_for(&plan) {
                    Some(dispatcher) => dispatcher.explain(plan, *explain).await?,
                    None => engine.runtime.explain(plan, *explain).await?,
                }))
            }
            Action::Show(listing) => Ok(Output::batch(listing.rows(&engine.coordinator).await?)),
            Action::ShowWorkers => Ok(Output::batch(workers::list(engine).await?)),
            Action::Insert(insert) => insert.run(execution).await,
            Action::Modify(modify) => modify.run(execution).await,
            Action::CreateTable(create, query) => {
                write::create_table(execution, create, query.as_ref()).await
            }
            Action::Command(command) => self.command(command).await,
        }
    }

    async fn command(&self, command: &Command) -> Result<Output> {
        let (coordinator, caller) = (&self.engine.coordinator, self.caller());
        match command {
            Command::CreateDatabase {
                name,
                if_not_exists,
            } => {
                let created = coordinator.create_database(name).await;
                let excused = if_not_exists.then_some(ErrorKind::AlreadyExists);
                report(created, excused, format!("created database {name}"))
            }
            Command::DropDatabase {
                name,
                if_exists,
                cascade,
            } => {
                let dropped = coordinator.drop_database(&caller, name, *cascade).await;
                let excused = if_exists.then_some(ErrorKind::NotFound);
                report(dropped, excused, format!("dropped database {name}"))
            }
            Command::DropTable { name, if_exists } => {
                let dropped = coordinator.drop_table(&caller, name).await;
                let excused = if_exists.then_some(ErrorKind::NotFound);
                report(dropped, excused, format!("dropped table {name}"))
            }
            Command::Truncate { name, partition } => {
                write::truncate(&self.engine, caller, name, partition).await
            }
            Command::Compact {
                name,
                partition,
                kind,
                wait,
            } => {
                let table = coordinator.table(name).await?;
                let partition = write::partition_filter(&table, partition)?;
                let groups = coordinator.compact(name, *kind, &partition, *wait).await?;
                let verb = if *wait { "compacted" } else { "compacting" };
                Output::message(
                    groups as u64,
                    format!("{verb} {groups} file groups of {name}"),
                )
            }
            Command::DropPartitions {
                name,
                partitions,
                if_exists,
            } => {
                let table = coordinator.table(name).await?;
                let filters = partitions
                    .iter()
                    .map(|clause| write::partition_filter(&table, clause));
                let filters = filters.collect::<Result<Vec<_>>>()?;
                let outcome = coordinator
                    .drop_partitions(&caller, name, &filters, *if_exists)
                    .await?;
                Output::written(outcome.rows_replaced, &outcome)
            }
            Command::Call(call) => call.run(coordinator, &caller).await,
            Command::Use(name) => {
                let mut databases = coordinator.databases().await?.into_iter();
                let found = databases.find(|database| database.eq_ignore_ascii_case(name));
                let found = found
                    .ok_or_else(|| Error::not_found(format!("database {name} does not exist")))?;
                *self.database.lock() = found.clone();
                Output::message(0, format!("using database {found}"))
            }
            Command::SetWorkerEndpoints(wanted) => {
                self.worker_endpoints.store(*wanted, Relaxed);
                Output::message(0, format!("worker_endpoints is {wanted}"))
            }
            Command::SetLockTimeout(timeout) => {
                self.caller.lock().lock_timeout = *timeout;
                Output::message(0, format!("lock_timeout is {timeout:?}"))
            }
        }
    }
}

impl Execution<'_> {
    /// Starts a query on this execution's snapshots.
    pub async fn rows(&self, plan: &LogicalPlan) -> Result<Batches> {
        let plan = self.snapshots.fill(self.engine, plan)?;
        Ok(self.snapshots.pinned_by(self.engine.run(plan).await?))
    }
}

/// `excused` is the kind of error that IF EXISTS or IF NOT EXISTS turns into a message.
fn report(outcome: Result<()>, excused: Option<ErrorKind>, success: String) -> Result<Output> {
    match outcome {
        Ok(()) => Output::message(0, success),
        Err(error) if Some(error.kind()) == excused => Output::message(0, error.to_string()),
        Err(error) => Err(error),
    }
}
