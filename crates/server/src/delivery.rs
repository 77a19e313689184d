//! What a result may hold while its client is slow to read it.
//!
//! A few messages of each result wait in queues that only the client can empty. They normally share
//! the buffers of whole batches. When many results wait, they are small copies instead.
//!
//! The query behind a result holds far more. If its client has paused and another query waits for
//! memory, the rest of the result goes to a temporary file, or fails if that would be too large.

use std::fs::File;
use std::io::{BufWriter, Seek};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use arrow::array::{RecordBatch, UInt32Array};
use arrow::compute::take_record_batch;
use arrow::datatypes::SchemaRef;
use arrow::ipc::reader::StreamReader;
use arrow::ipc::writer::StreamWriter;
use async_stream::try_stream;
use futures::stream::{self, BoxStream, Stream, StreamExt, TryStreamExt};
use grebe_base::{Error, Result};
use grebe_sql::{MemoryDemand, RowStream};
use grebe_worker::batch_bytes;
use parking_lot::Mutex;
use tokio::time::{Instant, sleep, timeout};

use crate::limits::flight_message_bytes;

type Batches = BoxStream<'static, Result<RecordBatch>>;

/// A result that is no larger is not counted.
const SMALL_RESULT_BYTES: usize = 64 << 10;
/// The sizes of the copies, while few results wait and while many do.
const LARGE_PIECE_BYTES: usize = 512 << 10;
const SMALL_PIECE_BYTES: usize = 16 << 10;
/// What the connection of a client that does not read keeps in its own buffers.
const CONNECTION_BYTES: usize = 256 << 10;
/// How many pieces fit between the query and the socket.
const PIECES_IN_FLIGHT: usize = 6;
/// A client has paused if it takes no piece for this long.
const PAUSE: Duration = Duration::from_secs(2);
/// How long a query may take to write out the rest of its result, while another waits.
const SPILL_TIME: Duration = Duration::from_secs(10);
/// After a spill that did not fit, none is tried for this many times as long as it took.
const SPILL_BACKOFF: u32 = 4;

/// What all the results of a node share.
pub struct Delivery {
    demand: MemoryDemand,
    unsent: Arc<Quota>,
    spilled: Arc<Quota>,
    /// The most that one result may spill.
    spill_bytes: usize,
    no_spill_before: Mutex<Instant>,
}

struct Quota {
    limit: usize,
    used: AtomicUsize,
}

/// A part of a quota, given back on drop.
pub struct Share {
    quota: Arc<Quota>,
    bytes: AtomicUsize,
}

impl Quota {
    fn new(limit: usize) -> Arc<Self> {
        let used = AtomicUsize::new(0);
        Arc::new(Self { limit, used })
    }

    fn share(self: &Arc<Self>) -> Share {
        let (quota, bytes) = (Arc::clone(self), AtomicUsize::new(0));
        Share { quota, bytes }
    }
}

impl Share {
    /// Keeps the share until the reply is gone, and with it the messages that it has queued.
    pub fn kept_by<T>(
        self: Arc<Self>,
        reply: impl Stream<Item = T> + Send + 'static,
    ) -> BoxStream<'static, T> {
        let keep = move |_: &T| {
            let _kept = &self;
        };
        reply.inspect(keep).boxed()
    }

    /// False if that would take the use of the whole quota past `limit`.
    fn grow_to(&self, bytes: usize, limit: usize) -> bool {
        let more = bytes.saturating_sub(self.bytes.load(Relaxed));
        let within = |used: usize| Some(used + more).filter(|sum| more == 0 || *sum <= limit);
        let fits = (self.quota.used.fetch_update(Relaxed, Relaxed, within)).is_ok();
        self.bytes.fetch_add(if fits { more } else { 0 }, Relaxed);
        fits
    }
}

impl Drop for Share {
    fn drop(&mut self) {
        self.quota.used.fetch_sub(*self.bytes.get_mut(), Relaxed);
    }
}

impl Delivery {
    pub fn new(memory_bytes: usize, demand: MemoryDemand) -> Arc<Self> {
        Arc::new(Self {
            demand,
            unsent: Quota::new(memory_bytes / 4 + (32 << 20)),
            spilled: Quota::new(memory_bytes.saturating_mul(8)),
            spill_bytes: memory_bytes / 2,
            no_spill_before: Mutex::new(Instant::now()),
        })
    }

    /// For the unsent messages of one result.
    pub fn share(&self) -> Arc<Share> {
        Arc::new(self.unsent.share())
    }

    /// Runs `send`, which passes the rows on to their client.
    pub async fn deliver<F: Future<Output = Result<()>>>(
        &self,
        rows: RowStream,
        share: Arc<Share>,
        send: impl FnOnce(RowStream) -> F,
    ) -> Result<()> {
        let source = Arc::new(Source {
            pieces: tokio::sync::Mutex::new(in_pieces(rows.batches, share)),
            taken: AtomicUsize::new(0),
        });
        let pieces = stream::unfold(Arc::clone(&source), |source| async move {
            let piece = source.pieces.lock().await.next().await?;
            source.taken.fetch_add(1, Relaxed);
            Some((piece, source))
        });
        let (schema, batches) = (Arc::clone(&rows.schema), pieces.fuse().boxed());
        tokio::select! {
            biased;
            outcome = send(RowStream { schema, batches }) => outcome,
            Err(error) = self.make_room(&source, &rows.schema) => Err(error),
        }
    }

    /// Waits until the query's client has paused and its memory is wanted, and ends the query.
    async fn make_room(&self, source: &Source, schema: &SchemaRef) -> Result<()> {
        loop {
            let taken = source.taken.load(Relaxed);
            sleep(PAUSE).await;
            // The lock is held while the query computes, which is no pause of the client's.
            let if_paused = || {
                let pieces = source.pieces.try_lock().ok();
                pieces.filter(|_| source.taken.load(Relaxed) == taken)
            };
            if if_paused().is_none() {
                continue;
            }
            self.demand.wanted().await;
            if let Some(mut pieces) = if_paused() {
                *pieces = self.spill(&mut pieces, schema).await?;
                return Ok(());
            }
        }
    }

    /// It blocks, but only the statement's own threads.
    async fn spill(&self, pieces: &mut Batches, schema: &SchemaRef) -> Result<Batches> {
        let started = Instant::now();
        if *self.no_spill_before.lock() <= started {
            let share = self.spilled.share();
            let written = timeout(SPILL_TIME, self.write_out(pieces, schema, &share)).await;
            if let Some(file) = written.unwrap_or(Ok(None))? {
                let rest = StreamReader::try_new_buffered(file, None).map_err(cannot_spill)?;
                let rest = stream::iter(rest).map(move |piece| {
                    let _on_disk = &share;
                    piece.map_err(cannot_spill)
                });
                return Ok(rest.boxed());
            }
            *self.no_spill_before.lock() = Instant::now() + SPILL_BACKOFF * started.elapsed();
        }
        Err(Error::exhausted(
            "the client paused while other queries waited for memory (--memory), and the rest of \
             the result could not be set aside: read it without pausing, or run it again later",
        ))
    }

    /// `None` if the pieces do not fit.
    async fn write_out(
        &self,
        pieces: &mut Batches,
        schema: &SchemaRef,
        share: &Share,
    ) -> Result<Option<File>> {
        let mut file = tempfile::tempfile().map_err(cannot_spill)?;
        let writer = StreamWriter::try_new(BufWriter::new(&file), schema);
        let (mut writer, mut bytes) = (writer.map_err(cannot_spill)?, 0);
        while let Some(piece) = pieces.try_next().await? {
            bytes += batch_bytes(&piece);
            if bytes > self.spill_bytes || !share.grow_to(bytes, self.spilled.limit) {
                return Ok(None);
            }
            writer.write(&piece).map_err(cannot_spill)?;
        }
        writer.finish().map_err(cannot_spill)?;
        writer.flush().map_err(cannot_spill)?;
        drop(writer);
        file.rewind().map_err(cannot_spill)?;
        Ok(Some(file))
    }
}

struct Source {
    pieces: tokio::sync::Mutex<Batches>,
    taken: AtomicUsize,
}

/// Whole batches if there is room for all the buffers that they keep, and otherwise copies.
fn in_pieces(batches: Batches, share: Arc<Share>) -> Batches {
    let (limit, mut sent) = (share.quota.limit, 0);
    let has_room = move |sent: usize, piece: usize, limit: usize| {
        let in_flight = (sent + piece).min(PIECES_IN_FLIGHT * piece);
        sent + piece <= SMALL_RESULT_BYTES || share.grow_to(in_flight + CONNECTION_BYTES, limit)
    };
    Box::pin(try_stream! {
        for await batch in batches {
            let batch = batch?;
            let kept = batch.get_array_memory_size();
            if has_room(sent, kept, limit / 4) {
                sent += kept;
                yield batch;
                continue;
            }
            let sizes = [flight_message_bytes(batch.num_columns()) - LARGE_PIECE_BYTES, LARGE_PIECE_BYTES];
            let piece_bytes = sizes.into_iter().find(|it| has_room(sent, *it, limit / 4));
            let piece_bytes = piece_bytes.unwrap_or(SMALL_PIECE_BYTES);
            let mut start = 0;
            while start < batch.num_rows() {
                let piece = copy_piece(&batch, start, piece_bytes)?;
                let bytes = batch_bytes(&piece);
                if !has_room(sent, bytes, limit) {
                    Err(Error::exhausted(format!(
                        "the results that wait for their clients would take over {limit} bytes (a \
                         quarter of --memory, and 32 MiB)"
                    )))?;
                }
                (start, sent) = (start + piece.num_rows(), sent + bytes);
                yield piece;
            }
        }
    })
}

/// At most `limit` bytes from row `start` on, or that row alone, in buffers of their own.
fn copy_piece(batch: &RecordBatch, start: usize, limit: usize) -> Result<RecordBatch> {
    let mut piece = batch.slice(start, batch.num_rows() - start);
    loop {
        let (rows, bytes) = (piece.num_rows(), batch_bytes(&piece));
        if rows == 1 || bytes <= limit {
            let all = UInt32Array::from_iter_values(0..rows as u32);
            return take_record_batch(&piece, &all).map_err(Error::internal);
        }
        piece = piece.slice(0, (rows * (limit / 8 * 7) / bytes).max(1));
    }
}

fn cannot_spill(cause: impl std::fmt::Display) -> Error {
    Error::exhausted(format!(
        "cannot set a paused result aside in the temporary folder: {cause}"
    ))
}
