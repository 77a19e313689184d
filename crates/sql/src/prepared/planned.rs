//! One plan of a statement, made from the catalog alone.

use std::borrow::Cow;
use std::sync::Arc;

use arrow::datatypes::{DataType, SchemaRef};
use datafusion::logical_expr::LogicalPlan;
use datafusion::sql::sqlparser::ast::{Expr, Query, Value};
use grebe_base::{Error, ErrorKind, Identity, Result, Right};
use grebe_coordinator::{LockMode, TableName};
use grebe_hudi::InstantTime;

use super::Tables;
use crate::{Engine, SourceCommand};

use crate::catalog::{Listing, check_has_history, queries, workers};
use crate::plan::{Aliases, Binder, Environment, Planner, Suggestions};
use crate::results::{message_schema, write_schema};
use crate::runtime::Runtime;
use crate::syntax::{
    self, Command, CopyTo, CreateTable, CreateView, Explain, Given, Statement, Words,
};
use crate::write::{InsertPlan, ModifyPlan, WritePlan, complete_table};

pub(crate) struct Planned {
    /// Kept with `environment` and `given` to plan again if a table changes.
    pub sql: String,
    pub environment: Environment,
    pub given: Given,
    pub suggested_types: Vec<Option<DataType>>,
    pub has_constants: bool,
    right: Right,
    pub schema: SchemaRef,
    pub action: Action,
    pub tables: Tables,
}

#[expect(clippy::large_enum_variant, reason = "a statement has only one")]
pub(crate) enum Action {
    Query(LogicalPlan),
    Explain(Explain, Box<Action>),
    Show(Listing),
    ShowWorkers,
    ShowQueries,
    Write(WritePlan),
    /// The time is unknown while its parameter has no value.
    Restore(TableName, Option<InstantTime>),
    CreateTable(CreateTable, Option<LogicalPlan>),
    CreateView(CreateView),
    /// With the schema of the file.
    Copy(CopyTo, LogicalPlan, SchemaRef),
    Command(Command),
}

impl Action {
    /// What DataFusion is to run for it.
    pub fn query(&self) -> Option<&LogicalPlan> {
        match self {
            Self::Query(plan) | Self::Copy(_, plan, _) => Some(plan),
            Self::Explain(_, action) => action.query(),
            Self::Write(write) => write.query(),
            Self::CreateTable(_, plan) => plan.as_ref(),
            Self::Show(_)
            | Self::ShowWorkers
            | Self::ShowQueries
            | Self::Restore(..)
            | Self::CreateView(_)
            | Self::Command(_) => None,
        }
    }
}

impl Planned {
    pub async fn authorize(&self, engine: &Engine, who: &Identity) -> Result<()> {
        who.require(self.right)?;
        self.tables.authorize_again(engine, who).await
    }

    /// For SHOW QUERIES and the log. A source's address or options may hold a password, though
    /// that is refused.
    pub fn shown_sql(&self) -> Cow<'_, str> {
        match &self.action {
            Action::Command(Command::Source {
                name,
                command: SourceCommand::Create(_),
                ..
            }) => format!("CREATE SOURCE {name} …").into(),
            Action::Command(Command::Source {
                name,
                command: SourceCommand::Set(_),
                ..
            }) => format!("ALTER SOURCE {name} SET …").into(),
            _ => self.sql.as_str().into(),
        }
    }

    /// DDL, and whatever else goes beyond rows and the session.
    pub fn is_administrative(&self) -> bool {
        match &self.action {
            Action::CreateTable(..) | Action::Copy(..) | Action::Restore(..) => true,
            Action::CreateView(create) => !create.is_temporary,
            Action::Command(command) => !matches!(
                command,
                Command::Use(_)
                    | Command::Set { .. }
                    | Command::Needless(..)
                    | Command::Begin
                    | Command::Commit
                    | Command::Rollback
                    | Command::Lock { .. }
                    | Command::Unlock { .. }
            ),
            _ => false,
        }
    }

    pub async fn new(
        engine: &Engine,
        sql: &str,
        environment: &Environment,
        given: &Given,
    ) -> Result<Self> {
        let (statement, words) =
            syntax::parse(sql, &environment.database, environment.dialect, given)?;
        Self::of(engine, sql, environment, statement, words).await
    }

    pub(super) async fn of(
        engine: &Engine,
        sql: &str,
        environment: &Environment,
        statement: Statement,
        words: Words,
    ) -> Result<Self> {
        let binder = |words| Binder::new(words, environment.clone(), &engine.runtime);
        let given = words.parameters.given.clone();
        if let Some(planned) = Self::attempt(engine, sql, statement, binder(words)).await? {
            return Ok(planned);
        }
        // The error can then suggest any column.
        let (statement, words) =
            syntax::parse(sql, &environment.database, environment.dialect, &given)?;
        let mut binder = binder(words);
        binder.needs_all_columns = true;
        let planned = Self::attempt(engine, sql, statement, binder).await?;
        planned.ok_or_else(|| Error::internal("a table hides columns that are needed"))
    }

    /// `None` if it fails while a table hides some columns.
    async fn attempt(
        engine: &Engine,
        sql: &str,
        mut statement: Statement,
        mut binder: Binder,
    ) -> Result<Option<Self>> {
        let (right, given, environment) = (
            statement.right(),
            binder.words.parameters.given.clone(),
            binder.environment.clone(),
        );
        let suggestions = Suggestions::new(binder.words.parameters.count);
        let mut tables = Tables::default();
        bind(engine, &mut statement, &mut binder, &mut tables).await?;
        let planner = Planner::new(engine, binder, &mut tables, &suggestions).await?;
        let (schema, action) = match plan(&planner, statement, &tables) {
            Err(_) if planner.hides_columns => return Ok(None),
            outcome => outcome.map_err(|error| planner.words().with_hint(error))?,
        };
        if matches!(action, Action::Explain(..)) {
            if tables.unseen > 0 {
                return Err(environment.who.refusal(
                    "a grant of SELECT on each table under the views that are explained",
                ));
            }
            tables.only_read();
        }
        let has_constants = planner.words().parameters.has_constants();
        drop(planner);
        (action.query().into_iter()).try_for_each(|plan| suggestions.learn_from_plan(plan))?;
        Ok(Some(Self {
            sql: sql.to_owned(),
            environment,
            given,
            suggested_types: suggestions.into_types(),
            has_constants,
            right,
            schema,
            action,
            tables,
        }))
    }
}

/// Adds the table that the statement changes, and walks its queries.
async fn bind(
    engine: &Engine,
    statement: &mut Statement,
    binder: &mut Binder,
    tables: &mut Tables,
) -> Result<()> {
    for (needed, name) in
        statement.privileges(&|name| binder.environment.temporary_view(name).is_some())
    {
        tables
            .authorize(engine, &binder.environment.who, needed, name)
            .await?;
    }
    let statement = match statement {
        Statement::Explain(_, explained) => &mut **explained,
        other => other,
    };
    statement
        .table()
        .map_or(Ok(()), |it| binder.environment.check_not_hidden(it))?;
    match statement {
        Statement::Query(query) | Statement::Copy(_, query) => binder.visit(query),
        Statement::CreateView(create, query) => {
            if !create.is_temporary {
                binder.environment.temporary_views = Arc::default();
            }
            binder.visit(query)
        }
        Statement::CreateTable(create, query) => {
            if create.or_replace {
                tables.is_for_one_run = true;
                // Before its query's snapshot, which may read the table.
                match tables
                    .add(engine, &create.spec.name, Some(LockMode::Exclusive))
                    .await
                {
                    Err(error) if error.kind() != ErrorKind::NotFound => return Err(error),
                    _ => {}
                }
            }
            if let Some(model) = &create.like {
                tables.add(engine, model, None).await?;
            }
            binder.visit(query)
        }
        Statement::Insert(insert) => {
            // A blind write takes its lock when its rows are staged.
            let lock = insert.overwrite.then_some(LockMode::ExclWrite);
            tables.add(engine, &insert.table, lock).await?;
            binder.visit(&mut insert.source)
        }
        Statement::Modify(modify) => {
            tables
                .add(engine, &modify.table, Some(LockMode::ExclWrite))
                .await?;
            binder.visit_modify(modify)
        }
        Statement::Truncate(name, _) => tables
            .add(engine, name, Some(LockMode::ExclWrite))
            .await
            .map(drop),
        Statement::Restore(name, time) => {
            check_has_history(&*tables.add(engine, name, Some(LockMode::ExclWrite)).await?)?;
            binder.visit(time)?;
            let text = binder.time_text(time)?;
            *time = Expr::value(text.map_or(Value::Null, Value::SingleQuotedString));
            Ok(())
        }
        _ => Ok(()),
    }
}

/// With the schema in which a client gets its rows.
fn plan_result(planner: &Planner, query: Query) -> Result<(LogicalPlan, SchemaRef)> {
    let aliases = Aliases::of(&query, planner);
    let plan = planner.runtime().analyze(planner.result(query)?)?;
    let schema = Arc::new(aliases.result_schema(&plan));
    Ok((plan, schema))
}

fn plan(planner: &Planner, statement: Statement, tables: &Tables) -> Result<(SchemaRef, Action)> {
    let write = |plan| (write_schema(), Action::Write(plan));
    Ok(match statement {
        Statement::Query(query) => {
            let (plan, schema) = plan_result(planner, *query)?;
            (schema, Action::Query(plan))
        }
        Statement::Explain(explain, explained) => match plan(planner, *explained, tables)?.1 {
            action @ (Action::Query(_) | Action::Write(_) | Action::CreateTable(..)) => (
                Runtime::explain_schema(),
                Action::Explain(explain, action.into()),
            ),
            _ => {
                return Err(Error::invalid(
                    "EXPLAIN takes a query, a write or CREATE TABLE",
                ));
            }
        },
        Statement::Insert(insert) => {
            let (target, is_read) = tables.target(&insert.table)?;
            write(WritePlan::Insert(InsertPlan::new(
                planner, target, insert, is_read,
            )?))
        }
        Statement::Modify(modify) => {
            let (target, _) = tables.target(&modify.table)?;
            write(WritePlan::Modify(ModifyPlan::new(planner, target, modify)?))
        }
        Statement::Truncate(name, partition) => {
            let (target, _) = tables.target(&name)?;
            write(WritePlan::Insert(InsertPlan::truncate(target, &partition)?))
        }
        Statement::Restore(name, time) => {
            let text = match time {
                Expr::Value(text) => text.into_string(),
                _ => None,
            };
            let time = text
                .map(|it| InstantTime::parse_query_time(&it))
                .transpose()?;
            (write_schema(), Action::Restore(name, time))
        }
        Statement::CreateTable(mut create, query) => {
            let (plan, schema) = query
                .map(|it| plan_result(planner, *it))
                .transpose()?
                .unzip();
            complete_table(planner, &mut create, schema, tables)?;
            (message_schema(), Action::CreateTable(create, plan))
        }
        Statement::CreateView(mut create, query) => {
            if tables.reads_view(&create.view.name, create.is_temporary) {
                return Err(Error::invalid(format!(
                    "view {} cannot read itself",
                    create.view.name.table
                )));
            }
            let (plan, schema) = plan_result(planner, *query)?;
            create.name_columns(&plan, &schema)?;
            (message_schema(), Action::CreateView(create))
        }
        Statement::Copy(copy, query) => {
            let (plan, schema) = plan_result(planner, *query)?;
            (message_schema(), Action::Copy(copy, plan, schema))
        }
        Statement::Command(command) => {
            let schema = match &command {
                Command::Call(call) => call.schema(),
                Command::DropPartitions { .. } => write_schema(),
                _ => message_schema(),
            };
            (schema, Action::Command(command))
        }
        Statement::Show(listing) => (listing.schema(), Action::Show(listing)),
        Statement::ShowWorkers => (workers::schema(), Action::ShowWorkers),
        Statement::ShowQueries => (queries::schema(), Action::ShowQueries),
    })
}
