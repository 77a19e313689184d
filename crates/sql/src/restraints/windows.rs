//! The rows that a window operator keeps, worked out from what goes in and out of it.
//!
//! It keeps a row until the row's own result has gone out and no later frame reaches back to it.
//! Its input is sorted by partition, and then by the window's order.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch};
use arrow::compute::partition;
use datafusion::common::ScalarValue;
use datafusion::error::Result;
use datafusion::logical_expr::{WindowFrameBound, WindowFrameUnits};
use datafusion::physical_expr::window::{StandardWindowExpr, WindowExpr};
use datafusion::physical_plan::windows::{BoundedWindowAggExec, WindowAggExec};
use grebe_worker::batch_bytes;

use super::budget::Need;
use super::expressions::Expression;
use super::widths::{fixed_width, widths};
use crate::runtime::Plan;

/// A window joins its batches into one, and so has each row twice.
const COPIES: usize = 2;
/// One with bounded frames also sorts its rows into partitions.
const BOUNDED_COPIES: usize = 4;
const RESULT_BYTES: usize = 8;

#[derive(Debug)]
pub(super) struct Window {
    /// False if it collects all of its input.
    pub is_bounded: bool,
    functions: usize,
    partition_by: Vec<Expression>,
    order_by: Vec<Expression>,
    is_descending: bool,
    reaches: Vec<Reach>,
    /// The arguments whose values may be the result of many rows, as in `max(text) OVER ()`.
    repeated: Vec<Expression>,
}

/// How far a frame goes back.
#[derive(Debug)]
enum Reach {
    Rows(usize),
    Groups(usize),
    Range(ScalarValue),
}

impl Window {
    pub fn of(plan: &Plan) -> Result<Option<Arc<Self>>> {
        let bounded = (plan.downcast_ref()).map(BoundedWindowAggExec::window_expr);
        let whole = plan.downcast_ref().map(WindowAggExec::window_expr);
        let Some(functions @ [first, ..]) = bounded.or(whole) else {
            return Ok(None);
        };
        let (mut reaches, mut repeated) = (Vec::new(), Vec::new());
        for function in functions {
            let offset = offset_of(function.as_ref())?;
            if offset.is_none() && fixed_width(function.field()?.data_type()).is_none() {
                repeated.extend(function.expressions());
            }
            reaches.extend(offset.map(Reach::Rows).or(reach_of(function.as_ref())));
        }
        Ok(Some(Arc::new(Self {
            is_bounded: bounded.is_some(),
            functions: functions.len(),
            partition_by: first.partition_by().to_vec(),
            order_by: (first.order_by().iter().map(|it| it.expr.clone())).collect(),
            is_descending: (first.order_by().first()).is_some_and(|it| it.options.descending),
            reaches,
            repeated,
        })))
    }
}

/// How many rows a function that has no frame, such as `lag`, looks back.
fn offset_of(function: &dyn WindowExpr) -> Result<Option<usize>> {
    const FAR_ROW: usize = 1 << 60;
    let Some(function) = function.as_any().downcast_ref::<StandardWindowExpr>() else {
        return Ok(None);
    };
    let evaluator = function.get_standard_func_expr().create_evaluator()?;
    if evaluator.uses_window_frame() {
        return Ok(None);
    }
    // It starts from the first row only until it has seen enough that are not NULL.
    Ok(Some(
        match evaluator.get_range(FAR_ROW, FAR_ROW + 1)?.start {
            0 => 0,
            start => FAR_ROW.saturating_sub(start),
        },
    ))
}

/// `None` too for a frame without a start, whose rows are folded into a running result.
fn reach_of(function: &dyn WindowExpr) -> Option<Reach> {
    let frame = function.get_window_frame();
    match (frame.units, &frame.start_bound) {
        (units, WindowFrameBound::Preceding(ScalarValue::UInt64(Some(count))))
            if units != WindowFrameUnits::Range =>
        {
            let is_rows = units == WindowFrameUnits::Rows;
            Some(if is_rows { Reach::Rows } else { Reach::Groups }(
                *count as usize,
            ))
        }
        (WindowFrameUnits::Range, WindowFrameBound::Preceding(span)) if !span.is_null() => {
            Some(Reach::Range(span.clone()))
        }
        _ => None,
    }
}

/// The batches that one stream of a window still holds.
#[derive(Default)]
pub(super) struct Frames {
    held: VecDeque<Held>,
    bytes: usize,
    /// Where the input has got to.
    end: Position,
    partition_key: Vec<ArrayRef>,
    partition_start: usize,
    widest_in_partition: usize,
}

struct Held {
    start: Position,
    end: Position,
    bytes: usize,
}

#[derive(Clone, Default)]
struct Position {
    row: usize,
    /// Among the groups of rows that the window's order does not tell apart.
    group: usize,
    /// Of the first column of that order.
    value: Option<ScalarValue>,
}

impl Frames {
    /// The memory of the rows held, and the part of it that is for the results of this batch.
    pub fn need(
        &mut self,
        window: &Window,
        batch: &RecordBatch,
        rows_given: usize,
    ) -> Result<(usize, Need)> {
        self.forget(window, rows_given);
        let rows = batch.num_rows();
        let results = self.follow_partitions(window, batch)?;
        let mut start = self.end.clone();
        self.end.row += rows;
        if (window.reaches.iter()).any(|it| !matches!(it, Reach::Rows(_))) {
            let order = evaluate(&window.order_by, batch)?;
            self.end.group += runs(&order, rows)?.len() - 1;
            if let Some(values) = order.first() {
                start.value = Some(ScalarValue::try_from_array(values, 0)?);
                self.end.value = Some(ScalarValue::try_from_array(values, rows - 1)?);
            }
        }
        let copies = match window.is_bounded {
            true => BOUNDED_COPIES,
            false => COPIES,
        };
        let bytes = copies * batch_bytes(batch) + RESULT_BYTES * window.functions * rows + results;
        self.bytes += bytes;
        if window.is_bounded {
            let end = self.end.clone();
            self.held.push_back(Held { start, end, bytes });
        }
        Ok((self.bytes, Need::of_rows(results, rows)))
    }

    /// Gives the bytes that repeated arguments add to the results.
    fn follow_partitions(&mut self, window: &Window, batch: &RecordBatch) -> Result<usize> {
        if window.repeated.is_empty() && window.reaches.is_empty() {
            return Ok(0);
        }
        let (rows, keys) = (batch.num_rows(), evaluate(&window.partition_by, batch)?);
        let key_at = |row| -> Vec<_> { keys.iter().map(|it| it.slice(row, 1)).collect() };
        let goes_on = std::mem::replace(&mut self.partition_key, key_at(rows - 1)) == key_at(0);
        let widths = widths(&evaluate(&window.repeated, batch)?, rows);
        let first_held = match window.is_bounded {
            true => self.held.front().map_or(self.end.row, |it| it.start.row),
            false => 0,
        };
        let mut bytes = 0;
        for run in runs(&keys, rows)? {
            if run.start > 0 || !goes_on {
                (self.partition_start, self.widest_in_partition) = (self.end.row + run.start, 0);
            }
            let before = self.widest_in_partition;
            let widest = widths[run.clone()].iter().copied().fold(before, usize::max);
            let earlier_rows = self.end.row + run.start - self.partition_start.max(first_held);
            bytes += widest * run.len() + (widest - before) * earlier_rows;
            self.widest_in_partition = widest;
        }
        Ok(COPIES * bytes)
    }

    fn forget(&mut self, window: &Window, rows_given: usize) {
        // The frames to come start from this position or a later one.
        let next = self.held.iter().find(|it| it.end.row > rows_given);
        let next = next.map_or(&self.end, |it| &it.start).clone();
        while let Some(oldest) = self.held.front()
            && oldest.end.row <= rows_given
            && (oldest.end.row <= self.partition_start
                || !(window.reaches.iter()).any(|it| it.spans(window, &oldest.end, &next)))
        {
            self.bytes -= oldest.bytes;
            self.held.pop_front();
        }
    }
}

impl Reach {
    /// Whether the frame of the row at `next` may hold the row before `old`.
    fn spans(&self, window: &Window, old: &Position, next: &Position) -> bool {
        match (self, &old.value, &next.value) {
            (Self::Rows(count), ..) => next.row - old.row < *count,
            (Self::Groups(count), ..) => next.group - old.group <= *count,
            (Self::Range(span), Some(old), Some(next)) if !old.is_null() && !next.is_null() => {
                let (low, high) = match window.is_descending {
                    true => (next, old),
                    false => (old, next),
                };
                !low.add_checked(span).is_ok_and(|furthest| furthest < *high)
            }
            (Self::Range(_), ..) => false,
        }
    }
}

fn evaluate(expressions: &[Expression], batch: &RecordBatch) -> Result<Vec<ArrayRef>> {
    let values = |it: &Expression| it.evaluate(batch)?.into_array(batch.num_rows());
    expressions.iter().map(values).collect()
}

/// The runs of rows that are equal in `columns`.
fn runs(columns: &[ArrayRef], rows: usize) -> Result<Vec<Range<usize>>> {
    Ok(match columns {
        [] => std::iter::once(0..rows).collect(),
        _ => partition(columns)?.ranges(),
    })
}
