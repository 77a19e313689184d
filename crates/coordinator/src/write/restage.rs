//! Having workers stage rows anew: partial ones completed, or many small writes joined.

use std::collections::BTreeMap;
use std::sync::Arc;

use grebe_base::Result;
use grebe_hudi::FileView;
use grebe_worker::{Completion, Run, ServiceOutput, ServiceTask, TableInfo};
use uuid::Uuid;

use super::changes::slices_of;
use super::staged::Staged;
use crate::tasks::{SMALL_TASKS_AT_ONCE, all};

impl Staged {
    /// A partial upsert as whole rows, whose other columns are those of `view`.
    pub async fn completed(&self, table: &Arc<TableInfo>, view: &FileView) -> Result<Self> {
        let task = |job, lane: &str, staged| {
            ServiceTask::CompleteRows(Completion {
                job,
                table: Arc::clone(table),
                staged,
                slices: slices_of(view, lane).into_iter().cloned().collect(),
                kept_columns: self.left_out.clone().unwrap_or_default(),
            })
        };
        self.restaged(&[self], task).await
    }

    /// This merge and the `later` ones as one write.
    pub async fn joined_with(&self, later: &[&Self]) -> Result<Self> {
        let task = |job, lane: &str, staged| ServiceTask::JoinRuns {
            job,
            lane: lane.to_owned(),
            staged,
        };
        let writes = [&[self], later].concat();
        let mut joined = self.restaged(&writes, task).await?;
        joined.partitions = writes.iter().flat_map(|it| it.partitions.clone()).collect();
        Ok(joined)
    }

    async fn restaged(
        &self,
        writes: &[&Self],
        task: impl Fn(Uuid, &str, Vec<Run>) -> ServiceTask,
    ) -> Result<Self> {
        let mut lanes = BTreeMap::<_, Vec<_>>::new();
        for (lane, run) in writes.iter().flat_map(|write| write.runs()) {
            lanes.entry(lane).or_default().push(run.clone());
        }
        let (term, mut restaged) = (&self.term, self.without_rows());
        restaged.rows = writes.iter().map(|write| write.rows).sum();
        restaged.only_deletes = writes.iter().all(|write| write.only_deletes);
        let (job, membership) = (term.env.new_uuid(), term.membership());
        let mut tasks = Vec::new();
        for (lane, runs) in lanes {
            let holder = membership.owner(lane)?;
            restaged.expect_rows_at(holder, job);
            let (worker, task) = (term.worker(holder)?, task(job, lane, runs));
            tasks.push(async move { worker.service(task).await });
        }
        for output in all(tasks, SMALL_TASKS_AT_ONCE).await? {
            let ServiceOutput::Staged(receipt) = output else {
                return Err(ServiceOutput::unexpected());
            };
            restaged.take_in(receipt);
        }
        Ok(restaged)
    }
}
