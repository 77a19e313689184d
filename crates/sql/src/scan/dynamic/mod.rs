//! What a scan takes over from the operators above it while the query runs: the keys of a join's
//! small side, the worst row that a top-N still wants, and a part of a `GROUP BY`.
//!
//! Those only spare work. They are connected just before a plan runs, on each node for its own part
//! of it.

mod grouping;
mod join_keys;

use std::sync::Arc;

use arrow::array::RecordBatch;
use datafusion::common::{JoinType, NullEquality};
use datafusion::error::Result;
use datafusion::physical_expr::LexOrdering;
use datafusion::physical_expr::expressions::Column;
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::coalesce_partitions::CoalescePartitionsExec;
use datafusion::physical_plan::filter::FilterExec;
use datafusion::physical_plan::joins::HashJoinExec;
use datafusion::physical_plan::projection::ProjectionExec;
use datafusion::physical_plan::repartition::RepartitionExec;
use datafusion::physical_plan::sorts::sort::{SortExec, sort_batch};

pub(crate) use self::grouping::Grouping;
use self::join_keys::JoinKeys;
pub(super) use self::join_keys::JoinLimits;
use super::ScanExec;
use super::condition::{Condition, Expression};
use crate::optimizer::FenceExec;
use crate::runtime::Plan;

#[derive(Clone)]
pub(super) enum DynamicFilter {
    TopN {
        /// It tightens as the sort sees better rows.
        threshold: Condition,
        /// The table's column that the sort goes by first, and whether that descends.
        order: (usize, bool),
    },
    Join(Arc<JoinLimits>),
}

/// What an operator that filters the scans below needs done with the batches of its first input.
#[derive(Debug, Default)]
pub(crate) enum Connection {
    #[default]
    None,
    /// They must be shown to this.
    Join(Arc<JoinKeys>),
    /// All their rows beat the worst so far, so the sort would take each in and most out again. It
    /// is quicker to give it only so many of the best of each batch.
    TopN(LexOrdering, usize),
}

/// If `plan` is a top-N or a join, lets it filter the scans below.
pub(crate) fn connect_to_scans(plan: &Plan) -> Result<Connection> {
    if let Some(sort) = plan.downcast_ref::<SortExec>()
        && let Some(fetch) = sort.fetch()
        && connect_top_n(sort)?
    {
        return Ok(Connection::TopN(sort.expr().clone(), fetch));
    }
    let keys = plan.downcast_ref().and_then(connect_join);
    Ok(keys.map_or(Connection::None, Connection::Join))
}

impl Connection {
    /// `None` ends the `stream`.
    pub fn pass(
        &self,
        batch: Option<RecordBatch>,
        stream: usize,
        batch_rows: usize,
    ) -> Option<Result<RecordBatch>> {
        match (self, &batch) {
            (Self::Join(keys), Some(batch)) => keys.add(batch, batch_rows),
            (Self::Join(keys), None) => keys.end(stream),
            (Self::TopN(order, fetch), Some(batch)) if batch.num_rows() / 4 > *fetch => {
                return Some(sort_batch(batch, order, Some(*fetch)));
            }
            _ => {}
        }
        batch.map(Ok)
    }
}

fn connect_top_n(sort: &SortExec) -> Result<bool> {
    let Some(threshold) = sort.dynamic_expressions_produced().pop() else {
        return Ok(false);
    };
    let column = |key: &Expression| key.downcast_ref().map(Column::index);
    let keys: Option<Vec<_>> = sort.expr().iter().map(|key| column(&key.expr)).collect();
    let origin = |key: &usize| origin(sort.input(), *key);
    let origins: Option<Vec<_>> = keys.as_ref().and_then(|it| it.iter().map(origin).collect());
    let Some((keys, origins)) = keys.zip(origins) else {
        return Ok(false);
    };
    let (scan, first) = origins[0];
    let schema = scan.schema();
    let is_usable = |(other, at): &(&ScanExec, usize)| {
        std::ptr::eq(*other, scan) && !schema.field(*at).data_type().is_nested()
    };
    let is_connected = origins.iter().all(is_usable);
    if is_connected {
        let in_scan = |at| origins[keys.iter().position(|key| *key == at).unwrap_or(0)].1;
        let named = |at: usize| Arc::new(Column::new(schema.field(at).name(), at)) as Expression;
        let children = threshold.children().into_iter().filter_map(column);
        let children = children.map(|at| named(in_scan(at))).collect();
        scan.add_filter(DynamicFilter::TopN {
            threshold: Condition::new(
                threshold.clone().with_new_children(children)?,
                &schema,
                &scan.scan.columns,
            )?,
            order: (
                scan.scan.columns[first],
                sort.expr().first().options.descending,
            ),
        });
    }
    Ok(is_connected)
}

fn connect_join(join: &HashJoinExec) -> Option<Arc<JoinKeys>> {
    use JoinType::*;
    let drops_right_rows = matches!(
        join.join_type(),
        Inner | Left | LeftSemi | RightSemi | LeftAnti | LeftMark
    );
    if !drops_right_rows || join.null_aware || join.null_equality() == NullEquality::NullEqualsNull
    {
        return None;
    }
    let (mut left_keys, mut by_scan) = (Vec::new(), Vec::<(&ScanExec, Vec<_>)>::new());
    for (left, right) in join.on() {
        let right = join_keys::column_under(right, &join.right().schema());
        let origin = right.and_then(|column| origin(join.right(), column));
        let Some((scan, column)) = origin.filter(|_| join_keys::is_steady(left)) else {
            continue;
        };
        let pair = (left_keys.len(), column);
        left_keys.push(Arc::clone(left));
        match by_scan.iter_mut().find(|it| std::ptr::eq(it.0, scan)) {
            Some((_, pairs)) => pairs.push(pair),
            None => by_scan.push((scan, vec![pair])),
        }
    }
    let streams = join.left().properties().partitioning.partition_count();
    let keys = (!left_keys.is_empty()).then(|| JoinKeys::new(left_keys, streams))?;
    for (scan, pairs) in by_scan {
        scan.add_filter(DynamicFilter::Join(JoinLimits::new(&keys, pairs)));
    }
    Some(keys)
}

/// The scan's column whose values come out of `plan` as its `column`, if dropping some of the
/// scan's rows drops only those of `plan` that have their values.
fn origin(plan: &Plan, column: usize) -> Option<(&ScanExec, usize)> {
    if let Some(scan) = plan.downcast_ref::<ScanExec>() {
        return Some((scan, column));
    }
    let input = *plan.children().first().filter(|_| plan.fetch().is_none())?;
    let projected = |all: Option<&[usize]>| all.map_or(column, |all| all[column]);
    if let Some(projection) = plan.downcast_ref::<ProjectionExec>() {
        let value = projection.expr()[column].expr.downcast_ref::<Column>()?;
        origin(input, value.index())
    } else if let Some(filter) = plan.downcast_ref::<FilterExec>() {
        origin(input, projected(filter.projection().as_deref()))
    } else if let Some(join) = plan.downcast_ref::<HashJoinExec>() {
        let column = projected(join.projection.as_deref());
        match (
            join.join_type(),
            column.checked_sub(input.schema().fields().len()),
        ) {
            (JoinType::Inner, Some(column)) => origin(join.right(), column),
            (JoinType::Inner, None) => origin(input, column),
            _ => None,
        }
    } else if plan.is::<FenceExec>()
        || plan.is::<RepartitionExec>()
        || plan.is::<CoalescePartitionsExec>()
    {
        origin(input, column)
    } else {
        None
    }
}
