//! A shortcut for loads: many rows whose keys are all new, and all different.
//!
//! Such rows need no folding and no routing, and go to their files from where they were staged.
//! Showing that they are such takes one pass, and eight bytes for each key.

use std::sync::Arc;

use arrow::array::{Array, AsArray, RecordBatch, StringArray};
use arrow::compute::concat;
use futures::{StreamExt, TryStreamExt};
use grebe_base::Result;
use grebe_tasks::{PlaceRequest, Run, TABLE_WIDE_LANE, TableInfo};
use hashbrown::HashSet;

use super::distinct::DistinctKeys;
use super::route::{Target, targets_if_new};
use super::{ROUTING_BYTES, ROUTING_ROWS};
use crate::batches::{OrInternal, bundle, bundle_bytes, take_rows};
use crate::stage::StagedRows;
use crate::worker::Worker;

/// With fewer rows there is too little to gain for the pass that is lost if one key is known.
pub(crate) const FEWEST_BULK_ROWS: u64 = 20_000;
/// Smaller pieces cost more to keep track of than to copy.
const FEWEST_PIECE_ROWS: usize = 64;

/// Staged rows in a row, and their target if they all have the same.
type Stretch = (Option<Target>, Run);

/// Cuts a batch that is being staged into a piece for each partition or bucket, so that the
/// shortcut need not copy its rows again.
pub(crate) fn presort(
    table: &TableInfo,
    lane: &str,
    batch: RecordBatch,
) -> Result<Vec<RecordBatch>> {
    // Rows that have no bucket fail later, and only if they need one.
    let targets = targets_if_new(table, lane, &batch).unwrap_or_default();
    let (keys, mut seen) = (StagedRows::of(&batch)?.keys, HashSet::new());
    // The rows of one key must keep their order, also if they name different partitions.
    let mut keeps_order = || lane != TABLE_WIDE_LANE || keys.iter().all(|key| seen.insert(key));
    if !(2..=batch.num_rows() / FEWEST_PIECE_ROWS).contains(&targets.len()) || !keeps_order() {
        return Ok(vec![batch.clone()]);
    }
    targets
        .into_iter()
        .map(|(_, rows)| take_rows(&batch, rows))
        .collect()
}

impl Worker {
    /// `None` is always safe, as when two keys share a hash.
    pub(super) async fn bulk_of_new_keys(
        self: &Arc<Self>,
        request: &PlaceRequest,
    ) -> Result<Option<Vec<Stretch>>> {
        let rows: u64 = request.staged.iter().map(Run::row_count).sum();
        if !request.tombstones.is_empty() || rows < FEWEST_BULK_ROWS {
            return Ok(None);
        }
        let (mut distinct, mut stretches) = (
            DistinctKeys::new(self, request, rows),
            Vec::<Stretch>::new(),
        );
        // An upsert most likely shows at once. Later questions are few, as each may load indexes.
        let (mut unasked, mut bytes_to_ask) = (Vec::new(), 0_u64);
        for run in &request.staged {
            let mut bundles =
                bundle(self.read_runs([run.clone()]), ROUTING_ROWS, ROUTING_BYTES).boxed();
            let (mut rest, first_of_run) = (run.clone(), stretches.len());
            while let Some(batches) = bundles.try_next().await? {
                for batch in &batches {
                    let staged = StagedRows::of(batch)?;
                    if !(0..batch.num_rows()).all(|row| staged.intent(row).adds()) {
                        return Ok(None);
                    }
                    distinct.add(staged.keys).await?;
                    if !request.slices.is_empty() && staged.keys.null_count() == 0 {
                        unasked.push(staged.keys.clone());
                    }
                    let mut targets =
                        targets_if_new(&request.table, &request.lane, batch).unwrap_or_default();
                    let target = targets.pop().filter(|_| targets.is_empty()).map(|it| it.0);
                    let next = rest.split_off(batch.num_rows() as u64);
                    match stretches[first_of_run..]
                        .last_mut()
                        .filter(|it| it.0 == target)
                    {
                        Some((_, last)) => {
                            (last.rows.end, last.bytes) = (next.rows.end, last.bytes + next.bytes)
                        }
                        None => stretches.push((target, next)),
                    }
                }
                bytes_to_ask = bytes_to_ask.saturating_sub(bundle_bytes(&batches) as u64);
                if bytes_to_ask == 0 {
                    if self
                        .knows_any(request, std::mem::take(&mut unasked))
                        .await?
                    {
                        return Ok(None);
                    }
                    bytes_to_ask = self.memory.fold_bytes() / 2;
                }
            }
        }
        let are_new = !self.knows_any(request, unasked).await? && distinct.are_distinct().await?;
        Ok(are_new.then_some(stretches))
    }

    async fn knows_any(
        self: &Arc<Self>,
        request: &PlaceRequest,
        keys: Vec<StringArray>,
    ) -> Result<bool> {
        if keys.is_empty() {
            return Ok(false);
        }
        let keys: Vec<_> = keys.iter().map(|it| it as &dyn Array).collect();
        let keys = concat(&keys).or_internal()?;
        Ok(!self.ask_owners(request, keys.as_string()).await?.is_empty())
    }
}
