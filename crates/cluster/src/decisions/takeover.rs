use std::collections::BTreeMap;
use std::sync::Arc;

use futures::future::try_join;
use futures::{StreamExt, TryStreamExt, stream};
use grebe_base::{Env, Error, ErrorKind, Result};
use grebe_storage::Store;
use parking_lot::RwLock;
use tokio::sync::mpsc;

use super::files::{self, CHECKPOINTS, Checkpoint, RECORDS, Record};
use super::writer::Writer;
use super::{DecidedState, DecisionLog, Handover, Position, Status, Unpublished};

const ATTEMPTS: usize = 20;
const QUEUED_REQUESTS: usize = 1024;
const RECORDS_READ_AT_ONCE: usize = 16;

/// A new leader's start.
pub struct Takeover<S: DecidedState> {
    pub log: DecisionLog<S>,
    /// In the order decided. Some may have been published since the last record.
    pub unpublished: Vec<Unpublished<S::Change>>,
    /// Format 1 does not record publication, so its `unpublished` has all since a checkpoint.
    pub is_format_1: bool,
    /// `None` if the former leader crashed, was deposed, or may still be running.
    pub handover: Option<Handover>,
}

/// The log as it was read.
struct Replay<S: DecidedState> {
    state: S,
    unpublished: BTreeMap<Position, Arc<S::Change>>,
    is_format_1: bool,
    handover: Option<Handover>,
    obsolete: Vec<u64>,
    last: u64,
}

impl<S: DecidedState> DecisionLog<S> {
    /// Reads the log, and shuts out whoever wrote it before, unless storage is full. `leads` keeps
    /// a candidate that was paused from doing that to its own successor.
    pub async fn take_over(
        store: Arc<dyn Store>,
        env: &Env,
        leads: impl Fn() -> bool,
    ) -> Result<Takeover<S>> {
        for _ in 0..ATTEMPTS {
            let replay = read::<S>(&*store).await?;
            if !leads() {
                return Err(Error::unavailable("this coordinator no longer leads"));
            }
            match files::create_takeover(&*store, replay.last + 1, env.new_uuid()).await {
                Ok(true) => return Ok(Self::start(store, env, replay, true)),
                Ok(false) => {}
                Err(cause) if cause.kind() == ErrorKind::ResourceExhausted => {
                    return Ok(Self::start(store, env, replay, false));
                }
                Err(cause) => return Err(cause),
            }
        }
        Err(keeps_changing(&*store))
    }

    /// Reads the log, and puts the takeover record off.
    pub async fn open(store: Arc<dyn Store>, env: &Env) -> Result<Takeover<S>> {
        let replay = read::<S>(&*store).await?;
        Ok(Self::start(store, env, replay, false))
    }

    fn start(store: Arc<dyn Store>, env: &Env, replay: Replay<S>, is_fenced: bool) -> Takeover<S> {
        let (state, epoch) = (Arc::new(RwLock::new(replay.state)), replay.last + 1);
        let status = Arc::new(Status {
            is_fenced: is_fenced.into(),
            ..Status::default()
        });
        let (obsolete, shared) = (replay.obsolete, Arc::clone(&status));
        let writer = Writer::new(store, env, epoch, Arc::clone(&state), obsolete, shared);
        let unpublished = writer.track(replay.unpublished);
        let (requests, queue) = mpsc::channel(QUEUED_REQUESTS);
        env.spawn(writer.run(queue));
        Takeover {
            log: Self {
                epoch,
                requests,
                status,
                state,
            },
            unpublished,
            is_format_1: replay.is_format_1,
            handover: replay.handover,
        }
    }
}

fn keeps_changing(store: &dyn Store) -> Error {
    Error::unavailable(format!(
        "another coordinator keeps writing to {}",
        store.location()
    ))
}

async fn read<S: DecidedState>(store: &dyn Store) -> Result<Replay<S>> {
    for _ in 0..ATTEMPTS {
        let checkpoint = files::latest_checkpoint(store).await?;
        match replay(store, checkpoint).await {
            // The former leader deleted what we were reading.
            Err(_) if files::latest_checkpoint(store).await? != checkpoint => {}
            outcome => return outcome,
        }
    }
    Err(keeps_changing(store))
}

async fn replay<S: DecidedState>(store: &dyn Store, checkpoint: Option<u64>) -> Result<Replay<S>> {
    let start = read_checkpoint::<S>(store, checkpoint);
    let (mut replay, stored) = try_join(start, files::numbers(store, RECORDS)).await?;
    (replay.obsolete).retain(|it| stored.binary_search(it).is_ok());
    let read = |number| async move {
        let record: Record<S::Change> =
            crate::read_versioned(store, &files::path(RECORDS, number)).await?;
        Result::<_>::Ok((number, record))
    };
    let later = replay.last + 1..=stored.last().copied().unwrap_or(0);
    let mut records = stream::iter(later).map(read).buffered(RECORDS_READ_AT_ONCE);
    while let Some((number, record)) = records.try_next().await? {
        (replay.last, replay.handover) = (number, None);
        let Record::Changes {
            changes,
            unpublished,
            ..
        } = record
        else {
            continue;
        };
        replay.is_format_1 = unpublished.is_none();
        if let Some(positions) = unpublished {
            (replay.unpublished).retain(|it, _| positions.binary_search(it).is_ok());
        }
        for (index, change) in changes.into_iter().enumerate() {
            replay.state.apply(&change);
            replay.unpublished.insert((number, index), change);
        }
        replay.obsolete.push(number);
    }
    Ok(replay)
}

async fn read_checkpoint<S: DecidedState>(
    store: &dyn Store,
    number: Option<u64>,
) -> Result<Replay<S>> {
    let checkpoint: Checkpoint<S, S::Change> = match number {
        Some(number) => crate::read_versioned(store, &files::path(CHECKPOINTS, number)).await?,
        None => Checkpoint {
            state: S::default(),
            unpublished: Vec::new(),
            positions: Some(Vec::new()),
            handover: None,
            obsolete: Vec::new(),
        },
    };
    let is_format_1 = checkpoint.positions.is_none();
    let in_order = || Vec::from_iter((0..checkpoint.unpublished.len()).map(|index| (0, index)));
    let positions = checkpoint.positions.unwrap_or_else(in_order);
    Ok(Replay {
        state: checkpoint.state,
        unpublished: positions.into_iter().zip(checkpoint.unpublished).collect(),
        is_format_1,
        handover: checkpoint.handover,
        obsolete: checkpoint.obsolete,
        last: number.unwrap_or(0),
    })
}
