//! The change feed of a range of commits, as the slices to compare.

use std::collections::BTreeMap;
use std::sync::Arc;

use grebe_base::Result;
use grebe_hudi::{FileSlice, FileView, InstantTime};
use grebe_worker::{ChangeRequest, TableInfo};

use crate::table::{Commit, Contents, Pin, Replay};

/// Gives requests for `Worker::changes`, in the order of completion. Keep it until they are
/// answered: only then are their files cleaned.
#[derive(Clone)]
pub struct ChangeFeed {
    table: Arc<TableInfo>,
    contents: Contents,
    commits: std::vec::IntoIter<Arc<Commit>>,
    after: Option<InstantTime>,
    of_this_commit: std::vec::IntoIter<ChangeRequest>,
    pin: Arc<Pin>,
}

impl std::fmt::Debug for ChangeFeed {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.pin.fmt(f)
    }
}

impl ChangeFeed {
    pub(crate) fn new(
        table: Arc<TableInfo>,
        replay: Replay,
        after: Option<InstantTime>,
        pin: Pin,
    ) -> Self {
        Self {
            table,
            contents: replay.contents,
            commits: replay.commits.into_iter(),
            after,
            of_this_commit: Vec::new().into_iter(),
            pin: Arc::new(pin),
        }
    }

    /// One request for each lane, since a key never moves between lanes.
    fn advance(&mut self, commit: &Commit) -> Result<Vec<ChangeRequest>> {
        if commit.is_service() || Some(commit.completed) <= self.after {
            return self.contents.apply(commit).map(|_| Vec::new());
        }
        let before = self.contents.view.clone();
        self.contents.apply(commit)?;
        let mut lanes = BTreeMap::<_, Vec<_>>::new();
        for (partition, id) in commit.groups() {
            let lane = (!self.table.config.table_wide_key).then_some(partition);
            lanes.entry(lane).or_default().push((partition, id));
        }
        let request = |groups: Vec<(&str, &str)>| {
            let slices = |view: &FileView| -> Vec<Arc<FileSlice>> {
                let found = groups
                    .iter()
                    .filter_map(|(partition, id)| view.slice(partition, id));
                found.cloned().collect()
            };
            ChangeRequest {
                table: Arc::clone(&self.table),
                instant: commit.requested,
                before: slices(&before),
                after: slices(&self.contents.view),
            }
        };
        Ok(lanes.into_values().map(request).collect())
    }
}

impl Iterator for ChangeFeed {
    type Item = Result<ChangeRequest>;

    fn next(&mut self) -> Option<Self::Item> {
        loop {
            if let Some(request) = self.of_this_commit.next() {
                return Some(Ok(request));
            }
            let commit = self.commits.next()?;
            match self.advance(&commit) {
                Ok(requests) => self.of_this_commit = requests.into_iter(),
                Err(cause) => return Some(Err(cause)),
            }
        }
    }
}
