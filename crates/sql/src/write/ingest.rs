//! Bulk ingest: a client's stream of Arrow batches as one write.

use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::{Schema, SchemaRef};
use futures::TryStreamExt;
use grebe_base::{Error, ErrorKind, Result};
use grebe_coordinator::{
    Caller, Change, LockMode, LockRequest, Overwrite, TableDefinition, TableEntry, TableName,
    TableSpec, WriteMode,
};
use grebe_hudi::IS_DELETED;

use super::create::NewTable;
use super::{invalid, replacement};
use crate::Engine;
use crate::runtime::Batches;

const OPERATION: &str = "grebe.operation";
const PARTITIONED_BY: &str = "grebe.partitioned_by";

pub struct IngestTarget {
    /// The session's, if none.
    pub database: Option<String>,
    pub table: String,
    pub if_missing: IfMissing,
    pub if_exists: IfExists,
    /// `grebe.operation` is `upsert` or `overwrite`. The others describe the table if it is
    /// created: `grebe.partitioned_by` lists columns, and the rest are table properties. If it
    /// exists and is appended to, they must be true of it.
    pub options: Vec<(String, String)>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum IfMissing {
    Fail,
    Create,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum IfExists {
    Fail,
    Append,
    /// Drops the table and creates another, once all the rows have arrived and are valid.
    Replace,
}

pub(crate) async fn ingest(
    engine: &Engine,
    caller: Caller,
    name: TableName,
    target: IngestTarget,
    schema: SchemaRef,
    mut batches: Batches,
) -> Result<u64> {
    let coordinator = &engine.coordinator;
    let (spec, overwrite) = read_options(name, &target, &schema)?;
    let name = &spec.name;
    match (coordinator.table(name).await, target.if_exists) {
        (Ok(table), IfExists::Append) => {
            check_agrees(&table, &spec)?;
            return load(engine, caller, &table, overwrite, schema, batches).await;
        }
        (Ok(_), IfExists::Fail) => {
            return Err(Error::already_exists(format!(
                "table {name} already exists"
            )));
        }
        (Ok(_), IfExists::Replace) => {
            let (definition, _) = TableDefinition::from_spec(&spec)?;
            batches = replacement::receive(engine, &definition, &schema, batches).await?;
            coordinator.drop_table(&caller, name).await?;
        }
        (Err(error), _)
            if error.kind() == ErrorKind::NotFound && target.if_missing == IfMissing::Create => {}
        (Err(error), _) => return Err(error),
    }
    match coordinator.create_table(&spec).await {
        Ok(_) => {
            let table = NewTable::new(engine, caller, name).await?;
            let written = load(engine, caller, &table.entry, false, schema, batches).await;
            table.settle(written).await
        }
        // Another client created it first.
        Err(error)
            if error.kind() == ErrorKind::AlreadyExists && target.if_exists == IfExists::Append =>
        {
            let table = coordinator.table(name).await?;
            check_agrees(&table, &spec)?;
            load(engine, caller, &table, overwrite, schema, batches).await
        }
        Err(error) => Err(error),
    }
}

/// The table to create if need be, and whether the rows replace all that it holds.
fn read_options(
    name: TableName,
    target: &IngestTarget,
    schema: &Schema,
) -> Result<(TableSpec, bool)> {
    let columns = schema
        .fields()
        .iter()
        .filter(|field| !field.name().eq_ignore_ascii_case(IS_DELETED));
    let mut spec = TableSpec::new(name, Schema::new(columns.cloned().collect::<Vec<_>>()));
    let may_create =
        target.if_missing == IfMissing::Create || target.if_exists == IfExists::Replace;
    let mut overwrite = false;
    for (option, value) in &target.options {
        if option.eq_ignore_ascii_case(OPERATION) {
            overwrite = value.eq_ignore_ascii_case("overwrite");
            if !overwrite && !value.eq_ignore_ascii_case("upsert") {
                return Err(Error::invalid(format!(
                    "{OPERATION} is 'upsert' or 'overwrite', not '{value}'"
                )));
            }
        } else if !may_create {
            return Err(Error::invalid(format!(
                "the option {option} is only for an ingest that creates its table"
            )));
        } else if option.eq_ignore_ascii_case(PARTITIONED_BY) {
            spec.partition_by = value
                .split(',')
                .map(|column| column.trim().to_owned())
                .collect();
        } else {
            spec.properties.push((option.clone(), value.clone()));
        }
    }
    Ok((spec, overwrite))
}

/// Options that would have created the table must be true of the one that is there.
fn check_agrees(table: &TableEntry, asked: &TableSpec) -> Result<()> {
    if asked.properties.is_empty() && asked.partition_by.is_empty() {
        return Ok(());
    }
    let existing = &table.definition;
    let mut spec = asked.clone();
    spec.name = existing.name.clone();
    spec.columns = existing.schema.columns().as_ref().clone();
    if spec.partition_by.is_empty() {
        spec.partition_by = existing.config.partition_fields.clone();
    }
    if existing.config.table_wide_key {
        spec.primary_key = existing.config.key_fields.clone();
    }
    let unmentioned = existing.properties.iter().filter(|(key, _)| {
        !asked
            .properties
            .iter()
            .any(|(given, _)| given.eq_ignore_ascii_case(key))
    });
    spec.properties.extend(unmentioned.cloned());
    let (combined, _) = TableDefinition::from_spec(&spec)?;
    if combined.config == existing.config && combined.settings == existing.settings {
        return Ok(());
    }
    Err(invalid(
        table,
        "it exists with another type, key, ordering, partitioning or setting than the options give",
    ))
}

async fn load(
    engine: &Engine,
    caller: Caller,
    table: &Arc<TableEntry>,
    overwrite: bool,
    schema: SchemaRef,
    mut batches: Batches,
) -> Result<u64> {
    if schema.fields().is_empty() {
        return Err(invalid(table, "the rows have no columns"));
    }
    let mode = if overwrite {
        WriteMode::Overwrite(Overwrite::Table)
    } else {
        WriteMode::Merge
    };
    let mut write = engine.coordinator.begin_write(table, mode).await?;
    write
        .push(Change::Upsert, RecordBatch::new_empty(schema))
        .await?;
    while let Some(batch) = batches.try_next().await? {
        write.push(Change::Upsert, batch).await?;
    }
    if !overwrite {
        return Ok(write.commit(&caller).await?.rows_sent);
    }
    // These rows depend on no snapshot, so the lock can wait until a slow client has sent them all.
    let request = LockRequest::table(table.definition.name.clone(), LockMode::ExclWrite);
    let locks = engine.coordinator.lock(&caller, vec![request]).await?;
    Ok(write.commit_under(locks).await?.rows_sent)
}
