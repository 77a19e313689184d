//! Holds DataFusion's operators to the limits on a query's memory and time, where they are not
//! held by themselves.

use std::fmt;
use std::sync::Arc;

use datafusion::common::internal_err;
use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::error::Result;
use datafusion::execution::memory_pool::MemoryConsumer;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_plan::coop::CooperativeExec;
use datafusion::physical_plan::joins::{CrossJoinExec, NestedLoopJoinExec};
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::windows::WindowAggExec;
use datafusion::physical_plan::{DisplayAs, DisplayFormatType, ExecutionPlan, PlanProperties};
use futures::StreamExt;
use grebe_worker::batch_bytes;

use crate::runtime::Plan;

/// The window joins its batches into one, and so has each row twice.
const COPIES: usize = 2;

pub(crate) fn restrain(plan: Plan) -> Result<Plan> {
    let restrained = plan.transform_up(|node| {
        if node.is::<WindowAggExec>() {
            // It collects all of its input, and tells no memory pool.
            node.map_children(|input| Ok(Transformed::yes(Arc::new(WindowInputExec(input)) as _)))
        } else if node.is::<CrossJoinExec>() || node.is::<NestedLoopJoinExec>() {
            // Only scans let other tasks run, and these can work for hours between two batches.
            Ok(Transformed::yes(Arc::new(CooperativeExec::new(node)) as _))
        } else {
            Ok(Transformed::no(node))
        }
    });
    Ok(restrained?.data)
}

/// Passes rows on, and reserves memory for all of them until it is dropped.
#[derive(Debug)]
pub(crate) struct WindowInputExec(pub Plan);

impl ExecutionPlan for WindowInputExec {
    fn name(&self) -> &str {
        "WindowInputExec"
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        self.0.properties()
    }

    fn children(&self) -> Vec<&Plan> {
        vec![&self.0]
    }

    fn maintains_input_order(&self) -> Vec<bool> {
        vec![true]
    }

    fn with_new_children(self: Arc<Self>, mut children: Vec<Plan>) -> Result<Plan> {
        match children.pop() {
            Some(input) => Ok(Arc::new(Self(input))),
            None => internal_err!("a window has no input"),
        }
    }

    fn apply_expressions(
        &self,
        _: &mut dyn FnMut(&Arc<dyn PhysicalExpr>) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        Ok(TreeNodeRecursion::Continue)
    }

    fn execute(&self, part: usize, context: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        let held = MemoryConsumer::new("a window function").register(context.memory_pool());
        let counted = self.0.execute(part, context)?.map(move |batch| {
            let batch = batch?;
            held.try_grow(COPIES * batch_bytes(&batch))?;
            Ok(batch)
        });
        Ok(Box::pin(RecordBatchStreamAdapter::new(
            self.schema(),
            counted,
        )))
    }
}

impl DisplayAs for WindowInputExec {
    fn fmt_as(&self, _: DisplayFormatType, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(self.name())
    }
}
