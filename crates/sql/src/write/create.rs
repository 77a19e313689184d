//! CREATE TABLE, with or without rows.

use std::sync::Arc;

use datafusion::logical_expr::LogicalPlan;
use grebe_base::{ErrorKind, Result};
use grebe_coordinator::{TableFormat, TableSpec, WriteMode, WriteTarget};

use super::InsertPlan;
use crate::session::Execution;
use crate::syntax::CreateTable;
use crate::{Engine, Output};

pub(crate) async fn create_table(
    execution: Execution<'_>,
    create: &CreateTable,
    query: Option<&LogicalPlan>,
) -> Result<Output> {
    let (engine, spec) = (execution.context.engine, &create.spec);
    let created = match query {
        Some(query) => create_with_rows(execution, spec, query).await,
        None => create_or_attach(engine, spec.clone())
            .await
            .map(|notes| (0, notes)),
    };
    match created {
        Ok((count, notes)) => Output::noted(
            count,
            format!("created table {}", spec.name),
            [&create.notes, &notes],
        ),
        Err(error) if create.if_not_exists && error.kind() == ErrorKind::AlreadyExists => {
            Output::message(0, error.to_string())
        }
        Err(error) => Err(error),
    }
}

/// Gives notes for the user.
async fn create_or_attach(engine: &Engine, mut spec: TableSpec) -> Result<Vec<String>> {
    // What the files say is beside the point if the name is taken.
    if spec.format == TableFormat::HiveAcid && engine.coordinator.table(&spec.name).await.is_err() {
        crate::hive::describe(engine, &mut spec).await?;
    }
    Ok(engine.coordinator.create_table(&spec).await?.1)
}

async fn create_with_rows(
    execution: Execution<'_>,
    spec: &TableSpec,
    query: &LogicalPlan,
) -> Result<(u64, Vec<String>)> {
    let context = execution.context;
    let mut write = (context.begin_write(WriteTarget::New(spec), WriteMode::Merge)).await?;
    let insert = InsertPlan::for_new_table(Arc::clone(write.table()), query.clone());
    insert.stage(&execution.input, 0..1, &mut write).await?;
    drop(execution);
    let notes = write.notes();
    Ok((write.commit(&context.caller).await?.rows_sent, notes))
}
