//! Keeping many writes in flight on one call, and sending the unanswered ones again on the next.

use std::collections::VecDeque;
use std::pin::pin;

use async_stream::try_stream;
use futures::channel::mpsc;
use futures::{Stream, StreamExt, TryFutureExt};
use grebe_proto::v1::write_service_client::WriteServiceClient;
use grebe_proto::v1::{WriteRequest, WriteResponse};
use tonic::{Response, Status};

use crate::error::Effect;
use crate::servers::Servers;
use crate::{Channel, Code, Error, Result, Written};

/// No further write is taken while the unanswered ones are this large.
const MOST_BYTES: usize = 64 << 20;

type Parts = Vec<WriteRequest>;

#[derive(Default)]
struct Window {
    unanswered: VecDeque<Parts>,
    bytes: usize,
    /// How many of the first an earlier call may have committed.
    in_doubt: usize,
    /// Set once the input has ended, or has failed.
    end: Option<Result<()>>,
}

enum Step {
    Input(Option<Result<Parts>>),
    Reply(Option<Result<WriteResponse, Status>>),
}

pub(crate) fn pipeline(
    servers: &Servers,
    writes: impl Stream<Item = Result<Parts>>,
    in_flight: usize,
) -> impl Stream<Item = Result<Written>> {
    try_stream! {
        let (mut writes, mut window) = (pin!(writes), Window::default());
        let mut attempts = servers.attempts();
        loop {
            if window.unanswered.is_empty() && window.end.is_none() {
                window.take_in(writes.next().await);
                attempts.progressed();
            }
            if window.unanswered.is_empty() {
                break;
            }
            let (outbox, parts) = mpsc::unbounded();
            window.unanswered.iter().for_each(|it| send(&outbox, it));
            let mut replies = pin!(call(attempts.channel(), parts));
            let status = loop {
                if window.end.is_some() {
                    outbox.close_channel();
                }
                let step = tokio::select! {
                    biased;
                    write = writes.next(), if window.has_room(in_flight) => Step::Input(write),
                    reply = replies.next() => Step::Reply(reply),
                };
                match step {
                    Step::Input(write) => window.take_in(write).into_iter().for_each(|it| send(&outbox, it)),
                    Step::Reply(Some(Ok(WriteResponse { instant, duplicate, .. }))) => {
                        window.answer_first();
                        attempts.progressed();
                        yield Written { instant, duplicate };
                    }
                    Step::Reply(Some(Err(status))) => break status,
                    Step::Reply(None) => break Status::unknown("the server did not answer the write"),
                }
            };
            if !window.unanswered.is_empty() {
                let error = Error::from_status(&status, Effect::Possible);
                if error.code() == Code::Unknown {
                    window.in_doubt = window.unanswered.len();
                }
                attempts.retry_if_passing(error).await.map_err(|last| window.failure(last))?;
            }
        }
        window.end.unwrap_or(Ok(()))?;
    }
}

fn call(
    channel: Channel,
    parts: mpsc::UnboundedReceiver<WriteRequest>,
) -> impl Stream<Item = Result<WriteResponse, Status>> {
    let opening = async { WriteServiceClient::new(channel).write(parts).await };
    opening.map_ok(Response::into_inner).try_flatten_stream()
}

fn send(outbox: &mpsc::UnboundedSender<WriteRequest>, parts: &Parts) {
    for part in parts {
        // If the call has ended, its reply says why.
        let _ = outbox.unbounded_send(part.clone());
    }
}

fn size(parts: &Parts) -> usize {
    parts.iter().map(|it| it.arrow_ipc.len()).sum()
}

impl Window {
    fn has_room(&self, in_flight: usize) -> bool {
        self.end.is_none() && self.unanswered.len() < in_flight.max(1) && self.bytes < MOST_BYTES
    }

    fn take_in(&mut self, write: Option<Result<Parts>>) -> Option<&Parts> {
        match write.transpose() {
            Ok(Some(parts)) => {
                self.bytes += size(&parts);
                self.unanswered.push_back(parts);
                self.unanswered.back()
            }
            end => {
                self.end = Some(end.map(drop));
                None
            }
        }
    }

    fn answer_first(&mut self) {
        self.bytes -= self.unanswered.pop_front().as_ref().map_or(0, size);
        self.in_doubt = self.in_doubt.saturating_sub(1);
    }

    fn failure(&self, last: Error) -> Error {
        match self.in_doubt > 0 && last.code() != Code::Unknown {
            true => Error::new(
                Code::Unknown,
                format!("an attempt may have committed; the last gave {last}"),
            ),
            false => last,
        }
    }
}
