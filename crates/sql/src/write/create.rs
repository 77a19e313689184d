//! CREATE TABLE, with or without rows.

use std::sync::Arc;

use datafusion::logical_expr::LogicalPlan;
use grebe_base::{Error, ErrorKind, Result};
use grebe_coordinator::{TableFormat, TableSpec, WriteMode};
use grebe_hudi::PROPERTIES_PATH;

use super::InsertPlan;
use super::new_table::NewTable;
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
        let table = NewTable::expect(engine, context.caller, name);
        table.created(&entry);
        let insert = InsertPlan::for_new_table(Arc::clone(&entry), query.clone());
        let written = async {
            let mut write = context.begin_write(&entry, WriteMode::Merge).await?;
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
