//! The one task that appends to the log during an epoch.

use std::sync::{Arc, OnceLock};

use grebe_base::{Env, Error, ErrorKind, Result, Task};
use grebe_storage::Store;
use tokio::sync::mpsc::Receiver;

use super::files::{self, CHECKPOINTS, Checkpoint, RECORDS, Record};
use super::{DecidedState, Outstanding, Proposal, Unpublished};

pub(super) const RECORDS_PER_CHECKPOINT: usize = 128;
const PROPOSALS_PER_RECORD: usize = 64;

pub(super) struct Writer<S: DecidedState> {
    store: Arc<dyn Store>,
    env: Env,
    epoch: u64,
    term: u64,
    last: u64,
    state: S,
    outstanding: Outstanding<S::Change>,
    tickets: u64,
    /// Records that the next checkpoint replaces.
    obsolete: Vec<u64>,
    /// Gives back the records that it failed to remove.
    checkpointing: Option<Task<Vec<u64>>>,
    records_since_checkpoint: usize,
}

impl<S: DecidedState> Writer<S> {
    pub fn new(
        store: Arc<dyn Store>,
        env: &Env,
        epoch: u64,
        term: u64,
        state: S,
        obsolete: Vec<u64>,
    ) -> Self {
        Self {
            store,
            env: env.clone(),
            epoch,
            term,
            last: epoch,
            state,
            outstanding: Outstanding::default(),
            tickets: 0,
            records_since_checkpoint: obsolete.len(),
            obsolete,
            checkpointing: None,
        }
    }

    pub fn track(&mut self, changes: Vec<Arc<S::Change>>) -> Vec<Unpublished<S::Change>> {
        let track = |change: Arc<S::Change>| {
            self.tickets += 1;
            self.outstanding.lock().insert(self.tickets, change.clone());
            Unpublished {
                change,
                ticket: self.tickets,
                outstanding: Arc::clone(&self.outstanding),
            }
        };
        changes.into_iter().map(track).collect()
    }

    pub async fn run(
        mut self,
        mut queue: Receiver<Option<Proposal<S::Change>>>,
        failure: Arc<OnceLock<Error>>,
    ) -> Result<()> {
        let mut received = Vec::new();
        while queue.recv_many(&mut received, PROPOSALS_PER_RECORD).await > 0 {
            let mut stop = received.iter().any(Option::is_none);
            let proposals: Vec<_> = received.drain(..).flatten().collect();
            let outcome = self.append(&proposals).await;
            if let Err(cause) = &outcome
                && cause.kind() != ErrorKind::ResourceExhausted
            {
                failure.get_or_init(|| cause.clone());
                // Closed before anybody hears of it, so that nobody goes on with stale state.
                queue.close();
                stop = true;
            }
            for Proposal { changes, reply } in proposals {
                let _ = reply.send(outcome.clone().map(|()| self.track(changes)));
            }
            if stop {
                break;
            }
            if self.records_since_checkpoint >= RECORDS_PER_CHECKPOINT {
                self.start_checkpoint().await;
            }
        }
        self.finish_checkpoint().await;
        Ok(())
    }

    async fn append(&mut self, proposals: &[Proposal<S::Change>]) -> Result<()> {
        let changes = proposals.iter().flat_map(|it| &it.changes);
        if changes.clone().next().is_none() {
            return Ok(());
        }
        let record = crate::versioned(&Record::Changes {
            epoch: self.epoch,
            changes: changes.clone().cloned().collect(),
        })?;
        if !files::create(&*self.store, self.last + 1, record).await? {
            return Err(Error::unavailable("another coordinator has taken over"));
        }
        self.last += 1;
        self.obsolete.push(self.last);
        self.records_since_checkpoint += 1;
        changes.for_each(|change| self.state.apply(change));
        Ok(())
    }

    /// Runs beside the commits that follow.
    async fn start_checkpoint(&mut self) {
        self.finish_checkpoint().await;
        self.records_since_checkpoint = 0;
        let checkpoint = Checkpoint {
            term: self.term,
            state: self.state.clone(),
            unpublished: self.outstanding.lock().values().cloned().collect(),
            obsolete: std::mem::take(&mut self.obsolete),
        };
        let (store, number) = (Arc::clone(&self.store), self.last);
        self.checkpointing = Some(self.env.spawn(async move {
            match save(&*store, number, &checkpoint).await {
                Ok(()) => Ok(Vec::new()),
                Err(cause) => {
                    tracing::warn!(%cause, "a checkpoint of the decision log failed");
                    Ok(checkpoint.obsolete)
                }
            }
        }));
    }

    async fn finish_checkpoint(&mut self) {
        if let Some(task) = self.checkpointing.take() {
            self.obsolete.extend(task.await.unwrap_or_default());
        }
    }
}

async fn save<S: DecidedState>(
    store: &dyn Store,
    number: u64,
    checkpoint: &Checkpoint<S, S::Change>,
) -> Result<()> {
    let content = crate::versioned(checkpoint)?;
    store
        .put(&files::path(CHECKPOINTS, number), content)
        .await?;
    let earlier = files::numbers(store, CHECKPOINTS).await?.into_iter();
    let earlier = earlier.filter(|it| *it < number);
    let records = (checkpoint.obsolete.iter()).map(|it| files::path(RECORDS, *it));
    let unused: Vec<_> = records
        .chain(earlier.map(|it| files::path(CHECKPOINTS, it)))
        .collect();
    store.delete(&unused).await
}
