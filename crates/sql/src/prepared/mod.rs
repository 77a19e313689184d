//! A statement that is parsed and planned, and can run any number of times.
//!
//! One with parameters is planned twice: without their types, to learn what their places suggest,
//! and then with them. It is planned again for a client that sends other types.

mod arguments;
mod planned;
mod tables;

use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use grebe_base::{Error, Result};
use parking_lot::Mutex;

pub(crate) use self::arguments::Arguments;
pub(crate) use self::planned::{Action, Planned};
pub(crate) use self::tables::Tables;
use crate::Engine;
use crate::plan::Environment;
use crate::restraints::plan_apart;
use crate::scan::selects_by_key;
use crate::syntax::{self, Command, Given};

#[derive(Clone)]
pub struct Prepared {
    pub(crate) planned: Arc<Planned>,
    shared: Arc<Shared>,
}

struct Shared {
    suggested_types: Vec<Option<DataType>>,
    /// The plan that was made last, which the next run is likely to want too.
    latest: Mutex<Arc<Planned>>,
}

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
    pub(crate) async fn new(engine: &Engine, sql: &str, environment: &Environment) -> Result<Self> {
        let (statement, words) = syntax::parse(
            sql,
            &environment.database,
            environment.dialect,
            &Given::default(),
        )?;
        environment.who.require(statement.right())?;
        let count = words.parameters.count;
        let mut planned = Planned::of(engine, sql, environment, statement, words).await;
        let suggested_types = match &planned {
            Ok(untyped) => untyped.suggested_types.clone(),
            Err(_) => vec![None; count],
        };
        if count > 0 {
            let given = Given {
                types: suggested_types.iter().map(or_text).collect(),
                values: Vec::new(),
            };
            planned = (Planned::new(engine, sql, environment, &given).await).or(planned);
        }
        let planned = Arc::new(planned?);
        let shared = Arc::new(Shared {
            suggested_types,
            latest: Mutex::new(Arc::clone(&planned)),
        });
        Ok(Self { planned, shared })
    }

    /// False for a statement that changes something.
    pub fn is_query(&self) -> bool {
        matches!(
            self.planned.action,
            Action::Query(_)
                | Action::Explain(..)
                | Action::Show(_)
                | Action::ShowWorkers
                | Action::ShowQueries
        )
    }

    /// Whether a run for this many rows of parameters is sure to compute next to nothing.
    pub fn is_light(&self, parameter_rows: usize) -> bool {
        match &self.planned.action {
            Action::Query(plan) => {
                let mut tables = self.planned.tables.locked();
                let keys = tables
                    .next()
                    .map(|(table, _)| &table.info.config.key_fields);
                parameter_rows <= 1 && keys.is_some_and(|keys| selects_by_key(plan, keys))
            }
            Action::Write(write) => write.is_light(parameter_rows),
            Action::Explain(..)
            | Action::Show(_)
            | Action::CreateTable(_, Some(_))
            | Action::Restore(..)
            | Action::Copy(..) => false,
            Action::ShowWorkers
            | Action::ShowQueries
            | Action::CreateView(_)
            | Action::CreateTable(_, None)
            | Action::Command(_) => true,
        }
    }

    pub fn control(&self) -> Option<Control> {
        match self.planned.action {
            Action::Command(Command::Begin) => Some(Control::Begin),
            Action::Command(Command::Commit) => Some(Control::Commit),
            Action::Command(Command::Rollback) => Some(Control::Rollback),
            Action::Command(Command::Lock { .. }) => Some(Control::Lock),
            Action::Command(Command::Unlock { .. }) => Some(Control::Unlock),
            _ => None,
        }
    }

    pub fn schema(&self) -> SchemaRef {
        Arc::clone(&self.planned.schema)
    }

    /// A parameter whose place suggests no type is text.
    pub fn parameter_schema(&self) -> SchemaRef {
        let types = self.shared.suggested_types.iter().map(or_text).zip(1..);
        let fields = types.map(|(kind, number)| Field::new(format!("${number}"), kind, true));
        Arc::new(Schema::new(fields.collect::<Vec<_>>()))
    }

    /// The statement as planned for these values, and the values as that plan takes them.
    pub(crate) async fn with_values(
        &self,
        engine: &Engine,
        values: &[RecordBatch],
    ) -> Result<(Self, Arguments)> {
        let arguments = Arguments::new(&self.shared.suggested_types, values)?;
        let values = match self.planned.has_constants {
            false => Vec::new(),
            true if arguments.rows == 1 => arguments.row(0)?,
            true => {
                return Err(Error::invalid(format!(
                    "a statement with a parameter for a time or in PARTITION takes one row of values, not {}",
                    arguments.rows
                )));
            }
        };
        let types = arguments.types();
        let given = Given { types, values };
        let statement = match given == self.planned.given {
            true => self.clone(),
            false => self.planned_for(engine, &given).await?,
        };
        Ok((statement, arguments))
    }

    /// Planned again if it is good for only one run, or the session's temporary views have changed.
    pub(crate) async fn for_this_run(self, engine: &Engine, session: Environment) -> Result<Self> {
        let old = &self.planned;
        if !old.tables.is_for_one_run && old.environment.temporary_views == session.temporary_views
        {
            return Ok(self);
        }
        let environment = Environment {
            temporary_views: session.temporary_views,
            ..old.environment.clone()
        };
        let (engine, old) = (engine.clone(), Arc::clone(old));
        let again = async move { Planned::new(&engine, &old.sql, &environment, &old.given).await };
        Ok(Self {
            planned: Arc::new(plan_apart(&self.planned.sql, again).await?),
            ..self
        })
    }

    /// Planned again if its tables have changed, which may give its result other columns.
    pub(crate) async fn brought_up_to_date(self, engine: &Engine) -> Result<Self> {
        match self.planned.tables.are_current(engine).await {
            true => Ok(self),
            false => self.planned_for(engine, &self.planned.given).await,
        }
    }

    async fn planned_for(&self, engine: &Engine, given: &Given) -> Result<Self> {
        let mut planned = Arc::clone(&self.shared.latest.lock());
        if planned.given != *given || !planned.tables.are_current(engine).await {
            let (engine, old, given) = (engine.clone(), Arc::clone(&planned), given.clone());
            let again =
                async move { Planned::new(&engine, &old.sql, &old.environment, &given).await };
            planned = Arc::new(plan_apart(&planned.sql, again).await?);
            *self.shared.latest.lock() = Arc::clone(&planned);
        }
        let shared = Arc::clone(&self.shared);
        Ok(Self { planned, shared })
    }
}

fn or_text(suggested: &Option<DataType>) -> DataType {
    suggested.clone().unwrap_or(DataType::Utf8)
}
