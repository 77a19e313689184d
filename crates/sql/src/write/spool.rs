//! Rows for which a table is to get more columns. They wait in a temporary file until the last
//! has arrived and passed the checks of a write, so that a bad or broken stream leaves it alone.

use std::io::Seek;
use std::sync::Arc;

use arrow::array::{Array, AsArray, RecordBatch};
use arrow::datatypes::SchemaRef;
use arrow::ipc::reader::StreamReader;
use arrow::ipc::writer::StreamWriter;
use futures::{StreamExt, TryStreamExt, stream};
use grebe_base::{Error, Result};
use grebe_coordinator::TableDefinition;
use grebe_hudi::{IS_DELETED, KeyGenerator};

use crate::Engine;
use crate::error::Classify;
use crate::runtime::Batches;

pub(super) async fn receive(
    engine: &Engine,
    table: &TableDefinition,
    partial: bool,
    schema: &SchemaRef,
    mut batches: Batches,
) -> Result<Batches> {
    let in_table = |error: Error| error.context(format_args!("table {}", table.name));
    let (env, schema) = (engine.env.clone(), Arc::clone(schema));
    let open = move || StreamWriter::try_new(tempfile::tempfile()?, &schema);
    let mut writer = env.blocking(move || open().classify()).await?;
    let keys = KeyGenerator::new(&table.config, &table.schema)?;
    let mut rows = 0;
    while let Some(batch) = batches.try_next().await? {
        check(table, &keys, partial, batch.clone(), rows).map_err(in_table)?;
        rows += batch.num_rows() as u64;
        writer = env
            .blocking(move || writer.write(&batch).map(|()| writer).classify())
            .await?;
    }
    let reopen = move || {
        let mut file = writer.into_inner()?;
        file.rewind()?;
        StreamReader::try_new(file, None)
    };
    let reader = env.blocking(move || reopen().classify()).await?;
    let replay = stream::try_unfold(reader, move |mut reader| {
        env.blocking(move || {
            Ok(reader
                .next()
                .transpose()
                .classify()?
                .map(|batch| (batch, reader)))
        })
    });
    Ok(replay.boxed())
}

fn check(
    table: &TableDefinition,
    keys: &KeyGenerator,
    partial: bool,
    mut batch: RecordBatch,
    first_row: u64,
) -> Result<()> {
    let position = |batch: &RecordBatch, name: &str| {
        let mut fields = batch.schema_ref().fields().iter();
        fields.position(|field| field.name().eq_ignore_ascii_case(name))
    };
    let marks = position(&batch, IS_DELETED).map(|index| batch.remove_column(index));
    let marks = marks.as_ref().and_then(|marks| marks.as_boolean_opt());
    let is_delete = |row: usize| marks.is_some_and(|it| it.is_valid(row) && it.value(row));
    let columns = table.schema.conform(&batch, first_row)?;
    for (column, values) in table.schema.columns().fields().iter().zip(&columns) {
        let orders = table.config.ordering_fields.contains(column.name());
        let is_kept = partial && position(&batch, column.name()).is_none();
        let is_wrong = |row| values.is_null(row) && (orders || !is_delete(row));
        let required = (orders || !column.is_nullable()) && !is_kept && column.name() != IS_DELETED;
        if required && (0..values.len()).any(is_wrong) {
            return Err(Error::invalid(format!(
                "column {} cannot be null",
                column.name()
            )));
        }
    }
    if !table.config.key_fields.is_empty() {
        keys.record_keys(&columns, first_row)?;
    }
    keys.partition_paths(&columns, first_row).map(drop)
}
