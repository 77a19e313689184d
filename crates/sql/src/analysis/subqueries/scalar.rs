//! A scalar subquery as an expression over aggregates, which have a value for every outer row.

use std::sync::Arc;

use datafusion::error::Result;
use datafusion::functions_aggregate::expr_fn::{count, first_value};
use datafusion::logical_expr::{Aggregate, Expr, LogicalPlan, lit, when};

use crate::analysis::plans::{column_at, columns_of, substitute};
use crate::functions::ONLY_VALUE;

pub(super) struct Aggregated {
    /// Has no GROUP BY.
    pub aggregate: Aggregate,
    /// Over the columns of `aggregate`.
    pub value: Expr,
}

impl Aggregated {
    pub fn of(subquery: LogicalPlan) -> Result<Self> {
        if let Some(written) = Self::as_written(&subquery)? {
            return Ok(written);
        }
        let functions = vec![
            first_value(column_at(&subquery, 0), Vec::new()),
            count(lit(1)),
        ];
        let aggregate = Aggregate::try_new(Arc::new(subquery), Vec::new(), functions)?;
        let value = ONLY_VALUE.call(columns_of(&aggregate.schema));
        Ok(Self { aggregate, value })
    }

    /// `None` unless the subquery only computes with the one row of an aggregate.
    fn as_written(mut plan: &LogicalPlan) -> Result<Option<Self>> {
        let mut value = column_at(plan, 0);
        loop {
            let columns = plan.schema().columns();
            (value, plan) = match plan {
                LogicalPlan::Aggregate(aggregate) if aggregate.group_expr.is_empty() => {
                    let aggregate = aggregate.clone();
                    return Ok(Some(Self { aggregate, value }));
                }
                LogicalPlan::Projection(it) => (substitute(value, &columns, &it.expr)?, &*it.input),
                LogicalPlan::SubqueryAlias(it) => {
                    let inner = columns_of(it.input.schema());
                    (substitute(value, &columns, &inner)?, &*it.input)
                }
                LogicalPlan::Filter(it) => (when(it.predicate.clone(), value).end()?, &*it.input),
                _ => return Ok(None),
            };
        }
    }
}
