//! Having workers stage rows anew: partial ones completed, others given more columns, or many small writes joined.

use std::collections::BTreeMap;
use std::sync::Arc;

use grebe_base::Result;
use grebe_hudi::FileView;
use grebe_tasks::{Completion, Conversion, Run, RunJoin, StageReceipt, TableInfo, Task};
use uuid::Uuid;

use super::changes::slices_of;
use super::staged::Staged;
use crate::table::{Table, TableEntry};
use crate::workers::{SMALL_TASKS_AT_ONCE, all};

impl Staged {
    /// This partial upsert and the `later` ones, which leave out the same columns, as whole rows.
    /// Those columns get the values that they have in `view`.
    pub async fn completed(
        &self,
        later: &[&Self],
        table: &Arc<TableInfo>,
        view: &FileView,
    ) -> Result<Self> {
        let task = |job, lane: &str, staged| Completion {
            job,
            table: Arc::clone(table),
            staged,
            slices: slices_of(view, lane).into_iter().cloned().collect(),
            kept_columns: self.left_out.clone().unwrap_or_default(),
        };
        self.restaged(&[&[self], later].concat(), task).await
    }

    /// The same upserts, for `table` as `entry` has it, with more columns.
    pub(super) async fn converted(
        &self,
        table: Arc<Table>,
        entry: Arc<TableEntry>,
    ) -> Result<Self> {
        let (from, to) = (&self.entry.info, &entry.info);
        let task = |job, _: &str, staged| Conversion {
            job,
            from: Arc::clone(from),
            to: Arc::clone(to),
            staged,
            left_out: self.left_out.clone(),
        };
        let mut converted = self.restaged(&[self], task).await?;
        converted.left_out = self.left_out.as_ref().map(|left_out| {
            let columns = to.schema.columns().fields().iter();
            let sources = columns
                .map(|it| from.schema.index_of(it.name()))
                .enumerate();
            let unsent =
                sources.filter(|(_, source)| source.is_none_or(|it| left_out.contains(&it)));
            unsent.map(|(at, _)| at).collect()
        });
        (converted.table, converted.entry) = (table, entry);
        Ok(converted)
    }

    /// This merge and the `later` ones as one write.
    pub async fn joined_with(&self, later: &[&Self]) -> Result<Self> {
        let task = |job, lane: &str, staged| RunJoin {
            job,
            lane: lane.to_owned(),
            staged,
        };
        let writes = [&[self], later].concat();
        let mut joined = self.restaged(&writes, task).await?;
        joined.partitions = writes.iter().flat_map(|it| it.partitions.clone()).collect();
        Ok(joined)
    }

    async fn restaged<T: Task<Output = StageReceipt>>(
        &self,
        writes: &[&Self],
        task: impl Fn(Uuid, &str, Vec<Run>) -> T,
    ) -> Result<Self> {
        let mut lanes = BTreeMap::<_, Vec<_>>::new();
        for (lane, run) in writes.iter().flat_map(|write| write.runs()) {
            lanes.entry(lane).or_default().push(run.clone());
        }
        let (workers, mut restaged) = (&self.workers, self.without_rows());
        restaged.rows = writes.iter().map(|write| write.rows).sum();
        restaged.only_deletes = writes.iter().all(|write| write.only_deletes);
        restaged.user = Self::users_of(writes).map(Into::into);
        restaged.sequenced = writes.iter().flat_map(|it| it.sequenced.clone()).collect();
        let (job, membership) = (workers.term.env.new_uuid(), workers.membership());
        let mut tasks = Vec::new();
        for (lane, runs) in lanes {
            let holder = membership.owner(lane)?;
            restaged.expect_rows_at(holder, job);
            let (worker, task) = (workers.channel(holder)?, task(job, lane, runs));
            tasks.push(async move { worker.run(task).await });
        }
        for receipt in all(tasks, SMALL_TASKS_AT_ONCE).await? {
            restaged.take_in(receipt);
        }
        Ok(restaged)
    }
}
