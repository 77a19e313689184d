use std::sync::Arc;

use grebe_base::{Env, Error, Result};
use grebe_storage::Store;
use tokio::sync::mpsc;

use super::files::{self, CHECKPOINTS, Checkpoint, RECORDS, Record};
use super::writer::Writer;
use super::{DecidedState, DecisionLog, Unpublished};

const ATTEMPTS: usize = 20;
const QUEUED_PROPOSALS: usize = 1024;

/// A new leader's start.
pub struct Takeover<S: DecidedState> {
    pub log: DecisionLog<S>,
    /// One more than the takeover's before it.
    pub term: u64,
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
    term: u64,
}

impl<S: DecidedState> DecisionLog<S> {
    /// Reads the log, and shuts out whoever wrote it before. `leads` keeps a candidate that
    /// was paused from doing that to its own successor.
    pub async fn take_over(
        store: Arc<dyn Store>,
        env: &Env,
        leads: impl Fn() -> bool,
    ) -> Result<Takeover<S>> {
        for _ in 0..ATTEMPTS {
            let checkpoint = latest_checkpoint(&*store).await?;
            let replay = match replay::<S>(&*store, checkpoint).await {
                Ok(replay) => replay,
                // The former leader deleted what we were reading.
                Err(_) if latest_checkpoint(&*store).await? != checkpoint => continue,
                Err(cause) => return Err(cause),
            };
            if !leads() {
                return Err(Error::unavailable("this coordinator no longer leads"));
            }
            let epoch = replay.last + 1;
            let record = crate::versioned(&Record::<S::Change>::Takeover { id: env.new_uuid() })?;
            // The number may be free only because a checkpoint has replaced its record.
            if !files::create(&*store, epoch, record).await?
                || latest_checkpoint(&*store).await? >= Some(epoch)
            {
                continue;
            }
            let (state, term) = (replay.state, replay.term + 1);
            let mut writer = Writer::new(store, env, epoch, term, state.clone(), replay.obsolete);
            let unpublished = writer.track(replay.changes);
            let (proposals, queue) = mpsc::channel(QUEUED_PROPOSALS);
            let failure = Arc::default();
            env.spawn(writer.run(queue, Arc::clone(&failure)));
            return Ok(Takeover {
                log: Self {
                    epoch,
                    proposals,
                    failure,
                },
                term,
                state,
                unpublished,
            });
        }
        Err(Error::unavailable(format!(
            "another coordinator keeps writing to {}",
            store.location()
        )))
    }
}

async fn latest_checkpoint(store: &dyn Store) -> Result<Option<u64>> {
    Ok(files::numbers(store, CHECKPOINTS).await?.pop())
}

async fn replay<S: DecidedState>(store: &dyn Store, checkpoint: Option<u64>) -> Result<Replay<S>> {
    let mut replay = Replay {
        state: S::default(),
        changes: Vec::new(),
        obsolete: Vec::new(),
        last: checkpoint.unwrap_or(0),
        term: 0,
    };
    let records = files::numbers(store, RECORDS).await?;
    if let Some(number) = checkpoint {
        let checkpoint: Checkpoint<S, S::Change> =
            crate::read_versioned(store, &files::path(CHECKPOINTS, number)).await?;
        (replay.state, replay.changes) = (checkpoint.state, checkpoint.unpublished);
        (replay.term, replay.obsolete) = (checkpoint.term, checkpoint.obsolete);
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
        } else {
            replay.term += 1;
        }
        replay.last = number;
    }
    Ok(replay)
}
