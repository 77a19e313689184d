//! The rows that are to replace a table. They wait in a temporary file until the last has arrived
//! and passed the checks of a write, so that a bad or broken stream leaves the old table alone.

use std::io::Seek;
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use arrow::ipc::reader::StreamReader;
use arrow::ipc::writer::StreamWriter;
use futures::{StreamExt, TryStreamExt, stream};
use grebe_base::{Error, Result};
use grebe_coordinator::TableDefinition;
use grebe_hudi::KeyGenerator;

use crate::Engine;
use crate::error::Classify;
use crate::runtime::Batches;

pub(super) async fn receive(
    engine: &Engine,
    table: &TableDefinition,
    schema: &SchemaRef,
    mut batches: Batches,
) -> Result<Batches> {
    let in_table = |error: Error| error.context(format_args!("table {}", table.name));
    if schema.fields().len() != table.schema.columns().fields().len() {
        return Err(in_table(Error::invalid(
            "rows that replace a table cannot be delete events",
        )));
    }
    let (env, schema) = (engine.env.clone(), Arc::clone(schema));
    let open = move || StreamWriter::try_new(tempfile::tempfile()?, &schema);
    let mut writer = env.blocking(move || open().classify()).await?;
    let keys = KeyGenerator::new(&table.config, &table.schema)?;
    let mut rows = 0;
    while let Some(batch) = batches.try_next().await? {
        check(table, &keys, &batch, rows).map_err(in_table)?;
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
    batch: &RecordBatch,
    first_row: u64,
) -> Result<()> {
    let columns = table.schema.conform(batch, first_row)?;
    for (column, values) in table.schema.columns().fields().iter().zip(&columns) {
        let required =
            !column.is_nullable() || table.config.ordering_fields.contains(column.name());
        if required && values.null_count() > 0 {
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
