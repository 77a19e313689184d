//! Asking the workers what becomes of staged rows, given one view of the table.

use std::sync::Arc;

use grebe_base::Result;
use grebe_cluster::Membership;
use grebe_hudi::{FileSlice, FileView, InstantTime};
use grebe_tasks::{CurrentSlice, PlaceRequest, Placement, Preview, TableInfo, WorkerId};
use uuid::Uuid;

use super::changes::{Changes, slices_of};
use crate::table::Table;

use crate::workers::{SMALL_TASKS_AT_ONCE, Workers, all};

pub(crate) struct Placer<'a> {
    pub tombstones_expired_through: i64,
    pub table: &'a Table,
    pub info: Arc<TableInfo>,
    pub view: &'a FileView,
    pub rows: &'a PlacedRows,
    pub instant: InstantTime,
    /// As [`PlaceRequest::inline_bytes`]. `None` for a preview, which makes no tombstone file.
    pub inline_bytes: Option<u64>,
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
            let (workers, previews) = (&self.rows.workers, self.inline_bytes.is_none());
            let placer = workers.channel(placer)?;
            let placement = workers.term.env.spawn(async move {
                match previews {
                    true => placer.run(Preview(request)).await,
                    false => placer.place(request).await,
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
        let first = self.rows.membership.owner(&self.rows.job.to_string())?;
        let mut in_turn = self
            .rows
            .membership
            .workers
            .iter()
            .cycle()
            .skip_while(|it| *it != first);
        Ok(in_turn.nth(lane as usize).unwrap_or(first))
    }

    fn requests(&self, changes: &Changes) -> Result<Vec<PlaceRequest>> {
        let expired_through = self.tombstones_expired_through;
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
            Ok((self.rows.membership.owner(&slice.file_id)?.clone(), current))
        };
        let mut requests = Vec::new();
        for (number, (lane, staged)) in (0..).zip(&changes.lanes) {
            let stays = |lane: &str| !changes.overwritten.contains(lane);
            let slices = slices_of(self.view, lane).into_iter();
            let slices = slices.filter(|slice| stays(&slice.partition));
            let tombstones = state.current.tombstones.get(lane).filter(|_| stays(lane));
            let tombstones = tombstones.into_iter().flatten();
            requests.push(PlaceRequest {
                job: self.rows.job,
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
                inline_bytes: self.inline_bytes.unwrap_or(0),
            });
        }
        Ok(requests)
    }
}

/// The job under which workers hold placed rows, until this is dropped.
pub(crate) struct PlacedRows {
    workers: Arc<Workers>,
    pub job: Uuid,
    pub membership: Arc<Membership>,
}

impl PlacedRows {
    pub fn new(workers: &Arc<Workers>) -> Self {
        Self {
            workers: Arc::clone(workers),
            job: workers.term.env.new_uuid(),
            membership: workers.membership(),
        }
    }
}

impl Drop for PlacedRows {
    fn drop(&mut self) {
        let holders = self.membership.workers.iter().cloned();
        self.workers.discard(self.job, holders);
    }
}
