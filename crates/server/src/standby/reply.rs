//! The leader's reply on its way to the client. It always ends with a status.

use std::convert::Infallible;
use std::pin::Pin;
use std::task::{Context, Poll};

use axum::response::Response;
use bytes::{Bytes, BytesMut};
use futures::FutureExt;
use futures::future::BoxFuture;
use grebe_base::Error;
use http::HeaderMap;
use hyper::body::{Body, Frame, Incoming};
use tonic::Status;

use super::upstream::Loss;
use crate::status::to_status;

/// A gRPC message starts with a flag and its length in four bytes.
pub const PREFIX_BYTES: usize = 5;

pub fn relay(
    response: http::Response<Incoming>,
    deposed: BoxFuture<'static, ()>,
    loss: Loss,
) -> Response {
    if response.headers().contains_key(Status::GRPC_STATUS) {
        return response.map(|_| axum::body::Body::empty());
    }
    response.map(|body| {
        axum::body::Body::new(Relayed {
            body: Some(body),
            partial: BytesMut::new(),
            deposed,
            loss,
        })
    })
}

struct Relayed {
    /// Gone once the status has been sent.
    body: Option<Incoming>,
    /// Only whole messages go on: a client that gets half of one reports that, not the status.
    partial: BytesMut,
    deposed: BoxFuture<'static, ()>,
    loss: Loss,
}

impl Relayed {
    fn poll_next(&mut self, context: &mut Context<'_>) -> Poll<Option<Frame<Bytes>>> {
        let Some(body) = &mut self.body else {
            return Poll::Ready(None);
        };
        let trailers = loop {
            let frame = match Pin::new(&mut *body).poll_frame(context) {
                Poll::Ready(Some(Ok(frame))) => frame,
                Poll::Ready(Some(Err(cause))) => break trailers_of(self.loss.error(cause)),
                Poll::Ready(None) => break trailers_of(self.loss.error("it sent no status")),
                Poll::Pending => match self.deposed.poll_unpin(context) {
                    Poll::Ready(()) => break trailers_of(self.loss.deposed()),
                    Poll::Pending => return Poll::Pending,
                },
            };
            match frame.into_data() {
                Ok(data) => self.partial.extend_from_slice(&data),
                Err(frame) => break frame.into_trailers().unwrap_or_default(),
            }
            let whole = whole_messages(&self.partial);
            if whole > 0 {
                return Poll::Ready(Some(Frame::data(self.partial.split_to(whole).freeze())));
            }
        };
        self.body = None;
        Poll::Ready(Some(Frame::trailers(trailers)))
    }
}

impl Body for Relayed {
    type Data = Bytes;
    type Error = Infallible;

    fn poll_frame(
        self: Pin<&mut Self>,
        context: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, Infallible>>> {
        self.get_mut().poll_next(context).map(|frame| frame.map(Ok))
    }
}

/// How many of the first bytes are whole messages.
fn whole_messages(bytes: &[u8]) -> usize {
    let mut rest = bytes;
    while let Some(([_flag, length @ ..], after)) = rest.split_first_chunk::<PREFIX_BYTES>()
        && let Some(next) = after.get(u32::from_be_bytes(*length) as usize..)
    {
        rest = next;
    }
    bytes.len() - rest.len()
}

fn trailers_of(error: Error) -> HeaderMap {
    let (head, ()) = to_status(error).into_http().into_parts();
    head.headers
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_message_goes_on_only_when_it_is_whole() {
        let two = [0, 0, 0, 0, 2, 7, 7, 0, 0, 0, 0, 0];
        let whole: Vec<_> = (0..=12).map(|end| whole_messages(&two[..end])).collect();
        assert_eq!(whole, [0, 0, 0, 0, 0, 0, 0, 7, 7, 7, 7, 7, 12]);
    }
}
