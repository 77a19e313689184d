//! Views in listings.

use std::sync::Arc;

use arrow::datatypes::Schema;
use grebe_base::{Error, ErrorKind, Result};
use grebe_coordinator::{Access, SqlDialect, TableName, ViewDefinition};
use grebe_hudi::{UUID_BYTES, quote_name, type_name};

use super::TableListing;
use super::rows::{Row, optional, text};
use super::table::details;
use crate::Engine;
use crate::plan::{Environment, view_schema};
use crate::syntax::quote_text;

pub struct ViewColumns {
    /// A temporary view is listed in its session's database.
    pub name: TableName,
    /// Empty if they were not asked for, or its query no longer runs.
    pub columns: Schema,
    pub comment: Option<String>,
}

pub(super) async fn views_in(
    access: &Access<'_>,
    environment: &Environment,
    database: &str,
) -> Result<Vec<Arc<ViewDefinition>>> {
    let mut views = access.views(database).await?;
    views.retain(|it| environment.temporary_view(&it.name).is_none());
    if database.eq_ignore_ascii_case(&environment.database) {
        views.extend(environment.temporary_views.values().cloned());
    }
    Ok(views)
}

pub(crate) async fn all_views(
    engine: &Engine,
    environment: &Environment,
    with_columns: bool,
) -> Result<Vec<ViewColumns>> {
    let mut all = Vec::new();
    let access = engine.coordinator.access(&environment.who).await?;
    for database in access.databases().await? {
        let views = match views_in(&access, environment, &database).await {
            // It has just been dropped.
            Err(error) if error.kind() == ErrorKind::NotFound => continue,
            views => views?,
        };
        for view in views {
            let columns = match with_columns {
                true => view_schema(engine, &view, environment).await.ok(),
                false => None,
            };
            all.push(ViewColumns {
                name: TableName::new(&database, &view.name.table),
                columns: columns.unwrap_or_else(Schema::empty),
                comment: view.comment.clone(),
            });
        }
    }
    Ok(all)
}

pub(super) fn column_type(column: &arrow::datatypes::Field) -> String {
    match column.data_type() {
        kind if *kind == UUID_BYTES => "UUID".to_owned(),
        kind => type_name(kind),
    }
}

pub(super) async fn of_view(
    engine: &Engine,
    environment: &Environment,
    view: &ViewDefinition,
    listing: TableListing,
) -> Result<Vec<Row>> {
    let is_temporary = environment.temporary_views.values().any(|it| **it == *view);
    if matches!(listing, TableListing::Definition) {
        return Ok(vec![vec![text(statement(view, is_temporary))]]);
    }
    if !matches!(listing, TableListing::Columns | TableListing::Details) {
        return Err(Error::invalid(format!(
            "{} is a view, which has only columns and a query",
            view.name.table
        )));
    }
    let schema = view_schema(engine, view, environment).await?;
    let nothing = || optional(None::<&str>);
    let mut rows: Vec<_> = schema
        .fields()
        .iter()
        .map(|it| {
            vec![
                text(it.name()),
                text(column_type(it)),
                text("YES"),
                nothing(),
                nothing(),
            ]
        })
        .collect();
    if matches!(listing, TableListing::Details) {
        rows.extend(details([
            ("Table", Some(view.name.table.clone())),
            (
                "Type",
                Some(
                    if is_temporary {
                        "TEMPORARY VIEW"
                    } else {
                        "VIEW"
                    }
                    .to_owned(),
                ),
            ),
            ("Comment", view.comment.clone()),
            ("View Text", Some(view.query.text.clone())),
            ("View Dialect", Some(view.query.dialect.to_string())),
            ("View Database", Some(view.database.clone())),
        ]));
    }
    Ok(rows)
}

fn statement(view: &ViewDefinition, is_temporary: bool) -> String {
    let name = match is_temporary {
        true => format!("TEMPORARY VIEW {}", quote_name(&view.name.table)),
        false => format!(
            "VIEW {}.{}",
            quote_name(&view.name.database),
            quote_name(&view.name.table)
        ),
    };
    let columns: Vec<_> = view
        .columns
        .iter()
        .map(|(shown, _)| quote_name(shown))
        .collect();
    let comment = view
        .comment
        .as_ref()
        .map(|it| format!(" COMMENT {}", quote_text(it)))
        .unwrap_or_default();
    let dialect = if view.query.dialect == SqlDialect::Spark {
        "-- SET dialect = 'spark'\n"
    } else {
        ""
    };
    format!(
        "{dialect}CREATE {name} ({}){comment} AS\n{}",
        columns.join(", "),
        view.query.text
    )
}
