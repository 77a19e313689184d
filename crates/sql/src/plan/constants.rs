//! Expressions that read no table: the cells of VALUES, defaults, and times for time travel.

use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch, RecordBatchOptions};
use arrow::datatypes::{Field, Schema};
use datafusion::common::DFSchema;
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::logical_expr::simplify::SimplifyContext;
use datafusion::logical_expr::{Expr, LogicalPlanBuilder, ident};
use datafusion::optimizer::simplify_expressions::ExprSimplifier;
use grebe_base::Identity;
use grebe_base::{Error, Result};
use grebe_coordinator::StoredSql;

use super::{Binder, Environment, Planner, Suggestions, replace_placeholders};
use crate::error::{Classify, unsupported};
use crate::prepared::Arguments;
use crate::restraints::Scratch;
use crate::runtime::Runtime;
use crate::syntax::parse_expression;

/// A column's default. It is not analysed yet.
pub(crate) fn plan_stored(runtime: &Arc<Runtime>, sql: &StoredSql) -> Result<Expr> {
    let (mut value, words) = parse_expression(sql)?;
    let mut binder = Binder::new(
        words,
        Environment::new(Identity::anonymous(""), sql.dialect),
        runtime,
    );
    binder.visit(&mut value)?;
    if !binder.bindings.is_empty() {
        return Err(unsupported("a subquery as a default"));
    }
    Planner::without_tables(runtime, &binder, &Suggestions::new(0))
        .expression(value, &DFSchema::empty())
}

/// An analysed expression without parameters, computed for each of some rows.
pub(crate) fn evaluate(runtime: &Runtime, value: &Expr, rows: usize) -> Result<ArrayRef> {
    let evaluator = Evaluator::new(
        runtime,
        &Arguments {
            columns: Vec::new(),
            rows,
        },
    )?;
    Scratch::for_values(&runtime.budget).enter(|| evaluator.values_of(value))
}

pub(crate) fn analyze_value(runtime: &Runtime, cell: Expr) -> Result<Expr> {
    if matches!(cell, Expr::Literal(..) | Expr::Placeholder(_)) {
        return Ok(cell);
    }
    let plan = LogicalPlanBuilder::empty(true)
        .project([cell.alias("cell")])
        .and_then(|plan| plan.build());
    let plan = runtime.analyze(plan.classify()?)?;
    let mut subqueries = false;
    let search = plan.apply_subqueries(|_| {
        subqueries = true;
        Ok(TreeNodeRecursion::Stop)
    });
    search.classify()?;
    match plan.expressions().pop() {
        Some(cell) if !subqueries => Ok(cell.unalias()),
        _ => Err(unsupported("a subquery in VALUES (use INSERT .. SELECT)")),
    }
}

pub(crate) struct Evaluator<'a> {
    runtime: &'a Runtime,
    simplifier: ExprSimplifier,
    /// With a column for each parameter, named by its index.
    pub arguments: RecordBatch,
    scope: Arc<DFSchema>,
}

impl<'a> Evaluator<'a> {
    pub fn new(runtime: &'a Runtime, arguments: &Arguments) -> Result<Self> {
        let fields = arguments.types().into_iter().enumerate();
        let fields = fields.map(|(index, kind)| Field::new(index.to_string(), kind, true));
        let schema = Arc::new(Schema::new(fields.collect::<Vec<_>>()));
        let scope = Arc::new(DFSchema::try_from(Arc::clone(&schema)).classify()?);
        let context = SimplifyContext::builder()
            .with_schema(Arc::clone(&scope))
            .with_config_options(Arc::clone(runtime.state.config_options()))
            .with_query_execution_start_time(runtime.now());
        let rows = RecordBatchOptions::new().with_row_count(Some(arguments.rows));
        let columns = arguments.columns.clone();
        Ok(Self {
            runtime,
            simplifier: ExprSimplifier::new(context.build()),
            arguments: RecordBatch::try_new_with_options(schema, columns, &rows).classify()?,
            scope,
        })
    }

    /// With `now()` and all else computed that is the same for each row.
    pub fn simplified(&self, value: Expr) -> Result<Expr> {
        Scratch::for_values(&self.runtime.budget)
            .enter(|| self.simplifier.simplify(value))
            .classify()
    }

    /// One for each row of the arguments.
    pub fn values_of(&self, cell: &Expr) -> Result<ArrayRef> {
        let (given, rows) = (self.arguments.columns(), self.arguments.num_rows());
        if let Expr::Placeholder(parameter) = cell {
            let values = crate::syntax::index_of(&parameter.id).and_then(|index| given.get(index));
            return (values.cloned()).ok_or_else(|| Error::internal("a parameter has no values"));
        }
        let type_of = |index: usize| Some(given.get(index)?.data_type().clone());
        let cell = replace_placeholders(cell.clone(), type_of, |index| ident(index.to_string()));
        let values = cell.and_then(|cell| match self.simplifier.simplify(cell.data)? {
            Expr::Literal(value, _) => value.to_array_of_size(rows),
            other => {
                let compiled = self
                    .runtime
                    .state
                    .create_physical_expr(other, &self.scope)?;
                compiled.evaluate(&self.arguments)?.into_array(rows)
            }
        });
        values.classify()
    }
}
