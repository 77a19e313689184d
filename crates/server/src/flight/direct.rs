//! A worker's Flight service: results that clients fetch past the coordinator.

use std::collections::HashMap;
use std::sync::Arc;

use arrow_flight::flight_service_server::FlightService;
use arrow_flight::{
    Action, ActionType, Criteria, Empty, FlightData, FlightDescriptor, FlightInfo,
    HandshakeRequest, HandshakeResponse, PollInfo, PutResult, SchemaResult, Ticket,
};
use bytes::Bytes;
use futures::stream::{self, StreamExt, TryStreamExt};
use grebe_base::{Env, Error, Result};
use grebe_sql::{COUNT_TASKS_ACTION, OFFER_ACTION, QueryHost, RowStream};
use parking_lot::Mutex;
use tokio_util::sync::{CancellationToken, DropGuard};
use tonic::{Request, Status, Streaming};

use super::statements::send_rows;
use super::{Replies, Reply, replies, reply};
use crate::port::Tasks;
use crate::status::to_status;

type Offers = Arc<Mutex<HashMap<Bytes, Offer>>>;

pub struct WorkerFlight {
    queries: QueryHost,
    offers: Offers,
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
    pub fn new(queries: QueryHost, tasks: Tasks, env: Env) -> Self {
        Self {
            queries,
            offers: Offers::default(),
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

    fn redeem(&self, ticket: &Bytes) -> Result<Replies<FlightData>> {
        let offer = self.offers.lock().remove(ticket);
        let offer = offer.ok_or_else(|| Error::not_found("the ticket is used, or has expired"))?;
        let stop = async move {
            offer.withdrawn.cancelled().await;
            drop(offer.in_use);
            Error::unavailable(
                "the ticket expired while it was being read (--query-seconds), or its coordinator \
                 is gone",
            )
        };
        let messages = send_rows(&self.tasks, async { Ok(offer.rows) }, stop);
        Ok(messages.map_err(to_status).boxed())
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
        reply(self.redeem(&request.get_ref().ticket))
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

    async fn handshake(
        &self,
        _: Request<Streaming<HandshakeRequest>>,
    ) -> Reply<Self::HandshakeStream> {
        only_tickets()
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
