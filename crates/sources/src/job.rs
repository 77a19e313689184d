//! The task of one source: attempts, with growing pauses between those that achieve nothing.

use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::time::Duration;

use futures::FutureExt;
use grebe_base::{Env, Error, Result, STACK_BYTES, Task};
use grebe_coordinator::{Coordinator, SourceDefinition, SourceKind};
use grebe_sql::Engine;
use parking_lot::Mutex;

use crate::progress::Progress;
use crate::{Secrets, kafka, options, postgres};

const FIRST_PAUSE: Duration = Duration::from_millis(50);
const LONGEST_PAUSE: Duration = Duration::from_secs(10);

/// What all the sources of a node work with.
pub(crate) struct Host {
    pub engine: Engine,
    pub env: Env,
    pub secrets: Secrets,
    pub is_on_disk: bool,
}

impl Host {
    pub fn coordinator(&self) -> &Coordinator {
        self.engine.coordinator()
    }

    pub fn password(&self, source: &SourceDefinition) -> Result<Option<String>> {
        match self.secrets.given.get(&source.name.to_ascii_lowercase()) {
            Some(given) => Ok(Some(given.clone())),
            None => options::get(source, "secret")
                .map(|it| self.secrets.get(it))
                .transpose(),
        }
    }
}

/// One attempt.
pub(crate) struct Job {
    pub host: Arc<Host>,
    pub source: Arc<SourceDefinition>,
    pub progress: Arc<Mutex<Progress>>,
    pub commit_interval: Duration,
}

impl Job {
    pub async fn update(&mut self, change: impl FnOnce(&mut SourceDefinition)) -> Result<()> {
        let mut changed = SourceDefinition::clone(&self.source);
        change(&mut changed);
        if changed != *self.source {
            let (old, changed) = (Some(Arc::clone(&self.source)), Arc::new(changed));
            self.host
                .coordinator()
                .define_source(old, Arc::clone(&changed))
                .await?;
            self.source = changed;
        }
        Ok(())
    }
}

/// A task that ends with its owner.
pub(crate) struct Owned<T>(pub Task<T>);

impl<T> Drop for Owned<T> {
    fn drop(&mut self) {
        self.0.abort();
    }
}

/// For work that waits long, and so must not take one of the few threads that commits need.
pub(crate) async fn on_own_thread<T: Send + 'static>(
    work: impl FnOnce() -> T + Send + 'static,
) -> Result<T> {
    let (sender, outcome) = tokio::sync::oneshot::channel();
    let thread = std::thread::Builder::new().stack_size(STACK_BYTES);
    thread
        .spawn(move || drop(sender.send(work())))
        .map_err(Error::exhausted)?;
    outcome.await.map_err(Error::internal)
}

pub(crate) async fn keep_running(
    host: Arc<Host>,
    name: String,
    progress: Arc<Mutex<Progress>>,
) -> Result<()> {
    let mut pause = FIRST_PAUSE;
    loop {
        let (started, rows) = (tokio::time::Instant::now(), progress.lock().rows);
        let outcome = AssertUnwindSafe(attempt(&host, &name, &progress))
            .catch_unwind()
            .await;
        let outcome =
            outcome.unwrap_or_else(|_| Err(Error::internal("the source's task has failed")));
        {
            let mut progress = progress.lock();
            progress.copy = None;
            progress.fall_behind(host.env.unix_millis());
            if let Err(error) = outcome
                && progress.failure.as_ref() != Some(&error)
            {
                tracing::warn!(source = name, %error, "a source has failed, and will try again");
                progress.failure = Some(error);
            }
            if progress.rows > rows || started.elapsed() > 6 * LONGEST_PAUSE {
                pause = FIRST_PAUSE;
            }
        }
        tokio::time::sleep(pause).await;
        pause = (2 * pause).min(LONGEST_PAUSE);
    }
}

/// Ends without an error when something upstream has changed, and the next must plan anew.
async fn attempt(host: &Arc<Host>, name: &str, progress: &Arc<Mutex<Progress>>) -> Result<()> {
    let source = host.coordinator().source(name).await?;
    let mut job = Job {
        commit_interval: options::commit_interval(&source, host.is_on_disk)?,
        host: Arc::clone(host),
        source,
        progress: Arc::clone(progress),
    };
    match job.source.kind {
        SourceKind::Postgres => postgres::run(&mut job).await,
        SourceKind::Kafka => kafka::run(&mut job).await,
    }
}
