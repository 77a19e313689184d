//! Tells a request that its client finished from one that merely stopped.
//!
//! An ingest commits when its stream ends. But tonic reports a request that was reset with
//! `CANCEL` as one that ended, which would commit the first half of a cancelled load.

use std::fmt::Display;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use hyper::body::{Body, Frame, Incoming};
use tonic::Status;

/// A body that ends only on HTTP/2's `END_STREAM` flag, and otherwise fails with a code that
/// tonic passes on.
pub struct RequestBody(pub Incoming);

impl Body for RequestBody {
    type Data = Bytes;
    type Error = Status;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, Status>>> {
        Poll::Ready(match ready!(Pin::new(&mut self.0).poll_frame(context)) {
            Some(Ok(frame)) if frame.is_data() => Some(Ok(frame)),
            // gRPC clients send no trailers. A proxy does, to report a failure.
            Some(Ok(_)) => Some(Err(cut("trailers came in place of its end"))),
            Some(Err(cause)) => Some(Err(cut(cause))),
            None if self.0.is_end_stream() => None,
            None => Some(Err(cut("it has no end mark"))),
        })
    }
}

fn cut(cause: impl Display) -> Status {
    Status::aborted(format!("the request was cut short: {cause}"))
}
