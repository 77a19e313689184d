//! A view is planned anew, in its own dialect, as part of each statement that reads it.

use std::sync::Arc;

use arrow::datatypes::Schema;
use datafusion::logical_expr::{Expr, LogicalPlan, LogicalPlanBuilder, cast};
use futures::FutureExt;
use futures::future::BoxFuture;
use grebe_base::{Error, Identity, Result, Right};
use grebe_coordinator::ViewDefinition;
use grebe_hudi::quote_name;

use super::spelling::result_field;
use super::{Binder, Environment, Planner, Suggestions};
use crate::Engine;
use crate::error::Classify;
use crate::functions::BARRIER;
use crate::prepared::Tables;
use crate::syntax::{self, Given, Statement};

const MAX_DEPTH: usize = 16;

/// `outer` is the environment of the statement. Only a temporary view may read others that are.
pub(super) fn expand<'a>(
    engine: &'a Engine,
    view: &'a ViewDefinition,
    outer: &'a Environment,
    is_temporary: bool,
    tables: &'a mut Tables,
    depth: usize,
) -> BoxFuture<'a, Result<LogicalPlan>> {
    let plan = async move {
        if depth > MAX_DEPTH {
            return Err(Error::invalid(format!(
                "views are nested more than {MAX_DEPTH} deep, or read one another"
            )));
        }
        let temporary_views = match is_temporary {
            true => Arc::clone(&outer.temporary_views),
            false => Arc::default(),
        };
        let environment = Environment {
            who: outer.who.clone(),
            database: view.database.clone(),
            dialect: view.query.dialect,
            temporary_views,
        };
        let (Statement::Query(mut query), words) = syntax::parse(
            &view.query.text,
            &view.database,
            view.query.dialect,
            &Given::default(),
        )?
        else {
            return Err(Error::internal("it is no query"));
        };
        let (mut binder, suggestions) = (
            Binder::new(words, environment, &engine.runtime),
            Suggestions::new(0),
        );
        binder.view_depth = depth;
        binder.view_reader = (!is_temporary).then(|| reader_of(view));
        let unseen_before = tables.unseen;
        binder.visit(&mut query)?;
        let plan = Planner::new(engine, binder, tables, &suggestions)
            .await?
            .query(*query)?;
        // The statement around it is planned before the analysis, and must know the final types.
        let analysed = engine.runtime.analyze(plan.clone())?;
        let needs_barrier = tables.unseen > unseen_before && !shows_every_row(&plan);
        let columns = view
            .columns
            .iter()
            .enumerate()
            .map(|(position, (shown, in_query))| {
                let index = find_column(&plan, in_query, position, view.columns.len())?;
                let (column, kind) = (
                    plan.schema().qualified_field(index),
                    analysed.schema().field(index).data_type(),
                );
                let value = if column.1.data_type() == kind {
                    Expr::from(column)
                } else {
                    cast(Expr::from(column), kind.clone())
                };
                let value = if needs_barrier {
                    BARRIER.call([value])
                } else {
                    value
                };
                Ok(value.alias(shown.to_ascii_lowercase()))
            });
        let columns = columns.collect::<Result<Vec<_>>>()?;
        LogicalPlanBuilder::from(plan)
            .project(columns)
            .and_then(LogicalPlanBuilder::build)
            .classify()
    };
    plan.map(move |outcome: Result<_>| {
        outcome.map_err(|error| match depth {
            1 => error.context(format_args!("view {}", view.name.table)),
            _ => error,
        })
    })
    .boxed()
}

fn reader_of(view: &ViewDefinition) -> Identity {
    let anybody = Identity::anonymous("");
    match &view.reads_as {
        Some(maker) => Identity {
            user: maker.as_str().into(),
            right: Right::None,
            ..anybody
        },
        None => anybody,
    }
}

/// Otherwise a user's condition must not be moved into the view, where its errors could tell of the
/// rows that are left out.
fn shows_every_row(plan: &LogicalPlan) -> bool {
    use LogicalPlan::{Projection, SubqueryAlias, TableScan};
    matches!(plan, Projection(_) | SubqueryAlias(_) | TableScan(_))
        && plan.inputs().into_iter().all(shows_every_row)
}

/// A view keeps its columns when a table under its `*` gets more. One that has no alias is named
/// by DataFusion, whose next version may do that otherwise.
fn find_column(plan: &LogicalPlan, name: &str, position: usize, count: usize) -> Result<usize> {
    let fields = plan.schema().fields();
    let by_position = (quote_name(name) != name && fields.len() == count).then_some(position);
    fields.iter().position(|it| it.name() == name).or(by_position).ok_or_else(|| {
Error::invalid(format!("its query no longer has the column {name}: make it again with CREATE OR REPLACE VIEW"))
})
}

/// The columns that `SELECT *` would give now.
pub(crate) async fn view_schema(
    engine: &Engine,
    view: &ViewDefinition,
    environment: &Environment,
) -> Result<Schema> {
    let is_temporary = environment.temporary_views.values().any(|it| **it == *view);
    let plan = expand(
        engine,
        view,
        environment,
        is_temporary,
        &mut Tables::default(),
        1,
    )
    .await?;
    let fields = view
        .columns
        .iter()
        .enumerate()
        .map(|(index, (name, _))| result_field(&plan, index, name));
    Ok(Schema::new(fields.collect::<Vec<_>>()))
}
