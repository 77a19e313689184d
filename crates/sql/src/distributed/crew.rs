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
use crate::scan::ScanExec;

/// The owners of the slices that a plan reads. Task `i` of every stage runs on worker `i`.
pub(super) struct Crew {
    pub workers: Vec<WorkerId>,
    members: Arc<Membership>,
}

impl Crew {
    pub fn of(plan: &Plan, members: &Arc<Membership>) -> Result<Self> {
        let mut workers = BTreeSet::new();
        for slice in scans_of(plan).into_iter().flat_map(ScanExec::slices) {
            workers.insert(members.owner(&slice.file_id).map_err(into_datafusion)?);
        }
        Ok(Self {
            workers: workers.into_iter().cloned().collect(),
            members: Arc::clone(members),
        })
    }

    /// `plan`, reading only the slices of `worker`.
    pub fn share(&self, plan: &Plan, worker: &WorkerId) -> Result<Plan> {
        let owns = |slice: &FileSlice| self.members.owner(&slice.file_id) == Ok(worker);
        let shared = Arc::clone(plan).transform_up(|node| {
            Ok(match node.downcast_ref::<ScanExec>() {
                Some(scan) => Transformed::yes(Arc::new(scan.share(worker, owns)) as Plan),
                None => Transformed::no(node),
            })
        });
        Ok(shared?.data)
    }
}

pub(super) fn scans_of(plan: &Plan) -> Vec<&ScanExec> {
    let (mut scans, mut pending) = (Vec::new(), vec![plan]);
    while let Some(node) = pending.pop() {
        scans.extend(node.downcast_ref::<ScanExec>());
        pending.extend(node.children());
    }
    scans
}
