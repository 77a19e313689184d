//! Who holds locks and who waits: the granting policy, as a plain function of state.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use grebe_base::{Error, Result};
use tokio::sync::oneshot;

use super::table_request::{Conflict, TableRequest};
use super::{Held, LockMode};
use crate::names::TableName;

pub(super) const MAX_WAITING: usize = 1024;

/// A request's place in the order of arrival.
pub(super) type Ticket = u64;

#[derive(Debug, Default)]
pub(super) struct Queue {
    last_ticket: Ticket,
    requests: BTreeMap<Ticket, Request>,
    by_table: HashMap<TableName, BTreeSet<Ticket>>,
    waiting: BTreeMap<Ticket, Waiter>,
}

#[derive(Debug)]
pub(super) struct Request {
    pub session: u64,
    pub held: Held,
    pub tables: BTreeMap<TableName, TableRequest>,
    /// When it was made, and then when it was granted, in Unix milliseconds.
    pub since: i64,
}

#[derive(Debug)]
struct Waiter {
    /// Nothing can free this waiter until that request leaves.
    behind: Ticket,
    granted: oneshot::Sender<()>,
}

struct Blocker<'a> {
    ticket: Ticket,
    request: &'a Request,
    table: &'a TableName,
    conflict: Conflict<'a>,
}

/// One table or partition of one request.
pub(crate) struct Component {
    pub ticket: u64,
    pub number: usize,
    pub session: u64,
    pub table: TableName,
    pub partition: Option<String>,
    pub mode: LockMode,
    pub since: i64,
    /// The first request that it waits for.
    pub behind: Option<u64>,
}

impl Queue {
    /// Returns a receiver if the request has to wait.
    pub(super) fn join(
        &mut self,
        request: Request,
    ) -> Result<(Ticket, Option<oneshot::Receiver<()>>)> {
        self.last_ticket += 1;
        let (ticket, now) = (self.last_ticket, request.since);
        for table in request.tables.keys() {
            let tickets = self.by_table.entry(table.clone()).or_default();
            tickets.insert(ticket);
        }
        self.requests.insert(ticket, request);
        let Some(behind) = self.blockers(ticket).next().map(|it| it.ticket) else {
            return Ok((ticket, None));
        };
        let (granted, receiver) = oneshot::channel();
        self.waiting.insert(ticket, Waiter { behind, granted });
        let blocker = || self.describe_blocker(ticket).unwrap_or_default();
        let refusal = if self.waiting.len() > MAX_WAITING {
            Error::exhausted(format!(
                "cannot wait for {}: {MAX_WAITING} statements wait for locks already, which is the limit",
                blocker()
            ))
        } else if self.waits_for_itself(ticket) {
            Error::aborted(format!(
                "deadlock: the statement needs {}, and that cannot end before this session unlocks a table",
                blocker()
            ))
        } else {
            return Ok((ticket, Some(receiver)));
        };
        self.leave(ticket, now);
        Err(refusal)
    }

    /// Takes a request out, waiting or not, and wakes those that it alone held up.
    pub(super) fn leave(&mut self, ticket: Ticket, now: i64) {
        self.waiting.remove(&ticket);
        let Some(request) = self.requests.remove(&ticket) else {
            return;
        };
        for table in request.tables.keys() {
            if let Some(tickets) = self.by_table.get_mut(table) {
                tickets.remove(&ticket);
                if tickets.is_empty() {
                    self.by_table.remove(table);
                }
            }
        }
        let held_up = self.waiting.iter().filter(|(_, it)| it.behind == ticket);
        for ticket in Vec::from_iter(held_up.map(|(ticket, _)| *ticket)) {
            let behind = self.blockers(ticket).next().map(|it| it.ticket);
            match (behind, self.waiting.get_mut(&ticket)) {
                (Some(behind), Some(waiter)) => waiter.behind = behind,
                _ => self.grant(ticket, now),
            }
        }
    }

    fn grant(&mut self, ticket: Ticket, now: i64) {
        if let Some((waiter, request)) =
            (self.waiting.remove(&ticket)).zip(self.requests.get_mut(&ticket))
        {
            request.since = now;
            // If nobody listens any more, the request is about to leave.
            _ = waiter.granted.send(());
        }
    }

    /// Takes out the session's requests that still wait, whose receivers then fail.
    pub(super) fn stop_waiting(&mut self, session: u64, now: i64) {
        // The latest first, so that none is granted because an earlier one left.
        for ticket in Vec::from_iter(self.waiting_in(session)).into_iter().rev() {
            self.leave(ticket, now);
        }
    }

    fn waiting_in(&self, session: u64) -> impl Iterator<Item = Ticket> {
        let in_session = move |ticket: &Ticket| self.requests[ticket].session == session;
        self.waiting.keys().copied().filter(in_session)
    }

    /// A request waits for those that hold a conflicting lock, or asked for one earlier.
    ///
    /// A session's explicit lock does not hold up its own requests. They also pass the waiters on
    /// that table, which might otherwise wait for the session while it waits for them.
    fn blockers(&self, ticket: Ticket) -> impl Iterator<Item = Blocker<'_>> {
        let asker = self.requests.get(&ticket).into_iter();
        let tables = asker.flat_map(|it| it.tables.iter().map(|asked| (it.session, asked)));
        tables.flat_map(move |(session, (table, wanted))| {
            let others = || self.by_table[table].iter().filter(move |it| **it != ticket);
            let is_own_lock = move |other: &Ticket| {
                let request = &self.requests[other];
                (request.held, request.session) == (Held::BySession, session)
                    && !self.waiting.contains_key(other)
            };
            let passes_waiters = others().any(is_own_lock);
            let counts = move |other: &&Ticket| match self.waiting.contains_key(*other) {
                true => **other < ticket && !passes_waiters,
                false => !is_own_lock(other),
            };
            others().filter(counts).filter_map(move |&ticket| {
                let request = &self.requests[&ticket];
                Some(Blocker {
                    conflict: wanted.conflict_with(&request.tables[table])?,
                    ticket,
                    request,
                    table,
                })
            })
        })
    }

    /// A statement's locks end by themselves. A session's end only once its statements can run.
    fn waits_for_itself(&self, start: Ticket) -> bool {
        let session = self.requests[&start].session;
        let is_own_lock = |it: &Request| (it.held, it.session) == (Held::BySession, session);
        if !self.requests.values().any(is_own_lock) {
            return false;
        }
        let (mut seen, mut to_visit) = (BTreeSet::new(), vec![start]);
        while let Some(waiter) = to_visit.pop() {
            for Blocker {
                ticket, request, ..
            } in self.blockers(waiter)
            {
                let next = match (self.waiting.contains_key(&ticket), request.held) {
                    (true, _) => vec![ticket],
                    (false, Held::BySession) => self.waiting_in(request.session).collect(),
                    (false, Held::ByStatement) => Vec::new(),
                };
                if next.contains(&start) {
                    return true;
                }
                to_visit.extend(next.into_iter().filter(|ticket| seen.insert(*ticket)));
            }
        }
        false
    }

    /// `None` unless the request waits.
    pub(super) fn describe_blocker(&self, ticket: Ticket) -> Option<String> {
        self.waiting.get(&ticket)?;
        let Blocker {
            ticket,
            request,
            table,
            conflict,
        } = self.blockers(ticket).next()?;
        let place = match conflict.partition {
            Some(partition) => format!("partition {partition:?} of table {table}"),
            None => format!("table {table}"),
        };
        let verb = if self.waiting.contains_key(&ticket) {
            "asked earlier for"
        } else {
            "holds"
        };
        Some(format!(
            "{} on {place}, where session {} {verb} {}",
            conflict.wanted, request.session, conflict.other
        ))
    }

    /// In the order of arrival.
    pub(super) fn components(&self) -> Vec<Component> {
        let mut components = Vec::new();
        for (&ticket, request) in &self.requests {
            let tables = request.tables.iter();
            let parts = tables.flat_map(|(table, asked)| asked.parts().map(move |it| (table, it)));
            let component =
                |(number, (table, (partition, mode))): (_, (&TableName, (Option<&str>, _)))| {
                    Component {
                        ticket,
                        number,
                        session: request.session,
                        table: table.clone(),
                        partition: partition.map(str::to_owned),
                        mode,
                        since: request.since,
                        behind: self.waiting.get(&ticket).map(|waiter| waiter.behind),
                    }
                };
            components.extend((1..).zip(parts).map(component));
        }
        components
    }

    #[cfg(test)]
    pub(super) fn is_empty(&self) -> bool {
        self.requests.is_empty() && self.by_table.is_empty() && self.waiting.is_empty()
    }
}
