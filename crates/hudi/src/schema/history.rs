//! The schemas that a table has had. A file's instant says which of them it was written with.

use std::collections::{BTreeMap, BTreeSet};

use grebe_base::{Error, Result};
use serde::{Deserialize, Serialize};

use super::{Column, ColumnType, Stored, TableSchema, avro, internal};
use crate::{Instant, InstantTime, State, TableConfig};

pub(crate) const HISTORY_FOLDER: &str = ".hoodie/.schema";
pub(crate) const HISTORY_SUFFIX: &str = ".schemacommit";

/// The instant that a file in [`HISTORY_FOLDER`] belongs to.
pub(crate) fn history_instant(path: &str) -> Option<InstantTime> {
    let name = path.strip_prefix(HISTORY_FOLDER)?.strip_prefix('/')?;
    InstantTime::parse_stored(name.trim_start_matches('.').split(['_', '.']).next()?)
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Version {
    pub columns: Vec<Column>,
    /// `None` for the first.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub since: Option<InstantTime>,
    #[serde(default, skip_serializing_if = "Source::is_own")]
    pub source: Source,
    /// Matching by name would misread some file, so commits carry Hudi's schema with ids.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub needs_ids: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Source {
    /// Grebe's own: each file of its time has exactly these columns.
    #[default]
    Own,
    /// The same, and no older file is in use.
    Rewrite,
    /// Another writer's, whose files may lack columns. Without ids, it also stands for every
    /// older file, by name.
    Foreign,
}

impl Source {
    fn is_own(&self) -> bool {
        *self == Self::Own
    }
}

impl Version {
    fn matches_older_files(&self) -> bool {
        self.source == Source::Foreign && !self.needs_ids
    }
}

impl TableSchema {
    /// Oldest first.
    pub(crate) fn versions(&self) -> impl DoubleEndedIterator<Item = &Version> {
        let stored = &self.0.stored;
        stored.earlier.iter().chain([&stored.current])
    }

    pub(crate) fn current(&self) -> &Version {
        &self.0.stored.current
    }

    /// The version whose names and types a file of `instant` has.
    pub(super) fn written_at(&self, instant: InstantTime) -> &Version {
        let applies = |it: &&Version| it.since <= Some(instant) || it.matches_older_files();
        self.versions().rfind(applies).unwrap_or(self.current())
    }

    pub(super) fn followed_by(&self, current: Version, next_id: u32) -> Self {
        Self::new(Stored {
            earlier: self.versions().cloned().collect(),
            current,
            next_id,
        })
    }

    /// Whether a file of `instant` may hold a column or a field that has been dropped.
    pub fn has_dropped_since(&self, instant: InstantTime) -> bool {
        fn ids(columns: &[Column]) -> BTreeSet<u32> {
            columns
                .iter()
                .flat_map(|it| ids(it.kind.children()).into_iter().chain([it.id]))
                .collect()
        }
        !ids(&self.written_at(instant).columns).is_subset(&ids(self.user_columns()))
    }

    /// With only the history up to then.
    #[must_use]
    pub fn as_of(&self, time: InstantTime) -> Self {
        let stored = &self.0.stored;
        if stored.current.since <= Some(time) {
            return self.clone();
        }
        let earlier = self.versions().take_while(|it| it.since <= Some(time));
        let mut earlier: Vec<_> = earlier.cloned().collect();
        earlier.pop().map_or_else(
            || self.clone(),
            |current| {
                Self::new(Stored {
                    current,
                    earlier,
                    next_id: stored.next_id,
                })
            },
        )
    }

    /// For a table whose every file was written again at `at`, after which names are enough.
    #[must_use]
    pub fn rewritten(&self, at: InstantTime) -> Self {
        let version = Version {
            columns: self.user_columns().to_vec(),
            since: Some(at),
            source: Source::Rewrite,
            needs_ids: false,
        };
        self.followed_by(version, self.0.stored.next_id)
    }

    /// What each commit must carry for Hudi's readers, which take the schema from the last one.
    pub fn commit_extra(&self, config: &TableConfig) -> BTreeMap<String, String> {
        let schema = avro::record_json(&config.name, self.user_columns().iter());
        let mut extra = BTreeMap::from([("schema".to_owned(), schema)]);
        if self.current().needs_ids {
            let with_ids = internal::to_json(self.current(), self.0.stored.next_id);
            extra.insert("latest_schema".to_owned(), with_ids.to_string());
        }
        extra
    }

    /// The paths and texts of the files to put before the completed file `instant`. Every commit
    /// needs them, because Spark passes over those of an archived instant.
    pub fn history_files(
        &self,
        _config: &TableConfig,
        instant: &Instant,
    ) -> Result<Vec<(String, String)>> {
        if !self.current().needs_ids {
            return Ok(Vec::new());
        }
        let State::Completed(completed) = instant.state else {
            return Err(Error::internal(
                "a schema's history is named after a completed instant",
            ));
        };
        // Spark believes what these say of a file's types, so none can stand for an earlier one.
        let (mut schemas, mut by_name) = (Vec::new(), None);
        for version in self.versions().rev() {
            let mut numbered = version.clone();
            match by_name {
                Some(known) => numbered.columns = namesakes(&version.columns, known),
                None => {
                    by_name = version
                        .matches_older_files()
                        .then_some(&version.columns[..])
                }
            }
            schemas.push(internal::to_json(&numbered, self.0.stored.next_id));
        }
        let name = format!("{}_{completed}{HISTORY_SUFFIX}", instant.requested);
        let text = serde_json::json!({"schemas": schemas}).to_string();
        Ok(vec![(format!("{HISTORY_FOLDER}/{name}"), text)])
    }
}

/// Those of `columns` that have a namesake in `known`, with its id.
fn namesakes(columns: &[Column], known: &[Column]) -> Vec<Column> {
    let namesake = |column: &Column| {
        let known = (known.iter()).find(|it| it.name.eq_ignore_ascii_case(&column.name))?;
        let mut children = namesakes(column.kind.children(), known.kind.children());
        let kind = match &column.kind {
            ColumnType::Struct(_) => ColumnType::Struct(children),
            ColumnType::List(_) => ColumnType::List(Box::new(children.pop()?)),
            ColumnType::Map(_) => ColumnType::Map(Box::new(children.pop()?)),
            scalar => scalar.clone(),
        };
        Some(Column {
            id: known.id,
            kind,
            ..column.clone()
        })
    };
    columns.iter().filter_map(namesake).collect()
}
