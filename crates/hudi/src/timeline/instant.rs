use std::collections::BTreeMap;
use std::fmt;

use grebe_base::{Error, Result};
use grebe_storage::Store;
use serde::{Deserialize, Serialize};

use super::InstantTime;

pub const TIMELINE_FOLDER: &str = ".hoodie/timeline";

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Action {
    /// A write to a copy-on-write table.
    Commit,
    /// A write to a merge-on-read table, even one that adds only base files.
    DeltaCommit,
    /// A write that hides whole file groups.
    ReplaceCommit,
    Compaction,
    LogCompaction,
    Clustering,
    Clean,
    Rollback,
    Savepoint,
    Restore,
    Indexing,
}

impl Action {
    const ALL: [Self; 11] = [
        Self::Commit,
        Self::DeltaCommit,
        Self::ReplaceCommit,
        Self::Compaction,
        Self::LogCompaction,
        Self::Clustering,
        Self::Clean,
        Self::Rollback,
        Self::Savepoint,
        Self::Restore,
        Self::Indexing,
    ];

    fn word(self) -> &'static str {
        match self {
            Self::Commit => "commit",
            Self::DeltaCommit => "deltacommit",
            Self::ReplaceCommit => "replacecommit",
            Self::Compaction => "compaction",
            Self::LogCompaction => "logcompaction",
            Self::Clustering => "clustering",
            Self::Clean => "clean",
            Self::Rollback => "rollback",
            Self::Savepoint => "savepoint",
            Self::Restore => "restore",
            Self::Indexing => "indexing",
        }
    }

    pub(super) fn from_word(word: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|it| it.word() == word)
    }

    /// The action that the completed file is named after.
    pub fn completes_as(self) -> Self {
        match self {
            Self::Compaction => Self::Commit,
            Self::LogCompaction => Self::DeltaCommit,
            Self::Clustering => Self::ReplaceCommit,
            other => other,
        }
    }
}

impl fmt::Display for Action {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.word())
    }
}

/// Ordered by progress.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum State {
    Requested,
    Inflight,
    Completed(InstantTime),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Instant {
    pub requested: InstantTime,
    pub action: Action,
    pub state: State,
}

impl Instant {
    pub fn completion(&self) -> Option<InstantTime> {
        match self.state {
            State::Completed(time) => Some(time),
            _ => None,
        }
    }

    /// Whether it writes data files, and so completes with commit metadata.
    pub fn is_commit(&self) -> bool {
        use Action::*;
        matches!(
            self.action.completes_as(),
            Commit | DeltaCommit | ReplaceCommit
        )
    }

    /// The file that records this state, from the table's root.
    pub fn path(&self) -> String {
        let Self {
            requested, action, ..
        } = self;
        match self.state {
            State::Requested => format!("{TIMELINE_FOLDER}/{requested}.{action}.requested"),
            State::Inflight if *action == Action::Commit => {
                format!("{TIMELINE_FOLDER}/{requested}.inflight")
            }
            State::Inflight => format!("{TIMELINE_FOLDER}/{requested}.{action}.inflight"),
            State::Completed(completed) => {
                let action = action.completes_as();
                format!("{TIMELINE_FOLDER}/{requested}_{completed}.{action}")
            }
        }
    }

    /// Every requested and inflight file that this instant may have, inflight ones first. The name
    /// of a completed file does not say whether it began as a table service.
    pub fn earlier_paths(&self) -> Vec<String> {
        let actions = Action::ALL.into_iter();
        let actions = actions.filter(|it| it.completes_as() == self.action.completes_as());
        let in_state = |state| {
            actions.clone().map(move |action| Self {
                action,
                state,
                ..*self
            })
        };
        let earlier = in_state(State::Inflight).chain(in_state(State::Requested));
        earlier.map(|it| it.path()).collect()
    }

    fn from_file_name(name: &str) -> Option<Self> {
        let (times, suffix) = name.split_once('.')?;
        let (requested, word, state) = match (times.split_once('_'), suffix.split_once('.')) {
            (Some((requested, completed)), None) => {
                (requested, suffix, State::Completed(completed.parse().ok()?))
            }
            (None, None) if suffix == "inflight" => (times, "commit", State::Inflight),
            (None, Some((word, "inflight"))) => (times, word, State::Inflight),
            (None, Some((word, "requested"))) => (times, word, State::Requested),
            _ => return None,
        };
        Some(Self {
            requested: requested.parse().ok()?,
            action: Action::from_word(word)?,
            state,
        })
    }
}

/// The most advanced state of each instant on the active timeline, by requested time.
pub async fn list_timeline(store: &dyn Store) -> Result<Vec<Instant>> {
    let files = store.list(TIMELINE_FOLDER).await?;
    latest_states(files.iter().map(|file| file.path.as_str()))
        .map_err(|error| error.context(store.location()))
}

pub(crate) fn latest_states<'a>(paths: impl Iterator<Item = &'a str>) -> Result<Vec<Instant>> {
    // A savepoint borrows the time of the commit that it saves.
    let mut instants = BTreeMap::<(InstantTime, bool), Instant>::new();
    for path in paths {
        let name = path.strip_prefix(TIMELINE_FOLDER).unwrap_or(path);
        let name = name.trim_start_matches('/');
        // The history folder and Hadoop's checksum files are no instants.
        if !name.starts_with(|first: char| first.is_ascii_digit()) {
            continue;
        }
        let found = Instant::from_file_name(name).ok_or_else(|| {
            Error::data_loss(format!("{path} is not an instant of table version 9"))
        })?;
        let key = (found.requested, found.action == Action::Savepoint);
        let known = instants.entry(key).or_insert(found);
        let completed_twice = matches!(
            (known.state, found.state),
            (State::Completed(first), State::Completed(second)) if first != second
        );
        if completed_twice || known.action.completes_as() != found.action.completes_as() {
            let other = known.path();
            return Err(Error::data_loss(format!("{path} contradicts {other}")));
        }
        known.state = known.state.max(found.state);
        if found.action != found.action.completes_as() {
            known.action = found.action;
        }
    }
    Ok(instants.into_values().collect())
}
