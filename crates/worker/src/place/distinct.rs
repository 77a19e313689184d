//! Showing that many keys are all different, from their hashes. Those spill if they must.

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::array::{AsArray, StringArray, UInt64Array};
use arrow::datatypes::UInt64Type;
use futures::TryStreamExt;
use grebe_base::Result;
use grebe_tasks::{PlaceRequest, Run};
use xxhash_rust::xxh3::xxh3_64;

use crate::stage::positional_batch;
use crate::worker::Worker;

pub(super) struct DistinctKeys<'a> {
    worker: &'a Arc<Worker>,
    request: &'a PlaceRequest,
    hashes: Vec<u64>,
    most_hashes: usize,
    /// So many that one fits in memory. A hash's remainder names its share.
    share_count: u64,
    shares: BTreeMap<u64, Run>,
}

impl<'a> DistinctKeys<'a> {
    pub fn new(worker: &'a Arc<Worker>, request: &'a PlaceRequest, rows: u64) -> Self {
        let most_hashes = worker.memory.fold_bytes() / size_of::<u64>() as u64;
        Self {
            worker,
            request,
            hashes: Vec::with_capacity(rows.min(most_hashes) as usize),
            most_hashes: most_hashes as usize,
            share_count: rows.div_ceil(most_hashes),
            shares: BTreeMap::new(),
        }
    }

    /// The rows of a keyless table get their keys when they are written, and have nulls here.
    pub async fn add(&mut self, keys: &StringArray) -> Result<()> {
        for key in keys.iter().flatten() {
            if self.hashes.len() == self.most_hashes {
                self.spill().await?;
            }
            self.hashes.push(xxh3_64(key.as_bytes()));
        }
        Ok(())
    }

    async fn spill(&mut self) -> Result<()> {
        for share in 0..self.share_count {
            let hashes = self
                .hashes
                .iter()
                .filter(|it| *it % self.share_count == share);
            let batch = positional_batch(vec![Arc::new(UInt64Array::from(Vec::from_iter(
                hashes.copied(),
            )))])?;
            let name = format!("{}/hashes/{share}", self.request.number);
            self.shares.insert(
                share,
                self.worker
                    .spool
                    .append(self.request.job, &name, batch)
                    .await?,
            );
        }
        self.hashes.clear();
        Ok(())
    }

    pub async fn are_distinct(mut self) -> Result<bool> {
        if self.shares.is_empty() {
            return self.are_held_distinct().await;
        }
        self.spill().await?;
        for share in Vec::from_iter(self.shares.values().cloned()) {
            // Only repeated keys make a share so large.
            if share.row_count() > 2 * self.most_hashes as u64 {
                return Ok(false);
            }
            self.hashes = Vec::with_capacity(share.row_count() as usize);
            let mut batches = self.worker.read_runs([share]);
            while let Some(batch) = batches.try_next().await? {
                self.hashes
                    .extend(batch.column(0).as_primitive::<UInt64Type>().values());
            }
            if !self.are_held_distinct().await? {
                return Ok(false);
            }
        }
        Ok(true)
    }

    async fn are_held_distinct(&mut self) -> Result<bool> {
        let mut hashes = std::mem::take(&mut self.hashes);
        let compare = move || {
            hashes.sort_unstable();
            Ok(hashes.windows(2).all(|pair| pair[0] != pair[1]))
        };
        self.worker.env.compute(compare).await
    }
}

impl Drop for DistinctKeys<'_> {
    fn drop(&mut self) {
        self.shares
            .values()
            .for_each(|it| self.worker.spool.release(it));
    }
}
