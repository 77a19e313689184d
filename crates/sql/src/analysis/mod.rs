//! From the plan that DataFusion makes of a statement to one that means what SQL says.
//!
//! This takes the place of DataFusion's analyzer. [`coercion`] walks the plan from its leaves and
//! settles the types with DataFusion's rules. On the way, the other modules rewrite what DataFusion
//! would compute wrongly. Last, [`subqueries`] become joins.

mod aggregates;
mod arithmetic;
mod coercion;
mod operands;
mod plans;
mod projections;
mod set_operations;
mod subqueries;
mod time;

use datafusion::config::ConfigOptions;
use datafusion::error::Result;
use datafusion::logical_expr::{InvariantLevel, LogicalPlan};
use datafusion::optimizer::AnalyzerRule;
use datafusion::optimizer::analyzer::resolve_grouping_function::ResolveGroupingFunction;

use self::coercion::Coercion;
pub(crate) use self::time::{DatePlusHours, with_room_for};
use crate::restraints::RestrainCalls;

pub(crate) fn analyze(
    plan: LogicalPlan,
    calls: &RestrainCalls,
    options: &ConfigOptions,
) -> Result<LogicalPlan> {
    plan.check_invariants(InvariantLevel::Always)?;
    let plan = ResolveGroupingFunction::new().analyze(plan, options)?;
    let mut coercion = Coercion::new(calls);
    let plan = coercion.plan(plan)?;
    match coercion.met_subquery {
        true => subqueries::into_joins(plan),
        false => Ok(plan),
    }
}
