//! Where a statement computes, and what stops it.

use std::time::Duration;

use futures::future::Either;
use grebe_base::{Error, Result, TaskGroup};

use crate::port::Tasks;

/// How long the query of a write may go on once the server stops, within the time that it waits.
const STOP_DELAY: Duration = Duration::from_secs(10);

/// Runs `work` on threads of its own, or here if it `is_light`. Dropping this stops it.
pub fn apart<F>(is_light: bool, work: F) -> impl Future<Output = F::Output>
where
    F: Future<Output: Send> + Send + 'static,
{
    match is_light {
        true => Either::Left(work),
        false => Either::Right(TaskGroup::default().run(work)),
    }
}

impl Tasks {
    /// Runs a statement that changes something, whether or not its client waits. Past the time
    /// `limit`, or when the server stops, its query fails. Its commit is never interrupted.
    pub async fn run_to_end<T: Send + 'static>(
        &self,
        is_light: bool,
        limit: Duration,
        work: impl Future<Output = Result<T>> + Send + 'static,
    ) -> Result<T> {
        if is_light {
            return self.spawn(work).await;
        }
        let stopping = self.stopping.clone();
        let supervised = self.spawn(async move {
            let group = TaskGroup::default();
            let mut running = std::pin::pin!(group.clone().run(work));
            group.stop(tokio::select! {
                outcome = &mut running => return outcome,
                error = time_limit(limit) => error,
                () = async {
                    stopping.cancelled().await;
                    tokio::time::sleep(STOP_DELAY).await;
                } => Error::unavailable("the server is shutting down; nothing was written"),
            });
            running.await
        });
        supervised.await
    }
}

pub async fn time_limit(limit: Duration) -> Error {
    tokio::time::sleep(limit).await;
    Error::exhausted(format!(
        "the query was not run and fetched within the time limit of {} s (--query-seconds)",
        limit.as_secs()
    ))
}
