//! Joins. They copy a row for each of its matches, and a condition that few pairs meet keeps them
//! busy for long without a batch in or out.

use std::collections::HashMap;
use std::fmt;
use std::hash::{Hash, Hasher};
use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch};
use arrow::datatypes::{DataType, Schema};
use datafusion::common::hash_utils::{RandomState, create_hashes};
use datafusion::error::Result;
use datafusion::logical_expr::ColumnarValue;
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_plan::joins::utils::JoinFilter;
use datafusion::physical_plan::joins::{
    CrossJoinExec, HashJoinExec, NestedLoopJoinExec, NestedLoopJoinExecBuilder, SortMergeJoinExec,
};
use parking_lot::Mutex;

use super::budget::{Allowance, Need, Scratch};
use super::expressions::{Expression, need_of};
use super::widths::{fixed_width, widths};
use crate::runtime::Plan;

/// A batch of narrower rows has an ordinary size, however often each is repeated.
const WIDE_ROW_BYTES: usize = 1 << 10;
const KEY_COUNTERS: usize = 1 << 14;

/// The same plan, but if it is a join with a condition, it can be stopped while it checks that.
pub(super) fn with_stoppable_condition(plan: Plan, allowance: &Arc<Allowance>) -> Result<Plan> {
    let stoppable = |filter: &JoinFilter| {
        let condition = Condition {
            inner: Arc::clone(filter.expression()),
            allowance: Arc::clone(allowance),
        };
        let (columns, schema) = (filter.column_indices().to_vec(), filter.schema().clone());
        Some(JoinFilter::new(Arc::new(condition), columns, schema))
    };
    if let Some(join) = plan.downcast_ref::<HashJoinExec>()
        && let Some(filter) = join.filter()
    {
        return join.builder().with_filter(stoppable(filter)).build_exec();
    }
    if let Some(join) = plan.downcast_ref::<NestedLoopJoinExec>()
        && let Some(filter) = join.filter()
    {
        let builder = NestedLoopJoinExecBuilder::from(join);
        return Ok(Arc::new(builder.with_filter(stoppable(filter)).build()?));
    }
    if let Some(join) = plan.downcast_ref::<SortMergeJoinExec>()
        && let Some(filter) = join.filter()
    {
        let mut join = join.clone();
        join.filter = stoppable(filter);
        return Ok(Arc::new(join));
    }
    Ok(plan)
}

/// A join's condition, and the only code of ours that runs between its batches.
#[derive(Debug)]
struct Condition {
    inner: Expression,
    allowance: Arc<Allowance>,
}

impl PhysicalExpr for Condition {
    fn data_type(&self, input: &Schema) -> Result<DataType> {
        self.inner.data_type(input)
    }

    fn nullable(&self, input: &Schema) -> Result<bool> {
        self.inner.nullable(input)
    }

    fn evaluate(&self, pairs: &RecordBatch) -> Result<ColumnarValue> {
        self.allowance.check()?;
        if let Some(scratch) = Scratch::current() {
            scratch.empty();
            let need = need_of(std::slice::from_ref(&self.inner), pairs);
            scratch.grow("a join's condition", need)?;
        }
        self.inner.evaluate(pairs)
    }

    fn children(&self) -> Vec<&Expression> {
        vec![&self.inner]
    }

    fn with_new_children(self: Arc<Self>, mut children: Vec<Expression>) -> Result<Expression> {
        Ok(Arc::new(Self {
            inner: children.pop().unwrap_or_else(|| Arc::clone(&self.inner)),
            allowance: Arc::clone(&self.allowance),
        }))
    }

    fn fmt_sql(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.inner.fmt_sql(f)
    }
}

impl fmt::Display for Condition {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(&self.inner, f)
    }
}

impl PartialEq for Condition {
    fn eq(&self, other: &Self) -> bool {
        self.inner.eq(&other.inner)
    }
}

impl Eq for Condition {}

impl Hash for Condition {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.inner.hash(state);
    }
}

/// Watches both inputs of a join, to tell how many bytes of wide rows its next batch may hold.
#[derive(Debug)]
pub(super) struct Join {
    /// Of the left and the right side. Without any, every row matches every other.
    pub keys: [Vec<Expression>; 2],
    /// Whether the sides arrive together. Otherwise the left is whole before the right begins.
    is_merge: bool,
    sides: [Mutex<Side>; 2],
}

/// The rows that one side has given.
#[derive(Debug, Default)]
struct Side {
    /// Rows by their key's hash. Keys share counters, so a count may be too high.
    counts: Vec<u32>,
    /// The bytes of the wide rows, by their key's whole hash.
    wide_bytes: HashMap<u64, usize>,
    widest: usize,
}

/// What one stream of input has matched since the join last gave a batch.
#[derive(Default)]
pub(super) struct Matches {
    rows_given: usize,
    wide_bytes: usize,
}

impl Join {
    /// `None` unless `plan` is a join whose rows may be wide.
    pub fn of(plan: &Plan) -> Option<Arc<Self>> {
        let merge = plan.downcast_ref::<SortMergeJoinExec>();
        let hash = plan.downcast_ref::<HashJoinExec>();
        let pairs_all = plan.is::<NestedLoopJoinExec>() || plan.is::<CrossJoinExec>();
        let on = (merge.map(SortMergeJoinExec::on))
            .or(hash.map(HashJoinExec::on))
            .or(pairs_all.then_some(&[]))?;
        let has_fixed_width = |side: &Plan| {
            (side.schema().fields().iter()).all(|it| fixed_width(it.data_type()).is_some())
        };
        if plan.children().into_iter().all(has_fixed_width) {
            return None;
        }
        let (left, right) = on.iter().cloned().unzip();
        Some(Arc::new(Self {
            keys: [left, right],
            is_merge: merge.is_some(),
            sides: Default::default(),
        }))
    }

    /// Takes note of a batch of one `side`, for a join that has given `rows_given` rows so far.
    pub fn need(
        &self,
        side: usize,
        batch: &RecordBatch,
        matches: &mut Matches,
        rows_given: usize,
        batch_rows: usize,
    ) -> Result<Need> {
        let widths = widths(batch.columns(), batch.num_rows());
        let widest = widths.iter().copied().max().unwrap_or(0);
        let is_kept = side == 0 || self.is_merge;
        let other_widest = self.sides[1 - side].lock().widest;
        let is_wide = widest.max(other_widest) > WIDE_ROW_BYTES;
        if std::mem::replace(&mut matches.rows_given, rows_given) != rows_given {
            matches.wide_bytes = 0;
        }
        if !is_kept && !is_wide {
            return Ok(Need::default());
        }
        let hashes = self.hashes(side, batch)?;
        let rows = || hashes.iter().copied().zip(widths.iter().copied());
        if is_kept {
            self.sides[side].lock().add(rows());
        }
        if !is_wide {
            return Ok(Need::default());
        }
        let other = self.sides[1 - side].lock();
        let mut repeated = 0usize;
        for (hash, width) in rows() {
            let theirs = other.wide_bytes.get(&hash).copied().unwrap_or(0);
            matches.wide_bytes = matches.wide_bytes.saturating_add(theirs);
            if width > WIDE_ROW_BYTES {
                let count = other.counts.get(counter(hash)).copied().unwrap_or(0);
                repeated = repeated.saturating_add(width.saturating_mul(count as usize));
            }
        }
        let pair = widest + other.widest;
        let copied = (matches.wide_bytes.saturating_add(repeated)).min(pair * batch_rows);
        // The rows are gathered, and then copied into the batch that goes out.
        Ok(Need {
            bytes: 2 * copied,
            least: 2 * pair.min(copied),
        })
    }

    fn hashes(&self, side: usize, batch: &RecordBatch) -> Result<Vec<u64>> {
        let evaluate = |key: &Expression| key.evaluate(batch)?.into_array(batch.num_rows());
        let keys: Vec<ArrayRef> = (self.keys[side].iter().map(evaluate)).collect::<Result<_>>()?;
        let mut hashes = vec![0; batch.num_rows()];
        create_hashes(&keys, &RandomState::default(), &mut hashes)?;
        Ok(hashes)
    }
}

impl Side {
    fn add(&mut self, rows: impl Iterator<Item = (u64, usize)>) {
        self.counts.resize(KEY_COUNTERS, 0);
        for (hash, width) in rows {
            let count = &mut self.counts[counter(hash)];
            *count = count.saturating_add(1);
            self.widest = self.widest.max(width);
            if width > WIDE_ROW_BYTES {
                *self.wide_bytes.entry(hash).or_default() += width;
            }
        }
    }
}

fn counter(hash: u64) -> usize {
    hash as usize % KEY_COUNTERS
}
