//! CREATE TABLE, with or without rows.

use std::sync::Arc;

use datafusion::logical_expr::LogicalPlan;
use grebe_base::{Error, ErrorKind, Result};
use grebe_coordinator::{Caller, TableEntry, TableFormat, TableSpec, WriteMode};
use grebe_hudi::PROPERTIES_PATH;

use super::InsertPlan;
use crate::session::Execution;
use crate::syntax::CreateTable;
use crate::{Engine, Output};

pub(crate) async fn create_table(
    execution: Execution<'_>,
    create: &CreateTable,
    query: Option<&LogicalPlan>,
) -> Result<Output> {
    let (context, mut spec) = (execution.context, create.spec.clone());
    let (engine, name) = (context.engine, &create.spec.name);
    let created = async {
        // What the files say is beside the point if the name is taken.
        if spec.location.is_some() && engine.coordinator.table(name).await.is_ok() {
            return Err(Error::already_exists(format!(
                "table {name} already exists"
            )));
        }
        if spec.format == TableFormat::HiveAcid {
            crate::hive::describe(engine, &mut spec).await?;
        } else if query.is_some() {
            check_holds_no_table(engine, &spec).await?;
        }
        engine.coordinator.create_table(&spec).await
    };
    let (entry, notes) = match created.await {
        Err(error) if create.if_not_exists && error.kind() == ErrorKind::AlreadyExists => {
            return Output::message(0, error.to_string());
        }
        created => created?,
    };
    let mut count = 0;
    if let Some(query) = query {
        let table = NewTable::new(engine, context.caller, entry);
        let insert = InsertPlan::for_new_table(Arc::clone(&table.entry), query.clone());
        let written = async {
            let mut write = context.begin_write(&table.entry, WriteMode::Merge).await?;
            insert.stage(&execution.input, 0..1, &mut write).await?;
            drop(execution);
            write.commit(&context.caller).await
        };
        let written = written.await;
        count = table.settle(written).await?.rows_sent;
    }
    Output::noted(
        count,
        format!("created table {name}"),
        [&create.notes, &notes],
    )
}

/// The table there would be attached, and get the query's rows.
async fn check_holds_no_table(engine: &Engine, spec: &TableSpec) -> Result<()> {
    let Some(location) = &spec.location else {
        return Ok(());
    };
    let store = engine.coordinator.open_location(location).await?;
    match store.size(PROPERTIES_PATH).await? {
        None => Ok(()),
        Some(_) => Err(Error::invalid(format!(
            "table {}: {location} holds a Hudi table, and CREATE TABLE AS needs an empty folder",
            spec.name
        ))),
    }
}

/// A table that was created for a write, and goes again if that fails or is abandoned. It has been
/// visible meanwhile, so it stays if another client has begun to use it.
pub(super) struct NewTable {
    pub entry: Arc<TableEntry>,
    undo: Option<(Engine, Caller)>,
}

impl NewTable {
    pub fn new(engine: &Engine, caller: Caller, entry: Arc<TableEntry>) -> Self {
        let undo = Some((engine.clone(), caller));
        Self { entry, undo }
    }

    pub async fn settle<T>(mut self, written: Result<T>) -> Result<T> {
        let (Some((engine, caller)), Err(error)) = (self.undo.take(), &written) else {
            return written;
        };
        let removal = engine.env.spawn(drop_if_unused(
            engine.clone(),
            caller,
            Arc::clone(&self.entry),
        ));
        match removal.await {
            Ok(()) => written,
            Err(cause) => Err(Error::new(
                error.kind(),
                format!("{error}; the new table remains: {cause}"),
            )),
        }
    }
}

impl Drop for NewTable {
    fn drop(&mut self) {
        if let Some((engine, caller)) = self.undo.take() {
            let env = engine.env.clone();
            drop(env.spawn(drop_if_unused(engine, caller, Arc::clone(&self.entry))));
        }
    }
}

async fn drop_if_unused(engine: Engine, caller: Caller, table: Arc<TableEntry>) -> Result<()> {
    engine.coordinator.drop_if_unused(&caller, table).await
}
