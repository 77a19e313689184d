//! The one task that appends to the log during an epoch.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use grebe_base::{Env, Error, ErrorKind, Result, Task};
use grebe_storage::Store;
use parking_lot::RwLock;
use tokio::sync::mpsc::Receiver;
use tokio::sync::oneshot::Sender;

use super::files::{self, CHECKPOINTS, Checkpoint, RECORDS, Record};
use super::{
    DecidedState, Handover, Outstanding, Position, Proposal, Request, Status, Unpublished,
};

pub(super) const RECORDS_PER_CHECKPOINT: usize = 128;
/// Records can hold files, and a successor reads every record since the checkpoint.
const BYTES_PER_CHECKPOINT: usize = 32 << 20;
const PROPOSALS_PER_RECORD: usize = 1024;

type Queue<S> = Receiver<Request<<S as DecidedState>::Change>>;

pub(super) struct Writer<S: DecidedState> {
    store: Arc<dyn Store>,
    env: Env,
    epoch: u64,
    /// The number of the last record, counting a takeover record that is put off.
    last: u64,
    status: Arc<Status>,
    state: Arc<RwLock<S>>,
    outstanding: Outstanding<S::Change>,
    /// Records that the next checkpoint replaces.
    obsolete: Vec<u64>,
    /// Gives back the records that it failed to remove.
    checkpointing: Option<Task<Vec<u64>>>,
    records_since_checkpoint: usize,
    bytes_since_checkpoint: usize,
}

impl<S: DecidedState> Writer<S> {
    pub fn new(
        store: Arc<dyn Store>,
        env: &Env,
        epoch: u64,
        state: Arc<RwLock<S>>,
        obsolete: Vec<u64>,
        status: Arc<Status>,
    ) -> Self {
        Self {
            store,
            env: env.clone(),
            epoch,
            last: epoch,
            status,
            state,
            outstanding: Outstanding::default(),
            bytes_since_checkpoint: 0,
            records_since_checkpoint: obsolete.len(),
            obsolete,
            checkpointing: None,
        }
    }

    pub fn track(
        &self,
        changes: impl IntoIterator<Item = (Position, Arc<S::Change>)>,
    ) -> Vec<Unpublished<S::Change>> {
        let track = |(position, change): (Position, Arc<S::Change>)| {
            self.outstanding.lock().insert(position, change.clone());
            Unpublished {
                change,
                position,
                outstanding: Arc::clone(&self.outstanding),
            }
        };
        changes.into_iter().map(track).collect()
    }

    pub async fn run(mut self, mut queue: Queue<S>) -> Result<()> {
        let mut received = Vec::new();
        while queue.recv_many(&mut received, PROPOSALS_PER_RECORD).await > 0 {
            let (mut proposals, mut fences, mut confirmations) = (vec![], vec![], vec![]);
            let (mut stop, mut awaiting_checkpoint) = (None, Vec::new());
            for request in received.drain(..) {
                match request {
                    Request::Decide(proposal) => proposals.push(proposal),
                    Request::Fence(reply) => fences.push(reply),
                    Request::Confirm(reply) => confirmations.push(reply),
                    Request::Checkpoint(reply) => awaiting_checkpoint.push(reply),
                    Request::Stop(handover) => stop = Some(handover),
                }
            }
            let outcome = self.append(&proposals).await;
            self.close_if_failed(&outcome, &mut queue);
            let mut indexes = 0..;
            for Proposal { changes, reply } in proposals {
                let changes = changes.into_iter().zip(&mut indexes);
                let changes = changes.map(|(change, index)| ((self.last, index), change));
                let _ = reply.send(outcome.clone().map(|()| self.track(changes)));
            }
            if !fences.is_empty() && !queue.is_closed() {
                let outcome = self.fence().await;
                self.close_if_failed(&outcome, &mut queue);
                (fences.into_iter()).for_each(|reply| drop(reply.send(outcome.clone())));
            }
            if !confirmations.is_empty() && !queue.is_closed() {
                let outcome = self.confirm(&mut queue).await;
                (confirmations.into_iter()).for_each(|reply| drop(reply.send(outcome.clone())));
            }
            if self.status.failure.get().is_some() {
                break;
            }
            let handover = stop.flatten();
            let is_due = self.records_since_checkpoint >= RECORDS_PER_CHECKPOINT
                || self.bytes_since_checkpoint >= BYTES_PER_CHECKPOINT
                || !awaiting_checkpoint.is_empty();
            if self.is_fenced() && (is_due || handover.is_some()) {
                self.start_checkpoint(handover, awaiting_checkpoint).await;
            }
            if stop.is_some() {
                break;
            }
        }
        self.finish_checkpoint().await;
        Ok(())
    }

    /// Comes before anybody hears of the outcome, so that nobody goes on with stale state.
    fn close_if_failed(&self, outcome: &Result<()>, queue: &mut Queue<S>) {
        if let Err(cause) = outcome
            && cause.kind() != ErrorKind::ResourceExhausted
        {
            self.status.failure.get_or_init(|| cause.clone());
            queue.close();
        }
    }

    fn is_fenced(&self) -> bool {
        self.status.is_fenced.load(Ordering::Acquire)
    }

    async fn fence(&self) -> Result<()> {
        if self.is_fenced() {
            return Ok(());
        }
        match files::create_takeover(&*self.store, self.epoch, self.env.new_uuid()).await {
            Ok(true) => self.status.is_fenced.store(true, Ordering::Release),
            Ok(false) => return Err(overtaken()),
            // The record may be there, but it holds no change of the caller's.
            Err(cause) if cause.kind() == ErrorKind::Unknown => {
                return Err(Error::unavailable(format!("cannot take over: {cause}")));
            }
            Err(cause) => return Err(cause),
        }
        Ok(())
    }

    /// A listing that fails proves nothing, and leaves the log open.
    async fn confirm(&self, queue: &mut Queue<S>) -> Result<()> {
        let last_stored = self.last - u64::from(!self.is_fenced());
        let outcome = match files::goes_beyond(&*self.store, last_stored).await? {
            true => Err(overtaken()),
            false => Ok(()),
        };
        self.close_if_failed(&outcome, queue);
        outcome
    }

    async fn append(&mut self, proposals: &[Proposal<S::Change>]) -> Result<()> {
        let changes = proposals.iter().flat_map(|it| &it.changes);
        if changes.clone().next().is_none() {
            return Ok(());
        }
        if !self.is_fenced() {
            return Err(Error::internal("a change was proposed before the takeover"));
        }
        let unpublished = Some(self.outstanding.lock().keys().copied().collect());
        let record = crate::versioned(&Record::Changes {
            unpublished,
            epoch: self.epoch,
            changes: changes.clone().cloned().collect(),
        })?;
        self.bytes_since_checkpoint += record.len();
        if !files::create(&*self.store, self.last + 1, record).await? {
            return Err(overtaken());
        }
        self.last += 1;
        self.obsolete.push(self.last);
        self.records_since_checkpoint += 1;
        let mut state = self.state.write();
        changes.for_each(|change| state.apply(change));
        Ok(())
    }

    /// Runs beside the commits that follow.
    async fn start_checkpoint(
        &mut self,
        handover: Option<Handover>,
        waiting: Vec<Sender<Result<()>>>,
    ) {
        self.finish_checkpoint().await;
        (self.records_since_checkpoint, self.bytes_since_checkpoint) = (0, 0);
        let (positions, unpublished) = self.outstanding.lock().clone().into_iter().unzip();
        let checkpoint = Checkpoint {
            state: self.state.read().clone(),
            unpublished,
            positions: Some(positions),
            handover,
            obsolete: std::mem::take(&mut self.obsolete),
        };
        let (store, number) = (Arc::clone(&self.store), self.last);
        self.checkpointing = Some(self.env.spawn(async move {
            let outcome = save(&*store, number, &checkpoint).await;
            waiting
                .into_iter()
                .for_each(|reply| drop(reply.send(outcome.clone())));
            match outcome {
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

fn overtaken() -> Error {
    Error::unavailable("another coordinator has taken over")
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
