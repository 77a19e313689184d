use std::collections::BTreeMap;

use super::{LockMode, LockRequest};
use crate::names::TableName;
use crate::partitions::ancestors;

/// All that one statement asks of one table.
#[derive(Debug)]
pub(super) struct TableRequest {
    whole: Option<LockMode>,
    partitions: BTreeMap<String, LockMode>,
}

pub(super) struct Conflict<'a> {
    pub(super) wanted: LockMode,
    pub(super) other: LockMode,
    /// Set when both sides name partitions.
    pub(super) partition: Option<&'a str>,
}

pub(super) fn by_table(requests: Vec<LockRequest>) -> BTreeMap<TableName, TableRequest> {
    let mut tables = BTreeMap::new();
    for request in requests {
        let mode = request.mode;
        let asked = tables.entry(request.table).or_insert(TableRequest {
            whole: None,
            partitions: BTreeMap::new(),
        });
        let held = match request.partition {
            None => asked.whole.get_or_insert(mode),
            Some(partition) => asked.partitions.entry(partition).or_insert(mode),
        };
        *held = mode.max(*held);
    }
    tables
}

impl TableRequest {
    /// The table, as `None`, then the partitions.
    pub(super) fn parts(&self) -> impl Iterator<Item = (Option<&str>, LockMode)> {
        let partitions = self.partitions.iter();
        let whole = self.whole.map(|mode| (None, mode));
        (whole.into_iter()).chain(partitions.map(|(path, mode)| (Some(&**path), *mode)))
    }

    pub(super) fn conflict_with(&self, other: &TableRequest) -> Option<Conflict<'_>> {
        self.parts().find_map(|(partition, wanted)| {
            let conflicts = |mode: &LockMode| wanted.conflicts_with(*mode);
            let conflict = |other, partition| Conflict {
                wanted,
                other,
                partition,
            };
            if let Some(mode) = other.whole.filter(conflicts) {
                return Some(conflict(mode, None));
            }
            let mode = match partition {
                None => other.partitions.values().copied().find(conflicts),
                Some(path) => other.overlapping(path).find(conflicts),
            };
            Some(conflict(mode?, partition))
        })
    }

    /// The modes on this path, above it and below it.
    fn overlapping(&self, path: &str) -> impl Iterator<Item = LockMode> {
        let above = ancestors(path).chain([path]);
        // `0` is the character after the slash.
        let below = self
            .partitions
            .range(format!("{path}/")..format!("{path}0"));
        (above.filter_map(|path| self.partitions.get(path)))
            .chain(below.map(|(_, mode)| mode))
            .copied()
    }
}
