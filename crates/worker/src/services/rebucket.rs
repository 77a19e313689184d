//! Rewriting file groups as buckets: to change their number, or to replace one.

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::array::RecordBatch;
use futures::{StreamExt, TryStreamExt, stream};
use grebe_base::{Error, Result};
use grebe_hudi::{FileSlice, KeyGenerator, META_COLUMNS, WriteStat, base_file_name};
use grebe_tasks::{KEY_COLUMN, Rebucketing, Run};
use roaring::RoaringBitmap;
use uuid::Uuid;

use crate::base::Edits;
use crate::batches::{bundle, concat, take_rows, text_column, with_file_name};
use crate::delivery::Delivery;
use crate::place::{ROUTING_BYTES, ROUTING_ROWS};
use crate::scan::ScanRequest;
use crate::worker::Worker;

/// Frees the sorted rows, however the task ends.
struct Job<'a> {
    worker: &'a Worker,
    id: Uuid,
}

impl Drop for Job<'_> {
    fn drop(&mut self) {
        self.worker.spool.discard(self.id);
    }
}

impl Worker {
    pub(super) async fn rebucket(self: &Arc<Self>, task: Rebucketing) -> Result<Vec<WriteStat>> {
        let Some(partition) = task.inputs.first().map(|slice| &slice.partition) else {
            return Ok(Vec::new());
        };
        let bytes = task.inputs.iter().map(|slice| slice.bytes()).sum();
        let _working_space = self.memory.admit(bytes).await;
        let job = Job {
            worker: self,
            id: self.env.new_uuid(),
        };
        let mut stats = Vec::new();
        for (bucket, run) in self.sort_into_buckets(&task, job.id).await? {
            let unknown = || Error::internal("a row belongs in a bucket that has no file id");
            let file_id = task.file_ids.get(bucket as usize).ok_or_else(unknown)?;
            let name = base_file_name(file_id, task.first_number + bucket, task.instant);
            let group = FileSlice::empty(partition, file_id.clone());
            let file_name = name.clone();
            let rows = self.read_runs([run.clone()]);
            let edits = Edits {
                removed: RoaringBitmap::new(),
                replacements: &|| stream::empty().boxed(),
                new_rows: rows.map(move |it| with_file_name(it?, &file_name)).boxed(),
                new_row_count: run.row_count(),
            };
            let file = self
                .write_base(&task.table, &group, &name, edits, &Delivery::Once)
                .await?;
            self.spool.release(&run);
            stats.push(WriteStat {
                inserts: file.rows,
                ..file.into_stat(&group)
            });
        }
        Ok(stats)
    }

    async fn sort_into_buckets(
        self: &Arc<Self>,
        task: &Rebucketing,
        job: Uuid,
    ) -> Result<BTreeMap<u32, Run>> {
        let table = &task.table;
        let generator = KeyGenerator::new(&table.config, &table.schema)?;
        let buckets_of = |rows: &RecordBatch| match task.file_ids.len() {
            1 => Ok(vec![0; rows.num_rows()]),
            _ => generator.buckets(
                &rows.columns()[META_COLUMNS.len()..],
                Some(text_column(rows, KEY_COLUMN)?),
            ),
        };
        let mut runs = BTreeMap::new();
        let rows = self.scan(ScanRequest::whole(
            table,
            &task.inputs,
            table.stored_columns(),
        ));
        let mut bundles = bundle(rows, ROUTING_ROWS, ROUTING_BYTES).boxed();
        while let Some(batches) = bundles.try_next().await? {
            let rows = concat(&batches)?;
            let mut rows_of_bucket = BTreeMap::<u32, Vec<u32>>::new();
            for (row, bucket) in (0..).zip(buckets_of(&rows)?) {
                rows_of_bucket.entry(bucket).or_default().push(row);
            }
            for (bucket, numbers) in rows_of_bucket {
                let (name, share) = (bucket.to_string(), take_rows(&rows, numbers)?);
                runs.insert(bucket, self.spool.append(job, &name, share).await?);
            }
        }
        Ok(runs)
    }
}
