//! Reading a call's writes, as many at a time as have arrived and can share an instant.

use futures::FutureExt;
use grebe_base::{Error, Result};
use grebe_coordinator::TableName;
use grebe_proto::v1::WriteRequest;
use grebe_proto::v1::write_request::Operation;
use tokio::task::unconstrained;
use tokio::time::timeout;
use tonic::{Code, Streaming};

use crate::api::ApiContext;
use crate::api::call::table_name;

const GROUP_BYTES: usize = 8 << 20;
const GROUP_WRITES: usize = 16_384;

/// What all the parts of one write have in common.
#[derive(PartialEq)]
pub(super) struct Heading {
    pub table: TableName,
    pub producer: Option<(String, u64)>,
}

impl Heading {
    pub fn of(part: &WriteRequest) -> Result<Self> {
        let producer = match (part.producer_id.as_str(), part.sequence) {
            ("", 0) => None,
            ("", _) => return Err(Error::invalid("a sequence number needs a producer_id")),
            (id, sequence @ 1..) => Some((id.to_owned(), sequence as u64)),
            (_, sequence) => {
                return Err(Error::invalid(format!(
                    "a producer's sequence numbers start at 1, and this write has {sequence}"
                )));
            }
        };
        let table = table_name(&part.table)?;
        Ok(Self { table, producer })
    }
}

pub(super) struct Requests {
    api: ApiContext,
    messages: Streaming<WriteRequest>,
    /// What was read to see whether it belongs to the last group, and did not.
    ahead: Option<Result<Option<WriteRequest>>>,
}

impl Requests {
    pub fn new(api: ApiContext, messages: Streaming<WriteRequest>) -> Self {
        let ahead = None;
        Self {
            api,
            messages,
            ahead,
        }
    }

    /// Whole writes, or the first part of one. Empty at the end of the call.
    pub async fn next_group(&mut self) -> Result<Vec<WriteRequest>> {
        let mut group = Vec::from_iter(self.receive().await?);
        let mut bytes = 0;
        while let Some(last) = group.last().filter(|it| !it.more) {
            bytes += last.arrow_ipc.len();
            if bytes >= GROUP_BYTES || group.len() == GROUP_WRITES {
                break;
            }
            match unconstrained(self.receive()).now_or_never() {
                Some(Ok(Some(next))) if may_follow(last, &next) => group.push(next),
                other => {
                    self.ahead = other;
                    break;
                }
            }
        }
        Ok(group)
    }

    pub async fn next_part(&mut self, heading: &Heading) -> Result<WriteRequest> {
        let limit = self.api.limits.query_time;
        let part = timeout(limit, self.receive()).await.map_err(|_| {
            Error::exhausted(format!(
                "a write got no further part for the time limit of {} s (--query-seconds)",
                limit.as_secs()
            ))
        })??;
        let part = part.ok_or_else(|| Error::invalid("the call ended after a part with `more`"))?;
        if Heading::of(&part)? != *heading {
            return Err(Error::invalid(
                "the parts of a write must have the same table, producer_id and sequence",
            ));
        }
        Ok(part)
    }

    async fn receive(&mut self) -> Result<Option<WriteRequest>> {
        if let Some(ahead) = self.ahead.take() {
            return ahead;
        }
        let received = self.api.unless_stopping(self.messages.message()).await?;
        received.map_err(|status| match status.code() {
            Code::Aborted => Error::aborted(status.message()),
            Code::OutOfRange => Error::exhausted(format!(
                "a message is over the limit of {} bytes: send the write in parts, with `more`",
                self.api.limits.message_bytes
            )),
            _ => Error::invalid(format!("a message is malformed: {}", status.message())),
        })
    }
}

fn may_follow(last: &WriteRequest, next: &WriteRequest) -> bool {
    let is_partial = |it: &WriteRequest| it.operation() == Operation::PartialUpsert;
    let is_in_order = match last.producer_id.is_empty() {
        true => next.sequence == 0,
        false => next.sequence > last.sequence,
    };
    !next.more
        && is_in_order
        && (&next.table, &next.producer_id) == (&last.table, &last.producer_id)
        && is_partial(next) == is_partial(last)
}
