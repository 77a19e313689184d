use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::array::{RecordBatch, StringArray};
use async_trait::async_trait;
use futures::{StreamExt, TryStreamExt, stream};
use grebe_base::{Env, Result};
use grebe_hudi::{WriteStat, split_path};
use grebe_storage::{FileCache, FileId, Store, Stores};
use grebe_tasks::*;
use parking_lot::Mutex;
use uuid::Uuid;

use crate::index::KeyHasher;
use crate::memory::Memory;
use crate::place::as_new_rows;
use crate::spool::Spool;

pub struct Worker {
    id: WorkerId,
    pub(crate) stores: Arc<dyn Stores>,
    peers: Arc<dyn Peers>,
    pub(crate) env: Env,
    pub(crate) memory: Arc<Memory>,
    pub(crate) spool: Spool,
    pub(crate) key_hasher: KeyHasher,
    /// The last erasure of each table that it has carried out.
    pub(crate) erased: Mutex<BTreeMap<Uuid, i64>>,
}

impl std::fmt::Debug for Worker {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("Worker").field(&self.id).finish()
    }
}

impl Worker {
    /// `peers` is asked only for workers other than this one.
    pub fn new(
        id: WorkerId,
        env: Env,
        stores: Arc<dyn Stores>,
        peers: Arc<dyn Peers>,
        memory_bytes: usize,
    ) -> Arc<Self> {
        let memory = Memory::new(memory_bytes, env.parallelism());
        Arc::new(Self {
            spool: Spool::new(id.clone(), env.clone(), Arc::clone(&memory)),
            key_hasher: KeyHasher::new(env.random_bytes()),
            erased: Mutex::default(),
            id,
            stores,
            peers,
            env,
            memory,
        })
    }

    pub fn id(&self) -> &WorkerId {
        &self.id
    }

    pub fn memory(&self) -> &Arc<Memory> {
        &self.memory
    }

    /// How many writes have rows staged here.
    pub fn open_jobs(&self) -> usize {
        self.spool.open_jobs()
    }

    /// Frees all staged rows, for when their leader is gone.
    pub fn discard_all(&self) {
        self.spool.discard_all();
    }

    pub fn clear_file_cache(&self) {
        self.stores.cache().inspect(|cache| cache.forget_all());
    }

    pub fn channel(self: &Arc<Self>) -> DirectChannel {
        DirectChannel(Arc::clone(self))
    }

    /// Direct calls to `worker` if it is this one.
    pub fn channel_to(self: &Arc<Self>, worker: &WorkerId) -> Result<Arc<dyn WorkerChannel>> {
        if *worker == self.id {
            return Ok(Arc::new(self.channel()));
        }
        self.peers.channel(worker)
    }

    pub fn store(&self, table: &TableInfo) -> Result<Arc<dyn Store>> {
        open_table_store(&*self.stores, &table.location)
    }

    /// `None` for a table on this machine's own disks.
    pub(crate) fn file_cache(&self, table: &TableInfo) -> Option<&Arc<FileCache>> {
        self.stores.cache().filter(|_| !table.location.is_local())
    }

    pub(crate) fn forget_file(&self, table: Uuid, path: &str) {
        self.memory.cache.forget_file(table, path);
        if let Some(cache) = self.stores.cache() {
            cache.forget(FileId::new(table.as_u128(), path));
        }
    }

    /// The rows of `runs`, one run after another, wherever they are held.
    pub(crate) fn read_runs(self: &Arc<Self>, runs: impl IntoIterator<Item = Run>) -> Batches {
        let worker = Arc::clone(self);
        let open = move |run: Run| {
            let channel = worker.channel_to(&run.worker);
            async move { channel?.fetch(run).await }
        };
        let runs: Vec<_> = runs.into_iter().collect();
        stream::iter(runs).then(open).try_flatten().boxed()
    }
}

/// Calls to a worker in this process.
pub struct DirectChannel(Arc<Worker>);

#[async_trait]
impl WorkerChannel for DirectChannel {
    async fn stage(&self, request: StageRequest, rows: RecordBatch) -> Result<StageReceipt> {
        self.0.env.fault_point("worker.stage");
        self.0.stage_rows(request, rows).await
    }

    async fn place(&self, request: PlaceRequest) -> Result<Placement> {
        self.0.env.fault_point("worker.place");
        self.0.place_lane(request, false).await
    }

    async fn lookup(&self, request: LookupRequest, keys: StringArray) -> Result<Vec<Vec<Hit>>> {
        self.0.look_up_keys(request, keys).await
    }

    async fn fetch(&self, run: Run) -> Result<Batches> {
        let worker = Arc::clone(&self.0);
        let as_routed = |rows: Result<RecordBatch>| as_new_rows(&rows?);
        self.0.spool.read(&run, move |staged| {
            worker.read_runs([staged]).map(as_routed).boxed()
        })
    }

    async fn write(&self, task: WriteTask) -> Result<Written> {
        self.0.env.fault_point("worker.write");
        let written = self.0.write_group(task).await?;
        self.0.env.fault_point("worker.written");
        Ok(written)
    }

    async fn compact(&self, task: CompactionTask) -> Result<WriteStat> {
        self.0.env.fault_point("worker.compact");
        self.0.compact_slice(task).await
    }

    async fn service(&self, task: ServiceTask) -> Result<ServiceOutput> {
        self.0.env.fault_point("worker.service");
        self.0.run_service(task).await
    }

    async fn discard(&self, job: Uuid) -> Result<()> {
        self.0.spool.discard(job);
        self.0.memory.cache.forget_table(job);
        Ok(())
    }

    async fn forget(&self, table: Uuid, paths: Option<Vec<String>>) -> Result<()> {
        let Some(paths) = paths else {
            self.0.memory.cache.forget_table(table);
            (self.0.stores.cache()).inspect(|cache| cache.forget_owner(table.as_u128()));
            return Ok(());
        };
        for path in paths {
            self.0.forget_file(table, &path);
            self.0
                .forget_file(table, &key_file_path(split_path(&path).1));
        }
        Ok(())
    }
}
