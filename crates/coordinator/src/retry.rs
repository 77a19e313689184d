use std::time::Duration;

use grebe_base::{ErrorKind, Result};
use tokio_util::sync::CancellationToken;

/// Runs `step` up to `attempts` times while storage fails, doubling the pause from 20 ms, and
/// gives up early once `stop` is cancelled.
pub(crate) async fn retry<T, F: Future<Output = Result<T>>>(
    attempts: u32,
    stop: &CancellationToken,
    mut step: impl FnMut() -> F,
) -> Result<T> {
    let mut attempt = 1;
    loop {
        let cause = match step().await {
            Err(cause) if attempt < attempts && may_pass(cause.kind()) => cause,
            outcome => return outcome,
        };
        let pause = tokio::time::sleep(Duration::from_millis(10 << attempt));
        if stop.run_until_cancelled(pause).await.is_none() {
            return Err(cause);
        }
        attempt += 1;
    }
}

fn may_pass(kind: ErrorKind) -> bool {
    matches!(kind, ErrorKind::Unavailable | ErrorKind::ResourceExhausted)
}
