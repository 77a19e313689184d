//! The reply to `DoGet` as gRPC's bytes, which go to the socket from the arrays that hold them.
//!
//! tonic would join each message's buffers, and then copy the whole once more. So the service gives
//! it an empty stream, and the messages ride along to where the response leaves the server.

use std::convert::Infallible;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use arrow_flight::FlightData;
use bytes::{BufMut, Bytes};
use futures::stream::{self, BoxStream, StreamExt};
use grebe_base::Result;
use http::HeaderMap;
use hyper::body::{Body, Frame};
use parking_lot::Mutex;
use prost::encoding::{WireType, encode_key, encode_varint};
use tonic::{Response, Status};

use super::Replies;
use crate::status::to_status;

/// The fields of `FlightData`.
const HEADER_FIELD: u32 = 2;
const BODY_FIELD: u32 = 1000;
/// A shorter buffer is copied to its neighbours, which costs less than a frame of its own.
const OWN_FRAME_BYTES: usize = 8 << 10;

/// One message of Arrow IPC.
pub struct Message {
    pub header: Bytes,
    pub body: Vec<Bytes>,
}

pub type Messages = BoxStream<'static, Result<Message>>;

impl Message {
    pub fn body_bytes(&self) -> usize {
        self.body.iter().map(Bytes::len).sum()
    }

    fn into_frames(self) -> Result<Vec<Bytes>, Status> {
        let mut fields = Vec::new();
        encode_key(HEADER_FIELD, WireType::LengthDelimited, &mut fields);
        encode_varint(self.header.len() as u64, &mut fields);
        fields.put_slice(&self.header);
        encode_key(BODY_FIELD, WireType::LengthDelimited, &mut fields);
        encode_varint(self.body_bytes() as u64, &mut fields);
        let length = u32::try_from(fields.len() + self.body_bytes())
            .map_err(|_| Status::resource_exhausted("a row of the result is over 4 GiB"))?;

        let is_compressed = [0];
        let mut joined = [&is_compressed[..], &length.to_be_bytes(), &fields].concat();
        let mut frames = Vec::new();
        for buffer in self.body {
            if buffer.len() < OWN_FRAME_BYTES {
                joined.put_slice(&buffer);
            } else {
                frames.extend([std::mem::take(&mut joined).into(), buffer]);
            }
        }
        frames.push(joined.into());
        frames.retain(|frame| !frame.is_empty());
        Ok(frames)
    }
}

#[derive(Clone)]
struct PendingMessages(Arc<Mutex<Option<Messages>>>);

pub fn reply_with(messages: Messages) -> Response<Replies<FlightData>> {
    let mut response = Response::new(stream::empty().boxed());
    (response.extensions_mut()).insert(PendingMessages(Arc::new(Mutex::new(Some(messages)))));
    response
}

/// Gives a response from [`reply_with`] its messages, and leaves any other as it is.
pub fn with_messages(mut response: axum::response::Response) -> axum::response::Response {
    let pending = response.extensions_mut().remove::<PendingMessages>();
    if let Some(messages) = pending.and_then(|it| it.0.lock().take()) {
        *response.body_mut() = axum::body::Body::new(Frames {
            messages: Some(messages),
            unsent: Vec::new().into_iter(),
        });
    }
    response
}

struct Frames {
    /// `None` once the status is sent.
    messages: Option<Messages>,
    unsent: std::vec::IntoIter<Bytes>,
}

impl Body for Frames {
    type Data = Bytes;
    type Error = Infallible;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, Infallible>>> {
        let status = loop {
            if let Some(frame) = self.unsent.next() {
                return Poll::Ready(Some(Ok(Frame::data(frame))));
            }
            let Some(messages) = &mut self.messages else {
                return Poll::Ready(None);
            };
            let Some(message) = ready!(messages.poll_next_unpin(context)) else {
                break Status::ok("");
            };
            match message.map_err(to_status).and_then(Message::into_frames) {
                Ok(frames) => self.unsent = frames.into_iter(),
                Err(failure) => break failure,
            }
        };
        self.messages = None;
        let mut trailers = HeaderMap::new();
        // Should this fail, trailers without a status tell the client as much.
        let _ = status.add_header(&mut trailers);
        Poll::Ready(Some(Ok(Frame::trailers(trailers))))
    }
}
