//! A statement that is parsed and planned, and can run any number of times.

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::datatypes::SchemaRef;
use datafusion::logical_expr::LogicalPlan;
use grebe_base::Result;
use grebe_coordinator::{LockMode, LockRequest, TableEntry, TableName};

use crate::Engine;
use crate::catalog::{Listing, workers};
use crate::plan::{Aliases, Binder, Planner};
use crate::results::{message_schema, write_schema};
use crate::runtime::Runtime;
use crate::syntax::{self, Command, CreateTable, Explain, Statement};
use crate::write::{InsertPlan, ModifyPlan};

#[derive(Clone)]
pub struct Prepared(pub(crate) Arc<Planned>);

/// A statement that begins or ends what a session holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Control {
    Begin,
    Commit,
    Rollback,
    Lock,
    Unlock,
}

impl Prepared {
    /// False for a statement that changes something.
    pub fn is_query(&self) -> bool {
        matches!(
            self.0.action,
            Action::Query(_) | Action::Explain(..) | Action::Show(_) | Action::ShowWorkers
        )
    }

    pub fn parameter_schema(&self) -> SchemaRef {
        Arc::new(arrow::datatypes::Schema::empty())
    }

    pub fn control(&self) -> Option<Control> {
        None
    }

    pub fn schema(&self) -> SchemaRef {
        Arc::clone(&self.0.schema)
    }
}

pub(crate) struct Planned {
    /// Kept with `database` to plan again if a table is replaced.
    pub sql: String,
    pub database: String,
    pub schema: SchemaRef,
    pub action: Action,
    pub tables: Tables,
}

pub(crate) enum Action {
    Query(LogicalPlan),
    Explain(Explain, LogicalPlan),
    Show(Listing),
    ShowWorkers,
    Insert(InsertPlan),
    Modify(ModifyPlan),
    CreateTable(CreateTable, Option<LogicalPlan>),
    Command(Command),
}

/// The tables that a plan was made for, and the lock that each needs while it runs.
#[derive(Default)]
pub(crate) struct Tables(BTreeMap<TableName, (Arc<TableEntry>, Option<LockMode>)>);

impl Tables {
    /// Looks a table up, once for the whole statement. A write adds its target first.
    pub async fn add(
        &mut self,
        engine: &Engine,
        name: &TableName,
        lock: Option<LockMode>,
    ) -> Result<Arc<TableEntry>> {
        if let Some((entry, held)) = self.0.get_mut(name) {
            *held = held.or(lock);
            return Ok(Arc::clone(entry));
        }
        let entry = engine.coordinator.table(name).await?;
        self.0.insert(name.clone(), (Arc::clone(&entry), lock));
        Ok(entry)
    }

    pub fn entries(&self) -> impl Iterator<Item = &Arc<TableEntry>> {
        self.0.values().map(|(entry, _)| entry)
    }

    pub fn lock_requests(&self) -> Vec<LockRequest> {
        let locked = self
            .0
            .values()
            .filter_map(|(entry, lock)| Some((entry, (*lock)?)));
        locked
            .map(|(entry, mode)| LockRequest::table(entry.definition.name.clone(), mode))
            .collect()
    }
}

impl Planned {
    pub async fn new(engine: &Engine, sql: &str, database: &str) -> Result<Self> {
        let (statement, words) = syntax::parse(sql, database)?;
        let mut binder = Binder::new(words, database);
        let mut tables = Tables::default();
        let runtime = &engine.runtime;
        let (schema, action) = match statement {
            Statement::Query(mut query) => {
                binder.visit(&mut query)?;
                let planner = Planner::new(engine, binder, &mut tables).await?;
                let aliases = Aliases::of(&query, planner.words());
                let plan = runtime.analyze(planner.query(*query)?)?;
                (Arc::new(aliases.result_schema(&plan)), Action::Query(plan))
            }
            Statement::Explain(explain, mut query) => {
                binder.visit(&mut query)?;
                let planner = Planner::new(engine, binder, &mut tables).await?;
                let plan = runtime.analyze(planner.query(*query)?)?;
                (Runtime::explain_schema(), Action::Explain(explain, plan))
            }
            Statement::Insert(mut insert) => {
                // A blind write takes its lock when its rows are staged.
                let lock = insert.overwrite.then_some(LockMode::ExclWrite);
                let target = tables.add(engine, &insert.table, lock).await?;
                binder.visit(&mut insert.source)?;
                let planner = Planner::new(engine, binder, &mut tables).await?;
                (
                    write_schema(),
                    Action::Insert(InsertPlan::new(&planner, target, insert)?),
                )
            }
            Statement::Modify(mut modify) => {
                let target = tables
                    .add(engine, &modify.table, Some(LockMode::ExclWrite))
                    .await?;
                binder.visit_modify(&mut modify)?;
                let planner = Planner::new(engine, binder, &mut tables).await?;
                (
                    write_schema(),
                    Action::Modify(ModifyPlan::new(&planner, target, modify)?),
                )
            }
            Statement::CreateTable(mut create, Some(mut query)) => {
                binder.visit(&mut query)?;
                let planner = Planner::new(engine, binder, &mut tables).await?;
                let aliases = Aliases::of(&query, planner.words());
                let plan = runtime.analyze_for_write(planner.query(*query)?)?;
                create.spec.columns = aliases.result_schema(&plan);
                (message_schema(), Action::CreateTable(create, Some(plan)))
            }
            Statement::CreateTable(create, None) => {
                (message_schema(), Action::CreateTable(create, None))
            }
            Statement::Command(Command::Call(call)) => {
                (call.schema(), Action::Command(Command::Call(call)))
            }
            Statement::Command(
                command @ (Command::Truncate { .. } | Command::DropPartitions { .. }),
            ) => (write_schema(), Action::Command(command)),
            Statement::Command(command) => (message_schema(), Action::Command(command)),
            Statement::Show(listing) => (listing.schema(), Action::Show(listing)),
            Statement::ShowWorkers => (workers::schema(), Action::ShowWorkers),
        };
        Ok(Self {
            sql: sql.to_owned(),
            database: database.to_owned(),
            schema,
            action,
            tables,
        })
    }
}
