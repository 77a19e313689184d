//! A shortcut for loads: many rows whose keys are all new, and all different.
//!
//! Such rows need no folding and no routing, and go to their files from where they were staged.
//! Showing that they are such takes one pass, and eight bytes for each key.

use std::sync::Arc;

use arrow::array::{Array, AsArray, StringArray};
use arrow::compute::concat;
use futures::{StreamExt, TryStreamExt};
use grebe_base::Result;
use grebe_tasks::{PlaceRequest, Run, TABLE_WIDE_LANE};
use xxhash_rust::xxh3::xxh3_64;

use super::{ROUTING_BYTES, ROUTING_ROWS};
use crate::batches::{OrInternal, bundle, bundle_bytes};
use crate::stage::{Intent, StagedRows};
use crate::worker::Worker;

/// With fewer rows there is too little to gain for the pass that is lost if one key is known.
const FEWEST_ROWS: u64 = 20_000;

impl Worker {
    /// False is always safe, as when two keys share a hash.
    pub(super) async fn is_bulk_of_new_keys(
        self: &Arc<Self>,
        request: &PlaceRequest,
    ) -> Result<bool> {
        let rows: u64 = request.staged.iter().map(Run::row_count).sum();
        let most_rows = self.memory.fold_bytes() / size_of::<u64>() as u64;
        let spans_partitions =
            request.lane == TABLE_WIDE_LANE && !request.table.config.partition_fields.is_empty();
        if spans_partitions
            || request.table.config.buckets.is_some()
            || !request.tombstones.is_empty()
            || !(FEWEST_ROWS..=most_rows).contains(&rows)
        {
            return Ok(false);
        }
        let mut hashes = Vec::with_capacity(rows as usize);
        let staged = self.read_runs(request.staged.clone());
        let mut bundles = bundle(staged, ROUTING_ROWS, ROUTING_BYTES).boxed();
        // An upsert most likely shows at once. Later questions are few, as each may load indexes.
        let (mut unasked, mut bytes_to_ask) = (Vec::new(), 0_u64);
        while let Some(batches) = bundles.try_next().await? {
            for batch in &batches {
                let staged = StagedRows::of(batch)?;
                let adds = |row| matches!(staged.intent(row), Intent::Upsert | Intent::Append);
                if !(0..batch.num_rows()).all(adds) {
                    return Ok(false);
                }
                // The rows of a keyless table get their keys when they are written.
                let keys = staged.keys.iter().flatten();
                hashes.extend(keys.map(|key| xxh3_64(key.as_bytes())));
                if !request.slices.is_empty() && staged.keys.null_count() == 0 {
                    unasked.push(staged.keys.clone());
                }
            }
            bytes_to_ask = bytes_to_ask.saturating_sub(bundle_bytes(&batches) as u64);
            if bytes_to_ask == 0 {
                if self
                    .knows_any(request, std::mem::take(&mut unasked))
                    .await?
                {
                    return Ok(false);
                }
                bytes_to_ask = self.memory.fold_bytes() / 2;
            }
        }
        if self.knows_any(request, unasked).await? {
            return Ok(false);
        }
        let are_distinct = move || {
            hashes.sort_unstable();
            Ok(hashes.windows(2).all(|pair| pair[0] != pair[1]))
        };
        self.env.compute(are_distinct).await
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
