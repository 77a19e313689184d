//! What differs between a base file and the next one of its group.

use arrow::array::{Array, ArrayRef, RecordBatch, UInt32Array};
use arrow::compute::{filter_record_batch, interleave, is_null};
use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt};
use grebe_base::Result;
use grebe_tasks::Batches;
use roaring::RoaringBitmap;

use crate::batches::{OrInternal, batch_bytes};
use crate::index::BaseIndex;

/// Changed rows are held in memory up to this size. Later ones move to the end of the file.
const IN_PLACE_BYTES: usize = 32 << 20;

/// Rows with meta columns, and the position that each replaces. A null position appends.
pub(crate) type Replacements = BoxStream<'static, Result<(RecordBatch, UInt32Array)>>;

pub(crate) struct Edits<'a> {
    pub removed: RoaringBitmap,
    /// Called up to twice, for the same rows.
    pub replacements: &'a (dyn Fn() -> Replacements + Sync),
    pub new_rows: Batches,
    pub new_row_count: u64,
}

/// The edits that apply where the old rows are.
#[derive(Default)]
pub(super) struct InPlace {
    pub removed: RoaringBitmap,
    pub batches: Vec<RecordBatch>,
    /// By position: the batch and row that go there.
    replaced: Vec<(u32, (usize, usize))>,
    /// How many batches of the replacements were looked at before memory ran out.
    batches_seen: usize,
    pub appended_rows: u64,
}

impl InPlace {
    pub async fn collect(removed: RoaringBitmap, mut replacements: Replacements) -> Result<Self> {
        let mut edits = Self {
            removed,
            ..Self::default()
        };
        let mut bytes = 0;
        while let Some((rows, positions)) = replacements.try_next().await? {
            if bytes >= IN_PLACE_BYTES {
                edits.removed.extend(positions.iter().flatten());
                edits.appended_rows += rows.num_rows() as u64;
                continue;
            }
            edits.batches_seen += 1;
            edits.appended_rows += positions.null_count() as u64;
            if positions.null_count() < positions.len() {
                let batch = edits.batches.len();
                let placed = (0..).zip(&positions);
                let placed = placed.filter_map(|(row, at)| Some((at?, (batch, row))));
                edits.replaced.extend(placed);
                bytes += batch_bytes(&rows);
                edits.batches.push(rows);
            }
        }
        edits.replaced.sort_unstable();
        Ok(edits)
    }

    /// The replacements that found no place.
    pub fn leftovers(&self, replacements: Replacements) -> Batches {
        let batches_seen = self.batches_seen;
        let leftover = move |(at, batch): (usize, Result<(RecordBatch, UInt32Array)>)| {
            let (rows, positions) = batch?;
            if at >= batches_seen {
                return Ok(rows);
            }
            filter_record_batch(&rows, &is_null(&positions).or_internal()?).or_internal()
        };
        replacements.enumerate().map(leftover).boxed()
    }

    /// A change to a key acts on every row that has it, and leaves one at most.
    pub fn remove_other_copies(&mut self, index: &BaseIndex) {
        let changed = (self.removed.iter()).chain(self.replaced.iter().map(|(at, _)| *at));
        let others: RoaringBitmap = changed.flat_map(|row| index.namesakes(row)).collect();
        self.removed |= others;
    }

    pub fn replaced_in(&self, rows: &std::ops::Range<u32>) -> &[(u32, (usize, usize))] {
        let before = |end| self.replaced.partition_point(|(at, _)| *at < end);
        &self.replaced[before(rows.start)..before(rows.end)]
    }

    /// Each position that changes, and the batch and row that go there unless it is removed.
    pub fn in_order(&self) -> Vec<(u32, Option<(usize, usize)>)> {
        let replaced = self
            .replaced
            .iter()
            .filter(|(at, _)| !self.removed.contains(*at));
        let mut changes: Vec<_> = replaced.map(|(at, source)| (*at, Some(*source))).collect();
        changes.extend(self.removed.iter().map(|at| (at, None)));
        changes.sort_by_key(|(at, _)| *at);
        changes
    }

    /// Where each remaining row of `rows` comes from: a batch of the edits, or, as the batch
    /// after those, the old rows.
    pub fn sources(&self, rows: std::ops::Range<u32>) -> impl Iterator<Item = (usize, usize)> {
        let mut replaced = self.replaced_in(&rows).iter().peekable();
        let mut removed = self.removed.range(rows.clone()).peekable();
        let first = rows.start;
        rows.filter_map(move |position| {
            let is_removed = removed.next_if_eq(&position).is_some();
            match replaced.next_if(|(at, _)| *at == position) {
                _ if is_removed => None,
                Some((_, source)) => Some(*source),
                None => Some((self.batches.len(), (position - first) as usize)),
            }
        })
    }

    pub fn merge_column(
        &self,
        column: usize,
        old: Option<&ArrayRef>,
        sources: &[(usize, usize)],
    ) -> Result<ArrayRef> {
        let edited = self.batches.iter().map(|batch| batch.column(column));
        let arrays: Vec<&dyn Array> = edited.chain(old).map(|array| &**array).collect();
        interleave(&arrays, sources).or_internal()
    }
}
