//! CREATE TABLE, with or without rows.

use std::sync::Arc;

use datafusion::logical_expr::LogicalPlan;
use grebe_base::{Error, ErrorKind, Result};
use grebe_coordinator::{Caller, QueryKind, TableEntry, TableName};

use super::InsertPlan;
use crate::session::Execution;
use crate::syntax::CreateTable;
use crate::{Engine, Output};

pub(crate) async fn create_table(
    execution: Execution<'_>,
    create: &CreateTable,
    query: Option<&LogicalPlan>,
) -> Result<Output> {
    let (engine, name) = (execution.engine, &create.spec.name);
    let notes = match engine.coordinator.create_table(&create.spec).await {
        Err(error) if create.if_not_exists && error.kind() == ErrorKind::AlreadyExists => {
            return Output::message(0, error.to_string());
        }
        created => created?,
    };
    let mut count = 0;
    if let Some(query) = query {
        let table = NewTable::new(engine, execution.caller, name).await?;
        let insert = InsertPlan::for_new_table(Arc::clone(&table.entry), query.clone());
        count = table.settle(insert.write(execution).await).await?.rows_sent;
    }
    let remarks = create
        .notes
        .iter()
        .chain(&notes)
        .map(|note| format!("; {note}"));
    Output::message(
        count,
        format!("created table {name}{}", remarks.collect::<String>()),
    )
}

/// A table that was created for a write, and goes again if that fails or is abandoned.
pub(super) struct NewTable {
    pub entry: Arc<TableEntry>,
    undo: Option<(Engine, Caller)>,
}

impl NewTable {
    pub async fn new(engine: &Engine, caller: Caller, name: &TableName) -> Result<Self> {
        let entry = engine.coordinator.table(name).await?;
        Ok(Self {
            entry,
            undo: Some((engine.clone(), caller)),
        })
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
                format!("{error}; the new, empty table remains: {cause}"),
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

/// The table has been visible, so another client may have written to it.
async fn drop_if_unused(engine: Engine, caller: Caller, table: Arc<TableEntry>) -> Result<()> {
    let name = &table.definition.name;
    let snapshot = match engine.coordinator.snapshot(name).await {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(()),
        snapshot => snapshot?,
    };
    let unused = snapshot.read(&QueryKind::Snapshot)?.partitions().is_empty();
    if unused && snapshot.table().info.id == table.info.id {
        engine.coordinator.drop_table(&caller, name).await?;
    }
    Ok(())
}
