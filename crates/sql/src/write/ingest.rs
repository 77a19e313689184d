//! Bulk ingest: a client's stream of Arrow batches as one write.

use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use futures::future::try_join;
use futures::{FutureExt, TryStreamExt};
use grebe_base::{Error, ErrorKind, Result};
use grebe_coordinator::{
    Alteration, Change, Overwrite, TableDefinition, TableEntry, TableName, WriteMode,
};
use grebe_hudi::InstantTime;

use super::create::NewTable;
use super::new_columns::additions;
use super::options::{Manner, Options, check_agrees};
use super::{invalid, spool};
use crate::runtime::Batches;
use crate::session::Context;

pub struct IngestTarget {
    /// The session's, if none.
    pub database: Option<String>,
    pub table: String,
    pub if_missing: IfMissing,
    pub if_exists: IfExists,
    /// `grebe.operation` is `upsert` or `overwrite`; `grebe.partial` and `grebe.add_columns` are
    /// `true` or `false`. The others describe the table if it is created: `grebe.partitioned_by`
    /// lists columns, and the rest are table properties. If it exists and is appended to, they
    /// must be true of it.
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
    /// An overwrite if the table is defined as the rows and options would define it. Otherwise it
    /// is dropped and another is created, once all the rows have arrived and are valid.
    Replace,
}

struct Rows {
    schema: SchemaRef,
    batches: Batches,
}

pub(crate) async fn ingest(
    context: &Context<'_>,
    name: TableName,
    target: IngestTarget,
    defaults: Manner,
    schema: SchemaRef,
    batches: Batches,
) -> Result<u64> {
    let (engine, coordinator) = (context.engine, &context.engine.coordinator);
    let options = Options::read(name, &target, defaults, &schema)?;
    let (spec, name) = (&options.spec, &options.spec.name);
    let mut rows = Rows { schema, batches };
    match (coordinator.table(name).await, target.if_exists) {
        (Ok(table), IfExists::Append) => return append(context, table, &options, rows).await,
        (Ok(_), IfExists::Fail) => {
            return Err(Error::already_exists(format!(
                "table {name} already exists"
            )));
        }
        (Ok(table), IfExists::Replace) => {
            if rows.schema.fields().len() != spec.columns.fields().len() {
                return Err(invalid(
                    &table,
                    "rows that replace a table cannot be delete events",
                ));
            }
            let (definition, _) = TableDefinition::from_spec(spec)?;
            if is_defined_as(&table, &definition) {
                let mode = WriteMode::Overwrite(Overwrite::Table);
                return load(context, &table, mode, Change::Upsert, rows).await;
            }
            context.client.check_unwritten(name)?;
            rows.batches =
                spool::receive(engine, &definition, false, &rows.schema, rows.batches).await?;
            coordinator.drop_table(&context.caller, name).await?;
        }
        (Err(error), _)
            if error.kind() == ErrorKind::NotFound && target.if_missing == IfMissing::Create => {}
        (Err(error), _) => return Err(error),
    }
    match coordinator.create_table(spec).await {
        Ok(_) => {
            let table = NewTable::new(engine, context.caller, name).await?;
            let written = load(
                context,
                &table.entry,
                WriteMode::Merge,
                Change::Upsert,
                rows,
            )
            .await;
            table.settle(written).await
        }
        // Another client created it first.
        Err(error)
            if error.kind() == ErrorKind::AlreadyExists && target.if_exists == IfExists::Append =>
        {
            append(context, coordinator.table(name).await?, &options, rows).await
        }
        Err(error) => Err(error),
    }
}

fn is_defined_as(table: &TableEntry, wanted: &TableDefinition) -> bool {
    let existing = &table.definition;
    let mut config = wanted.config.clone();
    // The client may have spelled the names otherwise.
    config.name = existing.config.name.clone();
    config.database = existing.config.database.clone();
    !table.is_attached()
        && existing.format == wanted.format
        && existing.config == config
        && existing.settings == wanted.settings
        && existing.schema.columns() == wanted.schema.columns()
}

async fn append(
    context: &Context<'_>,
    mut table: Arc<TableEntry>,
    options: &Options,
    mut rows: Rows,
) -> Result<u64> {
    check_agrees(&table, &options.spec)?;
    let partial = options.manner.partial;
    if options.manner.add_columns {
        (table, rows) = add_columns(context, table, partial, rows).await?;
    }
    let mode = match options.overwrite {
        true => WriteMode::Overwrite(Overwrite::Table),
        false => WriteMode::Merge,
    };
    let change = if partial {
        Change::Patch
    } else {
        Change::Upsert
    };
    load(context, &table, mode, change, rows).await
}

/// The table changes only once all the rows have arrived and are valid.
async fn add_columns(
    context: &Context<'_>,
    table: Arc<TableEntry>,
    partial: bool,
    mut rows: Rows,
) -> Result<(Arc<TableEntry>, Rows)> {
    let (engine, name) = (context.engine, &table.definition.name);
    let changes = additions(&table.definition.schema, &rows.schema);
    if changes.is_empty() {
        return Ok((table, rows));
    }
    context.client.check_unwritten(name)?;
    let mut wider = table.definition.clone();
    let now = InstantTime::from_unix_millis(wider.config.clock_millis(engine.env.unix_millis()))?;
    let evolved = wider.schema.evolve(&wider.config, &changes, now);
    (wider.schema, _) = evolved.map_err(|error| error.context(format_args!("table {name}")))?;
    rows.batches = spool::receive(engine, &wider, partial, &rows.schema, rows.batches).await?;

    let comments = Vec::new();
    let change = Alteration::Columns { changes, comments };
    let altered = (engine
        .coordinator
        .alter_table(&context.caller, name, change))
    .await;
    let table = engine.coordinator.table(name).await?;
    match altered {
        // Unless another client added the same columns first.
        Err(error) if !additions(&table.definition.schema, &rows.schema).is_empty() => Err(error),
        _ => Ok((table, rows)),
    }
}

/// These rows depend on no snapshot, so the lock waits until a slow client has sent them all.
async fn load(
    context: &Context<'_>,
    table: &Arc<TableEntry>,
    mode: WriteMode,
    change: Change,
    mut rows: Rows,
) -> Result<u64> {
    if rows.schema.fields().is_empty() {
        return Err(invalid(table, "the rows have no columns"));
    }
    let mut write = context.begin_write(table, mode).await?;
    let mut next = Some(RecordBatch::new_empty(rows.schema));
    while let Some(batch) = next {
        // The next batch is decoded meanwhile. Its failure must not cut this one's staging short.
        let receive = rows.batches.try_next().map(Ok);
        next = try_join(write.push(change, batch), receive).await?.1?;
    }
    Ok(write.commit(&context.caller).await?.rows_sent)
}
