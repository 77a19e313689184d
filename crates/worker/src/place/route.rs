//! Copying staged rows into the runs that their verdicts name.
//!
//! A routed batch ends with the record key and the position in the base file. Rows have the
//! user's columns before those; deleted keys have nothing else.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, RecordBatch, UInt32Array};
use arrow::compute::take;
use futures::{StreamExt, TryStreamExt};
use grebe_base::{Error, Result};
use grebe_hudi::KeyGenerator;
use grebe_tasks::{PlaceRequest, Placement, Run, TABLE_WIDE_LANE, TableInfo};

use super::verdict::Verdicts;
use super::{ROUTING_BYTES, ROUTING_ROWS};
use crate::batches::{OrInternal, bundle, concat, take_rows};
use crate::stage::{Intent, StagedRows, positional_batch};
use crate::worker::Worker;

pub(crate) fn positions_of(routed: &RecordBatch) -> Result<&UInt32Array> {
    let positions = routed.columns().last().and_then(|it| it.as_primitive_opt());
    positions.ok_or_else(|| Error::internal("a routed batch has no positions"))
}

/// Staged rows as they would be routed if none of them replaced a row.
pub(crate) fn as_new_rows(staged: &RecordBatch) -> Result<RecordBatch> {
    let key = StagedRows::of(staged)?.user_columns.len();
    let mut columns = staged.columns()[..=key].to_vec();
    columns.push(Arc::new(UInt32Array::new_null(staged.num_rows())));
    positional_batch(columns)
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Target {
    Rows(usize),
    DeletedKeys(usize),
    Unplaced(Arc<String>),
    Bucket(Arc<String>, u32),
    Tombstones,
}

/// The rows of a batch that go to each target, and their positions in the base file.
type Targets = BTreeMap<Target, (Vec<u32>, Vec<Option<u32>>)>;

/// Sends each row that no file group has a claim on to its bucket.
fn by_bucket(table: &TableInfo, batch: &RecordBatch, targets: Targets) -> Result<Targets> {
    let generator = KeyGenerator::new(&table.config, &table.schema)?;
    let mut bucketed = Targets::new();
    for (target, (rows, positions)) in targets {
        let Target::Unplaced(partition) = target else {
            bucketed.insert(target, (rows, positions));
            continue;
        };
        let unplaced = take_rows(batch, rows.clone())?;
        let staged = StagedRows::of(&unplaced)?;
        let buckets = generator.buckets(staged.user_columns, Some(staged.keys))?;
        for (row, bucket) in rows.into_iter().zip(buckets) {
            let target = Target::Bucket(Arc::clone(&partition), bucket);
            let (rows, positions) = bucketed.entry(target).or_default();
            rows.push(row);
            positions.push(None);
        }
    }
    Ok(bucketed)
}

/// Where each row of a staged batch goes if its key is new.
pub(super) fn targets_if_new(
    table: &TableInfo,
    lane: &str,
    batch: &RecordBatch,
) -> Result<Vec<(Target, Vec<u32>)>> {
    let (staged, all) = (StagedRows::of(batch)?, 0..batch.num_rows() as u32);
    let mut partitions = BTreeMap::<_, Vec<_>>::new();
    if lane == TABLE_WIDE_LANE {
        all.for_each(|row| {
            partitions
                .entry(staged.partitions.value(row as usize))
                .or_default()
                .push(row)
        });
    } else {
        partitions.insert(lane, all.collect());
    }
    let unplaced = |(path, rows): (&str, _)| {
        (
            Target::Unplaced(Arc::new(path.to_owned())),
            (rows, Vec::new()),
        )
    };
    let mut targets: Targets = partitions.into_iter().map(unplaced).collect();
    if table.config.buckets.is_some() {
        targets = by_bucket(table, batch, targets)?;
    }
    Ok(targets
        .into_iter()
        .map(|(target, (rows, _))| (target, rows))
        .collect())
}

pub(super) struct Router {
    worker: Arc<Worker>,
    request: Arc<PlaceRequest>,
    placement: Placement,
    runs: BTreeMap<Target, Run>,
    barred: BTreeSet<usize>,
}

impl Router {
    pub fn new(worker: &Arc<Worker>, request: &Arc<PlaceRequest>) -> Self {
        Self {
            worker: Arc::clone(worker),
            request: Arc::clone(request),
            placement: Placement::default(),
            runs: BTreeMap::new(),
            barred: BTreeSet::new(),
        }
    }

    /// Takes the verdicts that need no staged row.
    pub async fn record(&mut self, verdicts: &mut Verdicts) -> Result<()> {
        self.placement.ignored += verdicts.ignored;
        self.barred.append(&mut verdicts.barred);
        for (slice, counts) in &verdicts.counts {
            let total = self.placement.changed.entry(*slice).or_default();
            total.inserts += counts.inserts;
            total.updates += counts.updates;
            total.deletes += counts.deletes;
        }
        for (slice, deleted) in std::mem::take(&mut verdicts.deleted) {
            for deleted in deleted.chunks(ROUTING_ROWS) {
                let numbers = UInt32Array::from_iter_values(deleted.iter().map(|it| it.0));
                let positions: UInt32Array = deleted.iter().map(|it| it.1).collect();
                let keys = take(&verdicts.keys, &numbers, None).or_internal()?;
                let columns = vec![keys, Arc::new(positions)];
                self.append(Target::DeletedKeys(slice), columns).await?;
            }
        }
        Ok(())
    }

    /// Batches must come as they did for the fold.
    pub async fn route(&mut self, batch: &RecordBatch, verdicts: &mut Verdicts) -> Result<()> {
        let staged = StagedRows::of(batch)?;
        let first = verdicts.next_row;
        verdicts.next_row += batch.num_rows() as u32;
        let count = (verdicts.routings).partition_point(|it| it.row < verdicts.next_row);
        let mut ways = BTreeMap::<_, Vec<_>>::new();
        for routing in verdicts.routings.drain(..count) {
            let row = (routing.row - first, routing.position);
            ways.entry(routing.way).or_default().push(row);
        }
        let targets = ways.into_iter().map(|(way, mut rows)| {
            // As a log has them, which then needs no copy of its own.
            rows.sort_unstable_by_key(|(row, position)| (position.unwrap_or(u32::MAX), *row));
            (verdicts.target_of(way), rows.into_iter().unzip())
        });
        let mut targets: Targets = targets.collect();
        let appended = (0..batch.num_rows()).filter(|row| staged.intent(*row) == Intent::Append);
        let appended: Vec<_> = appended.map(|row| row as u32).collect();
        if !appended.is_empty() {
            let lane = Target::Unplaced(Arc::new(self.request.lane.clone()));
            let (rows, positions) = targets.entry(lane).or_default();
            rows.extend(appended);
            positions.resize(rows.len(), None);
        }

        let table = Arc::clone(&self.request.table);
        if table.config.buckets.is_some() {
            targets = by_bucket(&table, batch, targets)?;
        }
        let key = staged.user_columns.len();
        for (target, (rows, positions)) in targets {
            let is_tombstone = target == Target::Tombstones;
            let wanted = match is_tombstone {
                true => [
                    vec![key],
                    table.user_columns(&table.config.ordering_fields)?,
                ]
                .concat(),
                false => (0..=key).collect(),
            };
            let (_, mut columns, _) =
                take_rows(&batch.project(&wanted).or_internal()?, rows)?.into_parts();
            if !is_tombstone {
                columns.push(Arc::new(UInt32Array::from(positions)));
            }
            self.append(target, columns).await?;
        }
        Ok(())
    }

    /// Copies the rows only if they have no one `target`.
    pub async fn take_as_new(&mut self, target: Option<Target>, staged: Run) -> Result<()> {
        if let Some(target) = target {
            let name = self.run_name(&target);
            let run = self.worker.spool.forward(self.request.job, &name, &staged);
            self.runs.insert(target, run);
            return Ok(());
        }
        let mut bundles =
            bundle(self.worker.read_runs([staged]), ROUTING_ROWS, ROUTING_BYTES).boxed();
        while let Some(batches) = bundles.try_next().await? {
            let batch = concat(&batches)?;
            for (target, rows) in targets_if_new(&self.request.table, &self.request.lane, &batch)? {
                let (_, columns, _) = as_new_rows(&take_rows(&batch, rows)?)?.into_parts();
                self.append(target, columns).await?;
            }
        }
        Ok(())
    }

    fn run_name(&self, target: &Target) -> String {
        format!("{}/{target:?}", self.request.number)
    }

    async fn append(&mut self, target: Target, columns: Vec<ArrayRef>) -> Result<()> {
        let name = self.run_name(&target);
        let (job, batch) = (self.request.job, positional_batch(columns)?);
        let run = self.worker.spool.append(job, &name, batch).await?;
        self.runs.insert(target, run);
        Ok(())
    }

    /// The counts, the runs, and the slices that unplaced rows must avoid.
    pub fn finish(self) -> (Placement, BTreeMap<Target, Run>, BTreeSet<usize>) {
        (self.placement, self.runs, self.barred)
    }
}
