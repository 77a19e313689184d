//! `SubscribeService`: a table's change feed, followed from a place that the client keeps.
//!
//! A subscription pins the files that it has yet to read, so that one that keeps up is never
//! overtaken by the cleaner. One whose client stops reading lets go of everything, and later
//! starts again from its place, just as a new call would.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use arrow::array::RecordBatch;
use futures::{StreamExt, TryStreamExt, stream};
use grebe_base::{Error, ErrorKind, Identity, Result};
use grebe_coordinator::{
    ChangeFeed, CommitChanges, Privilege, QueryKind, Snapshot, TableFormat, TableName,
};
use grebe_hudi::{FileSlice, InstantTime};
use grebe_proto::v1::subscribe_request::Start;
use grebe_proto::v1::subscribe_service_server::SubscribeService;
use grebe_proto::v1::{RowFormat, SubscribeRequest, SubscribeResponse};
use grebe_worker::{Batches, ChangeFormat, ChangeRequest, Worker};
use tokio::sync::{Semaphore, mpsc};
use tokio::time::{Instant, timeout};
use tonic::Request;

use super::call::{Replies, Reply, answer, client_gone};
use super::messages::text;
use super::resume::{Place, Within};
use super::{ApiContext, rows};

const SUBSCRIPTIONS: usize = 1024;
/// How long a client that reads nothing keeps its pin and its memory.
const PATIENCE: Duration = Duration::from_secs(30);
/// How long a new subscription may spend on getting ready to keep up with a fast writer.
const PREPARATION: Duration = Duration::from_secs(1);

pub struct Subscriptions {
    api: ApiContext,
    seats: Arc<Semaphore>,
}

impl Subscriptions {
    pub fn new(api: ApiContext) -> Self {
        let seats = Arc::new(Semaphore::new(SUBSCRIPTIONS));
        Self { api, seats }
    }
}

#[tonic::async_trait]
impl SubscribeService for Subscriptions {
    type SubscribeStream = Replies<SubscribeResponse>;

    async fn subscribe(&self, request: Request<SubscribeRequest>) -> Reply<Self::SubscribeStream> {
        answer(request, |who, request| async move {
            let seat = self.seats.clone().try_acquire_owned().map_err(|_| {
                Error::exhausted(format!(
                    "the server has its limit of {SUBSCRIPTIONS} subscriptions"
                ))
            })?;
            let table = self
                .api
                .permitted(&who, Privilege::Select, &request.table)
                .await?;
            let format = rows::row_format(request.format)?;
            let images = if request.typed {
                ChangeFormat::Typed
            } else {
                ChangeFormat::Json
            };
            let snapshot = self.api.coordinator().snapshot(&table).await?;
            let place = first_place(&snapshot, request.start)?;
            let feed = snapshot.changes(place.after, None)?;
            check_commit_is_there(&snapshot, place)?;
            if place.after >= snapshot.last_completion() {
                let read = snapshot.read(&QueryKind::Snapshot)?;
                let slices = read.slices();
                let prepare = self.api.worker.prepare_for_changes(&read.table, &slices);
                drop(timeout(PREPARATION, prepare).await);
            }
            let api = self.api.clone();
            Ok(self.api.stream(|client| async move {
                let _seat = seat;
                let mut subscription = Subscription {
                    api: api.clone(),
                    who,
                    table,
                    format,
                    images,
                    place,
                    client,
                };
                (api.unless_stopping(subscription.run(snapshot, feed))).await?
            }))
        })
        .await
    }
}

fn first_place(snapshot: &Snapshot, start: Option<Start>) -> Result<Place> {
    let (entry, last) = (snapshot.table(), snapshot.last_completion());
    let refuse = |cause| {
        Err(Error::invalid(format!(
            "table {}: {cause}",
            entry.info.name
        )))
    };
    if entry.definition.format != TableFormat::Hudi {
        return refuse("only a Hudi table has changes to subscribe to");
    }
    let table = entry.info.id.as_u128();
    let is_commit = start.is_none();
    let after = match start {
        None => last,
        Some(Start::AfterTime(time)) if time.eq_ignore_ascii_case("earliest") => None,
        Some(Start::AfterTime(time)) => Some(InstantTime::parse_query_time(&time)?),
        Some(Start::ResumeToken(token)) => {
            let place: Place = token.parse()?;
            if place.table != table {
                return refuse("the resume token is of another table, perhaps a dropped one");
            }
            if place.within.map(|it| it.completed) > last {
                return refuse("the resume token is of a commit that it does not have");
            }
            return Ok(place);
        }
    };
    Ok(Place {
        table,
        after,
        is_commit,
        within: None,
    })
}

/// A warehouse that was restored from a backup lacks commits that its subscribers have seen.
fn check_commit_is_there(snapshot: &Snapshot, place: Place) -> Result<()> {
    match place.after {
        Some(time) if place.is_commit && !snapshot.has_completion(time) => {
            Err(Error::invalid(format!(
                "table {} has no commit that completed at {time}, where the resume token is; if \
                 it was restored from a backup, subscribe anew",
                snapshot.table().info.name
            )))
        }
        _ => Ok(()),
    }
}

/// Works out the first changes, which for a small commit are all.
async fn begin_lane(
    worker: Arc<Worker>,
    mut request: ChangeRequest,
    images: ChangeFormat,
) -> Result<Batches> {
    // A commit that was read back from storage may list its groups in another order.
    let by_group = |slice: &Arc<FileSlice>| (slice.partition.clone(), slice.file_id.clone());
    request.before.sort_by_cached_key(by_group);
    request.after.sort_by_cached_key(by_group);
    let mut batches = worker.changes(request, images).fuse();
    let first = batches.try_next().await?;
    Ok(stream::iter(first.map(Ok)).chain(batches).boxed())
}

/// Why a subscription has stopped following its table.
enum Halt {
    Stalled,
    Failed(Error),
}

impl From<Error> for Halt {
    fn from(error: Error) -> Self {
        Self::Failed(error)
    }
}

struct Subscription {
    api: ApiContext,
    who: Identity,
    table: TableName,
    format: RowFormat,
    images: ChangeFormat,
    /// Moves only as messages are handed over.
    place: Place,
    client: mpsc::Sender<SubscribeResponse>,
}

impl Subscription {
    async fn run(&mut self, mut snapshot: Snapshot, mut feed: ChangeFeed) -> Result<()> {
        loop {
            let Err(halt) = self.follow(snapshot, feed).await;
            if let Halt::Failed(error) = halt {
                // A drop or a restore takes files from under a reader, and is the better reason.
                if error.kind() != ErrorKind::Unavailable {
                    self.look_again().await?;
                }
                return Err(error);
            }
            drop(self.client.reserve().await.map_err(client_gone)?);
            (snapshot, feed) = self.look_again().await?;
        }
    }

    async fn follow(
        &mut self,
        mut snapshot: Snapshot,
        mut feed: ChangeFeed,
    ) -> Result<Infallible, Halt> {
        self.send_place(&snapshot).await?;
        let mut pinned_at = Instant::now();
        loop {
            let Some(commit) = feed.next_commit().transpose()? else {
                // An idle subscription pins only the present.
                let pinned = feed.follow(&snapshot);
                snapshot.watch().await;
                snapshot = self.snapshot().await?;
                if pinned.and_then(|()| feed.follow(&snapshot)).is_err() {
                    feed = snapshot.changes(self.place.after, None)?;
                }
                pinned_at = Instant::now();
                continue;
            };
            self.send_commit(commit, &snapshot).await?;
            // A long way behind, the pin must still move up as commits are sent.
            if pinned_at.elapsed() > self.patience() {
                (snapshot, feed) = self.look_again().await?;
                pinned_at = Instant::now();
            }
        }
    }

    async fn snapshot(&self) -> Result<Snapshot> {
        self.api
            .coordinator()
            .authorize(&self.who, Privilege::Select, &self.table)
            .await?;
        let snapshot = self.api.coordinator().snapshot(&self.table).await?;
        if snapshot.table().info.id.as_u128() != self.place.table {
            let table = &self.table;
            return Err(Error::not_found(format!("table {table} was dropped")));
        }
        Ok(snapshot)
    }

    async fn look_again(&self) -> Result<(Snapshot, ChangeFeed)> {
        let snapshot = self.snapshot().await?;
        let feed = snapshot.changes(self.place.after, None)?;
        Ok((snapshot, feed))
    }

    async fn send_commit(&mut self, commit: CommitChanges, of: &Snapshot) -> Result<(), Halt> {
        let completed = commit.completed;
        let sent = self.place.within.unwrap_or(Within {
            completed,
            lane: 0,
            rows: 0,
        });
        if sent.completed != completed {
            let error = Error::invalid("the resume token does not fit the table's timeline");
            return Err(error.into());
        }
        // Each message waits for the next, so that the last can say that it is the last.
        let mut held = None;
        let (worker, env) = (self.api.worker.clone(), self.api.env.clone());
        let (ahead, images) = (env.parallelism(), self.images);
        let requests = commit.requests.into_iter().skip(sent.lane);
        let lanes =
            stream::iter(requests).map(move |it| env.spawn(begin_lane(worker.clone(), it, images)));
        let mut lanes = lanes.buffered(ahead).zip(stream::iter(sent.lane..));
        while let Some((batches, lane)) = lanes.next().await {
            let to_skip = if lane == sent.lane { sent.rows } else { 0 };
            let (mut batches, mut seen) = (batches?, 0);
            while let Some(batch) = batches.try_next().await? {
                let skipped = to_skip.saturating_sub(seen).min(batch.num_rows());
                let unsent = batch.slice(skipped, batch.num_rows() - skipped);
                seen += skipped;
                if unsent.num_rows() == 0 {
                    continue;
                }
                for (count, changes) in rows::pieces(&unsent, self.format)? {
                    seen += count;
                    let message = SubscribeResponse {
                        changes: Some(changes),
                        requested_time: commit.requested.to_string(),
                        completion_time: completed.to_string(),
                        ..SubscribeResponse::default()
                    };
                    let within = Some(Within {
                        completed,
                        lane,
                        rows: seen,
                    });
                    if let Some((message, within)) = held.replace((message, within)) {
                        let place = self.place;
                        self.send(message, Place { within, ..place }).await?;
                    }
                }
            }
        }
        let end = Place {
            after: Some(completed),
            is_commit: true,
            within: None,
            ..self.place
        };
        let caught_up = end.after >= of.last_completion();
        let Some((mut last, _)) = held else {
            self.place = end;
            return match caught_up {
                true => self.send_place(of).await,
                false => Ok(()),
            };
        };
        (last.end_of_commit, last.caught_up) = (true, caught_up);
        self.send(last, end).await
    }

    async fn send_place(&mut self, of: &Snapshot) -> Result<(), Halt> {
        let no_changes = RecordBatch::new_empty(self.images.schema(&of.table().info.schema));
        let message = SubscribeResponse {
            changes: Some(rows::encode(&no_changes, self.format)?),
            completion_time: text(self.place.after),
            caught_up: self.place.after >= of.last_completion(),
            ..SubscribeResponse::default()
        };
        self.send(message, self.place).await
    }

    async fn send(&mut self, mut message: SubscribeResponse, place: Place) -> Result<(), Halt> {
        message.resume_token = place.to_string();
        let sent = timeout(self.patience(), self.client.send(message)).await;
        sent.map_err(|_| Halt::Stalled)?.map_err(client_gone)?;
        self.place = place;
        Ok(())
    }

    fn patience(&self) -> Duration {
        PATIENCE.min(self.api.limits.query_time)
    }
}
