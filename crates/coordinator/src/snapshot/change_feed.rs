//! The change feed of a range of commits, as the slices to compare.

use std::sync::Arc;

use grebe_base::{Error, Result};
use grebe_hudi::InstantTime;
use grebe_tasks::{ChangeRequest, TableInfo};

use super::Snapshot;
use super::earlier::change_requests;
use crate::state::{Commit, Contents, Replay};
use crate::table::Pin;

/// Gives requests for `Worker::changes`, in the order of completion. Keep it until they are
/// answered: only then are their files cleaned.
#[derive(Clone)]
pub struct ChangeFeed {
    table: Arc<TableInfo>,
    contents: Contents,
    commits: std::vec::IntoIter<Arc<Commit>>,
    after: Option<InstantTime>,
    of_this_commit: std::vec::IntoIter<ChangeRequest>,
    pin: Option<Arc<Pin>>,
    /// The snapshot at which its commits end, if they end at one.
    end: Option<Snapshot>,
    /// Where its commits start, once it has gone on from an earlier end.
    start: Option<Snapshot>,
}

/// What one commit changed. A table service has no requests.
#[derive(Debug)]
pub struct CommitChanges {
    pub requested: InstantTime,
    pub completed: InstantTime,
    pub requests: Vec<ChangeRequest>,
}

impl std::fmt::Debug for ChangeFeed {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.table.name)
    }
}

impl ChangeFeed {
    pub(crate) fn new(
        snapshot: &Snapshot,
        reaches_snapshot: bool,
        replay: Replay,
        after: Option<InstantTime>,
        pin: Pin,
    ) -> Self {
        Self {
            table: Arc::clone(&snapshot.table().info),
            contents: replay.contents,
            commits: replay.commits.into_iter(),
            after,
            of_this_commit: Vec::new().into_iter(),
            pin: Some(Arc::new(pin)),
            end: reaches_snapshot.then(|| snapshot.clone()),
            start: None,
        }
    }

    /// For a feed that has given all its commits: goes on with those up to `later`, at the cost of
    /// just those. It fails after a restore or a change of leader.
    pub fn follow(&mut self, later: &Snapshot) -> Result<()> {
        let end = self.end.as_ref().filter(|_| self.commits.len() == 0);
        let end = end.ok_or_else(|| Error::internal("the change feed is not at a snapshot"))?;
        self.commits = later.commits_since(end)?.into_iter();
        self.table = Arc::clone(&later.table().info);
        (self.start, self.pin) = (self.end.replace(later.clone()), None);
        Ok(())
    }

    pub fn next_commit(&mut self) -> Option<Result<CommitChanges>> {
        loop {
            let commit = self.commits.next()?;
            match self.advance(&commit) {
                Ok(_) if Some(commit.completed) <= self.after => {}
                requests => {
                    return Some(requests.map(|requests| CommitChanges {
                        requested: commit.requested,
                        completed: commit.completed,
                        requests,
                    }));
                }
            }
        }
    }

    fn advance(&mut self, commit: &Commit) -> Result<Vec<ChangeRequest>> {
        if commit.is_service() || Some(commit.completed) <= self.after {
            return self.contents.apply(commit).map(|_| Vec::new());
        }
        let before = self.contents.view.clone();
        self.contents.apply(commit)?;
        Ok(change_requests(
            &self.table,
            Some(commit.requested),
            commit.groups(),
            &before,
            &self.contents.view,
        ))
    }
}

impl Iterator for ChangeFeed {
    type Item = Result<ChangeRequest>;

    fn next(&mut self) -> Option<Self::Item> {
        loop {
            if let Some(request) = self.of_this_commit.next() {
                return Some(Ok(request));
            }
            match self.next_commit()? {
                Ok(commit) => self.of_this_commit = commit.requests.into_iter(),
                Err(cause) => return Some(Err(cause)),
            }
        }
    }
}
