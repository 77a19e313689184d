//! The rows of each listing of one table.

use std::sync::Arc;

use grebe_base::Result;
use grebe_coordinator::{QueryKind, TableEntry, TableFormat, TimelineEntry};
use grebe_hudi::{Action, FileSlice, InstantTime, State};

use super::columns::describe;
use super::rows::{Row, number, optional, text};
use super::{TableListing, check_has_history, definition};
use crate::Engine;

pub(super) async fn of_table(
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
            let rows = read.slices().into_iter().map(|slice| {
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
