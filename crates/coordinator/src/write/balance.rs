//! Ids for new file groups that even out a table's rows over the workers.
//!
//! An owner follows from the hash of a group's id. That alone is even over many groups, but often
//! leaves a worker with none of a few. So ids are drawn until one falls to the right worker.

use std::collections::BTreeMap;

use grebe_cluster::Membership;
use grebe_hudi::FileView;
use grebe_tasks::{Run, WorkerId};

/// For each worker. The chance that so many draws all miss one is under 1 in 2,000.
const DRAWS: usize = 8;

pub(super) struct Balance<'a> {
    membership: &'a Membership,
    view: &'a FileView,
    /// Counted only if a write makes a group.
    rows: Option<BTreeMap<&'a WorkerId, u64>>,
}

impl<'a> Balance<'a> {
    pub fn new(membership: &'a Membership, view: &'a FileView) -> Self {
        let rows = None;
        Self {
            membership,
            view,
            rows,
        }
    }

    /// One of the ids that `draw` gives, for a new group with these rows.
    pub fn id_for(&mut self, run: &Run, mut draw: impl FnMut() -> String) -> String {
        let membership = self.membership;
        if membership.workers.len() < 2 {
            return draw();
        }
        let rows = self.rows.get_or_insert_with(|| {
            let mut rows: BTreeMap<_, _> = membership.workers.iter().map(|it| (it, 0)).collect();
            for slice in self.view.slices() {
                if let Ok(owner) = membership.owner(&slice.file_id) {
                    *rows.entry(owner).or_default() += slice.live_rows;
                }
            }
            rows
        });
        // Rows that stay on the worker that holds them need no transfer, which is worth a little.
        let cost = |worker: &WorkerId, rows: u64| {
            rows + u64::from(*worker != run.worker) * run.row_count() / 2
        };
        let Some((wanted, rows)) = rows
            .iter_mut()
            .min_by_key(|(worker, rows)| cost(worker, **rows))
        else {
            return draw();
        };
        *rows += run.row_count();
        let mut ids = std::iter::repeat_with(&mut draw).take(DRAWS * membership.workers.len());
        let fitting = ids.find(|id| membership.owner(id).is_ok_and(|owner| owner == *wanted));
        fitting.unwrap_or_else(draw)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_few_groups_from_one_worker_go_to_all_in_turn() {
        let membership = Membership {
            workers: ["a", "b", "c"].map(WorkerId::from).into(),
            group_rows: 1,
            ..Membership::default()
        };
        let run = Run {
            worker: "b".into(),
            job: uuid::Uuid::nil(),
            name: String::new(),
            rows: 0..1000,
            bytes: 1,
        };
        let (view, mut ids) = (FileView::default(), 0..);
        let mut balance = Balance::new(&membership, &view);
        let mut next_owner = || {
            let id = balance.id_for(&run, || ids.next().unwrap().to_string());
            membership.owner(&id).unwrap().to_string()
        };
        assert_eq!(
            [(); 6].map(|()| next_owner()),
            ["b", "a", "c", "b", "a", "c"]
        );
    }
}
