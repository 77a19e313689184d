//! CREATE TABLE: with or without rows, like another, or in the place of one.

use std::sync::Arc;

use arrow::datatypes::SchemaRef;
use datafusion::logical_expr::LogicalPlan;
use grebe_base::{Error, ErrorKind, Result};
use grebe_coordinator::{
    Overwrite, TableDefinition, TableEntry, TableFormat, TableSpec, WriteMode, WriteTarget,
};

use super::{InsertPlan, check_default, invalid};
use crate::catalog::declared_properties;
use crate::plan::Planner;
use crate::prepared::Tables;
use crate::session::Execution;
use crate::syntax::CreateTable;
use crate::{Engine, Output};

/// Fills in what the table takes from the `result` of its query, or from the table that it is like.
pub(crate) fn complete_table(
    planner: &Planner,
    create: &mut CreateTable,
    result: Option<SchemaRef>,
    tables: &Tables,
) -> Result<()> {
    let spec = &mut create.spec;
    if let Some(result) = result {
        spec.columns = Arc::unwrap_or_clone(result);
    }
    if let Some(model) = &create.like {
        let (model, _) = tables.target(model)?;
        let mut definition = model.definition.clone();
        definition.properties = if definition.format == TableFormat::Hudi {
            declared_properties(&model)
        } else {
            Vec::new()
        };
        (definition.name, definition.comment) = (
            spec.name.clone(),
            spec.comment.clone().or(definition.comment),
        );
        spec.columns = definition.schema.declared_columns();
        *spec = definition.inherited_by(spec)?;
    }
    for (name, default) in &spec.defaults {
        check_default(
            planner.runtime(),
            spec.columns
                .field_with_name(name)
                .map_err(Error::internal)?,
            default,
        )?;
    }
    Ok(())
}

pub(crate) async fn create_table(
    execution: Execution<'_>,
    create: &CreateTable,
    query: Option<&LogicalPlan>,
) -> Result<Output> {
    let (engine, spec) = (execution.context.engine, &create.spec);
    let old = execution
        .tables
        .target(&spec.name)
        .ok()
        .filter(|_| create.or_replace);
    let verb = if old.is_some() { "replaced" } else { "created" };
    let created = match (old, query) {
        (Some((old, _)), _) => replace(execution, &old, spec, query).await,
        (None, Some(query)) => create_with_rows(execution, spec, query).await,
        (None, None) => create_or_attach(engine, spec.clone())
            .await
            .map(|notes| (0, notes)),
    };
    match created {
        Ok((count, notes)) => Output::noted(
            count,
            format!("{verb} table {}", spec.name),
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
    if spec.format != TableFormat::Hudi && engine.coordinator.table(&spec.name).await.is_err() {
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
    let mut write = context
        .begin_write(WriteTarget::New(spec), WriteMode::Merge)
        .await?;
    let insert = InsertPlan::for_new_table(Arc::clone(write.table()), query.clone());
    insert.stage(&execution.input, 0..1, &mut write).await?;
    drop(execution);
    let notes = write.notes();
    Ok((write.commit(&context.caller).await?.rows_sent, notes))
}

/// One commit gives the table its new definition and rows. It keeps its folder.
async fn replace(
    execution: Execution<'_>,
    old: &TableEntry,
    spec: &TableSpec,
    query: Option<&LogicalPlan>,
) -> Result<(u64, Vec<String>)> {
    let context = execution.context;
    if old.is_attached() || old.definition.format != TableFormat::Hudi {
        return Err(invalid(
            old,
            "its files are not Grebe's to replace: DROP it first, which leaves them",
        ));
    }
    let moves = match &spec.location {
        Some(location) => {
            *context
                .engine
                .coordinator
                .open_location(location)
                .await?
                .location()
                != old.info.location
        }
        None => false,
    };
    if moves || spec.format != TableFormat::Hudi || spec.columns.fields().is_empty() {
        return Err(invalid(
            old,
            "a table that is replaced stays a Hudi table in its folder: for another LOCATION, DROP it first",
        ));
    }
    let (new, notes) = TableDefinition::from_spec(&TableSpec {
        name: old.definition.name.clone(),
        ..spec.clone()
    })?;
    // With the same definition, it keeps its history.
    let is_same = new.is_equivalent(&old.definition)
        && TableDefinition {
            schema: old.definition.schema.clone(),
            ..new.clone()
        } == old.definition;
    let mode = WriteMode::Overwrite(if is_same {
        Overwrite::Table
    } else {
        Overwrite::Definition(Arc::new(new))
    });
    let mut write = context.begin_write(WriteTarget::Table(old), mode).await?;
    if let Some(query) = query {
        InsertPlan::for_new_table(Arc::clone(write.table()), query.clone())
            .stage(&execution.input, 0..1, &mut write)
            .await?;
    }
    let outcome = match execution.locks.filter(|_| context.transaction.is_none()) {
        Some(locks) => write.commit_under(locks).await?,
        None => write.commit(&context.caller).await?,
    };
    Ok((outcome.rows_sent, notes))
}
