//! The second step of a write: decide what becomes of each staged row of one lane.
//!
//! The rows of each key are folded, the owners of the lane's slices are asked about the keys,
//! and the rows that win are routed into one run for each file group. Late rows end here, so
//! they never reach a file.

mod bulk;
mod distinct;
mod fold;
mod route;
mod verdict;

use std::collections::BTreeMap;
use std::hash::BuildHasher;
use std::sync::Arc;

use arrow::array::{RecordBatch, StringArray};
use futures::future::try_join_all;
use futures::{StreamExt, TryStreamExt};
use grebe_base::Result;
use grebe_hudi::TableType;
use grebe_tasks::{BucketRows, Hit, LookupRequest, PlaceRequest, Placement, Run, Unplaced};

pub(crate) use self::bulk::{FEWEST_BULK_ROWS, presort};
use self::fold::Fold;
use self::route::{Router, Target};
pub(crate) use self::route::{as_new_rows, positions_of};
use self::verdict::Verdicts;
use crate::base::encoded_row_bytes;
use crate::batches::{bundle, bundle_bytes, concat, take_rows};
use crate::delivery::Delivery;
use crate::stage::StagedRows;
use crate::worker::Worker;

/// Batches this small cost less to join than to route one by one.
const FEW_ROWS: usize = 256;
const SAMPLE_ROWS: usize = 4096;
const SAMPLE_BYTES: usize = 1 << 20;

/// Bundles of staged rows are this large, however the client cut its batches.
pub(crate) const ROUTING_ROWS: usize = 32_768;
pub(crate) const ROUTING_BYTES: usize = 4 << 20;

impl Worker {
    pub(crate) async fn place_lane(
        self: &Arc<Self>,
        request: PlaceRequest,
        is_preview: bool,
    ) -> Result<Placement> {
        let request = Arc::new(request);
        let bytes = request.staged.iter().map(|run| run.bytes).sum();
        let _working_space = self.memory.admit(bytes).await;
        let mut router = Router::new(self, &request);
        let rows: u64 = request.staged.iter().map(Run::row_count).sum();
        // The readers of a preview may outlive the staged rows.
        if !is_preview && let Some(stretches) = self.bulk_of_new_keys(&request).await? {
            for (target, staged) in stretches {
                router.take_as_new(target, staged).await?;
            }
        } else if rows <= self.memory.fold_rows() {
            self.place_rows(&request, &request.staged, &mut router)
                .await?;
        } else {
            for share in self.split_by_key(&request, rows).await? {
                let runs = std::slice::from_ref(&share);
                self.place_rows(&request, runs, &mut router).await?;
                self.spool.release(&share);
            }
        }
        self.describe(&request, router, is_preview).await
    }

    async fn place_rows(
        self: &Arc<Self>,
        request: &Arc<PlaceRequest>,
        staged: &[Run],
        router: &mut Router,
    ) -> Result<()> {
        let bundles =
            || bundle(self.read_runs(staged.to_vec()), ROUTING_ROWS, ROUTING_BYTES).boxed();
        let rows: u64 = staged.iter().map(Run::row_count).sum();
        let expected_keys = match request.table.config.key_fields.is_empty() {
            true => 0,
            false => rows.min(self.memory.fold_rows()),
        };
        let mut fold = Fold::new(request, self.key_hasher, expected_keys as usize)?;
        let mut batches = bundles();
        while let Some(batches) = batches.try_next().await? {
            let bytes = bundle_bytes(&batches);
            let add = move || {
                batches.iter().try_for_each(|batch| fold.add(batch))?;
                Ok(fold)
            };
            fold = self.env.compute_over(bytes, add).await?;
        }
        let folded = fold.finish();
        let hits = self.ask_owners(request, &folded.keys.text).await?;
        let floors = self.tombstone_floors(request, &folded.keys).await?;
        let mut verdicts = Verdicts::reach(request, folded, hits, &floors);

        router.record(&mut verdicts).await?;
        let mut batches = bundles();
        while let Some(mut batches) = batches.try_next().await? {
            if batches.iter().all(|it| it.num_rows() < FEW_ROWS) {
                batches = vec![concat(&batches)?];
            }
            for batch in &batches {
                router.route(batch, &mut verdicts).await?;
            }
        }
        Ok(())
    }

    /// Each hit, with the number of its slice in the request.
    async fn ask_owners(
        self: &Arc<Self>,
        request: &PlaceRequest,
        keys: &StringArray,
    ) -> Result<Vec<(usize, Hit)>> {
        let mut owned = BTreeMap::<_, Vec<usize>>::new();
        if !arrow::array::Array::is_empty(keys) {
            for (at, (owner, _)) in request.slices.iter().enumerate() {
                owned.entry(owner.clone()).or_default().push(at);
            }
        }
        let ask = owned.into_iter().map(|(owner, numbers)| async move {
            let slices = numbers.iter().map(|at| request.slices[*at].1.clone());
            let lookup = LookupRequest {
                table: Arc::clone(&request.table),
                slices: slices.collect(),
            };
            let hits = self
                .channel_to(&owner)?
                .lookup(lookup, keys.clone())
                .await?;
            Result::<_>::Ok(numbers.into_iter().zip(hits))
        });
        let by_slice = try_join_all(ask).await?.into_iter().flatten();
        let numbered = |(at, hits): (usize, Vec<Hit>)| hits.into_iter().map(move |hit| (at, hit));
        Ok(by_slice.flat_map(numbered).collect())
    }

    /// Shares that are each small enough to fold. A key's rows stay together and in order.
    async fn split_by_key(self: &Arc<Self>, request: &PlaceRequest, rows: u64) -> Result<Vec<Run>> {
        let count = (rows + rows / 8).div_ceil(self.memory.fold_rows()) as usize;
        let hasher = xxhash_rust::xxh3::Xxh3DefaultBuilder;
        let mut shares = BTreeMap::new();
        let mut rows_seen = 0;
        let staged = self.read_runs(request.staged.clone());
        let mut bundles = bundle(staged, ROUTING_ROWS, ROUTING_BYTES).boxed();
        while let Some(batches) = bundles.try_next().await? {
            let batch = concat(&batches)?;
            let mut rows_of_share = vec![Vec::new(); count];
            for (row, key) in (0..).zip(StagedRows::of(&batch)?.keys) {
                // Rows with no key yet can be cut anywhere, and so keep their order.
                let in_order = || rows_seen * count as u64 / rows;
                let share = key.map_or_else(in_order, |key| hasher.hash_one(key) % count as u64);
                rows_of_share[share as usize].push(row);
                rows_seen += 1;
            }
            for (share, rows) in rows_of_share.into_iter().enumerate() {
                if !rows.is_empty() {
                    let name = format!("{}/share/{share}", request.number);
                    let rows = take_rows(&batch, rows)?;
                    shares.insert(share, self.spool.append(request.job, &name, rows).await?);
                }
            }
        }
        Ok(shares.into_values().collect())
    }

    async fn describe(
        self: &Arc<Self>,
        request: &PlaceRequest,
        router: Router,
        is_preview: bool,
    ) -> Result<Placement> {
        let (mut placement, runs, barred) = router.finish();
        for (target, run) in runs {
            match target {
                Target::Rows(slice) => placement.changed.entry(slice).or_default().rows = Some(run),
                Target::DeletedKeys(slice) => {
                    placement.changed.entry(slice).or_default().deleted_keys = Some(run);
                }
                Target::Bucket(partition, bucket) => placement.bucketed.push(BucketRows {
                    partition: partition.to_string(),
                    bucket,
                    rows: run,
                    barred: barred.clone(),
                }),
                Target::Tombstones if is_preview => {}
                Target::Tombstones => {
                    let delivery = Delivery::inline_if(run.bytes <= request.inline_bytes);
                    placement.tombstones =
                        Some(self.write_tombstones(request, run, &delivery).await?);
                    placement.inline_file = delivery.into_inline_file();
                }
                Target::Unplaced(partition) => {
                    let unplaced = Unplaced {
                        stored_row_bytes: self.stored_row_bytes(request, &run).await?,
                        rows: run,
                        barred: barred.clone(),
                    };
                    placement.unplaced.insert(partition.to_string(), unplaced);
                }
            }
        }
        if request.table.config.table_type == TableType::MergeOnRead {
            for &at in placement.changed.keys() {
                let slice = &request.slices[at].1.slice;
                if self.base_repeats_keys(&request.table, slice).await? {
                    placement.unmergeable.insert(at);
                }
            }
        }
        Ok(placement)
    }

    /// Encodes a sample only if the answer can decide how many files there are.
    async fn stored_row_bytes(self: &Arc<Self>, request: &PlaceRequest, run: &Run) -> Result<u64> {
        let in_memory = run.bytes.div_ceil(run.row_count().max(1));
        if run.bytes < request.table.target_file_bytes / 2 {
            return Ok(in_memory);
        }
        let rows = self.read_runs([run.clone()]);
        let sample = bundle(rows, SAMPLE_ROWS, SAMPLE_BYTES)
            .boxed()
            .try_next()
            .await?;
        let sample: Vec<RecordBatch> = sample.unwrap_or_default();
        (self
            .env
            .compute(move || encoded_row_bytes(&concat(&sample)?)))
        .await
    }
}
