use std::collections::{BTreeMap, HashMap};

use grebe_base::{Error, Result};
use tokio::sync::oneshot;

use super::claim::{Claim, Conflict};
use crate::TableName;

pub(super) const MAX_WAITING: usize = 1024;

/// A statement's place in the order of arrival.
pub(super) type Ticket = u64;

/// Every statement that holds locks or waits for them.
#[derive(Debug, Default)]
pub(super) struct Queue {
    next_ticket: Ticket,
    claims: HashMap<TableName, BTreeMap<Ticket, Claim>>,
    tables_of: HashMap<Ticket, Vec<TableName>>,
    waiting: BTreeMap<Ticket, Waiter>,
}

#[derive(Debug)]
struct Waiter {
    /// Nothing can free this waiter until that statement leaves.
    behind: Ticket,
    granted: oneshot::Sender<()>,
}

struct Blocker<'a> {
    ticket: Ticket,
    session: u64,
    table: &'a TableName,
    conflict: Conflict<'a>,
}

impl Queue {
    /// Returns a receiver if the statement has to wait.
    pub(super) fn join(
        &mut self,
        claims: BTreeMap<TableName, Claim>,
    ) -> Result<(Ticket, Option<oneshot::Receiver<()>>)> {
        let ticket = self.next_ticket;
        self.next_ticket += 1;
        self.tables_of
            .insert(ticket, claims.keys().cloned().collect());
        for (table, claim) in claims {
            self.claims.entry(table).or_default().insert(ticket, claim);
        }
        let Some(blocker) = self.blocker(ticket) else {
            return Ok((ticket, None));
        };
        if self.waiting.len() >= MAX_WAITING {
            let error = Error::exhausted(format!(
                "cannot wait for a lock on table {}: {MAX_WAITING} statements wait for locks \
                 already, which is the limit",
                blocker.table
            ));
            self.leave(ticket);
            return Err(error);
        }
        let (behind, (granted, receiver)) = (blocker.ticket, oneshot::channel());
        self.waiting.insert(ticket, Waiter { behind, granted });
        Ok((ticket, Some(receiver)))
    }

    /// Takes a statement out, waiting or not, and wakes those that it alone held up.
    pub(super) fn leave(&mut self, ticket: Ticket) {
        self.waiting.remove(&ticket);
        for table in self.tables_of.remove(&ticket).unwrap_or_default() {
            if let Some(claims) = self.claims.get_mut(&table) {
                claims.remove(&ticket);
                if claims.is_empty() {
                    self.claims.remove(&table);
                }
            }
        }
        let held_up: Vec<_> = (self.waiting)
            .extract_if(ticket.., |_, waiter| waiter.behind == ticket)
            .collect();
        for (ticket, mut waiter) in held_up {
            match self.blocker(ticket) {
                Some(blocker) => {
                    waiter.behind = blocker.ticket;
                    self.waiting.insert(ticket, waiter);
                }
                // If nobody listens any more, the statement is about to leave.
                None => _ = waiter.granted.send(()),
            }
        }
    }

    /// The whole granting policy: a statement has its locks when no earlier one conflicts.
    fn blocker(&self, ticket: Ticket) -> Option<Blocker<'_>> {
        self.tables_of.get(&ticket)?.iter().find_map(|table| {
            let claims = self.claims.get(table)?;
            let wanted = claims.get(&ticket)?;
            claims.range(..ticket).find_map(|(&ticket, earlier)| {
                Some(Blocker {
                    conflict: wanted.conflict_with(earlier)?,
                    session: earlier.session,
                    ticket,
                    table,
                })
            })
        })
    }

    pub(super) fn describe_blocker(&self, ticket: Ticket) -> Option<String> {
        let Blocker {
            ticket,
            session,
            table,
            conflict,
        } = self.blocker(ticket)?;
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
            "{} on {place}, where session {session} {verb} {}",
            conflict.wanted, conflict.earlier
        ))
    }

    #[cfg(test)]
    pub(super) fn is_empty(&self) -> bool {
        self.claims.is_empty() && self.tables_of.is_empty() && self.waiting.is_empty()
    }
}
