//! A table's changes, taken up again from the last token after each failure.

use std::pin::Pin;
use std::task::{Context, Poll};

use arrow::array::RecordBatch;
use async_stream::try_stream;
use futures::stream::{self, BoxStream, Stream, StreamExt, TryStreamExt};
use grebe_proto::v1::subscribe_service_client::SubscribeServiceClient;
use grebe_proto::v1::{RowFormat, SubscribeRequest, SubscribeResponse, subscribe_request};

use crate::client::MESSAGE_BYTES;
use crate::error::Effect;
use crate::{Client, Code, Error, Result, ipc};

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Start {
    Now,
    /// With the table's first commit, which must not have been cleaned.
    Earliest,
    /// With the first commit completed after this time.
    After(String),
    /// Just after the [`Changes`] that had this token.
    Token(String),
}

/// Some changes of one commit, or none when only the token has moved on.
#[derive(Clone, Debug)]
pub struct Changes {
    /// `op` (`i`, `u` or `d`), `ts_ms`, and `before` and `after` as JSON, or as structs of the
    /// table's columns in a typed subscription.
    pub rows: RecordBatch,
    pub resume_token: String,
    /// Of the commit; empty without rows.
    pub requested_time: String,
    /// Of the commit, or else of the last one passed.
    pub completion_time: String,
    pub end_of_commit: bool,
    /// The table had no later commit when the server last looked.
    pub caught_up: bool,
}

/// Ends only with an error. Its first item has no rows, and says where it starts.
pub struct Subscription(BoxStream<'static, Result<Changes>>);

impl Stream for Subscription {
    type Item = Result<Changes>;

    fn poll_next(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        self.0.poll_next_unpin(context)
    }
}

impl Client {
    /// Follows `table` or `database.table`. The start is fixed by the time that this returns.
    pub async fn subscribe(&self, table: &str, start: Start) -> Result<Subscription> {
        self.follow(table, start, false).await
    }

    /// As [`Self::subscribe`], with `before` and `after` as structs of the table's columns.
    pub async fn subscribe_typed(&self, table: &str, start: Start) -> Result<Subscription> {
        self.follow(table, start, true).await
    }

    async fn follow(&self, table: &str, start: Start, typed: bool) -> Result<Subscription> {
        use subscribe_request::Start::{AfterTime, ResumeToken};
        let mut request = SubscribeRequest {
            table: Some(self.table_name(table)?),
            format: RowFormat::Arrow.into(),
            typed,
            start: match start {
                Start::Now => None,
                Start::Earliest => Some(AfterTime("earliest".to_owned())),
                Start::After(time) => Some(AfterTime(time)),
                Start::Token(token) => Some(ResumeToken(token)),
            },
        };
        let servers = self.servers.clone();
        let mut changes: BoxStream<'static, Result<Changes>> = Box::pin(try_stream! {
            let mut attempts = servers.attempts();
            loop {
                let mut service = SubscribeServiceClient::new(attempts.channel())
                    .max_decoding_message_size(MESSAGE_BYTES);
                let call = stream::once(service.subscribe(request.clone()));
                let mut replies = call.map_ok(|it| it.into_inner()).try_flatten().boxed();
                let error = loop {
                    let reply = match replies.next().await {
                        Some(Ok(reply)) => reply,
                        Some(Err(status)) => break Error::from_status(&status, Effect::None),
                        None => break Error::new(Code::Unavailable, "the subscription was ended"),
                    };
                    let place = Some(ResumeToken(reply.resume_token.clone()));
                    if reply.caught_up || place != request.start {
                        attempts.progressed();
                    }
                    request.start = place;
                    yield Changes::of(reply)?;
                };
                attempts.retry_if_passing(error).await?;
            }
        });
        let first = changes.try_next().await?;
        let all = stream::iter(first.map(Ok)).chain(changes);
        Ok(Subscription(all.boxed()))
    }
}

impl Changes {
    fn of(reply: SubscribeResponse) -> Result<Self> {
        let rows = ipc::decode(&reply.changes.unwrap_or_default().arrow_ipc);
        Ok(Self {
            rows: rows.map_err(Error::bad_reply)?,
            resume_token: reply.resume_token,
            requested_time: reply.requested_time,
            completion_time: reply.completion_time,
            end_of_commit: reply.end_of_commit,
            caught_up: reply.caught_up,
        })
    }
}
