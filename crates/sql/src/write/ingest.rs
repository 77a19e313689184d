//! Bulk ingest: a client's stream of Arrow batches as one write.

use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use futures::future::try_join;
use futures::{FutureExt, TryStreamExt};
use grebe_base::{Error, ErrorKind, Result};
use grebe_coordinator::{Change, Overwrite, TableEntry, TableName, WriteMode, WriteTarget};

use super::invalid;
use super::new_columns::additions;
use super::options::{Manner, Options, check_agrees};
use crate::runtime::Batches;
use crate::session::Context;

/// Each further attempt follows another client's CREATE or DROP of the table.
const ATTEMPTS: usize = 8;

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
    /// One commit gives the table these rows and their columns. It keeps the rest of its
    /// definition, as far as those columns and the options allow.
    Replace,
}

struct Rows {
    schema: SchemaRef,
    batches: Batches,
    /// Whether any has been taken from `batches` for good.
    is_begun: bool,
}

pub(crate) async fn ingest(
    context: &Context<'_>,
    name: TableName,
    target: IngestTarget,
    defaults: Manner,
    schema: SchemaRef,
    batches: Batches,
) -> Result<u64> {
    let options = Options::read(name, &target, defaults, &schema)?;
    let mut rows = Rows {
        schema,
        batches,
        is_begun: false,
    };
    let is_race = |error: &Error| match error.kind() {
        ErrorKind::AlreadyExists => target.if_exists != IfExists::Fail,
        ErrorKind::NotFound => target.if_missing == IfMissing::Create,
        _ => false,
    };
    let mut attempt = 1;
    loop {
        match write_or_create(context, &target, &options, &mut rows).await {
            Err(error) if is_race(&error) && !rows.is_begun && attempt < ATTEMPTS => attempt += 1,
            outcome => return outcome,
        }
    }
}

async fn write_or_create(
    context: &Context<'_>,
    target: &IngestTarget,
    options: &Options,
    rows: &mut Rows,
) -> Result<u64> {
    let name = &options.spec.name;
    match (context.client.table(name).await, target.if_exists) {
        (Ok(table), IfExists::Append) => append(context, table, options, rows).await,
        (Ok(table), IfExists::Replace) => replace(context, &table, options, rows).await,
        (Ok(_), IfExists::Fail) => Err(Error::already_exists(format!(
            "table {name} already exists"
        ))),
        (Err(error), _)
            if error.kind() != ErrorKind::NotFound || target.if_missing == IfMissing::Fail =>
        {
            Err(error)
        }
        (Err(_), if_exists) => {
            // Another client may create the table before these rows have all arrived.
            let target = match if_exists {
                IfExists::Fail => WriteTarget::New(&options.spec),
                IfExists::Append | IfExists::Replace => WriteTarget::NewOrSame(&options.spec),
            };
            let mode = match options.overwrite || if_exists == IfExists::Replace {
                true => WriteMode::Overwrite(Overwrite::Table),
                false => WriteMode::Merge,
            };
            load(context, target, mode, Change::Upsert, rows).await
        }
    }
}

async fn replace(
    context: &Context<'_>,
    table: &Arc<TableEntry>,
    options: &Options,
    rows: &mut Rows,
) -> Result<u64> {
    if rows.schema.fields().len() != options.spec.columns.fields().len() {
        return Err(invalid(
            table,
            "rows that replace a table cannot be delete events",
        ));
    }
    if table.is_attached() {
        return Err(invalid(
            table,
            "it is attached, and its files are not Grebe's to replace: overwrite its rows, or DROP it first, which leaves the files",
        ));
    }
    let definition = table.definition.replaced_by(&options.spec)?;
    let mode = WriteMode::Overwrite(match definition.is_equivalent(&table.definition) {
        true => Overwrite::Table,
        false => Overwrite::Definition(Arc::new(definition)),
    });
    load(
        context,
        WriteTarget::Table(table),
        mode,
        Change::Upsert,
        rows,
    )
    .await
}

async fn append(
    context: &Context<'_>,
    table: Arc<TableEntry>,
    options: &Options,
    rows: &mut Rows,
) -> Result<u64> {
    check_agrees(&table, &options.spec)?;
    let partial = options.manner.partial;
    let mut target = WriteTarget::Table(&table);
    if options.manner.add_columns {
        let changes = additions(&table.definition.schema, &rows.schema);
        if !changes.is_empty() {
            context.client.check_unwritten(&table.definition.name)?;
            target = WriteTarget::Widened(&table, changes);
        }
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
    load(context, target, mode, change, rows).await
}

/// These rows depend on no snapshot, so the lock waits until a slow client has sent them all.
async fn load(
    context: &Context<'_>,
    target: WriteTarget<'_>,
    mode: WriteMode,
    change: Change,
    rows: &mut Rows,
) -> Result<u64> {
    let mut write = context.begin_write(target, mode).await?;
    if rows.schema.fields().is_empty() {
        return Err(invalid(write.table(), "the rows have no columns"));
    }
    rows.is_begun = true;
    let defaults = context.engine.defaults_of(write.table())?;
    let mut next = Some(RecordBatch::new_empty(Arc::clone(&rows.schema)));
    while let Some(batch) = next {
        let batch = if change == Change::Upsert {
            defaults.fill(batch)?
        } else {
            batch
        };
        // The next batch is decoded meanwhile. Its failure must not cut this one's staging short.
        let receive = rows.batches.try_next().map(Ok);
        next = try_join(write.push(change, batch), receive).await?.1?;
    }
    Ok(write.commit(&context.caller).await?.rows_sent)
}
