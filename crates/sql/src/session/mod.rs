//! A connection: who it is, its settings, its locks and transaction, and the way in for statements.

mod alter;
mod commands;
mod context;
mod copy;
mod execution;
mod explain;
mod procedures;
mod settings;
mod views;

use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use futures::stream::BoxStream;
use grebe_base::{Error, Identity, Result, TaskGroup};
use grebe_coordinator::{Caller, ClientSession, Privilege, TableName};
use parking_lot::Mutex;

pub(crate) use self::context::Context;
pub(crate) use self::execution::{Execution, Input};
use self::settings::Settings;
use crate::plan::Environment;
use crate::prepared::{Action, Planned};
use crate::queries::Tracker;
use crate::restraints::plan_apart;
use crate::write::{self, IfExists, IngestTarget};
use crate::{DirectRead, Engine, Output, Prepared};

/// Several statements may run in one session at once, except in a transaction.
pub struct Session {
    engine: Engine,
    who: Identity,
    client: ClientSession,
    settings: Mutex<Settings>,
    /// Held by the statement that a transaction is running.
    turn: tokio::sync::Mutex<()>,
}

impl Session {
    pub(crate) fn new(engine: Engine, who: Identity) -> Self {
        let client = engine.coordinator.open_session(&who);
        Self {
            settings: Mutex::new(Settings::new(
                Caller::new(client.id()),
                Environment::new(who.clone(), engine.dialect),
            )),
            turn: tokio::sync::Mutex::default(),
            engine,
            who,
            client,
        }
    }

    /// For writes that share the session's transaction, but are no statements.
    pub fn client(&self) -> &ClientSession {
        &self.client
    }

    pub fn database(&self) -> String {
        self.settings.lock().environment.database.clone()
    }

    fn environment(&self) -> Environment {
        self.settings.lock().environment.clone()
    }

    pub fn caller(&self) -> Caller {
        self.settings.lock().caller
    }

    /// As SET, or as USE for `schema`.
    pub async fn set_option(&self, name: &str, value: &str) -> Result<()> {
        match name {
            "schema" => self.use_database(value).await.map(drop),
            _ => self.settings.lock().set(name, value).map(drop),
        }
    }

    pub fn options(&self) -> Vec<(String, String)> {
        self.settings.lock().list()
    }

    pub fn has_temporary_views(&self) -> bool {
        !self.settings.lock().environment.temporary_views.is_empty()
    }

    /// Gives the transaction's id. Its snapshot is taken by its first statement.
    pub async fn begin(&self) -> Result<u64> {
        self.client.begin().await
    }

    /// Ends the transaction, whatever the outcome.
    pub async fn commit(&self) -> Result<()> {
        let _turn = self.turn.lock().await;
        self.client.commit(&self.caller()).await
    }

    /// Says whether there was a transaction.
    pub fn rollback(&self) -> bool {
        self.client.rollback()
    }

    /// Also of one that is lost, until COMMIT or ROLLBACK.
    pub fn transaction(&self) -> Option<u64> {
        self.client.transaction()
    }

    /// Also true of locks that are lost, until the client has been told.
    pub fn holds_locks(&self) -> bool {
        self.client.holds_locks()
    }

    /// For a client that is gone: frees its locks, rolls back, and fails the statements that wait.
    pub fn close(&self) {
        self.client.close();
    }

    /// Plans one statement. Executes nothing, and keeps no lock and no snapshot.
    pub async fn prepare(&self, sql: &str) -> Result<Prepared> {
        let (engine, environment) = (self.engine.clone(), self.environment());
        let text = sql.to_owned();
        let planning = async move { Prepared::new(&engine, &text, &environment).await };
        plan_apart(sql, planning).await
    }

    /// The statement as it would run now with these values. Its result may have other types than
    /// at first, and other columns if a table has changed.
    pub async fn bind(&self, statement: &Prepared, parameters: &[RecordBatch]) -> Result<Prepared> {
        statement.planned.authorize(&self.engine, &self.who).await?;
        let (statement, _) = statement.with_values(&self.engine, parameters).await?;
        statement
            .for_this_run(&self.engine, self.environment())
            .await?
            .brought_up_to_date(&self.engine)
            .await
    }

    /// Runs a statement that has no parameters.
    pub async fn execute(&self, statement: &Prepared) -> Result<Output> {
        self.execute_with(statement, &[]).await
    }

    /// Runs a statement for each row of `parameters`. A query gives the results one after another,
    /// and a write makes one commit.
    pub async fn execute_with(
        &self,
        statement: &Prepared,
        parameters: &[RecordBatch],
    ) -> Result<Output> {
        let tracker = self.track(
            &statement.planned.shown_sql(),
            statement.planned.is_administrative(),
        );
        tracker.follow(self.run(statement, parameters).await)
    }

    fn track(&self, sql: &str, is_audited: bool) -> Tracker {
        Tracker::start(&self.engine, &self.who, self.client.id(), sql, is_audited)
    }

    async fn run(&self, statement: &Prepared, parameters: &[RecordBatch]) -> Result<Output> {
        statement.planned.authorize(&self.engine, &self.who).await?;
        let (statement, arguments) = statement.with_values(&self.engine, parameters).await?;
        match &statement.planned.action {
            Action::Command(command) => return self.command(command).await,
            Action::CreateView(create) => return self.create_view(create).await,
            _ => {}
        }
        let promised = statement.schema();
        let planned = &statement
            .for_this_run(&self.engine, self.environment())
            .await?
            .planned;
        let context = self.enter().await?;
        if planned.schema == promised
            && let Some(output) = execution::run(&context, planned, &arguments).await?
        {
            return Ok(output);
        }
        let again = Planned::new(
            &self.engine,
            &planned.sql,
            &planned.environment,
            &planned.given,
        )
        .await?;
        let output = match again.schema == promised {
            true => execution::run(&context, &again, &arguments).await?,
            false => None,
        };
        output.ok_or_else(|| {
            Error::aborted(
                "a table or view was replaced or altered since the statement was prepared",
            )
        })
    }

    /// Takes a query's locks and snapshot, and has the workers hold its rows for the client.
    /// `None` if the session has not asked for that, or the query or the session does not allow it.
    pub async fn offer(&self, statement: &Prepared) -> Result<Option<DirectRead>> {
        // What a session holds would lapse while its client is busy with the workers.
        let is_asked = self.settings.lock().worker_endpoints;
        let wanted = is_asked
            && self.transaction().is_none()
            && !self.holds_locks()
            && statement.planned.suggested_types.is_empty()
            && !statement.planned.tables.is_for_one_run
            && statement.planned.environment.temporary_views == self.environment().temporary_views;
        let dispatcher = self.engine.dispatcher.as_ref().filter(|_| wanted);
        let (Some(dispatcher), Action::Query(_)) = (dispatcher, &statement.planned.action) else {
            return Ok(None);
        };
        statement.planned.authorize(&self.engine, &self.who).await?;
        let (statement, arguments) = statement.with_values(&self.engine, &[]).await?;
        let (context, planned) = (self.enter().await?, &statement.planned);
        let Some(execution) = Execution::start(&context, planned, &arguments, false).await? else {
            return Ok(None);
        };
        let (plan, locks) = (execution.input.plan(0)?, execution.locks);
        let (dispatcher, schema) = (Arc::clone(dispatcher), Arc::clone(&planned.schema));
        let offer = async move { dispatcher.offer(plan, &schema, locks).await };
        let read = TaskGroup::default().run(offer).await?;
        Ok(read.map(|it| it.tracked_by(self.track(&planned.sql, false))))
    }

    /// Writes a stream of rows as one commit, if it ends without an error. Returns the rows sent.
    pub async fn ingest(
        &self,
        target: IngestTarget,
        schema: SchemaRef,
        batches: BoxStream<'static, Result<RecordBatch>>,
    ) -> Result<u64> {
        let database = target.database.clone().unwrap_or_else(|| self.database());
        let name = TableName::new(database, &target.table);
        self.engine
            .coordinator
            .authorize(&self.who, Privilege::Write, &name)
            .await?;
        if target.database.is_none() {
            self.environment().check_not_hidden(&name)?;
        }
        let defaults = self.settings.lock().ingest;
        let tracker = self.track(
            &format!("an ingest into {name}"),
            target.if_exists == IfExists::Replace,
        );
        let batches = tracker.watch_upload(batches);
        tracker.end(
            async {
                write::ingest(
                    &self.enter().await?,
                    name,
                    target,
                    defaults,
                    schema,
                    batches,
                )
                .await
            }
            .await,
        )
    }
}
