use std::sync::Arc;

use grebe_base::{Env, Error, ErrorKind, Result};
use grebe_storage::Store;
use tokio::sync::mpsc;

use super::files::{self, CHECKPOINTS, Checkpoint, RECORDS, Record};
use super::writer::Writer;
use super::{DecidedState, DecisionLog, Status, Unpublished};

const ATTEMPTS: usize = 20;
const QUEUED_REQUESTS: usize = 1024;

/// A new leader's start.
pub struct Takeover<S: DecidedState> {
    pub log: DecisionLog<S>,
    pub state: S,
    /// In the order decided. Most were published already, but nothing says which.
    pub unpublished: Vec<Unpublished<S::Change>>,
}

/// The log as it was read.
struct Replay<S: DecidedState> {
    state: S,
    changes: Vec<Arc<S::Change>>,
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
        let (state, epoch) = (replay.state, replay.last + 1);
        let status = Arc::new(Status {
            is_fenced: is_fenced.into(),
            ..Status::default()
        });
        let (obsolete, shared) = (replay.obsolete, Arc::clone(&status));
        let mut writer = Writer::new(store, env, epoch, state.clone(), obsolete, shared);
        let unpublished = writer.track(replay.changes);
        let (requests, queue) = mpsc::channel(QUEUED_REQUESTS);
        env.spawn(writer.run(queue));
        Takeover {
            log: Self {
                epoch,
                requests,
                status,
            },
            state,
            unpublished,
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
    let mut replay = Replay {
        state: S::default(),
        changes: Vec::new(),
        obsolete: Vec::new(),
        last: checkpoint.unwrap_or(0),
    };
    let records = files::numbers(store, RECORDS).await?;
    if let Some(number) = checkpoint {
        let checkpoint: Checkpoint<S, S::Change> =
            crate::read_versioned(store, &files::path(CHECKPOINTS, number)).await?;
        (replay.state, replay.changes) = (checkpoint.state, checkpoint.unpublished);
        replay.obsolete = checkpoint.obsolete;
        replay
            .obsolete
            .retain(|it| records.binary_search(it).is_ok());
    }
    for number in replay.last + 1..=records.last().copied().unwrap_or(0) {
        let record = crate::read_versioned(store, &files::path(RECORDS, number)).await?;
        if let Record::Changes { changes, .. } = record {
            changes.iter().for_each(|change| replay.state.apply(change));
            replay.changes.extend(changes);
            replay.obsolete.push(number);
        }
        replay.last = number;
    }
    Ok(replay)
}
