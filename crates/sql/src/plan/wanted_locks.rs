//! The locks that a statement asks for: whole tables, or the partitions that its filters leave.
//!
//! Equality names partitions, also those that do not exist yet. Any other filter picks from those
//! that do, before the locks are taken, so it is tried again on the statement's own snapshot, and
//! the statement starts over if that has a partition which it has not locked.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::logical_expr::LogicalPlan;
use grebe_base::Result;
use grebe_coordinator::{
    LockMode, LockRequest, QueryKind, Snapshot, TableEntry, TableFormat, TableName,
};
use grebe_hudi::PARTITION_PATH;

use super::Snapshots;
use super::changes::Changes;
use super::sources::TableStandIn;
use crate::Engine;
use crate::error::Classify;
use crate::prepared::Tables;
use crate::runtime::Runtime;
use crate::scan::{PartitionFilter, plain_selection};

const MAX_LOCKED_PARTITIONS: usize = 10_000;
/// Locked when no partition is left, so that a lock on the whole table still holds the statement off.
const NO_PARTITION: &str = "(none)";

pub(crate) struct WantedLocks(BTreeMap<TableName, TableLocks>);

struct TableLocks {
    mode: LockMode,
    /// `None` for the whole table. A path stands for those below it too.
    partitions: Option<BTreeSet<String>>,
    /// The scans whose partitions only a snapshot can tell.
    scans: Vec<(QueryKind, PartitionFilter)>,
    /// Whether one of them has no equality to go by.
    needs_listing: bool,
}

impl WantedLocks {
    /// Where partitions can be locked, it starts with none. In a transaction nothing is locked for
    /// writing until COMMIT.
    pub fn new(tables: &Tables, in_transaction: bool) -> Self {
        let wanted = tables.locked().map(|(table, mode)| {
            let mode = match in_transaction {
                true => LockMode::SharedRead,
                false => mode,
            };
            let locks = TableLocks {
                mode,
                partitions: is_divisible(table, mode).then(BTreeSet::new),
                scans: Vec::new(),
                needs_listing: false,
            };
            (table.definition.name.clone(), locks)
        });
        Self(wanted.collect())
    }

    pub fn has_partitions(&self) -> bool {
        self.0.values().any(|locks| locks.partitions.is_some())
    }

    pub fn widen_all(&mut self) {
        self.0.values_mut().for_each(TableLocks::widen);
    }

    /// Adds a partition of a table that is locked, or for `None` all of it.
    pub fn add(&mut self, table: &TableName, partition: Option<String>) {
        match (self.0.get_mut(table), partition) {
            (Some(locks), Some(partition)) => drop(locks.add([partition])),
            (Some(locks), None) => locks.widen(),
            (None, _) => {}
        }
    }

    /// Keeps other writers off all of a table that is locked.
    pub fn hold_for_writing(&mut self, table: &TableName) {
        if let Some(locks) = self.0.get_mut(table) {
            locks.mode = LockMode::ExclWrite;
            locks.widen();
        }
    }

    /// Adds what the scans of an analysed plan can read.
    pub fn add_scans(&mut self, runtime: &Runtime, plan: LogicalPlan) -> Result<()> {
        if let Some(table) = read_whole_by(&plan) {
            self.add(&table, None);
            return Ok(());
        }
        // What fails here is for the query itself to report.
        let Ok(plan) = runtime.push_filters_down(plan) else {
            self.widen_all();
            return Ok(());
        };
        let walk = plan.apply_with_subqueries(|node| {
            let LogicalPlan::TableScan(scan) = node else {
                return Ok(TreeNodeRecursion::Continue);
            };
            if let Some(changes) = Changes::of(scan) {
                self.add(&changes.table, None);
            } else if let Some(read) = TableStandIn::of(scan)
                && let Some(locks) = self.0.get_mut(&read.table.definition.name)
            {
                match PartitionFilter::new(Arc::clone(&read.table.info), &scan.filters) {
                    Some(filter) => locks.add_scan(runtime, read.kind.clone(), filter),
                    None => locks.widen(),
                }
            }
            Ok(TreeNodeRecursion::Continue)
        });
        walk.map(drop).classify()
    }

    /// Adds the partitions that exist now and pass the filters.
    pub async fn add_present(&mut self, engine: &Engine) -> Result<()> {
        for (name, locks) in self.0.iter_mut().filter(|(_, it)| it.needs_listing) {
            locks.add_read(&engine.runtime, &engine.coordinator.snapshot(name).await?)?;
        }
        Ok(())
    }

    /// Adds those of the statement's snapshots. False if one of them was not locked.
    pub fn confirm(&mut self, runtime: &Runtime, snapshots: &Snapshots) -> Result<bool> {
        let mut complete = true;
        for (name, locks) in &mut self.0 {
            complete &= !locks.add_read(runtime, snapshots.of(name)?)?;
        }
        Ok(complete)
    }

    pub fn is_whole(&self, table: &TableName) -> bool {
        self.0.get(table).is_some_and(|it| it.partitions.is_none())
    }

    pub fn covers(&self, table: &TableName, partition: &str) -> bool {
        self.0.get(table).is_some_and(|it| it.covers(partition))
    }

    pub fn requests(&self) -> Vec<LockRequest> {
        let requests = self.0.iter().flat_map(|(table, locks)| {
            let partitions: Vec<_> = match &locks.partitions {
                None => vec![None],
                Some(paths) if paths.is_empty() => vec![Some(NO_PARTITION.to_owned())],
                Some(paths) => paths.iter().cloned().map(Some).collect(),
            };
            partitions.into_iter().map(|partition| LockRequest {
                table: table.clone(),
                partition,
                mode: locks.mode,
            })
        });
        requests.collect()
    }
}

/// The one table of a plan so plain that no optimizer is needed to see that it names no partition.
fn read_whole_by(plan: &LogicalPlan) -> Option<TableName> {
    let (predicate, scan) = plain_selection(plan)?;
    let definition = &TableStandIn::of(scan)?.table.definition;
    let names = definition
        .config
        .partition_fields
        .iter()
        .map(String::as_str);
    let mut names = names.chain([PARTITION_PATH]);
    let columns = predicate.column_refs();
    let is_used = |name: &str| columns.iter().any(|it| it.name.eq_ignore_ascii_case(name));
    (!names.any(is_used)).then(|| definition.name.clone())
}

/// Under a table-wide key, a write to one partition can take a row from any other.
fn is_divisible(table: &TableEntry, mode: LockMode) -> bool {
    let config = &table.definition.config;
    table.definition.format == TableFormat::Hudi
        && !config.partition_fields.is_empty()
        && (mode == LockMode::SharedRead || !config.table_wide_key)
}

impl TableLocks {
    fn widen(&mut self) {
        (self.partitions, self.needs_listing) = (None, false);
        self.scans.clear();
    }

    fn covers(&self, partition: &str) -> bool {
        let above = partition
            .match_indices('/')
            .map(|(end, _)| &partition[..end]);
        (self.partitions.as_ref())
            .is_none_or(|locked| above.chain([partition]).any(|it| locked.contains(it)))
    }

    /// Whether any was new.
    fn add(&mut self, paths: impl IntoIterator<Item = String>) -> bool {
        let new: Vec<_> = paths.into_iter().filter(|it| !self.covers(it)).collect();
        let grows = !new.is_empty();
        if let Some(partitions) = &mut self.partitions {
            partitions.extend(new);
            if partitions.len() > MAX_LOCKED_PARTITIONS {
                self.widen();
            }
        }
        grows
    }

    fn add_scan(&mut self, runtime: &Runtime, kind: QueryKind, filter: PartitionFilter) {
        if self.partitions.is_none() {
            return;
        }
        let named = filter.named(&runtime.state);
        // Another writer may have spelled a folder otherwise, and a write must not miss it.
        if named.is_none() || self.mode != LockMode::SharedRead {
            self.scans.push((kind, filter));
        }
        self.needs_listing |= named.is_none();
        self.add(named.into_iter().flatten());
    }

    /// Whether the scans read a partition of `snapshot` that was not claimed.
    fn add_read(&mut self, runtime: &Runtime, snapshot: &Snapshot) -> Result<bool> {
        let mut paths = BTreeSet::new();
        for (kind, filter) in &self.scans {
            let read = snapshot.read(kind)?;
            let mut partitions = read.partitions();
            filter.prune(&runtime.state, &mut partitions);
            paths.extend(partitions.into_iter().map(str::to_owned));
        }
        Ok(self.add(paths))
    }
}
