use std::collections::BTreeMap;

use super::{LockMode, LockRequest};
use crate::TableName;

/// All that one statement asks of one table.
#[derive(Debug)]
pub(super) struct Claim {
    pub(super) session: u64,
    whole: Option<LockMode>,
    partitions: BTreeMap<String, LockMode>,
    /// Over the table and its partitions. It settles most comparisons by itself.
    strongest: LockMode,
}

pub(super) struct Conflict<'a> {
    pub(super) wanted: LockMode,
    pub(super) earlier: LockMode,
    /// Set when both sides name this partition.
    pub(super) partition: Option<&'a str>,
}

pub(super) fn by_table(session: u64, requests: Vec<LockRequest>) -> BTreeMap<TableName, Claim> {
    let mut claims = BTreeMap::new();
    for request in requests {
        let mode = request.mode;
        let claim = claims.entry(request.table).or_insert(Claim {
            session,
            whole: None,
            partitions: BTreeMap::new(),
            strongest: mode,
        });
        claim.strongest = claim.strongest.max(mode);
        let held = match request.partition {
            None => claim.whole.get_or_insert(mode),
            Some(partition) => claim.partitions.entry(partition).or_insert(mode),
        };
        *held = mode.max(*held);
    }
    claims
}

impl Claim {
    pub(super) fn conflict_with(&self, earlier: &Claim) -> Option<Conflict<'_>> {
        let between = |wanted: Option<LockMode>, earlier: Option<LockMode>, partition| {
            let (wanted, earlier) = wanted.zip(earlier)?;
            wanted.conflicts_with(earlier).then_some(Conflict {
                wanted,
                earlier,
                partition,
            })
        };
        if !self.strongest.conflicts_with(earlier.strongest) {
            return None;
        }
        between(self.whole, Some(earlier.strongest), None)
            .or_else(|| between(Some(self.strongest), earlier.whole, None))
            .or_else(|| {
                self.partitions.iter().find_map(|(partition, &wanted)| {
                    let held = earlier.partitions.get(partition).copied();
                    between(Some(wanted), held, Some(partition))
                })
            })
    }
}
