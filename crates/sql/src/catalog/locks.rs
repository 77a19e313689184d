//! SHOW LOCKS and SHOW TRANSACTIONS, with Hive's columns.

use grebe_base::{Error, Result};
use grebe_coordinator::{Access, Coordinator, LockEntry, TableName};

use super::rows::{Row, number, optional, text};
use crate::syntax::PartitionClause;
use crate::write::folder_of;

pub(super) const LOCK_COLUMNS: &str = "lockid database table partition lock_state blocked_by lock_type transaction_id #last_heartbeat #acquired_at user hostname agent_info";
pub(super) const TRANSACTION_COLUMNS: &str =
    "txnid state #startedtime #lastheartbeattime user host";

#[derive(Debug)]
pub(crate) enum LockFilter {
    All,
    Database(String),
    Table(TableName, PartitionClause),
}

pub(super) async fn locks(
    coordinator: &Coordinator,
    access: &Access<'_>,
    filter: &LockFilter,
) -> Result<Vec<Row>> {
    let mut locks = access.locks().await?;
    match filter {
        LockFilter::All => {}
        LockFilter::Database(name) => {
            access.database(name).await?;
            locks.retain(|lock| lock.table.database.eq_ignore_ascii_case(name));
        }
        LockFilter::Table(name, partition) => {
            let table = coordinator.table(name).await?;
            locks.retain(|lock| lock.table == *name);
            if !partition.fixed.is_empty() {
                let fields = &table.definition.config.partition_fields;
                let is_leading = |(column, _): &(String, _)| {
                    let mut leading = fields.iter().take(partition.fixed.len());
                    leading.any(|field| field.eq_ignore_ascii_case(column))
                };
                let folder = folder_of(&table, partition)?;
                let folder = folder.filter(|_| partition.fixed.iter().all(is_leading));
                let folder = folder.ok_or_else(|| {
                    let fields = fields.join(", ");
                    Error::invalid(format!(
                        "table {name}: PARTITION must name a folder, by the first of ({fields})"
                    ))
                })?;
                let is_inside = |path: &String| {
                    (path.strip_prefix(&folder))
                        .is_some_and(|it| it.is_empty() || it.starts_with('/'))
                };
                locks.retain(|lock| lock.partition.as_ref().is_some_and(is_inside));
            }
        }
    }
    Ok(locks.iter().map(lock_row).collect())
}

fn lock_row(lock: &LockEntry) -> Row {
    vec![
        text(&lock.id),
        text(&lock.table.database),
        text(&lock.table.table),
        optional(lock.partition.as_ref()),
        text(if lock.acquired { "ACQUIRED" } else { "WAITING" }),
        optional(lock.blocked_by.as_ref()),
        text(lock.mode),
        optional(lock.transaction),
        number(lock.last_heartbeat_millis),
        lock.acquired_at_millis.into(),
        text(&lock.user),
        text(&lock.host),
        text(format_args!("session {}", lock.session)),
    ]
}

pub(super) async fn transactions(access: &Access<'_>) -> Result<Vec<Row>> {
    let transactions = access.transactions().await?;
    let rows = transactions.iter().map(|it| {
        vec![
            text(it.id),
            text(if it.aborted { "ABORTED" } else { "OPEN" }),
            number(it.started_millis),
            number(it.last_heartbeat_millis),
            text(&it.user),
            text(&it.host),
        ]
    });
    Ok(rows.collect())
}
