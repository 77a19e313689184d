//! The rows of `INSERT .. VALUES`. As a query they would first be cast to a type that all rows
//! share, which can change them, and every cell would pass through the optimizer. For a batch of
//! parameters, each cell is computed once, over whole columns.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef};
use arrow::compute::{concat, interleave};
use arrow::datatypes::{Field, FieldRef};
use datafusion::common::{DFSchema, ScalarValue};
use datafusion::logical_expr::Expr;
use datafusion::sql::sqlparser::ast;
use grebe_base::Result;
use grebe_coordinator::TableEntry;

use super::defaults::default_for;
use super::rounding::rounded;
use super::{check_width, fit};
use crate::error::Classify;
use crate::plan::{Evaluator, Planner, analyze_value, is_written};
use crate::prepared::Arguments;
use crate::restraints::Scratch;
use crate::runtime::Runtime;

/// About how many rows are computed at once.
const PORTION_ROWS: usize = 32 * 1024;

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
            for ((cells, column), cell) in cells.iter_mut().zip(columns).zip(row) {
                let cell = default_for(planner, table, column, &cell)
                    .unwrap_or_else(|| planner.expression(cell, &scope))?;
                planner.suggestions.expect(&cell, column.data_type());
                let is_computed = !is_written(&cell);
                let cell = analyze_value(
                    planner.runtime(),
                    rounded(planner, cell, &scope, column, is_computed),
                )?;
                planner.suggestions.learn_from(&cell).classify()?;
                cells.push(cell);
            }
        }
        Ok(Self { columns: cells })
    }

    pub fn are_few_and_plain(&self, parameter_rows: usize) -> bool {
        const FEW_CELLS: usize = 4096;
        let cells = || self.columns.iter().flatten();
        cells().count() * parameter_rows.max(1) <= FEW_CELLS && cells().all(is_written)
    }

    pub fn in_portions(
        &self,
        arguments: &Arguments,
        rows: Range<usize>,
    ) -> impl Iterator<Item = Arguments> {
        let tuples = self.columns.first().map_or(1, Vec::len).max(1);
        let (step, end) = (PORTION_ROWS.div_ceil(tuples), rows.end);
        rows.step_by(step).map(move |start| {
            let rows = step.min(end - start);
            let columns = arguments.columns.iter().map(|it| it.slice(start, rows));
            let columns = columns.collect();
            Arguments { columns, rows }
        })
    }

    /// An array for each column, in its type, with all the tuples for each row of `arguments`.
    pub fn evaluate(
        &self,
        runtime: &Runtime,
        table: &TableEntry,
        columns: &[FieldRef],
        arguments: &Arguments,
    ) -> Result<Vec<ArrayRef>> {
        let evaluator = Evaluator::new(runtime, arguments)?;
        let arrays = self.columns.iter().zip(columns).map(|(cells, column)| {
            let (table, name) = (&table.definition.name, column.name());
            match arguments.rows {
                1 => evaluator.for_one_row(cells, column),
                _ => evaluator.for_many_rows(cells, column),
            }
            .map_err(|error| error.context(format_args!("table {table}: column {name}")))
        });
        Scratch::for_values(&runtime.budget).enter(|| arrays.collect())
    }
}

impl Evaluator<'_> {
    fn for_one_row(&self, cells: &[Expr], column: &Field) -> Result<ArrayRef> {
        let values = cells.iter().map(|cell| match cell {
            Expr::Literal(value, _) => Ok(value.clone()),
            _ => ScalarValue::try_from_array(&self.values_of(cell)?, 0).classify(),
        });
        let values = values.collect::<Result<Vec<_>>>()?;
        let runs =
            values.chunk_by(|a, b| !a.data_type().is_nested() && a.data_type() == b.data_type());
        let runs = runs.map(|run| {
            let values = match run {
                [only] => only.to_array(),
                _ => ScalarValue::iter_to_array(run.iter().cloned()),
            };
            fit(&values.classify()?, column.data_type())
        });
        let runs = runs.collect::<Result<Vec<_>>>()?;
        concat(&runs.iter().map(AsRef::as_ref).collect::<Vec<&dyn Array>>()).classify()
    }

    fn for_many_rows(&self, cells: &[Expr], column: &Field) -> Result<ArrayRef> {
        let tuples = (cells.iter()).map(|cell| fit(&self.values_of(cell)?, column.data_type()));
        let tuples = tuples.collect::<Result<Vec<_>>>()?;
        if let [only] = tuples.as_slice() {
            return Ok(Arc::clone(only));
        }
        let rows = 0..self.arguments.num_rows();
        let order = rows.flat_map(|row| (0..cells.len()).map(move |tuple| (tuple, row)));
        let tuples: Vec<&dyn Array> = tuples.iter().map(AsRef::as_ref).collect();
        interleave(&tuples, &order.collect::<Vec<_>>()).classify()
    }
}
