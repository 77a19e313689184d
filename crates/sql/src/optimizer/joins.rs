//! A join has one setting for whether NULL equals NULL in its keys. DataFusion mixes keys of both
//! kinds under it, when it adds keys to a join and when it reorders joins.

use datafusion::common::tree_node::Transformed;
use datafusion::common::{JoinType, NullEquality};
use datafusion::error::Result;
use datafusion::logical_expr::utils::{conjunction, split_conjunction_owned};
use datafusion::logical_expr::{Expr, Join, LogicalPlan, Operator, binary_expr};
use datafusion::optimizer::extract_equijoin_predicate::ExtractEquijoinPredicate;
use datafusion::optimizer::{ApplyOrder, OptimizerConfig, OptimizerRule};

#[derive(Debug, PartialEq)]
pub(crate) enum JoinKeys {
    /// Finds a join's keys, all at once and so all of one kind.
    Extract,
    /// Puts the null-safe keys of inner joins back into their filters, until the next `Extract`.
    PrepareToReorder,
}

impl OptimizerRule for JoinKeys {
    fn name(&self) -> &str {
        "join_keys"
    }

    fn apply_order(&self) -> Option<ApplyOrder> {
        Some(ApplyOrder::BottomUp)
    }

    fn rewrite(
        &self,
        plan: LogicalPlan,
        config: &dyn OptimizerConfig,
    ) -> Result<Transformed<LogicalPlan>> {
        let LogicalPlan::Join(mut join) = plan else {
            return Ok(Transformed::no(plan));
        };
        let conditions = conditions_of(&join);
        let is_null_safe =
            |it: &Expr| matches!(it, Expr::BinaryExpr(it) if it.op == Operator::IsNotDistinctFrom);
        let may_mix = *self == Self::Extract || join.join_type == JoinType::Inner;
        if may_mix && conditions.iter().any(is_null_safe) {
            (join.on, join.filter) = (Vec::new(), conjunction(conditions));
            join.null_equality = NullEquality::NullEqualsNothing;
        }
        let mut plan = LogicalPlan::Join(join);
        if *self == Self::Extract {
            plan = ExtractEquijoinPredicate::new().rewrite(plan, config)?.data;
        }
        Ok(Transformed::yes(plan))
    }
}

/// All that a pair of rows must meet, whether the join has it as a key or as a filter.
pub(crate) fn conditions_of(join: &Join) -> Vec<Expr> {
    let equals = match join.null_equality {
        NullEquality::NullEqualsNothing => Operator::Eq,
        NullEquality::NullEqualsNull => Operator::IsNotDistinctFrom,
    };
    let keys = join.on.iter().cloned();
    keys.map(|(left, right)| binary_expr(left, equals, right))
        .chain(
            join.filter
                .clone()
                .into_iter()
                .flat_map(split_conjunction_owned),
        )
        .collect()
}
