//! A write that is sent as a query runs in `GetFlightInfo`, and the `DoGet` after it only fetches
//! its receipt. If the leader changes between the two, the client must not be told to try again.

use arrow_flight::Ticket;
use axum::body::{Body, to_bytes};
use axum::extract::Request;
use axum::response::Response;
use grebe_base::{Error, Result};
use prost::Message;
use tonic::{Code, Status};

use super::failure;
use super::reply::PREFIX_BYTES;
use crate::sessions::RECEIPT_MARK;

const TICKET_BYTES: usize = 64 << 10;

/// Among a request's extensions: it fetches a receipt.
#[derive(Clone, Copy)]
struct ForReceipt;

pub fn is_marked(request: &Request) -> bool {
    request.extensions().get::<ForReceipt>().is_some()
}

pub async fn mark(request: Request) -> Result<Request> {
    if !request.uri().path().ends_with("/DoGet") {
        return Ok(request);
    }
    let (mut head, body) = request.into_parts();
    let body = to_bytes(body, TICKET_BYTES).await;
    let body = body.map_err(|cause| Error::invalid(format!("cannot read the ticket: {cause}")))?;
    let ticket = body.get(PREFIX_BYTES..).map(Ticket::decode);
    if ticket.is_some_and(|it| it.is_ok_and(|it| it.ticket.starts_with(RECEIPT_MARK))) {
        head.extensions.insert(ForReceipt);
    }
    Ok(Request::from_parts(head, Body::from(body)))
}

pub fn explain_loss(response: Response) -> Response {
    match Status::from_header_map(response.headers()) {
        Some(status) if status.code() != Code::Ok => failure(Error::unknown(format!(
            "the statement has run, but its result is lost: {}",
            status.message()
        ))),
        _ => response,
    }
}
