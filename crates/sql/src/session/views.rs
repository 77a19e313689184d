//! CREATE VIEW and DROP VIEW. A temporary view is kept by its session, and any other by the catalog.

use std::collections::HashSet;
use std::sync::Arc;

use arrow::datatypes::Schema;
use datafusion::logical_expr::LogicalPlan;
use grebe_base::{Error, ErrorKind, Result, Right};
use grebe_coordinator::{Privilege, TableName};

use super::Session;
use super::commands::report;
use crate::Output;
use crate::catalog::{ViewColumns, all_views};
use crate::syntax::CreateView;

/// Of the text of all the temporary views of a session.
const MAX_TEMPORARY_BYTES: usize = 4 << 20;

impl CreateView {
    /// `schema` is that of the query's result.
    pub fn name_columns(&mut self, query: &LogicalPlan, schema: &Schema) -> Result<()> {
        let own: Vec<_> = query
            .schema()
            .fields()
            .iter()
            .map(|it| it.name().clone())
            .collect();
        let shown = match std::mem::take(&mut self.column_names) {
            names if names.is_empty() => {
                schema.fields().iter().map(|it| it.name().clone()).collect()
            }
            names if names.len() == own.len() => names,
            names => {
                return Err(Error::invalid(format!(
                    "the view names {} columns, and its query has {}",
                    names.len(),
                    own.len()
                )));
            }
        };
        for names in [&own, &shown] {
            let mut seen = HashSet::new();
            if let Some(name) = names
                .iter()
                .find(|it| !seen.insert(it.to_ascii_lowercase()))
            {
                return Err(Error::invalid(format!(
                    "the view would have two columns {name}: give one an alias"
                )));
            }
        }
        self.view.columns = shown.into_iter().zip(own).collect();
        Ok(())
    }
}

impl Session {
    pub(super) async fn create_view(&self, create: &CreateView) -> Result<Output> {
        let (mut view, excused) = (
            create.view.clone(),
            create.if_not_exists.then_some(ErrorKind::AlreadyExists),
        );
        if create.is_temporary {
            return report(
                self.add_temporary_view(create),
                excused,
                format!("created temporary view {}", view.name.table),
            );
        }
        view.reads_as = (self.who.right < Right::Read).then(|| self.who.user.to_string());
        let (success, _context) = (format!("created view {}", view.name), self.enter().await?);
        report(
            self.engine
                .coordinator
                .create_view(view, create.or_replace)
                .await,
            excused,
            success,
        )
    }

    fn add_temporary_view(&self, create: &CreateView) -> Result<()> {
        let (mut settings, name) = (self.settings.lock(), &create.view.name.table);
        let mut views = settings.environment.temporary_views.as_ref().clone();
        if views
            .insert(name.to_ascii_lowercase(), Arc::new(create.view.clone()))
            .is_some()
            && !create.or_replace
        {
            return Err(Error::already_exists(format!(
                "temporary view {name} already exists"
            )));
        }
        let sizes = views.values().map(|it| {
            it.name.table.len()
                + it.query.text.len()
                + it.comment.as_ref().map_or(0, String::len)
                + 64 * it.columns.len()
        });
        if sizes.sum::<usize>() > MAX_TEMPORARY_BYTES {
            return Err(Error::exhausted(format!(
                "a session's temporary views may have {MAX_TEMPORARY_BYTES} bytes: drop some"
            )));
        }
        settings.environment.temporary_views = Arc::new(views);
        Ok(())
    }

    pub(super) async fn drop_view(&self, name: &TableName, if_exists: bool) -> Result<Output> {
        if self.environment().temporary_view(name).is_some() {
            Arc::make_mut(&mut self.settings.lock().environment.temporary_views)
                .remove(&name.table.to_ascii_lowercase());
            return Output::message(0, format!("dropped temporary view {}", name.table));
        }
        self.engine
            .coordinator
            .authorize(&self.who, Privilege::Write, name)
            .await?;
        let _context = self.enter().await?;
        report(
            self.engine.coordinator.drop_view(name).await,
            if_exists.then_some(ErrorKind::NotFound),
            format!("dropped view {name}"),
        )
    }

    /// Those of every database, and the session's own. Finding their columns takes a plan of each.
    pub async fn views(&self, with_columns: bool) -> Result<Vec<ViewColumns>> {
        all_views(&self.engine, &self.environment(), with_columns).await
    }
}
