//! A worker's share of the table services. None of them changes what a query sees.

mod cluster;
mod compact;
mod erase;
mod merge_logs;
mod rebucket;

use std::sync::Arc;

use grebe_base::Result;
use grebe_tasks::{ServiceOutput as Out, ServiceTask as In};

use crate::worker::Worker;

impl Worker {
    pub(crate) async fn run_service(self: &Arc<Self>, task: In) -> Result<Out> {
        match task {
            In::LogMerge(task) => self.merge_logs(task.0).await.map(Out::LogMerge),
            In::Clustering(task) => self.cluster(task).await.map(Out::Clustering),
            In::Rebucketing(task) => self.rebucket(task).await.map(Out::Rebucketing),
            In::TombstoneMerge(task) => self.merge_tombstones(task).await.map(Out::TombstoneMerge),
            In::Preview(task) => self.place_lane(task.0, true).await.map(Out::Preview),
            In::ConflictSearch(task) => self.find_conflict(task).await.map(Out::ConflictSearch),
            In::Completion(task) => self.complete_rows(task).await.map(Out::Completion),
            In::Conversion(task) => self.convert_rows(task).await.map(Out::Conversion),
            In::KeyIndexing(task) => self.index_keys(task).await.map(Out::KeyIndexing),
            In::CacheErasure(task) => self.erase_caches(task).await.map(Out::CacheErasure),
            In::RunSelection(task) => self.select_rows(task).await.map(Out::RunSelection),
            In::RunJoin(task) => self.join_runs(task).await.map(Out::RunJoin),
        }
    }
}
