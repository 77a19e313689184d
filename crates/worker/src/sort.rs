//! A stable sort of any number of rows: sorted runs go to a temporary file, and are merged.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::compute::interleave_record_batch;
use arrow::row::{Row, RowConverter, Rows, SortField};
use async_stream::try_stream;
use futures::TryStreamExt;
use grebe_base::{Env, Result};
use grebe_tasks::Batches;

use crate::batches::{OrInternal, batch_bytes};
use crate::memory::Reservation;
use crate::spill::SpillFile;
use crate::worker::Worker;

/// A merge holds one piece of each of this many runs.
const FAN_IN: usize = 16;
const PIECE_BYTES: usize = 64 << 10;
/// A sort may always hold this much, however full the pool: a merge's input and its output.
const LEAST_BYTES: usize = 2 * FAN_IN * PIECE_BYTES;
/// A row's place in the order of a run, and the offset of its key.
const BYTES_PER_ROW: usize = 48;

type Sorted = Box<dyn Iterator<Item = Result<RecordBatch>> + Send>;
/// Where the pieces of a sorted run lie in the file.
type Run = VecDeque<Range<u64>>;

impl Worker {
    /// Ascending by the columns at `by`, nulls first.
    pub(crate) fn sort(&self, mut rows: Batches, by: Vec<usize>) -> Batches {
        let (env, memory) = (self.env.clone(), Arc::clone(&self.memory));
        Box::pin(try_stream! {
            let Some(first) = rows.try_next().await? else { return };
            let sorter = Arc::new(Sorter::new(&first, by)?);
            let (mut held, mut room, mut runs) = (Vec::new(), Reservation::new(&memory), Vec::new());
            let mut next = Some(first);
            while let Some(batch) = next {
                let keys = batch_bytes(&batch.project(&sorter.by).or_internal()?);
                let fits = room.grow(batch_bytes(&batch) + keys + batch.num_rows() * BYTES_PER_ROW);
                held.push(batch);
                if room.bytes() >= memory.sort_bytes() || (!fits && room.bytes() >= LEAST_BYTES) {
                    let (sorter, held) = (Arc::clone(&sorter), std::mem::take(&mut held));
                    runs.push(env.blocking(move || sorter.spill(sorter.sort(held)?)).await?);
                    room = Reservation::new(&memory);
                }
                next = rows.try_next().await?;
            }
            let spilled = !runs.is_empty();
            let in_memory = (!spilled).then(|| room.bytes());
            let mut sorted = run(&env, in_memory, move || sorter.finish(held, runs)).await?;
            if spilled {
                room = Reservation::new(&memory);
                room.grow(LEAST_BYTES);
            }
            loop {
                let advance = move || Ok((sorted.next().transpose()?, sorted));
                let (Some(batch), rest) = run(&env, in_memory, advance).await? else { break };
                sorted = rest;
                yield batch;
            }
        })
    }
}

/// A step of a sort that holds so many bytes `in_memory`, or else waits for its file.
async fn run<T: Send + 'static>(
    env: &Env,
    in_memory: Option<usize>,
    step: impl FnOnce() -> Result<T> + Send + 'static,
) -> Result<T> {
    match in_memory {
        Some(bytes) => env.compute_over(bytes, step).await,
        None => env.blocking(step).await,
    }
}

struct Sorter {
    by: Vec<usize>,
    converter: RowConverter,
    file: SpillFile,
}

impl Sorter {
    fn new(sample: &RecordBatch, by: Vec<usize>) -> Result<Self> {
        let field = |at: &usize| SortField::new(sample.column(*at).data_type().clone());
        Ok(Self {
            converter: RowConverter::new(by.iter().map(field).collect()).or_internal()?,
            by,
            file: SpillFile::default(),
        })
    }

    fn keys(&self, rows: &RecordBatch) -> Result<Rows> {
        let columns: Vec<_> = self.by.iter().map(|at| rows.column(*at).clone()).collect();
        self.converter.convert_columns(&columns).or_internal()
    }

    fn sort(&self, batches: Vec<RecordBatch>) -> Result<Sorted> {
        let keys = batches.iter().map(|batch| self.keys(batch));
        let keys = keys.collect::<Result<Vec<_>>>()?;
        let mut order = Vec::with_capacity(batches.iter().map(RecordBatch::num_rows).sum());
        for (batch, keys) in (0_u32..).zip(&keys) {
            order.extend(
                (0_u32..)
                    .zip(keys)
                    .map(|(row, key)| (key.data(), batch, row)),
            );
        }
        order.sort_unstable();
        let order = order
            .iter()
            .map(|(_, batch, row)| (*batch as usize, *row as usize));
        let order: Vec<_> = order.collect();

        let bytes = batches.iter().map(batch_bytes).sum();
        let step = FAN_IN * piece_rows(order.len(), bytes);
        Ok(Box::new((0..order.len()).step_by(step).map(move |start| {
            let rows = &order[start..order.len().min(start + step)];
            interleave_record_batch(&batches.iter().collect::<Vec<_>>(), rows).or_internal()
        })))
    }

    fn spill(&self, sorted: Sorted) -> Result<Run> {
        let mut run = Run::new();
        for batch in sorted {
            let batch = batch?;
            let step = piece_rows(batch.num_rows(), batch_bytes(&batch));
            for start in (0..batch.num_rows()).step_by(step) {
                let piece = batch.slice(start, step.min(batch.num_rows() - start));
                run.push_back(self.file.write(&piece)?);
            }
        }
        Ok(run)
    }

    fn finish(self: Arc<Self>, held: Vec<RecordBatch>, mut runs: Vec<Run>) -> Result<Sorted> {
        let last = self.sort(held)?;
        if runs.is_empty() {
            return Ok(last);
        }
        runs.push(self.spill(last)?);
        while runs.len() > FAN_IN {
            let merged = runs
                .chunks(FAN_IN)
                .map(|runs| self.spill(self.merge(runs)?));
            runs = merged.collect::<Result<_>>()?;
        }
        self.merge(&runs)
    }

    fn merge(self: &Arc<Self>, runs: &[Run]) -> Result<Sorted> {
        let mut cursors = Vec::new();
        for run in runs {
            cursors.extend(Cursor::open(self, run.clone())?);
        }
        let sorter = Arc::clone(self);
        Ok(Box::new(std::iter::from_fn(move || {
            (!cursors.is_empty()).then(|| sorter.merge_some(&mut cursors))
        })))
    }

    /// Merges until one cursor reaches the end of its piece, and moves that one on.
    fn merge_some(&self, cursors: &mut Vec<Cursor>) -> Result<RecordBatch> {
        // The least comes last. A tie goes to the earlier run.
        let mut waiting: Vec<_> = (0..cursors.len()).collect();
        waiting.sort_by_key(|at| std::cmp::Reverse((cursors[*at].key(), *at)));
        let (mut rows, mut least) = (Vec::new(), 0);
        while let Some(at) = waiting.pop() {
            least = at;
            rows.push((at, cursors[at].row));
            cursors[at].row += 1;
            if cursors[at].row == cursors[at].piece.num_rows() {
                break;
            }
            let key = (cursors[at].key(), at);
            let place = waiting.partition_point(|other| (cursors[*other].key(), *other) > key);
            waiting.insert(place, at);
        }
        let pieces: Vec<_> = cursors.iter().map(|cursor| &cursor.piece).collect();
        let merged = interleave_record_batch(&pieces, &rows).or_internal()?;
        if let Some(next) = Cursor::open(self, cursors.remove(least).rest)? {
            cursors.insert(least, next);
        }
        Ok(merged)
    }
}

/// How many of `rows` rows, which take `bytes`, make a piece.
fn piece_rows(rows: usize, bytes: usize) -> usize {
    (PIECE_BYTES * rows / bytes.max(1)).max(1)
}

struct Cursor {
    piece: RecordBatch,
    keys: Rows,
    row: usize,
    rest: Run,
}

impl Cursor {
    fn open(sorter: &Sorter, mut run: Run) -> Result<Option<Self>> {
        let Some(extent) = run.pop_front() else {
            return Ok(None);
        };
        let piece = sorter.file.read(extent)?;
        Ok(Some(Self {
            keys: sorter.keys(&piece)?,
            piece,
            row: 0,
            rest: run,
        }))
    }

    fn key(&self) -> Row<'_> {
        self.keys.row(self.row)
    }
}
