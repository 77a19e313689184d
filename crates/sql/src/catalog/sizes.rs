//! `information_schema.table_sizes`.

use std::sync::Arc;

use datafusion::common::ScalarValue;
use futures::{StreamExt, TryStreamExt, stream};
use grebe_base::{ErrorKind, Result};
use grebe_coordinator::{Coordinator, QueryKind, TableEntry, TableFormat};

use super::rows::{Row, number, text};

pub(super) const COLUMNS: &str =
    "table_schema table_name #rows #bytes #file_groups #log_files #log_bytes";
/// A table that has not been used yet must be loaded from storage.
const TABLES_AT_ONCE: usize = 16;

pub(super) async fn rows(
    coordinator: &Coordinator,
    tables: Vec<Arc<TableEntry>>,
) -> Result<Vec<Row>> {
    let tables = tables.into_iter();
    let rows: Vec<_> = tables.map(|table| row(coordinator, table)).collect();
    stream::iter(rows)
        .buffered(TABLES_AT_ONCE)
        .try_collect()
        .await
}

/// The figures are NULL for a table that is not Hudi's, or that cannot be read.
async fn row(coordinator: &Coordinator, table: Arc<TableEntry>) -> Result<Row> {
    let name = &table.definition.name;
    let sizes = match table.definition.format {
        TableFormat::Hudi => match coordinator
            .snapshot(name)
            .await
            .and_then(|it| it.read(&QueryKind::Snapshot))
        {
            Ok(read) => {
                let slices = read.slices();
                let logs = || slices.iter().flat_map(|it| &it.logs);
                Some([
                    slices.iter().map(|it| it.live_rows).sum(),
                    slices.iter().map(|it| it.bytes()).sum(),
                    slices.len() as u64,
                    logs().count() as u64,
                    logs().map(|it| it.size).sum(),
                ])
            }
            Err(error) if error.kind() == ErrorKind::Unavailable => return Err(error),
            Err(_) => None,
        },
        _ => None,
    };
    let figures = sizes.map_or([const { ScalarValue::Int64(None) }; 5], |it| it.map(number));
    Ok([text(&name.database), text(&name.table)]
        .into_iter()
        .chain(figures)
        .collect())
}
