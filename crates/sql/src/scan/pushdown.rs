//! Moves filters into the scan below them, which then reads its other columns only for the rows
//! that pass.
//!
//! A scan also tests rows that were replaced, and outside the restraints on a query's memory. So it
//! takes only comparisons, which cannot fail and build nothing but their answer.

use std::sync::Arc;

use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::config::ConfigOptions;
use datafusion::error::Result;
use datafusion::logical_expr::Operator;
use datafusion::physical_expr::expressions::{
    BinaryExpr, Column, InListExpr, IsNotNullExpr, IsNullExpr, LikeExpr, Literal, NotExpr,
};
use datafusion::physical_expr::utils::{conjunction_opt, split_conjunction};
use datafusion::physical_optimizer::PhysicalOptimizerRule;
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::filter::FilterExec;
use datafusion::physical_plan::projection::{ProjectionExec, ProjectionExpr};

use super::condition::{Condition, Expression, renumber, used_columns};
use super::exec::{Scan, ScanExec};
use crate::runtime::Plan;

/// The filter must be able to travel to a worker, whose decoder takes only so many levels.
const MOST_TERMS: usize = 24;
const MOST_LEVELS: usize = 12;
const LONGEST_PATTERN: usize = 256;

#[derive(Debug)]
pub(crate) struct FilterInScan;

impl PhysicalOptimizerRule for FilterInScan {
    fn name(&self) -> &str {
        "filter_in_scan"
    }

    fn schema_check(&self) -> bool {
        true
    }

    fn optimize(&self, plan: Plan, _: &ConfigOptions) -> Result<Plan> {
        let moved = plan.transform_up(|node| {
            let input = node.children().first().copied();
            let scan = input.and_then(|it| it.downcast_ref::<ScanExec>());
            let changed = match (scan, node.downcast_ref(), node.downcast_ref()) {
                (Some(scan), Some(filter), _) => with_filter(scan, filter)?,
                (Some(scan), _, Some(projection)) => with_fewer_columns(scan, projection)?,
                _ => None,
            };
            Ok(changed.map_or(Transformed::no(node), Transformed::yes))
        });
        Ok(moved?.data)
    }
}

fn with_filter(scan: &ScanExec, filter: &FilterExec) -> Result<Option<Plan>> {
    if scan.scan.filter.is_some() || filter.projection().is_some() || filter.fetch().is_some() {
        return Ok(None);
    }
    let (mut moving, mut staying) = (Vec::new(), Vec::new());
    for term in split_conjunction(filter.predicate()).into_iter().cloned() {
        match moving.len() < MOST_TERMS && is_comparison(&term, MOST_LEVELS) {
            true => moving.push(term),
            false => staying.push(term),
        }
    }
    // Later terms are spared the rows that earlier ones reject.
    moving.sort_by_key(|term| term.exists(|it| Ok(it.is::<LikeExpr>())).unwrap_or(true));
    let Some(moving) = conjunction_opt(moving) else {
        return Ok(None);
    };
    let filtered = Scan {
        filter: Some(Condition::new(moving, &scan.schema(), &scan.scan.columns)?),
        ..Scan::clone(&scan.scan)
    };
    let filtered: Plan = Arc::new(ScanExec::new(filtered, scan.schema(), scan.worker.clone()));
    Ok(Some(match conjunction_opt(staying) {
        // The scan's estimate has allowed for a filter.
        Some(rest) => Arc::new(FilterExec::try_new(rest, filtered)?.with_default_selectivity(100)?),
        None => filtered,
    }))
}

/// Without those that only the scan's filter needed.
fn with_fewer_columns(scan: &ScanExec, projection: &ProjectionExec) -> Result<Option<Plan>> {
    let used = used_columns(projection.expr().iter().map(|it| &it.expr));
    let mut expressions = projection.expr().iter();
    if used.len() == scan.scan.columns.len() || !expressions.all(|it| it.expr.is::<Column>()) {
        return Ok(None);
    }
    let narrow = Scan {
        columns: used.iter().map(|at| scan.scan.columns[*at]).collect(),
        ..Scan::clone(&scan.scan)
    };
    let schema = Arc::new(scan.schema().project(&used)?);
    let narrow = Arc::new(ScanExec::new(narrow, schema, scan.worker.clone()));
    let outputs = projection.expr().iter().map(|output| {
        let value = renumber(output.expr.clone(), |at| {
            used.partition_point(|it| *it < at)
        })?;
        Ok(ProjectionExpr::new(value, output.alias.clone()))
    });
    let outputs = outputs.collect::<Result<Vec<_>>>()?;
    Ok(Some(Arc::new(ProjectionExec::try_new(outputs, narrow)?)))
}

fn is_comparison(term: &Expression, levels: usize) -> bool {
    use Operator::*;
    if let Some(literal) = term.downcast_ref::<Literal>() {
        return !literal.value().data_type().is_nested();
    }
    let has_short_pattern = |like: &LikeExpr| {
        let pattern = like.pattern().downcast_ref::<Literal>();
        let pattern = pattern.and_then(|it| it.value().try_as_str()?);
        pattern.is_some_and(|it| it.len() <= LONGEST_PATTERN)
    };
    let compares = |operator: &Operator| {
        matches!(operator, Eq | NotEq | Lt | LtEq | Gt | GtEq | And | Or)
            || matches!(operator, IsDistinctFrom | IsNotDistinctFrom)
    };
    let is_plain = term.is::<Column>()
        || term.is::<NotExpr>()
        || term.is::<IsNullExpr>()
        || term.is::<IsNotNullExpr>()
        || term.is::<InListExpr>()
        || term.downcast_ref().is_some_and(has_short_pattern)
        || (term.downcast_ref().map(BinaryExpr::op)).is_some_and(compares);
    let mut parts = term.children().into_iter();
    is_plain && levels > 0 && parts.all(|part| is_comparison(part, levels - 1))
}
