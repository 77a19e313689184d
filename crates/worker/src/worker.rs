use std::sync::Arc;

use arrow::array::{RecordBatch, StringArray};
use async_trait::async_trait;
use futures::{StreamExt, TryStreamExt, stream};
use grebe_base::{Env, Result};
use grebe_hudi::{FileSlice, WriteStat, file_path};
use grebe_storage::{Store, Stores};
use uuid::Uuid;

use crate::index::KeyHasher;
use crate::memory::Memory;
use crate::place::as_new_rows;
use crate::protocol::*;
use crate::spool::Spool;
use crate::table::{TableInfo, open_table_store};

pub struct Worker {
    id: WorkerId,
    stores: Arc<dyn Stores>,
    peers: Arc<dyn Peers>,
    pub(crate) env: Env,
    pub(crate) memory: Arc<Memory>,
    pub(crate) spool: Spool,
    pub(crate) key_hasher: KeyHasher,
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

    /// Direct calls to `worker` if it is this one.
    pub fn channel_to(self: &Arc<Self>, worker: &WorkerId) -> Result<Arc<dyn WorkerChannel>> {
        if *worker == self.id {
            return Ok(Arc::new(Arc::clone(self)));
        }
        self.peers.channel(worker)
    }

    pub fn store(&self, table: &TableInfo) -> Result<Arc<dyn Store>> {
        open_table_store(&*self.stores, &table.location)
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

#[async_trait]
impl WorkerChannel for Arc<Worker> {
    async fn stage(&self, request: StageRequest, rows: RecordBatch) -> Result<StageReceipt> {
        self.env.fault_point("worker.stage");
        self.stage_rows(request, rows).await
    }

    async fn place(&self, request: PlaceRequest) -> Result<Placement> {
        self.env.fault_point("worker.place");
        self.place_lane(request, false).await
    }

    async fn lookup(&self, request: LookupRequest, keys: StringArray) -> Result<Vec<Vec<Hit>>> {
        self.look_up_keys(request, keys).await
    }

    async fn fetch(&self, run: Run) -> Result<Batches> {
        let worker = Arc::clone(self);
        let as_routed = |rows: Result<RecordBatch>| as_new_rows(&rows?);
        self.spool.read(&run, move |staged| {
            worker.read_runs([staged]).map(as_routed).boxed()
        })
    }

    async fn write(&self, task: WriteTask) -> Result<WriteStat> {
        self.env.fault_point("worker.write");
        let stat = self.write_group(task).await?;
        self.env.fault_point("worker.written");
        Ok(stat)
    }

    async fn compact(&self, task: CompactionTask) -> Result<WriteStat> {
        self.env.fault_point("worker.compact");
        self.compact_slice(task).await
    }

    async fn service(&self, task: ServiceTask) -> Result<ServiceOutput> {
        self.env.fault_point("worker.service");
        self.run_service(task).await
    }

    async fn discard(&self, job: Uuid) -> Result<()> {
        self.spool.discard(job);
        Ok(())
    }

    async fn forget(&self, table: Uuid, slices: Vec<Arc<FileSlice>>) -> Result<()> {
        for slice in slices {
            for file in slice.files() {
                let path = file_path(&slice.partition, &file.name);
                self.memory.cache.forget_file(table, &path);
            }
        }
        Ok(())
    }
}
