//! Working off a table's backlog.
//!
//! A table's completed files go out in order, each after the last is confirmed, because Spark's
//! incremental reader would skip a commit that was overtaken.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use futures::FutureExt;
use futures::future::{Shared, join_all};
use grebe_base::{Error, Result, Task};
use grebe_cluster::Share;
use grebe_storage::{Upload, watch_puts};
use parking_lot::Mutex;

use super::{Commits, Proposal, TimelineChange};
use crate::catalog::Event;
use crate::table::{Decided, Progress, Table};
use crate::term::{is_full, refused, retry_briefly};

/// Ends when a decision is on its tables' timelines, and may be acknowledged. It goes on whether
/// or not it is awaited. Its every error is `Unknown`.
pub(crate) type Publication = Shared<Task<()>>;

impl Commits {
    /// `last` is each table's last decision.
    pub(super) fn start_publishing(
        self: &Arc<Self>,
        last: Vec<(Arc<Table>, Arc<Decided>)>,
        is_write: bool,
    ) -> Publication {
        let mut lines = Vec::new();
        for (table, last) in last {
            let mut line = match last.event() {
                Some(Event::Commit { .. }) => table.backlog.commits(),
                _ => table.backlog.all(),
            };
            let end = line.iter().position(|it| Arc::ptr_eq(it, &last));
            line.truncate(end.unwrap_or(0));
            line.push(last);
            lines.push((table, line));
        }
        let commits = Arc::clone(self);
        let publish = async move {
            let all = lines
                .iter()
                .map(|(table, line)| commits.publish_in_order(table, line));
            let outcome: Result<()> = join_all(all).await.into_iter().collect();
            outcome.map_err(not_yet_published)?;
            if is_write {
                commits.term.env.fault_point("commit.published");
            }
            Ok(())
        };
        self.term.run_always(publish).shared()
    }

    /// Of every commit that the table has so far.
    pub fn publication(self: &Arc<Self>, table: &Arc<Table>) -> Publication {
        let last = table.backlog.commits().pop();
        self.start_publishing(
            Vec::from_iter(last.map(|it| (Arc::clone(table), it))),
            false,
        )
    }

    pub async fn publish_backlog(&self, table: &Table) -> Result<()> {
        let all = table.backlog.all();
        self.publish_in_order(table, &all).await.map_err(refused)
    }

    /// Fails if a commit that storage has refused still cannot be published.
    pub async fn retry_failed_commits(&self, table: &Table) -> Result<()> {
        let commits = table.backlog.commits();
        let failed = commits.iter().rposition(|it| it.has_failed.load(Relaxed));
        let line = &commits[..failed.map_or(0, |last| last + 1)];
        self.publish_in_order(table, line).await.map_err(refused)
    }

    /// Keeps the backlog short. And an event that deletes files is decided only when those before
    /// it are published, so that its record says so, and no successor brings the files back.
    pub(super) async fn make_way(&self, proposal: &Proposal) -> Result<()> {
        let table = &proposal.table;
        match proposal.change {
            None => Ok(()),
            Some(TimelineChange::PlanCompaction(_)) if !table.backlog.has_failure() => Ok(()),
            Some(TimelineChange::Commit(_)) => {
                self.retry_failed_commits(table).await?;
                let mut all_but_last = table.backlog.commits();
                all_but_last.pop();
                (self.publish_in_order(table, &all_but_last).await).map_err(refused)
            }
            Some(_) => self.publish_backlog(table).await,
        }
    }

    pub fn expect_late_files(&self, table: &Table, event: &Event) {
        if !self.term.grace.is_zero() {
            (table.late_files.lock()).expect(event, self.term.end_of_grace());
        }
    }

    async fn publish_in_order(&self, table: &Table, line: &[Arc<Decided>]) -> Result<()> {
        for (at, decided) in line.iter().enumerate() {
            if let Err(cause) = Box::pin(self.publish(table, decided)).await {
                // So that those behind it are tried again too.
                line[at..]
                    .iter()
                    .for_each(|it| it.has_failed.store(true, Relaxed));
                return Err(cause);
            }
        }
        Ok(())
    }

    async fn publish(&self, table: &Table, decided: &Arc<Decided>) -> Result<()> {
        let mut progress = decided.progress.lock().await;
        let draft = match &mut *progress {
            Progress::Waiting(draft) => Mutex::new(draft.take()),
            Progress::Published => return Ok(()),
            Progress::Abandoned => return Err(Error::aborted("the table has been given up")),
        };
        let attempt = || async {
            let draft = draft.lock().take();
            let (outcome, was_repeated) = watch_puts(self.write_files(table, decided, draft)).await;
            if let Some(event) = decided.event().filter(|_| was_repeated || outcome.is_err()) {
                self.expect_late_files(table, event);
            }
            outcome
        };
        (self
            .term
            .making_room(Share::Most, || retry_briefly(attempt)))
        .await?;
        *progress = Progress::Published;
        table.backlog.remove(decided);
        table.refresh_entry();
        Ok(())
    }

    async fn write_files(
        &self,
        table: &Table,
        decided: &Decided,
        draft: Option<Box<dyn Upload>>,
    ) -> Result<()> {
        // After a long pause, the next leader may have published this and moved on.
        if !self.term.holds_lead() {
            return Err(Error::unavailable("this coordinator no longer leads"));
        }
        let Some(event) = decided.event() else {
            if let Some(succession) = decided.succession() {
                table.clear_predecessor(succession.since).await?;
            }
            let owner = self.owner_name(table);
            return table.publish_properties(&decided.info, &owner).await;
        };
        if !decided.inline_files_are_stored.load(Relaxed) {
            table.put_inline_files(event.inline_files()).await?;
            decided.inline_files_are_stored.store(true, Relaxed);
        }
        table.publish(event, &decided.info, draft).await
    }
}

fn not_yet_published(cause: Error) -> Error {
    let when = if is_full(&cause) {
        "has room"
    } else {
        "recovers"
    };
    Error::unknown(format!(
        "the change is made, but other engines will see it only when storage {when}: {cause}"
    ))
}
