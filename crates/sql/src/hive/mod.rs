//! Tables `USING hive_acid` or `USING parquet`, which are read where their writer left them.

mod exec;
mod provider;
mod scan;

use std::sync::Arc;

use arrow::datatypes::{Schema, SchemaRef};
use datafusion::catalog::TableProvider;
use grebe_base::{Error, Result};
use grebe_coordinator::{TableEntry, TableFormat, TableSpec};
use grebe_hive::Settings;
use grebe_hudi::META_COLUMNS;
use grebe_worker::Worker;

pub(crate) use self::exec::HiveScanExec;
pub(crate) use self::provider::HiveTable;
use crate::Engine;

fn settings(format: TableFormat, properties: &[(String, String)]) -> Result<Settings> {
    match format {
        TableFormat::Parquet => Settings::for_plain_files(properties),
        _ => Settings::from_properties(properties),
    }
}

/// Fills in the columns and partition columns that `spec` leaves out, and checks the others.
pub(crate) async fn describe(engine: &Engine, spec: &mut TableSpec) -> Result<()> {
    let described = async {
        let settings = settings(spec.format, &spec.properties)?;
        let location = spec.location.as_deref();
        let location =
            location.ok_or_else(|| Error::invalid("USING hive_acid needs a LOCATION"))?;
        let store = engine.coordinator.open_location(location).await?;
        grebe_hive::describe(&store, &settings, spec.columns.fields(), &spec.partition_by).await
    };
    let described = described.await;
    let found = described.map_err(|error| error.context(format_args!("table {}", spec.name)))?;
    let columns = found.stored_columns.iter().chain(&found.partition_columns);
    let columns: Vec<_> = columns.cloned().collect();
    // Columns that were all given keep their order.
    if columns.len() != spec.columns.fields().len() {
        spec.columns = Schema::new(columns);
    }
    spec.partition_by = (found.partition_columns.iter().map(|it| it.name().clone())).collect();
    Ok(())
}

/// `columns` gives the place of each field of `schema` among the table's meta and user columns.
pub(crate) fn provider(
    entry: &Arc<TableEntry>,
    columns: Vec<usize>,
    schema: SchemaRef,
    worker: Arc<Worker>,
) -> Result<Arc<dyn TableProvider>> {
    if let Some(name) = columns.iter().find_map(|column| META_COLUMNS.get(*column)) {
        let table = &entry.definition.name;
        return Err(Error::invalid(format!(
            "{table} is a Hive or a Parquet table, and has no column {name}"
        )));
    }
    Ok(Arc::new(HiveTable {
        table: Arc::clone(&entry.info),
        settings: settings(entry.definition.format, &entry.definition.properties)?,
        schema,
        worker,
    }))
}

/// The paths of the partitions that have files to read.
pub(crate) async fn partitions(
    entry: &Arc<TableEntry>,
    worker: &Arc<Worker>,
) -> Result<Vec<String>> {
    let settings = settings(entry.definition.format, &entry.definition.properties)?;
    let partitions = provider::list(&entry.info, &settings, worker).await?;
    Ok(partitions.into_iter().map(|it| it.path).collect())
}
