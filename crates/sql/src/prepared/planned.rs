//! One plan of a statement, made from the catalog alone.

use std::sync::Arc;

use arrow::datatypes::{DataType, SchemaRef};
use datafusion::logical_expr::LogicalPlan;
use grebe_base::{Error, Result, Right};
use grebe_coordinator::LockMode;

use super::Tables;
use crate::Engine;
use crate::catalog::{Listing, workers};
use crate::plan::{Aliases, Binder, Planner, Suggestions};
use crate::results::{message_schema, write_schema};
use crate::runtime::Runtime;
use crate::syntax::{self, Command, CreateTable, Explain, Given, Statement, Words};
use crate::write::{InsertPlan, ModifyPlan, WritePlan};

pub(crate) struct Planned {
    /// Kept with `database` and `given` to plan again if a table changes.
    pub sql: String,
    pub database: String,
    pub given: Given,
    pub suggested_types: Vec<Option<DataType>>,
    pub has_constants: bool,
    pub right: Right,
    pub schema: SchemaRef,
    pub action: Action,
    pub tables: Tables,
}

pub(crate) enum Action {
    Query(LogicalPlan),
    Explain(Explain, LogicalPlan),
    Show(Listing),
    ShowWorkers,
    Write(WritePlan),
    CreateTable(CreateTable, Option<LogicalPlan>),
    Command(Command),
}

impl Action {
    /// What DataFusion is to run for it.
    pub fn query(&self) -> Option<&LogicalPlan> {
        match self {
            Self::Query(plan) | Self::Explain(_, plan) => Some(plan),
            Self::Write(write) => write.query(),
            Self::CreateTable(_, plan) => plan.as_ref(),
            Self::Show(_) | Self::ShowWorkers | Self::Command(_) => None,
        }
    }
}

impl Planned {
    pub async fn new(engine: &Engine, sql: &str, database: &str, given: &Given) -> Result<Self> {
        let (statement, words) = syntax::parse(sql, database, given)?;
        Self::of(engine, sql, database, statement, words).await
    }

    pub(super) async fn of(
        engine: &Engine,
        sql: &str,
        database: &str,
        statement: Statement,
        words: Words,
    ) -> Result<Self> {
        let (given, binder) = (words.parameters.given.clone(), Binder::new(words, database));
        if let Some(planned) = Self::attempt(engine, sql, database, statement, binder).await? {
            return Ok(planned);
        }
        // The error can then suggest any column.
        let (statement, words) = syntax::parse(sql, database, &given)?;
        let mut binder = Binder::new(words, database);
        binder.needs_all_columns = true;
        let planned = Self::attempt(engine, sql, database, statement, binder).await?;
        planned.ok_or_else(|| Error::internal("a table hides columns that are needed"))
    }

    /// `None` if it fails while a table hides some columns.
    async fn attempt(
        engine: &Engine,
        sql: &str,
        database: &str,
        mut statement: Statement,
        mut binder: Binder,
    ) -> Result<Option<Self>> {
        let (right, given) = (statement.right(), binder.words.parameters.given.clone());
        let suggestions = Suggestions::new(binder.words.parameters.count);
        let mut tables = Tables::default();
        match &mut statement {
            Statement::Query(query)
            | Statement::Explain(_, query)
            | Statement::CreateTable(_, Some(query)) => binder.visit(query)?,
            Statement::Insert(insert) => {
                // A blind write takes its lock when its rows are staged.
                let lock = insert.overwrite.then_some(LockMode::ExclWrite);
                tables.add(engine, &insert.table, lock).await?;
                binder.visit(&mut insert.source)?;
            }
            Statement::Modify(modify) => {
                (tables.add(engine, &modify.table, Some(LockMode::ExclWrite))).await?;
                binder.visit_modify(modify)?;
            }
            Statement::Truncate(name, _) => {
                tables.add(engine, name, Some(LockMode::ExclWrite)).await?;
            }
            _ => {}
        }
        let planner = Planner::new(engine, binder, &mut tables, &suggestions).await?;
        let (schema, action) = match plan(&planner, statement, &tables) {
            Err(_) if planner.hides_columns => return Ok(None),
            outcome => outcome?,
        };
        let has_constants = planner.words().parameters.has_constants();
        drop(planner);
        (action.query().into_iter()).try_for_each(|plan| suggestions.learn_from_plan(plan))?;
        Ok(Some(Self {
            sql: sql.to_owned(),
            database: database.to_owned(),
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

fn plan(planner: &Planner, statement: Statement, tables: &Tables) -> Result<(SchemaRef, Action)> {
    let runtime = planner.runtime();
    let write = |plan| (write_schema(), Action::Write(plan));
    Ok(match statement {
        Statement::Query(query) => {
            let aliases = Aliases::of(&query, planner.words());
            let plan = runtime.analyze(planner.result(*query)?)?;
            (Arc::new(aliases.result_schema(&plan)), Action::Query(plan))
        }
        Statement::Explain(explain, query) => {
            let plan = runtime.analyze(planner.result(*query)?)?;
            (Runtime::explain_schema(), Action::Explain(explain, plan))
        }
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
        Statement::CreateTable(mut create, Some(query)) => {
            let aliases = Aliases::of(&query, planner.words());
            let plan = runtime.analyze(planner.query(*query)?)?;
            create.spec.columns = aliases.result_schema(&plan);
            (message_schema(), Action::CreateTable(create, Some(plan)))
        }
        Statement::CreateTable(create, None) => {
            (message_schema(), Action::CreateTable(create, None))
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
    })
}
