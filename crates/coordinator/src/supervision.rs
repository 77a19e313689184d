//! A coordinator's background loops: from one term to the next, and over idle sessions.

use std::sync::Arc;
use std::time::Duration;

use grebe_base::{Error, Result};
use parking_lot::Mutex;
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

use crate::session::Sessions;
use crate::term::{ClusterOptions, Term};

const LAPSE_CHECKS: Duration = Duration::from_millis(250);
const PAUSE_BETWEEN_TAKEOVERS: Duration = Duration::from_millis(500);

/// Why the last attempt to begin a term failed, for the clients that wait for one.
pub(crate) type FailedTakeover = Arc<Mutex<Option<Error>>>;

/// Runs until the last term has ended.
pub(crate) async fn end_lapsed_sessions(
    sessions: Arc<Sessions>,
    mut terms: watch::Receiver<Option<Arc<Term>>>,
) -> Result<()> {
    while !matches!(
        tokio::time::timeout(LAPSE_CHECKS, terms.changed()).await,
        Ok(Err(_))
    ) {
        let epoch = terms.borrow().as_ref().map(|term| term.epoch());
        sessions.end_lapsed(epoch);
    }
    sessions.end_lapsed(None);
    Ok(())
}

/// A term ends when the lead is lost or a decision's outcome is unknown. The next one finds out
/// what happened, just as after a restart.
pub(crate) async fn keep_leading(
    context: ClusterOptions,
    terms: watch::Sender<Option<Arc<Term>>>,
    failure: FailedTakeover,
    stop: CancellationToken,
) -> Result<()> {
    while !stop.is_cancelled() || terms.borrow().is_some() {
        let current = terms.borrow().clone();
        if let Some(term) = current {
            stop.run_until_cancelled(term.lost()).await;
            terms.send_replace(None);
            term.finish().await;
            continue;
        }
        let Some(elected) = stop
            .run_until_cancelled(Arc::clone(&context.coordination).lead())
            .await
        else {
            break;
        };
        match async { Term::begin(&context, elected?, context.query_time_limit).await }.await {
            Ok(term) => {
                *failure.lock() = None;
                terms.send_replace(Some(term));
            }
            Err(cause) => {
                tracing::error!(%cause, "cannot take over the warehouse");
                *failure.lock() = Some(cause.context("cannot take over the warehouse"));
                (stop.run_until_cancelled(tokio::time::sleep(PAUSE_BETWEEN_TAKEOVERS))).await;
            }
        }
    }
    // The claim on the warehouse must be free by the time that `shutdown` returns.
    drop(context);
    Ok(())
}
