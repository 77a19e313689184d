//! DataFusion's rule that moves filters towards the scans, kept from the steps that change a result.

use std::mem;

use datafusion::common::ScalarValue;
use datafusion::common::tree_node::Transformed;
use datafusion::error::Result;
use datafusion::logical_expr::utils::{conjunction, split_conjunction, split_conjunction_owned};
use datafusion::logical_expr::{Expr, Filter, LogicalPlan, lit};
use datafusion::optimizer::push_down_filter::PushDownFilter;
use datafusion::optimizer::{ApplyOrder, OptimizerConfig, OptimizerRule};

#[derive(Debug)]
pub(crate) struct PushDownFilters;

impl OptimizerRule for PushDownFilters {
    fn name(&self) -> &str {
        "push_down_filter"
    }

    fn apply_order(&self) -> Option<ApplyOrder> {
        Some(ApplyOrder::TopDown)
    }

    fn rewrite(
        &self,
        plan: LogicalPlan,
        config: &dyn OptimizerConfig,
    ) -> Result<Transformed<LogicalPlan>> {
        let LogicalPlan::Filter(mut filter) = plan else {
            return PushDownFilter::new().rewrite(plan, config);
        };
        // DataFusion would join two filters and go on at once, past the checks below.
        let mut conditions = split_conjunction_owned(mem::take(&mut filter.predicate));
        while let LogicalPlan::Filter(below) = &*filter.input {
            let mut all: Vec<_> = split_conjunction(&below.predicate)
                .into_iter()
                .cloned()
                .collect();
            conditions.retain(|it| it.is_volatile() || !all.contains(it));
            all.append(&mut conditions);
            (conditions, filter.input) = (all, below.input.clone());
        }
        let conditions = conditions.into_iter().map(column_first);
        // Below an aggregate, a condition on none of its columns would leave the row of totals,
        // and a volatile one would be drawn for each row.
        let is_grouped = matches!(
            *filter.input,
            LogicalPlan::Aggregate(_) | LogicalPlan::Window(_)
        );
        let (staying, moving): (Vec<_>, Vec<_>) =
            conditions.partition(|it| is_grouped && (!it.any_column_refs() || it.is_volatile()));
        let mut plan = match conjunction(moving) {
            Some(predicate) => {
                filter.predicate = predicate;
                PushDownFilter::new()
                    .rewrite(LogicalPlan::Filter(filter), config)?
                    .data
            }
            None => LogicalPlan::clone(&filter.input),
        };
        if let Some(mut predicate) = conjunction(staying) {
            if let LogicalPlan::Filter(kept) = plan {
                predicate = predicate.and(kept.predicate);
                plan = LogicalPlan::clone(&kept.input);
            }
            plan = LogicalPlan::Filter(Filter::try_new(predicate, plan.into())?);
        }
        Ok(Transformed::yes(plan))
    }
}

/// The rule merges the comparisons of a column with constants. It takes `5 = a` and `a = 5` for a
/// contradiction, and NULL for the least of all values.
fn column_first(condition: Expr) -> Expr {
    let Expr::BinaryExpr(mut comparison) = condition else {
        return condition;
    };
    if let (Expr::Literal(..), Some(swapped)) = (&*comparison.left, comparison.op.swap()) {
        mem::swap(&mut comparison.left, &mut comparison.right);
        comparison.op = swapped;
    }
    let is_null = comparison
        .right
        .as_literal()
        .is_some_and(ScalarValue::is_null);
    match is_null && comparison.op.returns_null_on_null() {
        true => lit(false),
        false => Expr::BinaryExpr(comparison),
    }
}
