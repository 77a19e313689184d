//! Asking the workers what becomes of staged rows, given one view of the table.

use std::sync::Arc;

use grebe_base::Result;
use grebe_cluster::Membership;
use grebe_hudi::{FileSlice, FileView, InstantTime};
use grebe_worker::{
    CurrentSlice, PlaceRequest, Placement, ServiceOutput, ServiceTask, TableInfo, WorkerId,
};
use uuid::Uuid;

use super::changes::{Changes, slices_of};
use crate::table::Table;
use crate::tasks::{SMALL_TASKS_AT_ONCE, all};
use crate::term::Term;

pub(crate) struct Placer<'a> {
    pub term: &'a Term,
    pub table: &'a Table,
    pub info: Arc<TableInfo>,
    pub view: &'a FileView,
    pub membership: &'a Membership,
    pub instant: InstantTime,
    pub job: Uuid,
    /// Nothing is written, not even tombstones.
    pub previews: bool,
}

/// One lane's placement, and the slices that it numbers.
pub(crate) struct Placed {
    pub slices: Vec<Arc<FileSlice>>,
    pub placement: Placement,
}

impl Placer<'_> {
    pub async fn place(&self, changes: &Changes) -> Result<Vec<Placed>> {
        let place = |request: PlaceRequest| async move {
            let slices = request.slices.iter().map(|(_, it)| Arc::clone(&it.slice));
            let slices = slices.collect();
            // The owner of the lane's first group is the likeliest to be asked about its keys.
            let placer = match request.slices.first() {
                Some((owner, _)) => owner,
                None => self.worker_in_turn(request.number)?,
            };
            let (placer, previews) = (self.term.worker(placer)?, self.previews);
            let placement = self.term.env.spawn(async move {
                if !previews {
                    return placer.place(request).await;
                }
                match placer.service(ServiceTask::Preview(request)).await? {
                    ServiceOutput::Placed(placement) => Ok(placement),
                    _ => Err(ServiceOutput::unexpected()),
                }
            });
            let placement = placement.await?;
            Ok(Placed { slices, placement })
        };
        let tasks = self.requests(changes)?.into_iter().map(place).collect();
        all(tasks, SMALL_TASKS_AT_ONCE).await
    }

    /// Consecutive lanes go to consecutive workers, from one that differs with each write.
    fn worker_in_turn(&self, lane: u32) -> Result<&WorkerId> {
        let first = self.membership.owner(&self.job.to_string())?;
        let mut in_turn = self
            .membership
            .workers
            .iter()
            .cycle()
            .skip_while(|it| *it != first);
        Ok(in_turn.nth(lane as usize).unwrap_or(first))
    }

    fn requests(&self, changes: &Changes) -> Result<Vec<PlaceRequest>> {
        let expired_through = self.term.tombstones_expired_through(self.table);
        let state = self.table.state.lock();
        let compacting = state.compacting_groups();
        let with_owner = |slice: &Arc<FileSlice>| -> Result<(WorkerId, CurrentSlice)> {
            let current = CurrentSlice {
                slice: Arc::clone(slice),
                compacting: compacting.contains(&(&slice.partition, &slice.file_id))
                    // Its compaction has completed since the view was taken.
                    || (state.current.view.slice(&slice.partition, &slice.file_id))
                        .is_some_and(|latest| latest.base != slice.base),
            };
            Ok((self.membership.owner(&slice.file_id)?.clone(), current))
        };
        let mut requests = Vec::new();
        for (number, (lane, staged)) in (0..).zip(&changes.lanes) {
            let stays = |lane: &str| !changes.overwritten.contains(lane);
            let slices = slices_of(self.view, lane).into_iter();
            let slices = slices.filter(|slice| stays(&slice.partition));
            let tombstones = state.current.tombstones.get(lane).filter(|_| stays(lane));
            let tombstones = tombstones.into_iter().flatten();
            requests.push(PlaceRequest {
                job: self.job,
                table: Arc::clone(&self.info),
                instant: self.instant,
                lane: lane.clone(),
                number,
                staged: staged.clone(),
                slices: slices.map(with_owner).collect::<Result<_>>()?,
                tombstones: (tombstones.filter(|it| it.newest > expired_through).cloned())
                    .collect(),
                tombstones_expired_through: expired_through,
                overwrites: changes.overrules(lane),
            });
        }
        Ok(requests)
    }
}

/// The job under which workers hold placed rows, until this is dropped.
pub(crate) struct PlacedRows {
    term: Arc<Term>,
    pub job: Uuid,
    pub membership: Arc<Membership>,
}

impl PlacedRows {
    pub fn new(term: &Arc<Term>) -> Self {
        Self {
            term: Arc::clone(term),
            job: term.env.new_uuid(),
            membership: term.membership(),
        }
    }
}

impl Drop for PlacedRows {
    fn drop(&mut self) {
        let holders = self.membership.workers.iter().cloned();
        self.term.discard(self.job, holders);
    }
}
