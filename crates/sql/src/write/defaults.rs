//! The defaults of columns, for rows that leave them out.

use std::sync::Arc;

use arrow::array::{AsArray, RecordBatch, RecordBatchOptions};
use arrow::compute::nullif;
use arrow::datatypes::{DataType, Field, FieldRef, Schema};
use datafusion::common::ScalarValue;
use datafusion::logical_expr::{Expr, lit};
use datafusion::sql::sqlparser::ast;
use grebe_base::Result;
use grebe_coordinator::{StoredSql, TableEntry};
use grebe_hudi::{IS_DELETED, is_uuid};

use super::fit;
use crate::error::Classify;
use crate::plan::{Evaluator, Planner, analyze_value, evaluate, plan_stored};
use crate::prepared::Arguments;
use crate::results::cast_strictly;
use crate::runtime::Runtime;

/// `now()` is the same for all the rows, and `uuid()` is not.
pub struct Defaults {
    runtime: Arc<Runtime>,
    table: Arc<TableEntry>,
    columns: Vec<(FieldRef, Expr)>,
}

impl Defaults {
    pub(crate) fn new(runtime: &Arc<Runtime>, table: &Arc<TableEntry>) -> Result<Self> {
        let schema = &table.definition.schema;
        let defaults = table
            .definition
            .column_defaults
            .iter()
            .filter_map(|(name, sql)| Some((schema.index_of(name)?, sql)));
        let columns = defaults.map(|(at, sql)| {
            let evaluator = Evaluator::new(
                runtime,
                &Arguments {
                    columns: Vec::new(),
                    rows: 1,
                },
            )?;
            Ok((
                Arc::clone(&schema.columns().fields()[at]),
                evaluator.simplified(analyze_value(runtime, plan_stored(runtime, sql)?)?)?,
            ))
        });
        Ok(Self {
            columns: columns.collect::<Result<_>>()?,
            runtime: Arc::clone(runtime),
            table: Arc::clone(table),
        })
    }

    /// Adds the columns that whole rows lack.
    pub fn fill(&self, rows: RecordBatch) -> Result<RecordBatch> {
        let find = |name: &str| {
            rows.schema_ref()
                .fields()
                .iter()
                .position(|it| it.name().eq_ignore_ascii_case(name))
        };
        let missing: Vec<_> = self
            .columns
            .iter()
            .filter(|(column, _)| find(column.name()).is_none())
            .collect();
        if missing.is_empty() {
            return Ok(rows);
        }
        let (mut fields, mut columns) =
            (rows.schema_ref().fields().to_vec(), rows.columns().to_vec());
        let deletes = find(IS_DELETED)
            .map(|at| cast_strictly(rows.column(at), &DataType::Boolean))
            .transpose()?;
        for (column, value) in missing {
            let mut values = fit::to_column(
                &self.table,
                column,
                &evaluate(&self.runtime, value, rows.num_rows())?,
            )?;
            // A delete is refused without an ordering value. With the default, it might be ignored as late.
            if let Some(deletes) = deletes.as_ref().filter(|_| {
                self.table
                    .definition
                    .config
                    .ordering_fields
                    .contains(column.name())
            }) {
                values = nullif(&values, deletes.as_boolean()).classify()?;
            }
            fields.push(Arc::new(Field::clone(column).with_nullable(true)));
            columns.push(values);
        }
        let count = RecordBatchOptions::new().with_row_count(Some(rows.num_rows()));
        RecordBatch::try_new_with_options(Arc::new(Schema::new(fields)), columns, &count).classify()
    }
}

/// `None` unless `value` is the word DEFAULT.
pub(super) fn default_for(
    planner: &Planner,
    table: &TableEntry,
    column: &Field,
    value: &ast::Expr,
) -> Option<Result<Expr>> {
    matches!(value, ast::Expr::Identifier(word) if word.quote_style.is_none() && word.value == "default").then(|| {
let default = table.definition.column_defaults.get(column.name());
default.map_or(Ok(lit(ScalarValue::Null)), |sql| plan_stored(planner.runtime(), sql))
})
}

pub(crate) fn check_default(runtime: &Arc<Runtime>, column: &Field, sql: &StoredSql) -> Result<()> {
    let check = || {
        let values = evaluate(
            runtime,
            &analyze_value(runtime, plan_stored(runtime, sql)?)?,
            1,
        )?;
        match is_uuid(column) {
            true => cast_strictly(&values, column.data_type()),
            false => fit(&values, column.data_type()),
        }
    };
    check()
        .map(drop)
        .map_err(|error| error.context(format_args!("the default of column {}", column.name())))
}
