//! A session's tickets. Their names are random, and mean nothing elsewhere.

use std::collections::VecDeque;
use std::sync::{Arc, Weak};

use arrow::array::RecordBatch;
use bytes::Bytes;
use grebe_base::{Env, Error, Result};
use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;

use super::Job;
use crate::limits;

/// Starts the ticket for the result of a statement that has already run.
pub const RECEIPT_MARK: &[u8] = b"receipt:";

/// What a ticket is good for.
pub enum Answer {
    /// Runs when it is fetched, so a ticket that nobody uses holds no lock.
    Query(Job),
    Ready(RecordBatch),
    /// The result of a statement that has already run.
    Receipt(RecordBatch),
}

pub struct Handles {
    tickets: Mutex<VecDeque<(Bytes, Answer)>>,
    running: Mutex<Vec<(Bytes, Weak<CancellationToken>)>>,
    env: Env,
}

impl Handles {
    pub(super) fn new(env: Env) -> Self {
        Self {
            tickets: Mutex::default(),
            running: Mutex::default(),
            env,
        }
    }

    pub fn issue_ticket(&self, answer: Answer) -> Bytes {
        let ticket = match answer {
            Answer::Receipt(_) => [RECEIPT_MARK, &self.new_handle()].concat().into(),
            _ => self.new_handle(),
        };
        let mut tickets = self.tickets.lock();
        if tickets.len() >= limits::TICKETS_PER_SESSION {
            tickets.pop_front();
        }
        tickets.push_back((ticket.clone(), answer));
        ticket
    }

    pub fn redeem_ticket(&self, ticket: &[u8]) -> Result<Answer> {
        let mut tickets = self.tickets.lock();
        let place = tickets.iter().rposition(|(issued, _)| issued == ticket);
        match place.and_then(|place| tickets.remove(place)) {
            Some((_, answer)) => Ok(answer),
            None => Err(Error::not_found(format!(
                "the ticket is used, is another session's, or is not among this session's last {}",
                limits::TICKETS_PER_SESSION
            ))),
        }
    }

    /// Ends when the query that runs for this ticket is cancelled.
    pub fn cancellation(&self, ticket: Bytes) -> impl Future<Output = ()> + use<> {
        let token = Arc::new(CancellationToken::new());
        let mut running = self.running.lock();
        running.retain(|(_, token)| token.strong_count() > 0);
        running.push((ticket, Arc::downgrade(&token)));
        async move { token.cancelled().await }
    }

    /// Stops the ticket's query, or voids the ticket. False if there is nothing left to stop.
    pub fn cancel(&self, ticket: &[u8]) -> bool {
        if ticket.starts_with(RECEIPT_MARK) {
            return false;
        }
        if self.redeem_ticket(ticket).is_ok() {
            return true;
        }
        let running = self.running.lock();
        let query = running.iter().find(|(redeemed, _)| redeemed == ticket);
        let query = query.and_then(|(_, token)| token.upgrade());
        query.inspect(|token| token.cancel()).is_some()
    }

    fn new_handle(&self) -> Bytes {
        Bytes::copy_from_slice(&self.env.random_bytes())
    }
}
