//! Joins the writes that a connection makes in one turn.
//!
//! HTTP/2 flushes after each frame, and most clients take frames of 16 KiB. For a large result,
//! that many system calls cost both sides more than one more copy of the bytes.

use std::future::poll_fn;
use std::io::{self, IoSlice};
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use parking_lot::Mutex;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

const HELD_BYTES: usize = 128 << 10;
/// What an idle connection may keep for its next reply.
const IDLE_BYTES: usize = 8 << 10;

/// A stream whose flush is put off until the future that [`Cork::around`] drives has to wait.
pub struct Cork<T>(Arc<Mutex<Held<T>>>);

struct Held<T> {
    stream: T,
    bytes: Vec<u8>,
    sent: usize,
}

impl<T: AsyncWrite + Unpin> Held<T> {
    fn send(&mut self, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        while self.sent < self.bytes.len() {
            let unsent = &self.bytes[self.sent..];
            match ready!(Pin::new(&mut self.stream).poll_write(context, unsent))? {
                0 => return Poll::Ready(Err(io::ErrorKind::WriteZero.into())),
                count => self.sent += count,
            }
        }
        self.bytes.clear();
        self.sent = 0;
        Poll::Ready(Ok(()))
    }

    fn flush(&mut self, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        ready!(self.send(context))?;
        if self.bytes.capacity() > IDLE_BYTES {
            self.bytes = Vec::new();
        }
        Pin::new(&mut self.stream).poll_flush(context)
    }
}

impl<T: AsyncWrite + Unpin> Cork<T> {
    pub fn new(stream: T) -> Self {
        let (bytes, sent) = (Vec::new(), 0);
        Self(Arc::new(Mutex::new(Held {
            stream,
            bytes,
            sent,
        })))
    }

    /// Runs `work`, which uses a clone of this stream, and ends by shutting that down.
    pub async fn around<F: Future>(&self, work: F) -> io::Result<F::Output> {
        let mut work = pin!(work);
        poll_fn(|context| {
            let outcome = work.as_mut().poll(context);
            match self.0.lock().flush(context) {
                Poll::Ready(Err(cause)) if outcome.is_pending() => Poll::Ready(Err(cause)),
                _ => outcome.map(Ok),
            }
        })
        .await
    }
}

impl<T> Clone for Cork<T> {
    fn clone(&self) -> Self {
        Self(Arc::clone(&self.0))
    }
}

impl<T: AsyncRead + Unpin> AsyncRead for Cork<T> {
    fn poll_read(
        self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        Pin::new(&mut self.0.lock().stream).poll_read(context, buffer)
    }
}

impl<T: AsyncWrite + Unpin> AsyncWrite for Cork<T> {
    fn poll_write(
        self: Pin<&mut Self>,
        context: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        self.poll_write_vectored(context, &[IoSlice::new(bytes)])
    }

    fn poll_write_vectored(
        self: Pin<&mut Self>,
        context: &mut Context<'_>,
        parts: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        let held = &mut *self.0.lock();
        let length: usize = parts.iter().map(|part| part.len()).sum();
        if held.bytes.len() + length > HELD_BYTES {
            ready!(held.send(context))?;
        }
        if length > HELD_BYTES {
            return Pin::new(&mut held.stream).poll_write_vectored(context, parts);
        }
        if held.bytes.len() + length > IDLE_BYTES {
            held.bytes.reserve_exact(HELD_BYTES - held.bytes.len());
        }
        parts
            .iter()
            .for_each(|part| held.bytes.extend_from_slice(part));
        Poll::Ready(Ok(length))
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        let held = &mut *self.0.lock();
        ready!(held.flush(context))?;
        Pin::new(&mut held.stream).poll_shutdown(context)
    }
}

#[cfg(test)]
mod tests {
    use tokio::io::{AsyncReadExt, AsyncWriteExt, duplex};

    use super::*;

    #[tokio::test]
    async fn a_slow_peer_gets_every_byte_before_its_answer_is_awaited() {
        let (ours, mut theirs) = duplex(1000);
        let sizes = [1, 20_000, HELD_BYTES, 3, 2 * HELD_BYTES + 1, 50_000];
        let sent: Vec<_> = (0..sizes.iter().sum())
            .map(|at: usize| (at % 251) as u8)
            .collect();
        let cork = Cork::new(ours);
        let mut stream = cork.clone();
        let write = cork.around(async {
            let mut rest = sent.as_slice();
            for size in sizes {
                stream
                    .write_all(rest.split_off(..size).unwrap())
                    .await
                    .unwrap();
            }
            stream.read_u8().await.unwrap()
        });
        let read = async {
            let mut received = vec![0; sent.len()];
            theirs.read_exact(&mut received).await.unwrap();
            theirs.write_u8(7).await.unwrap();
            received
        };
        let (answer, received) = tokio::join!(write, read);
        assert_eq!(answer.unwrap(), 7);
        assert!(received == sent);
    }
}
