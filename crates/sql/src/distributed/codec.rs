//! Grebe's own plan nodes as bytes.

use std::sync::Arc;

use datafusion::common::tree_node::TreeNode;
use datafusion::common::{internal_datafusion_err, internal_err, not_impl_err};
use datafusion::error::Result;
use datafusion::execution::TaskContext;
use datafusion::physical_plan::memory::LazyMemoryExec;
use datafusion::physical_plan::windows::{BoundedWindowAggExec, WindowAggExec};
use datafusion_distributed::DistributedConfig;
use datafusion_proto::bytes::{
    physical_plan_from_bytes_with_extension_codec, physical_plan_to_bytes_with_extension_codec,
};
use datafusion_proto::physical_plan::{PhysicalExtensionCodec, PhysicalProtoConverterExtension};
use grebe_worker::Worker;
use parking_lot::Mutex;

use super::Plan;
use super::participants::is_scan;
use super::task::{Task, TaskExec};
use crate::hive::HiveScanExec;
use crate::optimizer::FenceExec;
use crate::restraints::{Budget, restrain};
use crate::scan::ScanExec;

const SCAN: u8 = 1;
const TASK: u8 = 2;
const HIVE_SCAN: u8 = 3;
const FENCE: u8 = 4;

/// A stage is deeper than the part of the plan that it was cut from.
const NODES_THAT_STAGING_ADDS: usize = 4;

/// The scans that it decodes read through this worker.
#[derive(Debug)]
pub(super) struct Codec(pub Arc<Worker>);

impl PhysicalExtensionCodec for Codec {
    fn try_encode(
        &self,
        node: Plan,
        bytes: &mut Vec<u8>,
        converter: &dyn PhysicalProtoConverterExtension,
    ) -> Result<()> {
        if let Some(scan) = node.downcast_ref::<ScanExec>() {
            bytes.push(SCAN);
            bytes.extend(scan.encode(self, converter)?);
        } else if let Some(scan) = node.downcast_ref::<HiveScanExec>() {
            bytes.push(HIVE_SCAN);
            bytes.extend(scan.encode()?);
        } else if node.is::<FenceExec>() {
            bytes.push(FENCE);
        } else if node.is::<TaskExec>() {
            bytes.push(TASK);
        } else {
            return not_impl_err!("{} cannot run on a worker", node.name());
        }
        Ok(())
    }

    fn try_decode(
        &self,
        bytes: &[u8],
        inputs: &[Plan],
        context: &TaskContext,
        converter: &dyn PhysicalProtoConverterExtension,
    ) -> Result<Plan> {
        match (bytes, inputs) {
            ([SCAN, scan @ ..], []) => {
                let scan = ScanExec::decode(scan, &self.0, context, self, converter)?;
                Ok(Arc::new(scan))
            }
            ([FENCE], [input]) => Ok(FenceExec::above(Arc::clone(input))),
            ([HIVE_SCAN, scan @ ..], []) => Ok(Arc::new(HiveScanExec::decode(scan, &self.0)?)),
            ([TASK], [input]) => {
                let config = context.session_config();
                let hosting =
                    (config.get_extension::<Task>()).zip(config.get_extension::<Budget>());
                let (task, budget) =
                    hosting.ok_or_else(|| internal_datafusion_err!("a task has no owner"))?;
                let input = restrain(Arc::clone(input), &budget.allowance())?;
                let measured = DistributedConfig::from_session_config(config)?.collect_metrics;
                Ok(TaskExec::hosted(input, task, measured))
            }
            _ => internal_err!("a plan holds a node that this worker does not know"),
        }
    }
}

/// Whether a worker can be given `plan`. Only trying tells: DataFusion has operators and
/// expressions with no encoding, and a limit on the depth of what it decodes.
pub(super) fn travels(plan: &Plan, context: &TaskContext) -> bool {
    if plan
        .exists(|node| Ok(has_window_filter(node) || is_series_without_columns(node)))
        .unwrap_or(true)
    {
        return false;
    }
    let deeper = (0..NODES_THAT_STAGING_ADDS).fold(Arc::clone(plan), |it, _| FenceExec::above(it));
    let trial = Trial::default();
    physical_plan_to_bytes_with_extension_codec(deeper, &trial)
        .and_then(|bytes| physical_plan_from_bytes_with_extension_codec(&bytes, context, &trial))
        .is_ok_and(|decoded| decoded.schema() == plan.schema())
}

/// DataFusion's encoding silently drops the FILTER of a window. It has no accessor for it either.
fn has_window_filter(node: &Plan) -> bool {
    let whole = node.downcast_ref().map(WindowAggExec::window_expr);
    let bounded = node.downcast_ref().map(BoundedWindowAggExec::window_expr);
    let mut calls = whole.or(bounded).into_iter().flatten();
    calls.any(|call| format!("{call:?}").contains("filter: Some("))
}

/// Once decoded, it would give its column again, and fail.
fn is_series_without_columns(node: &Plan) -> bool {
    node.is::<LazyMemoryExec>() && node.schema().fields().is_empty()
}

/// Keeps scans aside, as they always travel and may name many files.
#[derive(Debug, Default)]
struct Trial(Mutex<Vec<Plan>>);

impl PhysicalExtensionCodec for Trial {
    fn try_encode(
        &self,
        node: Plan,
        bytes: &mut Vec<u8>,
        _: &dyn PhysicalProtoConverterExtension,
    ) -> Result<()> {
        if node.is::<FenceExec>() {
            bytes.push(FENCE);
            return Ok(());
        }
        if !is_scan(&node) {
            return not_impl_err!("{} cannot run on a worker", node.name());
        }
        let mut scans = self.0.lock();
        bytes.extend(scans.len().to_le_bytes());
        scans.push(node);
        Ok(())
    }

    fn try_decode(
        &self,
        bytes: &[u8],
        inputs: &[Plan],
        _: &TaskContext,
        _: &dyn PhysicalProtoConverterExtension,
    ) -> Result<Plan> {
        if let ([FENCE], [input]) = (bytes, inputs) {
            return Ok(FenceExec::above(Arc::clone(input)));
        }
        let index = bytes.try_into().ok().map(usize::from_le_bytes);
        let scan = index.and_then(|index| self.0.lock().get(index).cloned());
        scan.ok_or_else(|| internal_datafusion_err!("no such scan was kept aside"))
    }
}
