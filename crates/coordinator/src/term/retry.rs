use std::time::Duration;

use grebe_base::{ErrorKind, Result};
use tokio::time::{Instant, sleep};

use super::Term;

const BRIEF_ATTEMPTS: u32 = 4;

/// A failure that took longer has been through the retries of object storage already.
const BRIEF_TIME: Duration = Duration::from_secs(1);

/// Runs `step` again while storage fails at once, as a disk does. Not even the end of the term cuts
/// that short.
pub(crate) async fn retry_briefly<T, F: Future<Output = Result<T>>>(
    step: impl FnMut() -> F,
) -> Result<T> {
    let started = Instant::now();
    let pause = |time| async move {
        sleep(time).await;
        started.elapsed() < BRIEF_TIME
    };
    retry_after(BRIEF_ATTEMPTS, pause, step).await
}

/// Runs `step` up to `attempts` times while storage fails and the term lasts.
pub(crate) async fn retry<T, F: Future<Output = Result<T>>>(
    attempts: u32,
    term: &Term,
    step: impl FnMut() -> F,
) -> Result<T> {
    retry_after(attempts, |time| term.pause(time), step).await
}

/// The pauses double from 20 ms. Each says whether to go on.
async fn retry_after<T, F: Future<Output = Result<T>>, P: Future<Output = bool>>(
    attempts: u32,
    pause: impl Fn(Duration) -> P,
    mut step: impl FnMut() -> F,
) -> Result<T> {
    let mut attempt = 1;
    loop {
        let cause = match step().await {
            Err(cause) if attempt < attempts && may_pass(cause.kind()) => cause,
            outcome => return outcome,
        };
        if !pause(Duration::from_millis(10 << attempt)).await {
            return Err(cause);
        }
        attempt += 1;
    }
}

fn may_pass(kind: ErrorKind) -> bool {
    matches!(kind, ErrorKind::Unavailable | ErrorKind::ResourceExhausted)
}
