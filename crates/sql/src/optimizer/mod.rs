//! DataFusion's optimizer, less what gives wrong answers.
//!
//! Each rule that is left out or guarded here has a statement in `tests/sql/wrong_answers.slt`,
//! which tells whether a later DataFusion still needs that.

mod distinct;
mod filters;
mod joins;
mod order;
mod simplify;
mod sorts;

use std::sync::Arc;

use datafusion::config::ConfigOptions;
use datafusion::optimizer::{Optimizer, OptimizerRule};
use datafusion::physical_optimizer::PhysicalOptimizerRule;
use datafusion::physical_optimizer::optimizer::PhysicalOptimizer;

pub(crate) use self::filters::PushDownFilters;
pub(crate) use self::joins::{JoinKeys, conditions_of};
pub(crate) use self::order::FenceExec;
use self::order::{AddFences, LimitOnSort, WaitForPeers};
pub(crate) use self::simplify::{Simplify, has_lossy_cast};
use crate::scan::FilterInScan;

pub(crate) type Rule = Arc<dyn OptimizerRule + Send + Sync>;

pub(crate) fn rules() -> Vec<Rule> {
    let rules = Optimizer::new().rules.into_iter();
    let corrected = rules.flat_map(|rule| -> Vec<Rule> {
        match rule.name() {
            // The analysis has made joins of the subqueries.
            "rewrite_set_comparison"
            | "decorrelate_predicate_subquery"
            | "scalar_subquery_to_join"
            | "decorrelate_lateral_join" => Vec::new(),
            // They confuse columns that have one name.
            "extract_leaf_expressions"
            | "push_down_leaf_projections"
            | "eliminate_group_by_constant" => Vec::new(),
            "single_distinct_aggregation_to_group_by" => vec![Arc::new(distinct::GroupTwice)],
            "eliminate_duplicated_expr" => vec![Arc::new(sorts::DropNeedlessSorts), rule],
            "simplify_expressions" => vec![Arc::new(Simplify)],
            "extract_equijoin_predicate" => vec![Arc::new(JoinKeys::Extract)],
            "eliminate_cross_join" => vec![Arc::new(JoinKeys::PrepareToReorder), rule],
            "push_down_filter" => vec![Arc::new(PushDownFilters), Arc::new(JoinKeys::Extract)],
            _ => vec![rule],
        }
    });
    corrected.collect()
}

pub(crate) fn physical_rules() -> Vec<Arc<dyn PhysicalOptimizerRule + Send + Sync>> {
    let mut rules = PhysicalOptimizer::new().rules;
    // It answers from statistics that filters, limits and joins wrongly call exact.
    rules.retain(|rule| rule.name() != "aggregate_statistics");
    // It finds a filter's columns by name, and so may move it to the other side of a join. The
    // logical plan has its filters in place already.
    rules.retain(|rule| !rule.name().starts_with("FilterPushdown"));
    rules.insert(0, Arc::new(FilterInScan));
    rules.insert(1, Arc::new(LimitOnSort));
    rules.insert(2, Arc::new(AddFences));
    rules.push(Arc::new(sorts::SpillLongTopN));
    rules.push(Arc::new(WaitForPeers));
    rules
}

pub(crate) fn configure(options: &mut ConfigOptions) {
    let optimizer = &mut options.optimizer;
    // These stop early, and lose groups or the rows of a window.
    optimizer.enable_topk_aggregation = false;
    optimizer.enable_distinct_aggregation_soft_limit = false;
    optimizer.enable_window_limits = false;
    // These filters cannot pass between workers, and a recursive query keeps those of its last
    // round. Scans get theirs just before a plan runs.
    optimizer.enable_dynamic_filter_pushdown = false;
    optimizer.enable_topk_dynamic_filter_pushdown = false;
    optimizer.enable_join_dynamic_filter_pushdown = false;
    optimizer.enable_aggregate_dynamic_filter_pushdown = false;
    // It refuses a plan in which the optimizer has learned that a column is never NULL.
    options.execution.skip_physical_aggregate_schema_check = true;
}
