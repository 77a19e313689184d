//! The batches that pass from one operator to the next. Each waits here until the memory that its
//! consumer will need for it is counted.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::task::{Context, Poll, ready};

use arrow::array::{ArrayRef, AsArray, RecordBatch, UInt32Array};
use arrow::compute::take_record_batch;
use arrow::datatypes::DataType;
use datafusion::common::utils::memory::get_record_batch_memory_size;
use datafusion::error::Result;
use datafusion::execution::memory_pool::{MemoryConsumer, MemoryReservation};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use futures::StreamExt;
use grebe_worker::batch_bytes;

use super::budget::{Allowance, Hold, Need, Purpose, Scratch};
use super::expressions::need_of;
use super::joins::Matches;
use super::operator::{Consumer, Kind};
use super::unnest::Pieces;
use super::widths::widths;
use super::windows::Frames;

/// A batch of more bytes is worth a look at each of its rows.
const LARGE_BATCH_BYTES: usize = 4 << 20;
/// What the buffers of a small batch may have on top.
const SPARE_BYTES: usize = 16 << 10;

pub(super) struct Outflow {
    consumer: Arc<Consumer>,
    batch_rows: usize,
    /// For the functions that the operator calls.
    scratch: Arc<Scratch>,
    /// The rest of a batch that has too many rows.
    rest: Option<RecordBatch>,
    in_flight: Hold,
    /// The rows and bytes of the small batches that an operator above may be joining into one.
    gathered: (usize, usize),
    for_gathering: Hold,
    for_expressions: Hold,
    for_consumer: Hold,
    /// For a window that collects all its input, which counts with sorts and joins.
    collected: Option<MemoryReservation>,
    matches: Matches,
    frames: Frames,
    pieces: Option<Pieces>,
}

impl Outflow {
    pub fn new(
        consumer: Arc<Consumer>,
        allowance: &Arc<Allowance>,
        purpose: Purpose,
        context: &TaskContext,
    ) -> Self {
        let collects = matches!(&consumer.kind, Kind::Window(window) if !window.is_bounded);
        let reserve = || MemoryConsumer::new("a window function").register(context.memory_pool());
        Self {
            consumer,
            batch_rows: context.session_config().batch_size(),
            scratch: Scratch::new(allowance, purpose),
            rest: None,
            in_flight: allowance.hold(),
            gathered: (0, 0),
            for_gathering: allowance.hold(),
            for_expressions: allowance.hold(),
            for_consumer: allowance.hold(),
            collected: collects.then(reserve),
            matches: Matches::default(),
            frames: Frames::default(),
            pieces: None,
        }
    }

    pub fn poll_next(
        &mut self,
        operator: &mut SendableRecordBatchStream,
        task: &mut Context<'_>,
    ) -> Poll<Option<Result<RecordBatch>>> {
        self.in_flight.allowance.check()?;
        loop {
            if let Some(pieces) = &mut self.pieces
                && let Some((piece, need)) = pieces.next(self.batch_rows)?
            {
                self.for_consumer.resize("unnest", need)?;
                return Poll::Ready(Some(Ok(piece)));
            }
            self.pieces = None;
            let Some(batch) = ready!(self.poll_operator(operator, task)?) else {
                return Poll::Ready(None);
            };
            if batch.num_rows() == 0 {
                return Poll::Ready(Some(Ok(batch)));
            }
            self.count(&batch)?;
            match &self.consumer.kind {
                Kind::Unnest(lists) => self.pieces = Some(Pieces::new(batch, lists)),
                Kind::Sort => {
                    self.prepare_consumer(&batch)?;
                    return Poll::Ready(Some(with_own_buffers(batch)));
                }
                _ => return Poll::Ready(Some(self.prepare_consumer(&batch).map(|()| batch))),
            }
        }
    }

    /// Gives at most `batch_rows` at a time.
    fn poll_operator(
        &mut self,
        operator: &mut SendableRecordBatchStream,
        task: &mut Context<'_>,
    ) -> Poll<Option<Result<RecordBatch>>> {
        let batch = match self.rest.take() {
            Some(rest) => rest,
            None => {
                self.scratch.empty();
                let next = ready!(self.scratch.enter(|| operator.poll_next_unpin(task))?);
                let Some(batch) = next else {
                    self.scratch.empty();
                    return Poll::Ready(None);
                };
                self.scratch.rows_given.fetch_add(batch.num_rows(), Relaxed);
                batch
            }
        };
        if batch.num_rows() <= self.batch_rows {
            return Poll::Ready(Some(Ok(batch)));
        }
        self.rest = Some(batch.slice(self.batch_rows, batch.num_rows() - self.batch_rows));
        Poll::Ready(Some(Ok(batch.slice(0, self.batch_rows))))
    }

    fn count(&mut self, batch: &RecordBatch) -> Result<()> {
        let (rows, bytes) = (batch.num_rows(), batch_bytes(batch));
        self.in_flight.count(bytes);
        if bytes > LARGE_BATCH_BYTES {
            let widths = widths(batch.columns(), rows);
            self.in_flight.allowance.prefer_small(Need {
                bytes: widths.iter().sum(),
                least: widths.into_iter().max().unwrap_or(0),
            })?;
        }
        let (earlier_rows, earlier_bytes) = self.gathered;
        let need = Need::of_rows(earlier_bytes, earlier_rows);
        self.for_gathering.resize("the query", need)?;
        self.gathered = match earlier_rows + rows < self.batch_rows {
            true => (earlier_rows + rows, earlier_bytes + bytes),
            false => (0, 0),
        };
        Ok(())
    }

    fn prepare_consumer(&mut self, batch: &RecordBatch) -> Result<()> {
        // The consumer is the one that polls, and it is done with the last batch.
        let above = Scratch::current();
        above.iter().for_each(|scratch| scratch.empty());
        let rows_given = above.map_or(0, |it| it.rows_given.load(Relaxed));
        let need = need_of(&self.consumer.expressions, batch);
        self.for_expressions.resize("an expression", need)?;
        match &self.consumer.kind {
            Kind::Join(join, side) => {
                let need = join.need(*side, batch, &mut self.matches, rows_given, self.batch_rows);
                self.for_consumer.resize("a join", need?)
            }
            Kind::Window(window) => {
                let (held, results) = self.frames.need(window, batch, rows_given)?;
                if let Some(collected) = &self.collected {
                    return collected.try_resize(held);
                }
                self.in_flight.allowance.prefer_small(results)?;
                (self.for_consumer).resize("a window's frame", Need::indivisible(held))
            }
            Kind::Sort | Kind::Unnest(_) | Kind::Other => Ok(()),
        }
    }
}

/// A sort counts each slice as the whole of what it was cut from, and then cannot hold even one.
fn with_own_buffers(batch: RecordBatch) -> Result<RecordBatch> {
    let is_view =
        |it: &ArrayRef| matches!(it.data_type(), DataType::Utf8View | DataType::BinaryView);
    let is_tight = get_record_batch_memory_size(&batch) <= 2 * batch_bytes(&batch) + SPARE_BYTES;
    if is_tight && !batch.columns().iter().any(is_view) {
        return Ok(batch);
    }
    let all = UInt32Array::from_iter_values(0..batch.num_rows() as u32);
    let (schema, columns, _) = take_record_batch(&batch, &all)?.into_parts();
    // Views still point into the old buffers.
    let columns = columns.into_iter().map(|column| match column.data_type() {
        DataType::Utf8View => Arc::new(column.as_string_view().gc()) as ArrayRef,
        DataType::BinaryView => Arc::new(column.as_binary_view().gc()),
        _ => column,
    });
    Ok(RecordBatch::try_new(schema, columns.collect())?)
}
