//! Two calls that must not be answered with "try again" when the leader is lost, although their
//! methods usually may be. Only their one small message tells them from the others.

use arrow_flight::{Action, Ticket};
use axum::body::{Body, to_bytes};
use axum::extract::Request;
use axum::response::Response;
use grebe_base::{Error, Result};
use prost::Message;
use tonic::{Code, Status};

use super::reply::PREFIX_BYTES;
use crate::flight::END_TRANSACTION;
use crate::sessions::RECEIPT_MARK;
use crate::status::Protocol;

const TICKET_BYTES: usize = 64 << 10;
const ACTION_BYTES: usize = 64 << 20;

/// Among a request's extensions.
#[derive(Clone, Copy, PartialEq)]
pub enum Unrepeatable {
    /// A write that is sent as a query runs in `GetFlightInfo`, and this `DoGet` only fetches its
    /// receipt.
    Receipt,
    /// This `DoAction` may commit a transaction.
    Commit,
}

pub async fn mark(request: Request) -> Result<Request> {
    let (kind, limit) = match request.uri().path().rsplit('/').next() {
        _ if Protocol::of(request.headers()) == Protocol::Http => return Ok(request),
        Some("DoGet") => (Unrepeatable::Receipt, TICKET_BYTES),
        Some("DoAction") => (Unrepeatable::Commit, ACTION_BYTES),
        _ => return Ok(request),
    };
    let (mut head, body) = request.into_parts();
    let body = to_bytes(body, limit).await;
    let body = body.map_err(|cause| Error::invalid(format!("cannot read the request: {cause}")))?;
    let message = body.slice(PREFIX_BYTES.min(body.len())..);
    if match kind {
        Unrepeatable::Receipt => {
            Ticket::decode(message).is_ok_and(|it| it.ticket.starts_with(RECEIPT_MARK))
        }
        Unrepeatable::Commit => {
            Action::decode(message).is_ok_and(|it| it.r#type == END_TRANSACTION)
        }
    } {
        head.extensions.insert(kind);
    }
    Ok(Request::from_parts(head, Body::from(body)))
}

pub fn explain_lost_receipt(response: Response) -> Response {
    match Status::from_header_map(response.headers()) {
        Some(status) if status.code() != Code::Ok => {
            Protocol::Grpc.failure(Error::unknown(format!(
                "the statement has run, but its result is lost: {}",
                status.message()
            )))
        }
        _ => response,
    }
}
