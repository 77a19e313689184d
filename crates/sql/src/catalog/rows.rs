//! The rows of each listing, in the order of its schema's columns.

use std::sync::Arc;

use arrow::array::{RecordBatch, StringArray};
use arrow::compute::kernels::comparison::ilike;
use arrow::datatypes::{Field, SchemaRef};
use datafusion::common::ScalarValue;
use grebe_base::{ErrorKind, Result};
use grebe_coordinator::{
    Coordinator, QueryKind, TableDefinition, TableEntry, TableFormat, TimelineEntry,
};
use grebe_hudi::{FileSlice, State, type_name};

use super::{Listing, TableListing, check_has_history, compactions, definition, locks};
use crate::error::Classify;
use crate::{CATALOG, Engine};

pub(super) type Row = Vec<ScalarValue>;

pub(crate) fn text(value: impl ToString) -> ScalarValue {
    ScalarValue::Utf8(Some(value.to_string()))
}

pub(crate) fn optional(value: Option<impl ToString>) -> ScalarValue {
    value.map_or(ScalarValue::Utf8(None), text)
}

pub(crate) fn number(value: impl TryInto<i64>) -> ScalarValue {
    ScalarValue::Int64(value.try_into().ok())
}

pub(super) fn into_batch(schema: SchemaRef, rows: Vec<Row>) -> Result<RecordBatch> {
    if rows.is_empty() {
        return Ok(RecordBatch::new_empty(schema));
    }
    let column =
        |index: usize| ScalarValue::iter_to_array(rows.iter().map(|row| row[index].clone()));
    let columns = (0..schema.fields().len())
        .map(column)
        .collect::<Result<_, _>>()
        .classify()?;
    RecordBatch::try_new(schema, columns).classify()
}

pub(super) async fn list(listing: &Listing, engine: &Engine) -> Result<Vec<Row>> {
    let coordinator = &engine.coordinator;
    Ok(match listing {
        Listing::Databases { pattern } => {
            matching(coordinator.databases().await?, pattern.as_deref())?
        }
        Listing::Tables { database, pattern } => {
            let tables = coordinator.tables(database).await?;
            let names = tables
                .iter()
                .map(|table| table.definition.name.table.clone());
            matching(names.collect(), pattern.as_deref())?
        }
        Listing::Table(name, listing) => {
            of_table(engine, &coordinator.table(name).await?, *listing).await?
        }
        Listing::Locks(filter) => locks::locks(coordinator, filter).await?,
        Listing::Transactions => locks::transactions(coordinator).await?,
        Listing::Compactions(table) => {
            let mut records = coordinator.compactions().await?;
            if let Some(table) = table {
                coordinator.table(table).await?;
                records.retain(|(name, _)| name == table);
            }
            records.iter().flat_map(compactions::rows).collect()
        }
        Listing::Savepoints(name) => {
            let savepoints = coordinator.savepoints(name).await?.into_iter();
            savepoints
                .map(|it| vec![text(it.commit), text(it.user), text(it.comments)])
                .collect()
        }
        Listing::AllDatabases => coordinator
            .databases()
            .await?
            .iter()
            .map(|name| vec![text(CATALOG), text(name)])
            .collect(),
        Listing::AllTables => all_tables(coordinator)
            .await?
            .iter()
            .map(|table| table_row(table))
            .collect(),
        Listing::AllColumns => all_tables(coordinator)
            .await?
            .iter()
            .flat_map(|table| column_rows(&table.definition))
            .collect(),
    })
}

/// Takes SQL's `%` and `_`, and Hive's `*` and `|`.
fn matching(mut names: Vec<String>, pattern: Option<&str>) -> Result<Vec<Row>> {
    names.sort_by_key(|name| name.to_ascii_lowercase());
    let (column, mut wanted) = (StringArray::from(names.clone()), vec![false; names.len()]);
    for choice in pattern.unwrap_or("%").split('|') {
        let matches =
            ilike(&column, &StringArray::new_scalar(choice.replace('*', "%"))).classify()?;
        matches
            .values()
            .set_indices()
            .for_each(|row| wanted[row] = true);
    }
    Ok(names
        .iter()
        .zip(wanted)
        .filter(|(_, wanted)| *wanted)
        .map(|(name, _)| vec![text(name)])
        .collect())
}

pub(super) async fn all_tables(coordinator: &Coordinator) -> Result<Vec<Arc<TableEntry>>> {
    let mut all = Vec::new();
    for database in coordinator.databases().await? {
        match coordinator.tables(&database).await {
            // It has just been dropped.
            Err(error) if error.kind() == ErrorKind::NotFound => {}
            tables => all.extend(tables?),
        }
    }
    Ok(all)
}

fn full_name(table: &TableDefinition) -> Row {
    vec![
        text(CATALOG),
        text(&table.name.database),
        text(&table.name.table),
    ]
}

fn table_row(table: &TableEntry) -> Row {
    let definition = &table.definition;
    let mut row = full_name(definition);
    row.extend([
        text("BASE TABLE"),
        optional((definition.format == TableFormat::Hudi).then_some(definition.config.table_type)),
        text(&table.info.location),
    ]);
    row.push(optional(definition.comment.as_ref()));
    row
}

fn column_rows(table: &TableDefinition) -> impl Iterator<Item = Row> {
    (1..)
        .zip(table.schema.columns().fields())
        .map(|(position, column)| {
            let mut row = full_name(table);
            row.extend([text(column.name()), number(position), nullable(column)]);
            row.extend([text(type_name(column.data_type())), comment(table, column)]);
            row
        })
}

fn nullable(column: &Field) -> ScalarValue {
    text(if column.is_nullable() { "YES" } else { "NO" })
}

fn comment(table: &TableDefinition, column: &Field) -> ScalarValue {
    optional(table.column_comments.get(column.name()))
}

async fn of_table(
    engine: &Engine,
    entry: &Arc<TableEntry>,
    listing: TableListing,
) -> Result<Vec<Row>> {
    let table = &entry.definition;
    let snapshot = async || {
        check_has_history(entry)?;
        engine.coordinator.snapshot(&table.name).await
    };
    Ok(match listing {
        TableListing::Columns => table
            .schema
            .columns()
            .fields()
            .iter()
            .map(|column| describe(table, column))
            .collect(),
        TableListing::Definition => vec![vec![text(definition::statement(entry))]],
        TableListing::Properties => definition::properties(entry)
            .into_iter()
            .map(|(key, value)| vec![text(key), text(value)])
            .collect(),
        TableListing::Partitions if table.format == TableFormat::HiveAcid => {
            let paths = crate::hive::partitions(entry, &engine.worker).await?;
            let paths = paths.iter().filter(|path| !path.is_empty());
            paths.map(|path| vec![text(path)]).collect()
        }
        TableListing::Partitions => {
            let read = snapshot().await?.read(&QueryKind::Snapshot)?;
            // The counts of another writer's files are estimates.
            let has_rows = |slice: &Arc<FileSlice>| slice.live_rows > 0 || entry.is_attached();
            let in_use =
                |path: &&str| !path.is_empty() && read.slices_in(path).iter().any(has_rows);
            read.partitions()
                .into_iter()
                .filter(in_use)
                .map(|path| vec![text(path)])
                .collect()
        }
        TableListing::Timeline => snapshot()
            .await?
            .whole_timeline()
            .await?
            .iter()
            .map(timeline_row)
            .collect(),
        TableListing::Files => {
            let snapshot = snapshot().await?;
            let read = snapshot.read(&QueryKind::Snapshot)?;
            let slices = read
                .partitions()
                .into_iter()
                .flat_map(|path| read.slices_in(path));
            let rows = slices.map(|slice| {
                let base = optional(slice.base.as_ref().map(|file| &file.name));
                let counts = [
                    number(slice.logs.len()),
                    number(slice.live_rows),
                    number(slice.bytes()),
                ];
                let names = [text(&slice.partition), text(&slice.file_id), base];
                names
                    .into_iter()
                    .chain(counts)
                    .chain([text(snapshot.owner(&slice))])
                    .collect()
            });
            rows.collect()
        }
    })
}

fn describe(table: &TableDefinition, column: &Field) -> Row {
    let config = &table.config;
    let bucket_fields = config
        .buckets
        .iter()
        .flat_map(|it| it.fields.clone())
        .collect();
    let roles = [
        ("key", &config.key_fields),
        ("partition", &config.partition_fields),
        ("bucket", &bucket_fields),
        ("ordering", &config.ordering_fields),
    ];
    let roles = roles
        .iter()
        .filter(|(_, columns)| columns.contains(column.name()));
    let roles: Vec<_> = roles.map(|(role, _)| *role).collect();
    let role = optional((!roles.is_empty()).then(|| roles.join(", ")));
    vec![
        text(column.name()),
        text(type_name(column.data_type())),
        nullable(column),
        role,
        comment(table, column),
    ]
}

fn timeline_row(entry: &TimelineEntry) -> Row {
    let (state, completed) = match entry.instant.state {
        State::Requested => ("REQUESTED", None),
        State::Inflight => ("INFLIGHT", None),
        State::Completed(time) => ("COMPLETED", Some(time)),
    };
    let mut row = vec![
        text(entry.instant.requested),
        optional(completed),
        text(entry.instant.action),
    ];
    row.extend([text(state), optional(entry.operation.as_ref())]);
    row.extend(
        [
            entry.inserts,
            entry.updates,
            entry.deletes,
            entry.files,
            entry.bytes,
        ]
        .map(number),
    );
    row
}
