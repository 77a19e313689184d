//! The workers, as the leader of one term reaches them.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Weak};

use futures::future::OptionFuture;
use futures::{StreamExt, stream};
use grebe_base::{Error, Result};
use grebe_cluster::{Coordination, Membership};
use grebe_hudi::{FileSlice, file_path};
use grebe_tasks::{CacheErasure, Peers, Task, WorkerChannel, WorkerId};
use uuid::Uuid;

use crate::catalog::Decision;
use crate::options::ClusterOptions;
use crate::term::Term;

/// Workers bound their own large tasks; this bounds the small ones.
pub(crate) const SMALL_TASKS_AT_ONCE: usize = 64;

pub(crate) struct Workers {
    pub term: Arc<Term>,
    /// Weak, so that a write which a client holds open cannot keep the warehouse claimed.
    coordination: Weak<dyn Coordination>,
    peers: Arc<dyn Peers>,
    own_worker: Option<Arc<dyn WorkerChannel>>,
    /// Those that have carried out every erasure so far.
    up_to_date: tokio::sync::Mutex<BTreeSet<WorkerId>>,
}

impl Workers {
    pub fn new(term: &Arc<Term>, options: &ClusterOptions) -> Arc<Self> {
        Arc::new(Self {
            term: Arc::clone(term),
            coordination: Arc::downgrade(&options.coordination),
            peers: Arc::clone(&options.workers),
            own_worker: options.own_worker.clone(),
            up_to_date: Default::default(),
        })
    }

    pub fn membership(&self) -> Arc<Membership> {
        (self.coordination.upgrade()).map_or_else(Arc::default, |it| it.membership())
    }

    pub fn channel(&self, worker: &WorkerId) -> Result<Arc<dyn WorkerChannel>> {
        // A worker takes no epoch from two leaders, and this one may yet be another's.
        if !self.term.is_fenced() {
            return Err(Error::exhausted(
                "storage is too full for a leader to take over",
            ));
        }
        self.peers.channel_under(worker, self.term.epoch())
    }

    /// Gives a task to the owner of a file group or a lane.
    pub async fn run_at_owner<T>(&self, of: String, task: T) -> Result<T::Output>
    where
        T: Task<Output: Send> + Send + 'static,
    {
        let owner = self.channel(self.membership().owner(&of)?)?;
        self.term
            .env
            .spawn(async move { owner.run(task).await })
            .await
    }

    /// Frees a job's rows on the workers, in the background.
    pub fn discard(&self, job: Uuid, holders: impl IntoIterator<Item = WorkerId>) {
        for holder in holders {
            let channel = self.channel(&holder);
            self.term
                .env
                .spawn(async move { channel?.discard(job).await });
        }
    }

    /// Tells the owners of `slices` that they need not cache them any more.
    pub fn forget_slices(&self, table: Uuid, slices: Vec<Arc<FileSlice>>) {
        let membership = self.membership();
        let mut by_owner = BTreeMap::<_, Vec<_>>::new();
        for slice in slices {
            if let Ok(owner) = membership.owner(&slice.file_id) {
                let paths = slice
                    .files()
                    .map(|it| file_path(&slice.partition, &it.name));
                by_owner.entry(owner).or_default().extend(paths);
            }
        }
        for (owner, paths) in by_owner {
            let channel = self.channel(owner);
            (self.term.env).spawn(async move { channel?.forget(table, Some(paths)).await });
        }
    }

    /// For files that are deleted, or without `paths` for a whole table. Any node may have them.
    pub fn forget(&self, table: Uuid, paths: Option<Vec<String>>) {
        let membership = self.membership();
        let members = membership.workers.iter().flat_map(|it| self.channel(it));
        for channel in members.chain(self.own_worker.clone()) {
            let paths = paths.clone();
            (self.term.env).spawn(async move { channel.forget(table, paths).await });
        }
    }

    /// A standby hears of no deleted file, and so may keep none.
    pub async fn forget_here(&self, table: Uuid) -> Result<()> {
        OptionFuture::from(self.own_worker.as_ref().map(|it| it.forget(table, None)))
            .await
            .unwrap_or(Ok(()))
    }

    /// Returns once no member has anything cached of the table.
    pub async fn erase_caches(&self, table: Uuid) -> Result<()> {
        let at_unix_millis = self.term.env.unix_millis();
        self.term
            .decide_ahead(vec![Decision::EraseCaches {
                table,
                at_unix_millis,
            }])
            .await?;
        self.up_to_date.lock().await.clear();
        if let Some(own) = &self.own_worker {
            own.run(CacheErasure([(table, at_unix_millis)].into()))
                .await?;
        }
        self.announce_erasures().await
    }

    /// Tells the members that have not heard of them, such as one that was stopped at the time.
    pub async fn announce_erasures(&self) -> Result<()> {
        let (mut up_to_date, membership) = (self.up_to_date.lock().await, self.membership());
        up_to_date.retain(|it| membership.workers.contains(it));
        let mut outcome = Ok(());
        for worker in &membership.workers {
            if up_to_date.contains(worker) {
                continue;
            }
            let erased = self.term.catalog().erased.clone();
            let told = match erased.is_empty() {
                true => Ok(()),
                false => async { self.channel(worker)?.run(CacheErasure(erased)).await }.await,
            };
            match told {
                Ok(()) => drop(up_to_date.insert(Arc::clone(worker))),
                Err(cause) => {
                    outcome = Err(cause.context(format_args!("the cache of worker {worker}")))
                }
            }
        }
        outcome
    }
}

/// Waits for every task even after one fails: a rollback must find all their files, and no two
/// attempts may overlap.
pub(crate) async fn all<T>(
    tasks: Vec<impl Future<Output = Result<T>>>,
    at_once: usize,
) -> Result<Vec<T>> {
    let outcomes: Vec<_> = stream::iter(tasks).buffered(at_once).collect().await;
    outcomes.into_iter().collect()
}
