//! The rows of `INSERT .. VALUES`. As a query they would first be cast to a type that all rows
//! share, which can change them, and every cell would pass through the optimizer.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, RecordBatch, RecordBatchOptions};
use arrow::compute::concat;
use arrow::datatypes::{FieldRef, Schema};
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::common::{DFSchema, ScalarValue};
use datafusion::logical_expr::simplify::SimplifyContext;
use datafusion::logical_expr::{Expr, LogicalPlanBuilder};
use datafusion::optimizer::simplify_expressions::ExprSimplifier;
use datafusion::sql::sqlparser::ast;
use grebe_base::Result;
use grebe_coordinator::TableEntry;

use super::{check_width, fit};
use crate::error::{Classify, unsupported};
use crate::plan::Planner;
use crate::runtime::Runtime;

pub(super) struct Values {
    columns: Vec<Vec<Expr>>,
}

impl Values {
    pub fn new(
        planner: &Planner,
        table: &TableEntry,
        columns: &[FieldRef],
        rows: Vec<Vec<ast::Expr>>,
    ) -> Result<Self> {
        let mut cells = vec![Vec::with_capacity(rows.len()); columns.len()];
        let scope = DFSchema::empty();
        for row in rows {
            check_width(table, columns, row.len())?;
            for (column, cell) in cells.iter_mut().zip(row) {
                column.push(analyze(
                    planner.runtime(),
                    planner.expression(cell, &scope)?,
                )?);
            }
        }
        Ok(Self { columns: cells })
    }

    /// An array for each column, in its type.
    pub fn evaluate(
        &self,
        runtime: &Runtime,
        table: &TableEntry,
        columns: &[FieldRef],
    ) -> Result<Vec<ArrayRef>> {
        let context = SimplifyContext::builder()
            .with_config_options(Arc::clone(runtime.state.config_options()))
            .with_query_execution_start_time(runtime.now());
        let simplifier = ExprSimplifier::new(context.build());
        let arrays = self.columns.iter().zip(columns).map(|(cells, column)| {
            let values = cells
                .iter()
                .map(|cell| evaluate(runtime, &simplifier, cell));
            let values = values.collect::<Result<Vec<_>>>().map_err(|error| {
                error.context(format_args!(
                    "table {}: column {}",
                    table.definition.name,
                    column.name()
                ))
            })?;
            let runs = values
                .chunk_by(|a, b| !a.data_type().is_nested() && a.data_type() == b.data_type());
            let runs = runs.map(|run| {
                let values = match run {
                    [only] => only.to_array(),
                    _ => ScalarValue::iter_to_array(run.iter().cloned()),
                };
                fit::to_column(table, column, &values.classify()?)
            });
            let runs = runs.collect::<Result<Vec<_>>>()?;
            concat(&runs.iter().map(AsRef::as_ref).collect::<Vec<&dyn Array>>()).classify()
        });
        arrays.collect()
    }
}

fn analyze(runtime: &Runtime, cell: Expr) -> Result<Expr> {
    if matches!(cell, Expr::Literal(..)) {
        return Ok(cell);
    }
    let plan = LogicalPlanBuilder::empty(true)
        .project([cell.alias("cell")])
        .and_then(|plan| plan.build());
    let plan = runtime.analyze_for_write(plan.classify()?)?;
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

fn evaluate(runtime: &Runtime, simplifier: &ExprSimplifier, cell: &Expr) -> Result<ScalarValue> {
    if let Expr::Literal(value, _) = cell {
        return Ok(value.clone());
    }
    let volatile = match simplifier.simplify(cell.clone()).classify()? {
        Expr::Literal(value, _) => return Ok(value),
        other => other,
    };
    let one_row = RecordBatchOptions::new().with_row_count(Some(1));
    let row = RecordBatch::try_new_with_options(Arc::new(Schema::empty()), Vec::new(), &one_row)
        .classify()?;
    let compiled = runtime
        .state
        .create_physical_expr(volatile, &DFSchema::empty())
        .classify()?;
    let values = compiled
        .evaluate(&row)
        .and_then(|value| value.into_array(1))
        .classify()?;
    ScalarValue::try_from_array(&values, 0).classify()
}
