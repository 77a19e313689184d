//! Runs of uncommitted rows: in memory while there is room, and otherwise in a temporary file.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::Arc;

use arrow::array::RecordBatch;
use async_stream::try_stream;
use grebe_base::{Env, Error, Result};
use grebe_tasks::{Batches, Run, WorkerId};
use parking_lot::Mutex;
use uuid::Uuid;

use crate::batches::{batch_bytes, slice};
use crate::memory::{Memory, StagedBytes};
use crate::spill::SpillFile;

/// What a batch takes for each column beyond its values, which matters for tiny ones.
const COLUMN_OVERHEAD_BYTES: usize = 256;

pub(crate) struct Spool {
    worker: WorkerId,
    env: Env,
    memory: Arc<Memory>,
    jobs: Mutex<HashMap<Uuid, Job>>,
}

#[derive(Default)]
struct Job {
    runs: HashMap<String, Chunks>,
    file: Arc<SpillFile>,
}

#[derive(Default)]
struct Chunks {
    chunks: Vec<(Range<u64>, Arc<Chunk>)>,
    rows: u64,
    bytes: u64,
}

enum Chunk {
    Held {
        batch: RecordBatch,
        _room: StagedBytes,
    },
    Spilled {
        file: Arc<SpillFile>,
        extent: Range<u64>,
    },
    /// Staged rows that are read as new rows of a file group.
    Forwarded(Run),
}

impl Spool {
    pub fn new(worker: WorkerId, env: Env, memory: Arc<Memory>) -> Self {
        Self {
            worker,
            env,
            memory,
            jobs: Mutex::default(),
        }
    }

    /// Adds to a run, and gives the whole of it so far.
    pub async fn append(&self, job: Uuid, name: &str, batch: RecordBatch) -> Result<Run> {
        let (rows, bytes) = (batch.num_rows() as u64, batch_bytes(&batch));
        let overhead = batch.num_columns() * COLUMN_OVERHEAD_BYTES;
        let chunk = match self.memory.hold_staged(bytes + overhead) {
            Some(_room) => Chunk::Held { batch, _room },
            None => {
                let file = Arc::clone(&self.jobs.lock().entry(job).or_default().file);
                let spill = move || {
                    let extent = file.write(&batch)?;
                    Ok(Chunk::Spilled { file, extent })
                };
                self.env.blocking(spill).await?
            }
        };
        Ok(self.add(job, name, chunk, rows, bytes as u64))
    }

    /// As [`Self::append`], for rows that stay in the run `staged`, which must outlive the job.
    pub fn forward(&self, job: Uuid, name: &str, staged: &Run) -> Run {
        let chunk = Chunk::Forwarded(staged.clone());
        self.add(job, name, chunk, staged.row_count(), staged.bytes)
    }

    fn add(&self, job: Uuid, name: &str, chunk: Chunk, rows: u64, bytes: u64) -> Run {
        let mut jobs = self.jobs.lock();
        let runs = &mut jobs.entry(job).or_default().runs;
        let run = runs.entry(name.to_owned()).or_default();
        run.chunks.push((run.rows..run.rows + rows, chunk.into()));
        run.rows += rows;
        run.bytes += bytes;
        Run {
            worker: self.worker.clone(),
            job,
            name: name.to_owned(),
            rows: 0..run.rows,
            bytes: run.bytes,
        }
    }

    /// `forwarded` gives the rows of a stretch of a run that was forwarded.
    pub fn read(
        &self,
        run: &Run,
        forwarded: impl Fn(Run) -> Batches + Send + 'static,
    ) -> Result<Batches> {
        let wanted = run.rows.clone();
        let jobs = self.jobs.lock();
        let held = jobs.get(&run.job).and_then(|job| job.runs.get(&run.name));
        let Some(held) = held.filter(|held| held.rows >= wanted.end) else {
            return Err(Error::unavailable("the worker lost the staged rows"));
        };
        let first = held
            .chunks
            .partition_point(|(rows, _)| rows.end <= wanted.start);
        let chunks: Vec<_> = (held.chunks[first..].iter())
            .take_while(|(rows, _)| rows.start < wanted.end)
            .cloned()
            .collect();
        let env = self.env.clone();
        Ok(Box::pin(try_stream! {
            for (rows, chunk) in chunks {
                let (start, end) = (wanted.start.max(rows.start), wanted.end.min(rows.end));
                let batch = match &*chunk {
                    Chunk::Forwarded(staged) => {
                        let mut staged = staged.clone();
                        staged.split_off(start - rows.start);
                        let batches = forwarded(staged.split_off(end - start));
                        for await batch in batches {
                            yield batch?;
                        }
                        continue;
                    }
                    Chunk::Held { batch, .. } => batch.clone(),
                    Chunk::Spilled { file, extent } => {
                        let (file, extent) = (Arc::clone(file), extent.clone());
                        env.blocking(move || file.read(extent)).await?
                    }
                };
                yield slice(batch, (start - rows.start) as usize..(end - rows.start) as usize);
            }
        }))
    }

    /// Frees one run's memory before the rest of its job.
    pub fn release(&self, run: &Run) {
        if let Some(job) = self.jobs.lock().get_mut(&run.job) {
            job.runs.remove(&run.name);
        }
    }

    pub fn open_jobs(&self) -> usize {
        self.jobs.lock().len()
    }

    pub fn discard_all(&self) {
        let discarded = std::mem::take(&mut *self.jobs.lock());
        drop(discarded);
    }

    pub fn discard(&self, job: Uuid) {
        let discarded = self.jobs.lock().remove(&job);
        drop(discarded);
    }
}
