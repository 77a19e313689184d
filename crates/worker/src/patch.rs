//! Partial upserts: the columns that a client left out are read from the rows that it replaces.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, BooleanArray, RecordBatch, StringArray, new_null_array};
use arrow::compute::{filter_record_batch, interleave};
use futures::{StreamExt, TryStreamExt};
use grebe_base::{Error, Result};
use grebe_hudi::META_COLUMNS;
use grebe_tasks::{Change, Completion, KEY_COLUMN, StageReceipt, StageRequest};
use hashbrown::HashMap;

use crate::batches::{OrInternal, bundle, concat, text_column};
use crate::index::KeyId;
use crate::place::{ROUTING_BYTES, ROUTING_ROWS};
use crate::scan::ScanRequest;
use crate::stage::StagedRows;
use crate::worker::Worker;

/// The values that are left out may be far larger than those that were sent.
const STORED_BYTES_AT_ONCE: u64 = 16 << 20;

/// The kept columns of some keys' rows.
struct StoredRows {
    batches: Vec<RecordBatch>,
    /// The batch and row of each key that has one.
    places: HashMap<KeyId, Option<(usize, usize)>>,
}

impl Worker {
    pub(crate) async fn complete_rows(self: &Arc<Self>, task: Completion) -> Result<StageReceipt> {
        let bytes = task.staged.iter().map(|run| run.bytes).sum();
        let _working_space = self.memory.admit(bytes).await;
        let row_bytes = (task.slices.iter()).map(|slice| slice.bytes() / slice.live_rows.max(1));
        let at_once = STORED_BYTES_AT_ONCE / row_bytes.max().unwrap_or(1).max(1);
        let at_once = (at_once as usize).clamp(256, ROUTING_ROWS);

        let mut receipt = StageReceipt::default();
        let staged = self.read_runs(task.staged.clone());
        let mut bundles = bundle(staged, at_once, ROUTING_BYTES).boxed();
        while let Some(batches) = bundles.try_next().await? {
            let partial = concat(&batches)?;
            for start in (0..partial.num_rows()).step_by(at_once) {
                let partial = partial.slice(start, at_once.min(partial.num_rows() - start));
                let request = StageRequest {
                    job: task.job,
                    table: Arc::clone(&task.table),
                    change: Change::Upsert,
                    first_row: 0,
                };
                let whole = self.completed(&task, &partial).await?;
                receipt.add(self.stage_rows(request, whole).await?);
            }
        }
        Ok(receipt)
    }

    async fn completed(
        self: &Arc<Self>,
        task: &Completion,
        partial: &RecordBatch,
    ) -> Result<RecordBatch> {
        let staged = StagedRows::of(partial)?;
        let stored = self.stored_rows(task, staged.keys).await?;
        let nowhere = (stored.batches.len(), 0);
        let place = |key| stored.places[&self.key_hasher.id(key)].unwrap_or(nowhere);
        let sources: Vec<_> = staged.keys.iter().flatten().map(place).collect();

        let (table, mut columns) = (&task.table, staged.user_columns.to_vec());
        let fields = table.schema.columns().fields();
        for (read_at, &at) in task.kept_columns.iter().enumerate() {
            let null = new_null_array(fields[at].data_type(), 1);
            let arrays = stored.batches.iter().map(|batch| batch.column(read_at));
            let arrays: Vec<&dyn Array> = arrays.chain([&null]).map(|it| &**it).collect();
            columns[at] = interleave(&arrays, &sources).or_internal()?;

            let name = fields[at].name();
            let is_needed =
                !fields[at].is_nullable() || table.config.ordering_fields.contains(name);
            let new_key = sources.iter().position(|source| *source == nowhere);
            if let Some(row) = new_key.filter(|_| is_needed) {
                return Err(Error::invalid(format!(
                    "table {}: key {} is new, so a partial upsert cannot leave out its column {name}",
                    table.name,
                    staged.keys.value(row)
                )));
            }
        }
        let named = fields.iter().zip(columns);
        let named = named.map(|(field, column): (_, ArrayRef)| (field.name(), column, true));
        RecordBatch::try_from_iter_with_nullable(named).or_internal()
    }

    async fn stored_rows(
        self: &Arc<Self>,
        task: &Completion,
        keys: &StringArray,
    ) -> Result<StoredRows> {
        let id = |key: &str| self.key_hasher.id(key);
        let mut stored = StoredRows {
            batches: Vec::new(),
            places: keys.iter().flatten().map(|key| (id(key), None)).collect(),
        };
        let kept = task.kept_columns.iter().map(|at| at + META_COLUMNS.len());
        let columns: Vec<_> = kept.chain([KEY_COLUMN]).collect();
        let key_at = task.kept_columns.len();
        let mut rows = self.scan(ScanRequest {
            keys: Some(Arc::new(keys.clone())),
            ..ScanRequest::whole(&task.table, &task.slices, columns)
        });
        while let Some(rows) = rows.try_next().await? {
            let is_wanted = |key| stored.places.contains_key(&id(key));
            let wanted = BooleanArray::from_unary(text_column(&rows, key_at)?, is_wanted);
            let rows = filter_record_batch(&rows, &wanted).or_internal()?;
            for (row, key) in text_column(&rows, key_at)?.iter().enumerate() {
                let place = Some((stored.batches.len(), row));
                stored.places.insert(id(key.unwrap_or_default()), place);
            }
            stored.batches.push(rows);
        }
        Ok(stored)
    }
}
