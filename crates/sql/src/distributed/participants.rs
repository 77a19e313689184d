//! Which workers run a plan, and which slices each of them reads.

use std::collections::BTreeSet;
use std::sync::Arc;

use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::error::Result;
use grebe_cluster::Membership;
use grebe_hudi::FileSlice;
use grebe_worker::WorkerId;

use super::Plan;
use crate::error::into_datafusion;
use crate::hive::HiveScanExec;
use crate::scan::ScanExec;

/// The owners of the slices, and pieces of Hive's files, that a plan reads. Task `i` of every stage
/// runs on worker `i`.
pub(super) struct Participants {
    pub workers: Vec<WorkerId>,
    members: Arc<Membership>,
}

impl Participants {
    pub fn of(plan: &Plan, members: &Arc<Membership>) -> Result<Self> {
        let mut workers = BTreeSet::new();
        let mut enlist = |name: &str| -> Result<()> {
            workers.insert(members.owner(name).map_err(into_datafusion)?);
            Ok(())
        };
        for scan in scans_of(plan) {
            if let Some(scan) = scan.downcast_ref::<ScanExec>() {
                scan.slices().try_for_each(|slice| enlist(&slice.file_id))?;
            } else if let Some(scan) = scan.downcast_ref::<HiveScanExec>() {
                scan.pieces().try_for_each(|piece| enlist(&piece))?;
            }
        }
        Ok(Self {
            workers: workers.into_iter().cloned().collect(),
            members: Arc::clone(members),
        })
    }

    /// `plan`, reading only the slices of `worker`.
    pub fn share(&self, plan: &Plan, worker: &WorkerId) -> Result<Plan> {
        let owns = |name: &str| self.members.owner(name) == Ok(worker);
        let shared = Arc::clone(plan).transform_up(|node| {
            let share: Plan = if let Some(scan) = node.downcast_ref::<ScanExec>() {
                Arc::new(scan.share(worker, |slice: &FileSlice| owns(&slice.file_id)))
            } else if let Some(scan) = node.downcast_ref::<HiveScanExec>() {
                Arc::new(scan.share(worker, owns))
            } else {
                return Ok(Transformed::no(node));
            };
            Ok(Transformed::yes(share))
        });
        Ok(shared?.data)
    }
}

pub(super) fn is_scan(node: &Plan) -> bool {
    node.is::<ScanExec>() || node.is::<HiveScanExec>()
}

pub(super) fn scans_of(plan: &Plan) -> Vec<&Plan> {
    let (mut scans, mut pending) = (Vec::new(), vec![plan]);
    while let Some(node) = pending.pop() {
        scans.extend(is_scan(node).then_some(node));
        pending.extend(node.children());
    }
    scans
}
