//! The rows of each listing of the warehouse, in the order of its schema's columns.

use arrow::array::StringArray;
use arrow::compute::kernels::comparison::ilike;
use datafusion::common::ScalarValue;
use grebe_base::Result;
use grebe_coordinator::{DROPPED_TABLES_STAY, TableDefinition, TableEntry, TableFormat, TableName};

use super::columns::{comment, nullable};
use super::rows::{Row, number, optional, text, time};
use super::table::of_table;
use super::{Listing, compactions, locks, sizes, views};
use crate::error::Classify;
use crate::plan::Environment;
use crate::{CATALOG, Engine, SourceStatus, library};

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
