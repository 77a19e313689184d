//! Overlapping reads that have to wait, without holding memory for those that do not.

use std::collections::VecDeque;
use std::sync::Arc;
use std::task::Poll;
use std::time::Duration;

use futures::stream::FuturesOrdered;
use futures::{FutureExt, Stream, StreamExt, stream};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::time::sleep;

/// A read that takes longer has not been answered by a cache.
const PATIENCE: Duration = Duration::from_millis(1);
const READS_AT_ONCE: usize = 64;

/// The memory of a node for what is read before it is asked for.
#[derive(Debug)]
pub(crate) struct ReadAhead {
    free: Arc<Semaphore>,
    stream_bytes: u64,
}

impl ReadAhead {
    pub fn new(bytes: usize) -> Self {
        Self {
            free: Arc::new(Semaphore::new(bytes)),
            stream_bytes: (bytes as u64 / 4).min(u32::MAX.into()),
        }
    }

    /// The outcomes of `reads`, in order. Each comes with the bytes that it will hold. They run one
    /// at a time until one is slow, and from then on as many as there is room for.
    pub fn run<S, F>(&self, reads: S) -> impl Stream<Item = F::Output> + use<S, F>
    where
        S: Stream<Item = (u64, F)>,
        F: Future,
    {
        let (free, stream_bytes) = (Arc::clone(&self.free), self.stream_bytes);
        let (mut reads, mut next) = (Box::pin(reads.fuse()), None);
        let (mut running, mut rooms) = (FuturesOrdered::new(), VecDeque::new());
        let (mut is_slow, mut timer) = (false, None);
        let room_for = move |bytes: u64, rooms: &VecDeque<Option<OwnedSemaphorePermit>>| {
            let held: usize = rooms.iter().flatten().map(|it| it.num_permits()).sum();
            let fits = rooms.len() < READS_AT_ONCE && held as u64 + bytes <= stream_bytes;
            fits.then(|| Arc::clone(&free).try_acquire_many_owned(bytes as u32).ok())?
        };
        stream::poll_fn(move |task| {
            loop {
                while running.is_empty() || is_slow {
                    if next.is_none() {
                        match reads.poll_next_unpin(task) {
                            Poll::Ready(Some(read)) => next = Some(read),
                            Poll::Ready(None) if running.is_empty() => return Poll::Ready(None),
                            Poll::Pending if running.is_empty() => return Poll::Pending,
                            _ => break,
                        }
                    }
                    let ahead = next.as_ref().filter(|_| !running.is_empty());
                    let room = ahead.and_then(|(bytes, _)| room_for(*bytes, &rooms));
                    let may_start = running.is_empty() || room.is_some();
                    let Some((_, read)) = next.take_if(|_| may_start) else {
                        break;
                    };
                    running.push_back(read);
                    rooms.push_back(room);
                }
                if let Poll::Ready(outcome) = running.poll_next_unpin(task) {
                    rooms.pop_front();
                    timer = None;
                    return Poll::Ready(outcome);
                }
                if is_slow {
                    return Poll::Pending;
                }
                let timer = timer.get_or_insert_with(|| Box::pin(sleep(PATIENCE)));
                std::task::ready!(timer.poll_unpin(task));
                is_slow = true;
            }
        })
    }
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

    use tokio::time::Instant;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn slow_reads_overlap_as_far_as_their_room_goes() {
        let (room, start) = (ReadAhead::new(4 * 900), Instant::now());
        let reads = stream::iter(0..100).map(|number| {
            let read = sleep(Duration::from_secs(1)).map(move |()| number);
            (100, read)
        });
        let outcomes: Vec<_> = room.run(reads).collect().await;
        assert_eq!(outcomes, Vec::from_iter(0..100));
        assert!((10..=12).contains(&start.elapsed().as_secs()));
        assert_eq!(room.free.available_permits(), 4 * 900);
    }

    #[tokio::test]
    async fn quick_reads_start_only_when_they_are_asked_for() {
        let started = AtomicUsize::new(0);
        let reads = stream::repeat_with(|| (1, async { started.fetch_add(1, Relaxed) }));
        assert_eq!(ReadAhead::new(1000).run(reads).take(3).count().await, 3);
        assert_eq!(started.load(Relaxed), 3);
    }
}
