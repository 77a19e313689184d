//! Finding keys among rows that are not committed, so that a statement in a transaction need not
//! read all that the transaction has written.

use std::sync::Arc;

use arrow::array::{RecordBatch, StringArray};
use async_stream::try_stream;
use futures::TryStreamExt;
use grebe_base::Result;
use grebe_tasks::{Batches, Run};
use hashbrown::HashSet;

use super::KeyId;
use crate::batches::{take_rows, text_column};
use crate::cache::{Item, Key};
use crate::stage::StagedRows;
use crate::worker::Worker;

/// A run is indexed in pieces, of which a search needs one in memory at a time.
const PIECE_ROWS: u64 = 65_536;
/// More rows of a piece are fetched in one stretch, and fewer one by one.
const SINGLE_ROWS: usize = 8;

pub(crate) type KeySet = HashSet<KeyId>;

#[derive(Clone, Copy)]
pub(crate) enum RunKind {
    Staged,
    /// Rows or deleted keys, as placing has sent them to a file group.
    Routed,
}

impl RunKind {
    pub fn keys(self, rows: &RecordBatch) -> Result<&StringArray> {
        match self {
            Self::Staged => Ok(StagedRows::of(rows)?.keys),
            Self::Routed => text_column(rows, rows.num_columns().saturating_sub(2)),
        }
    }
}

impl Worker {
    /// The rows of `runs` in their order: all, or those with one of the `wanted` keys.
    pub(crate) fn read_keyed(
        self: &Arc<Self>,
        runs: Vec<Run>,
        kind: RunKind,
        wanted: Option<Arc<KeySet>>,
    ) -> Batches {
        let Some(wanted) = wanted else {
            return self.read_runs(runs);
        };
        let worker = Arc::clone(self);
        Box::pin(try_stream! {
            for mut run in runs {
                while run.row_count() > 0 {
                    let piece = run.split_off(PIECE_ROWS);
                    let rows = worker.rows_with_keys(&piece, kind, &wanted).await?;
                    let at_once = if rows.len() > SINGLE_ROWS { rows.len() } else { 1 };
                    for rows in rows.chunks(at_once) {
                        for await batch in worker.read_rows(&piece, rows.to_vec()) {
                            yield batch?;
                        }
                    }
                }
            }
        })
    }

    /// The keys of [`Self::read_keyed`].
    pub(crate) async fn keys_of_runs(
        self: &Arc<Self>,
        runs: Vec<Run>,
        kind: RunKind,
        wanted: Option<Arc<KeySet>>,
    ) -> Result<KeySet> {
        let (mut batches, mut keys) = (self.read_keyed(runs, kind, wanted), KeySet::new());
        while let Some(rows) = batches.try_next().await? {
            keys.extend(
                kind.keys(&rows)?
                    .iter()
                    .flatten()
                    .map(|key| self.key_hasher.id(key)),
            );
        }
        Ok(keys)
    }

    /// Their numbers in the run, ascending.
    async fn rows_with_keys(
        self: &Arc<Self>,
        piece: &Run,
        kind: RunKind,
        wanted: &KeySet,
    ) -> Result<Vec<u64>> {
        let build = async {
            let (mut batches, mut index) = (
                self.read_runs([piece.clone()]),
                Vec::with_capacity(piece.row_count() as usize),
            );
            while let Some(rows) = batches.try_next().await? {
                let ids = kind
                    .keys(&rows)?
                    .iter()
                    .map(|key| self.key_hasher.id(key.unwrap_or_default()));
                index.extend(ids.zip(piece.rows.start + index.len() as u64..));
            }
            index.sort_unstable();
            let bytes = size_of_val(index.as_slice());
            Ok((index, bytes))
        };
        let name = format!("{}/{}/{:?}", piece.worker, piece.name, piece.rows);
        let index = self
            .memory
            .cached(Key::new(piece.job, name, Item::RunIndex), build)
            .await?;
        let rows_of = |key: &KeyId| {
            let later = &index[index.partition_point(|(id, _)| id < key)..];
            &later[..later.partition_point(|(id, _)| id == key)]
        };
        let mut rows = Vec::from_iter(wanted.iter().flat_map(rows_of).map(|(_, row)| *row));
        rows.sort_unstable();
        Ok(rows)
    }

    /// `numbers` ascend.
    fn read_rows(self: &Arc<Self>, run: &Run, numbers: Vec<u64>) -> Batches {
        let stretch = numbers
            .first()
            .zip(numbers.last())
            .map(|(first, last)| Run {
                rows: *first..last + 1,
                ..run.clone()
            });
        let (mut start, mut numbers) = (
            numbers.first().copied().unwrap_or(0),
            numbers.into_iter().peekable(),
        );
        let pick = move |batch: RecordBatch| {
            let (first, end) = (start, start + batch.num_rows() as u64);
            start = end;
            let picked = std::iter::from_fn(|| numbers.next_if(|row| *row < end));
            std::future::ready(take_rows(
                &batch,
                picked.map(|row| (row - first) as u32).collect(),
            ))
        };
        Box::pin(self.read_runs(stretch).and_then(pick))
    }
}
