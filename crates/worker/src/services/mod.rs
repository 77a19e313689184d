//! A worker's share of the table services. None of them changes what a query sees.

mod cluster;
mod compact;
mod merge_logs;
mod rebucket;

use std::sync::Arc;

use grebe_base::Result;

use self::cluster::Clustering;
use crate::protocol::{ServiceOutput, ServiceTask};
use crate::worker::Worker;

impl Worker {
    pub(crate) async fn run_service(self: &Arc<Self>, task: ServiceTask) -> Result<ServiceOutput> {
        Ok(match task {
            ServiceTask::MergeLogs(task) => {
                ServiceOutput::Files(vec![self.merge_logs(task).await?])
            }
            ServiceTask::Cluster {
                table,
                instant,
                first_number,
                inputs,
                file_ids,
                order,
            } => {
                let clustering = Clustering {
                    table,
                    instant,
                    first_number,
                    inputs,
                    file_ids,
                    order,
                };
                ServiceOutput::Files(self.cluster(clustering).await?)
            }
            ServiceTask::Rebucket(task) => ServiceOutput::Files(self.rebucket(task).await?),
            ServiceTask::Preview(request) => {
                ServiceOutput::Placed(self.place_lane(request, true).await?)
            }
            ServiceTask::FindConflict(search) => {
                ServiceOutput::Conflict(self.find_conflict(search).await?)
            }
            ServiceTask::CompleteRows(task) => {
                ServiceOutput::Staged(self.complete_rows(task).await?)
            }
            ServiceTask::JoinRuns { job, lane, staged } => {
                ServiceOutput::Staged(self.join_runs(job, lane, staged).await?)
            }
            ServiceTask::MergeTombstones {
                table,
                instant,
                number,
                files,
                expired_through,
            } => {
                let merged = self.merge_tombstones(&table, instant, number, files, expired_through);
                ServiceOutput::Tombstones(merged.await?)
            }
        })
    }
}
