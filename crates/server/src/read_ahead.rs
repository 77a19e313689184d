//! Reads a busy connection in large pieces. HTTP/2 asks for 8 KiB at a time.

use std::io;
use std::ops::Range;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use tokio::io::{AsyncRead, ReadBuf};

const AHEAD_BYTES: usize = 128 << 10;
/// A read that fills a buffer of this size has probably left more behind.
const BUSY_BYTES: usize = 4 << 10;

#[derive(Default)]
pub struct ReadAhead {
    /// Empty while the connection is quiet.
    bytes: Vec<u8>,
    unread: Range<usize>,
}

impl ReadAhead {
    pub fn poll_read(
        &mut self,
        stream: Pin<&mut impl AsyncRead>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        if self.bytes.is_empty() {
            ready!(stream.poll_read(context, buffer))?;
            if buffer.remaining() == 0 && buffer.filled().len() >= BUSY_BYTES {
                self.bytes = vec![0; AHEAD_BYTES];
            }
            return Poll::Ready(Ok(()));
        }
        if self.unread.is_empty() {
            let mut ahead = ReadBuf::new(&mut self.bytes);
            if stream.poll_read(context, &mut ahead)?.is_pending() {
                self.bytes = Vec::new();
                return Poll::Pending;
            }
            self.unread = 0..ahead.filled().len();
        }
        let count = self.unread.len().min(buffer.remaining());
        buffer.put_slice(&self.bytes[self.unread.start..][..count]);
        self.unread.start += count;
        Poll::Ready(Ok(()))
    }
}

#[cfg(test)]
mod tests {
    use std::future::poll_fn;

    use tokio::io::{AsyncWriteExt, duplex};

    use super::*;

    #[tokio::test]
    async fn bursts_and_pauses_arrive_whole_and_in_order() {
        let (mut ours, mut theirs) = duplex(3 * AHEAD_BYTES / 2);
        let sent: Vec<_> = (0..5 * AHEAD_BYTES).map(|at| (at % 251) as u8).collect();
        let write = async {
            for burst in sent.chunks(2 * AHEAD_BYTES + 7) {
                theirs.write_all(burst).await.unwrap();
                tokio::task::yield_now().await;
            }
            drop(theirs);
        };
        let read = async {
            let (mut ahead, mut received) = (ReadAhead::default(), Vec::new());
            loop {
                let mut space = [0; 2 * BUSY_BYTES + 1];
                let mut piece = ReadBuf::new(&mut space);
                let read = poll_fn(|it| ahead.poll_read(Pin::new(&mut ours), it, &mut piece));
                read.await.unwrap();
                match piece.filled() {
                    [] => break received,
                    bytes => received.extend_from_slice(bytes),
                }
            }
        };
        assert!(tokio::join!(write, read).1 == sent);
    }
}
