//! The rows of each listing, in the order of its schema's columns.

use std::sync::Arc;

use arrow::array::{RecordBatch, StringArray};
use arrow::compute::kernels::comparison::ilike;
use arrow::datatypes::{Field, Schema, SchemaRef};
use chrono::{DateTime, SecondsFormat};
use datafusion::common::ScalarValue;
use grebe_base::Result;
use grebe_coordinator::{
    DROPPED_TABLES_STAY, QueryKind, TableDefinition, TableEntry, TableFormat, TableName,
    TimelineEntry,
};
use grebe_hudi::{Action, FileSlice, InstantTime, State, quote_name, stored_name};

use super::{
    Listing, TableListing, check_has_history, compactions, definition, locks, sizes, views,
};
use crate::error::Classify;
use crate::plan::Environment;
use crate::{CATALOG, Engine, SourceStatus, library};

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

pub(super) fn time(unix_millis: i64) -> ScalarValue {
    optional(
        DateTime::from_timestamp_millis(unix_millis)
            .map(|it| it.to_rfc3339_opts(SecondsFormat::Millis, true)),
    )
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

pub(super) async fn list(
    listing: &Listing,
    engine: &Engine,
    environment: &Environment,
) -> Result<Vec<Row>> {
    let coordinator = &engine.coordinator;
    let access = coordinator.access(&environment.who).await?;
    Ok(match listing {
        Listing::Databases { pattern } => matching(access.databases().await?, pattern.as_deref())?,
        Listing::Tables {
            database,
            only_views,
            pattern,
        } => {
            let tables = if *only_views {
                Vec::new()
            } else {
                access.tables(database).await?
            };
            let tables = tables
                .iter()
                .map(|it| &it.definition.name)
                .filter(|it| environment.temporary_view(it).is_none());
            let views = views::views_in(&access, environment, database).await?;
            let names = tables
                .chain(views.iter().map(|it| &it.name))
                .map(|it| it.table.clone());
            matching(names.collect(), pattern.as_deref())?
        }
        Listing::Functions { dialect, pattern } => {
            matching(library::list(*dialect), pattern.as_deref())?
        }
        Listing::Table(name, listing) => match environment
            .temporary_view(name)
            .cloned()
            .or(coordinator.view(name).await?)
        {
            Some(view) => views::of_view(engine, environment, &view, *listing).await?,
            None => of_table(engine, &coordinator.table(name).await?, *listing).await?,
        },
        Listing::Locks(filter) => locks::locks(coordinator, &access, filter).await?,
        Listing::Transactions => locks::transactions(&access).await?,
        Listing::Grants { user } => {
            let grants = access
                .grants()
                .filter(|it| user.as_ref().is_none_or(|user| it.user == *user));
            grants
                .map(|it| {
                    vec![
                        text(&it.user),
                        text(it.privilege),
                        text(&it.database),
                        optional(it.table.as_ref()),
                    ]
                })
                .collect()
        }
        Listing::DroppedTables => {
            let row = |(name, at): (TableName, i64)| {
                vec![
                    text(name.database),
                    text(name.table),
                    time(at),
                    time(at + DROPPED_TABLES_STAY.as_millis() as i64),
                ]
            };
            access
                .dropped_tables()
                .await?
                .into_iter()
                .map(row)
                .collect()
        }
        Listing::Sources => engine
            .source_statuses()
            .into_iter()
            .map(source_row)
            .collect(),
        Listing::Compactions(table) => {
            let mut records = access.compactions().await?;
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
        Listing::AllDatabases => access
            .databases()
            .await?
            .iter()
            .map(|name| vec![text(CATALOG), text(name)])
            .collect(),
        Listing::AllSizes => sizes::rows(coordinator, access.all_tables().await?).await?,
        Listing::AllTables => {
            let views = views::all_views(engine, environment, false)
                .await?
                .into_iter();
            let views = views.map(|view| {
                [
                    full_name(&view.name),
                    [Some("VIEW"), None, None, view.comment.as_deref()]
                        .map(optional)
                        .into(),
                ]
                .concat()
            });
            access
                .all_tables()
                .await?
                .iter()
                .map(|table| table_row(table))
                .chain(views)
                .collect()
        }
        Listing::AllColumns => {
            let mut rows: Vec<_> = access
                .all_tables()
                .await?
                .iter()
                .flat_map(|table| column_rows(&table.definition))
                .collect();
            for view in views::all_views(engine, environment, true).await? {
                rows.extend((1..).zip(view.columns.fields()).map(|(position, column)| {
                    let facts = vec![
                        text(column.name()),
                        number(position),
                        nullable(column),
                        text(views::column_type(column)),
                        optional(None::<&str>),
                    ];
                    [full_name(&view.name), facts].concat()
                }));
            }
            rows
        }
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

fn source_row(status: SourceStatus) -> Row {
    let source = &status.source;
    let tables: Vec<_> = source.tables.keys().map(String::as_str).collect();
    vec![
        text(&source.name),
        text(status.state.name()),
        optional(status.position),
        ScalarValue::Float64(status.lag_seconds),
        optional(status.error),
        optional(status.progress),
        number(status.rows),
        text(source.kind.name()),
        text(&source.address),
        text(tables.join(",")),
    ]
}

fn full_name(name: &TableName) -> Row {
    vec![text(CATALOG), text(&name.database), text(&name.table)]
}

fn table_row(table: &TableEntry) -> Row {
    let definition = &table.definition;
    let mut row = full_name(&definition.name);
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
            let mut row = full_name(&table.name);
            row.extend([text(column.name()), number(position), nullable(column)]);
            row.extend([
                text(table.schema.type_name(position - 1)),
                comment(table, column),
            ]);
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
    let columns = || (0..table.schema.columns().fields().len()).map(|at| describe(table, at));
    let snapshot = async || {
        check_has_history(entry)?;
        engine.coordinator.snapshot(&table.name).await
    };
    Ok(match listing {
        TableListing::Columns => columns().collect(),
        TableListing::Details => {
            let properties: Vec<_> = definition::properties(entry)
                .iter()
                .map(|(key, value)| format!("{key}={value}"))
                .collect();
            columns()
                .chain(details([
                    ("Database", Some(table.name.database.clone())),
                    ("Table", Some(table.name.table.clone())),
                    (
                        "Type",
                        Some(
                            if entry.is_attached() {
                                "EXTERNAL"
                            } else {
                                "MANAGED"
                            }
                            .to_owned(),
                        ),
                    ),
                    ("Provider", Some(table.format.name().to_owned())),
                    ("Comment", table.comment.clone()),
                    ("Location", Some(entry.info.location.to_string())),
                    ("Partitioned By", definition::partitioning(&table.config)),
                    (
                        "Num Buckets",
                        table.config.buckets.as_ref().map(|it| it.count.to_string()),
                    ),
                    (
                        "Table Properties",
                        Some(format!("[{}]", properties.join(", "))),
                    ),
                ]))
                .collect()
        }
        TableListing::Indexes => {
            check_has_history(entry)?;
            let key = Some(table.config.key_fields.join(",")).filter(|it| !it.is_empty());
            let key =
                key.map(|columns| vec![text("record_index"), text(columns), text("record_index")]);
            key.into_iter()
                .chain([vec![
                    text("column_stats"),
                    optional(None::<&str>),
                    text("column_stats"),
                ]])
                .collect()
        }
        TableListing::RestorePoints => {
            let points = snapshot().await?.restore_points().into_iter();
            points
                .map(|it| vec![text(it.since), text(it.until)])
                .collect()
        }
        TableListing::Commits(limit) => {
            let timeline = snapshot().await?.whole_timeline().await?;
            let commits = timeline.iter().rev().filter_map(|it| {
                match (it.instant.action, it.instant.state) {
                    (
                        Action::Commit | Action::DeltaCommit | Action::ReplaceCommit,
                        State::Completed(time),
                    ) => Some(vec![
                        text(it.instant.requested),
                        text(time),
                        text(it.instant.action),
                        number(it.bytes),
                        number(it.inserts + it.updates),
                        number(it.updates),
                    ]),
                    _ => None,
                }
            });
            commits.take(limit).collect()
        }
        TableListing::Instants(action, limit) => {
            // A completed one is a commit, and only its operation tells what it was.
            let operation = if action == Action::Compaction {
                "compact"
            } else {
                "cluster"
            };
            let timeline = snapshot().await?.whole_timeline().await?;
            let is_wanted = |it: &&TimelineEntry| {
                it.instant.action == action
                    || it
                        .operation
                        .as_ref()
                        .is_some_and(|it| it.to_string().eq_ignore_ascii_case(operation))
            };
            timeline
                .iter()
                .rev()
                .filter(is_wanted)
                .take(limit)
                .map(|it| {
                    vec![
                        text(it.instant.requested),
                        number(it.files),
                        text(state_of(it).0),
                    ]
                })
                .collect()
        }
        TableListing::Definition => vec![vec![text(definition::statement(entry))]],
        TableListing::Properties => definition::properties(entry)
            .into_iter()
            .map(|(key, value)| vec![text(key), text(value)])
            .collect(),
        TableListing::Partitions if table.format != TableFormat::Hudi => {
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

/// What DESCRIBE EXTENDED lists after the columns, as Spark does.
pub(super) fn details<const N: usize>(facts: [(&str, Option<String>); N]) -> Vec<Row> {
    let row = |name: &str, value: Option<String>| {
        [Some(name.to_owned()), value, None, None, None]
            .map(optional)
            .into()
    };
    let facts = facts
        .into_iter()
        .filter(|(_, value)| value.is_some())
        .map(|(name, value)| row(name, value));
    [row("# Detailed Table Information", None)]
        .into_iter()
        .chain(facts)
        .collect()
}

/// The names that other engines see in the place of a column's own, and of its fields'.
fn other_names(column: &Field) -> Vec<String> {
    let column = Schema::new(vec![column.clone()]);
    let names = column
        .flattened_fields()
        .into_iter()
        .map(|it| it.name())
        .enumerate()
        .filter(|(_, it)| stored_name(it) != **it);
    names
        .map(|(at, name)| match at {
            0 => format!("stored as {}", stored_name(name)),
            _ => format!("{} stored as {}", quote_name(name), stored_name(name)),
        })
        .collect()
}

fn describe(table: &TableDefinition, at: usize) -> Row {
    let (config, column) = (&table.config, table.schema.columns().field(at));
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
    let mut roles: Vec<_> = roles
        .map(|(role, _)| match config.partition_period() {
            Some((time, period)) if *role == "partition" && time == *column.name() => {
                format!("{role} by {}", period.name())
            }
            _ => (*role).to_owned(),
        })
        .collect();
    roles.extend(
        table
            .column_defaults
            .get(column.name())
            .map(|it| format!("default {}", it.text)),
    );
    roles.extend(
        other_names(column)
            .into_iter()
            .filter(|_| table.format == TableFormat::Hudi),
    );
    let role = optional((!roles.is_empty()).then(|| roles.join(", ")));
    vec![
        text(column.name()),
        text(table.schema.type_name(at)),
        nullable(column),
        role,
        comment(table, column),
    ]
}

/// With the time of its completion.
fn state_of(entry: &TimelineEntry) -> (&'static str, Option<InstantTime>) {
    match entry.instant.state {
        State::Requested => ("REQUESTED", None),
        State::Inflight => ("INFLIGHT", None),
        State::Completed(time) => ("COMPLETED", Some(time)),
    }
}

fn timeline_row(entry: &TimelineEntry) -> Row {
    let (state, completed) = state_of(entry);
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
    row.push(optional(entry.users.as_ref()));
    row
}
