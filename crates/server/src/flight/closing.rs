//! `ClosePreparedStatement` never fails, since ADBC can do nothing more with a cursor once it has.
//!
//! That costs nothing: a statement that cannot be reached has gone with its session, or will.

use std::time::Duration;

use axum::body::{Body, to_bytes};
use axum::extract::Request;
use axum::middleware::Next;
use axum::response::Response;
use bytes::Bytes;
use futures::{StreamExt, stream};
use tokio::time::timeout;
use tonic::Status;

use super::actions::CLOSE_PREPARED;
use crate::sessions::OnlyInOpenSession;
use crate::standby::NeedsSession;

/// After gRPC's five bytes, an action starts with the tag and the length of its type.
const TYPE_START: usize = 7;
const PATIENCE: Duration = Duration::from_secs(1);
const REPLY_BYTES: usize = 1024;

/// A layer around those that find the leader and the session.
pub async fn never_fail_to_close(request: Request, next: Next) -> Response {
    if !request.uri().path().ends_with("/DoAction") {
        return next.run(request).await;
    }
    let (mut head, body) = request.into_parts();
    let (start, body) = peek(body, TYPE_START + CLOSE_PREPARED.len()).await;
    if start.get(TYPE_START..) != Some(CLOSE_PREPARED.as_bytes()) {
        return next.run(Request::from_parts(head, body)).await;
    }
    // A client is told only once that its session has ended, so that must wait for the next call.
    head.extensions.remove::<NeedsSession>();
    head.extensions.insert(OnlyInOpenSession);
    let close = async {
        let reply = next.run(Request::from_parts(head, body)).await;
        to_bytes(reply.into_body(), REPLY_BYTES).await
    };
    drop(timeout(PATIENCE, close).await);
    Status::ok("").into_http()
}

/// The first `bytes` of the body, or all that it has, and the whole body.
async fn peek(body: Body, bytes: usize) -> (Vec<u8>, Body) {
    let (mut rest, mut read, mut start) = (body.into_data_stream().fuse(), Vec::new(), Vec::new());
    while start.len() < bytes
        && read.last().is_none_or(Result::is_ok)
        && let Some(data) = rest.next().await
    {
        if !data.as_ref().is_ok_and(Bytes::is_empty) {
            start.extend(data.iter().flatten().take(bytes - start.len()));
            read.push(data);
        }
    }
    (start, Body::from_stream(stream::iter(read).chain(rest)))
}
