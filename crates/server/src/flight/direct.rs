//! A worker's Flight service: results that clients fetch past the coordinator.

use std::collections::HashMap;
use std::sync::Arc;

use arrow_flight::flight_service_server::FlightService;
use arrow_flight::{
    Action, ActionType, Criteria, Empty, FlightData, FlightDescriptor, FlightInfo,
    HandshakeRequest, HandshakeResponse, PollInfo, PutResult, SchemaResult, Ticket,
};
use bytes::Bytes;
use futures::stream::{self, StreamExt};
use grebe_base::{Env, Error, Identity, Result};
use grebe_sql::{COUNT_TASKS_ACTION, OFFER_ACTION, QueryHost, RowStream};
use http::HeaderMap;
use http::header::AUTHORIZATION;
use parking_lot::Mutex;
use tokio_util::sync::{CancellationToken, DropGuard};
use tonic::metadata::MetadataMap;
use tonic::{Request, Status, Streaming};

use super::statements::send_rows;
use super::wire::{Messages, reply_with};
use super::{Replies, Reply, replies, reply};
use crate::auth::{Gate, SessionToken, identity_in};
use crate::delivery::Delivery;
use crate::port::Tasks;
use crate::status::to_status;

type Offers = Arc<Mutex<HashMap<Bytes, Offer>>>;

pub struct WorkerFlight {
    queries: QueryHost,
    delivery: Arc<Delivery>,
    offers: Offers,
    gate: Arc<Gate>,
    tasks: Tasks,
    env: Env,
}

struct Offer {
    rows: RowStream,
    /// Cancelled once the coordinator no longer pins the files.
    withdrawn: CancellationToken,
    /// Tells the coordinator, when it is dropped, that the files are no longer needed.
    in_use: DropGuard,
}

/// Lives as long as the coordinator's call.
struct Withdrawal {
    offers: Offers,
    ticket: Bytes,
    _withdrawn: DropGuard,
}

impl Drop for Withdrawal {
    fn drop(&mut self) {
        self.offers.lock().remove(&self.ticket);
    }
}

impl WorkerFlight {
    pub fn new(
        queries: QueryHost,
        delivery: Arc<Delivery>,
        gate: Arc<Gate>,
        tasks: Tasks,
        env: Env,
    ) -> Self {
        Self {
            queries,
            delivery,
            offers: Offers::default(),
            gate,
            tasks,
            env,
        }
    }

    fn take_offer(&self, body: &[u8]) -> Result<Replies<arrow_flight::Result>> {
        let ticket = Bytes::copy_from_slice(&self.env.random_bytes());
        let (withdrawn, read) = (CancellationToken::new(), CancellationToken::new());
        let offer = Offer {
            rows: self.queries.open(body)?,
            withdrawn: withdrawn.clone(),
            in_use: read.clone().drop_guard(),
        };
        self.offers.lock().insert(ticket.clone(), offer);
        let withdrawal = Withdrawal {
            offers: Arc::clone(&self.offers),
            ticket: ticket.clone(),
            _withdrawn: withdrawn.drop_guard(),
        };
        let end = stream::once(async move {
            read.cancelled().await;
            drop(withdrawal);
        });
        let ticket = replies([arrow_flight::Result::new(ticket)]);
        Ok(ticket.chain(end.filter_map(async |()| None)).boxed())
    }

    fn redeem(&self, who: &Identity, sealed: &[u8]) -> Result<Messages> {
        let ticket = self.gate.unseal_ticket(who, sealed);
        let offer = ticket.and_then(|ticket| self.offers.lock().remove(&ticket[..]));
        let offer = offer.ok_or_else(|| {
            Error::not_found("the ticket is used, has expired, or is another user's")
        })?;
        let stop = async move {
            offer.withdrawn.cancelled().await;
            drop(offer.in_use);
            Error::unavailable(
                "the ticket expired while it was being read (--query-seconds), or its coordinator \
                 is gone",
            )
        };
        Ok(send_rows(
            &self.tasks,
            &self.delivery,
            &self.env,
            false,
            async { Ok(offer.rows) },
            stop,
        ))
    }
}

fn only_tickets<T>() -> Reply<T> {
    Err(Status::unimplemented(
        "this is a worker, which only redeems tickets: connect to a coordinator",
    ))
}

#[tonic::async_trait]
impl FlightService for WorkerFlight {
    type HandshakeStream = Replies<HandshakeResponse>;
    type ListFlightsStream = Replies<FlightInfo>;
    type DoGetStream = Replies<FlightData>;
    type DoPutStream = Replies<PutResult>;
    type DoExchangeStream = Replies<FlightData>;
    type DoActionStream = Replies<arrow_flight::Result>;
    type ListActionsStream = Replies<ActionType>;

    async fn do_get(&self, request: Request<Ticket>) -> Reply<Self::DoGetStream> {
        let who = identity_in(request.extensions());
        let messages = who.and_then(|who| self.redeem(&who, &request.get_ref().ticket));
        messages.map(reply_with).map_err(to_status)
    }

    async fn do_action(&self, request: Request<Action>) -> Reply<Self::DoActionStream> {
        let action = request.into_inner();
        match action.r#type.as_str() {
            OFFER_ACTION => reply(self.take_offer(&action.body)),
            COUNT_TASKS_ACTION => {
                let count = (self.queries.task_count() as u64).to_le_bytes();
                reply(Ok(replies([arrow_flight::Result::new(count.to_vec())])))
            }
            _ => only_tickets(),
        }
    }

    /// JDBC logs in again at each endpoint.
    async fn handshake(
        &self,
        request: Request<Streaming<HandshakeRequest>>,
    ) -> Reply<Self::HandshakeStream> {
        let who = identity_in(request.extensions()).map_err(to_status)?;
        let token = SessionToken {
            session: u128::from_le_bytes(self.env.random_bytes()),
            has_settings: false,
            is_manual: false,
            issued_millis: self.env.unix_millis(),
        };
        let header = self.gate.authorization(&who, &token);
        let headers = HeaderMap::from_iter(header.map(|value| (AUTHORIZATION, value)));
        let mut response = reply(Ok(replies([HandshakeResponse::default()])))?;
        *response.metadata_mut() = MetadataMap::from_headers(headers);
        Ok(response)
    }

    async fn list_flights(&self, _: Request<Criteria>) -> Reply<Self::ListFlightsStream> {
        only_tickets()
    }

    async fn get_flight_info(&self, _: Request<FlightDescriptor>) -> Reply<FlightInfo> {
        only_tickets()
    }

    async fn poll_flight_info(&self, _: Request<FlightDescriptor>) -> Reply<PollInfo> {
        only_tickets()
    }

    async fn get_schema(&self, _: Request<FlightDescriptor>) -> Reply<SchemaResult> {
        only_tickets()
    }

    async fn do_put(&self, _: Request<Streaming<FlightData>>) -> Reply<Self::DoPutStream> {
        only_tickets()
    }

    async fn do_exchange(
        &self,
        _: Request<Streaming<FlightData>>,
    ) -> Reply<Self::DoExchangeStream> {
        only_tickets()
    }

    async fn list_actions(&self, _: Request<Empty>) -> Reply<Self::ListActionsStream> {
        only_tickets()
    }
}
