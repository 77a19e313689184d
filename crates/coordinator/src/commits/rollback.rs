//! Taking back an instant that was never decided.

use std::sync::Arc;

use grebe_base::{ErrorKind, Result};
use grebe_cluster::Share;
use grebe_hudi::{Instant, Rollback};

use super::{Commits, Proposal, TimelineChange};
use crate::table::Table;
use crate::term::{is_full, retry};

/// With doubling pauses, about five minutes. After that a restart rolls the instant back, unless
/// storage is merely full.
const ATTEMPTS: u32 = 15;

impl Commits {
    /// Gives `outcome` back, having rolled the instant back if it is sure to have failed.
    pub async fn or_roll_back<T>(
        self: &Arc<Self>,
        table: &Arc<Table>,
        instant: Instant,
        outcome: Result<T>,
    ) -> Result<T> {
        if (outcome.as_ref()).is_err_and(|it| it.kind() != ErrorKind::Unknown) {
            self.roll_back_eventually(table, instant, None).await;
        }
        outcome
    }

    /// Deletes what an instant left. Nothing may still be writing under `target`. Unless its
    /// `files` are known, the table is listed for them.
    pub async fn roll_back(
        self: &Arc<Self>,
        table: &Arc<Table>,
        target: Instant,
        files: Option<&[String]>,
    ) -> Result<()> {
        let attempt = || async {
            if !table.state.lock().pending.contains_key(&target.requested) {
                return Ok(());
            }
            let files = match files {
                Some(files) => files.to_vec(),
                None => table.files_written_at(target.requested).await?,
            };
            self.workers.forget(table.id(), Some(files.clone()));
            let requested = self.times.next(table)?;
            let change = TimelineChange::RollBack(Rollback {
                files,
                requested,
                target,
            });
            self.commit(Proposal::new(table, change)).await.map(drop)
        };
        Box::pin(self.term.making_room(Share::Most, attempt)).await
    }

    /// Rolls back now, and says so, or else in the background. No reader is misled meanwhile, as
    /// the instant stays pending.
    pub async fn roll_back_eventually(
        self: &Arc<Self>,
        table: &Arc<Table>,
        target: Instant,
        files: Option<Vec<String>>,
    ) -> bool {
        if !self.term.leads() {
            return false;
        }
        // Queries must not wait for a table's load while it waits for room.
        if self.term.is_fenced()
            && self
                .roll_back(table, target, files.as_deref())
                .await
                .is_ok()
        {
            return true;
        }
        let (commits, table) = (Arc::clone(self), Arc::clone(table));
        self.term.run(async move {
            let attempt = || async {
                let _open = table.keep_open().await?;
                commits.roll_back(&table, target, files.as_deref()).await
            };
            let outcome = loop {
                match retry(ATTEMPTS, &commits.term, attempt).await {
                    Err(cause) if is_full(&cause) && !commits.term.ending.is_cancelled() => {}
                    outcome => break outcome,
                }
            };
            outcome.inspect_err(|cause| tracing::warn!(%cause, "cannot roll back a failed write"))
        });
        false
    }
}
