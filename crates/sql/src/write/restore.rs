//! RESTORE: one commit of the changes that lead back to an earlier version.

use futures::TryStreamExt;
use grebe_base::{Error, Result};
use grebe_coordinator::{TableName, WriteMode, WriteTarget};
use grebe_hudi::InstantTime;

use crate::Output;
use crate::session::Execution;

pub(crate) async fn restore(
    execution: Execution<'_>,
    name: &TableName,
    time: Option<InstantTime>,
) -> Result<Output> {
    let Execution {
        context,
        locks,
        input,
        ..
    } = execution;
    let Some(locks) = locks.filter(|_| context.transaction.is_none()) else {
        return Err(Error::invalid("RESTORE cannot be part of a transaction"));
    };
    let time = time.ok_or_else(|| Error::invalid("RESTORE has no time"))?;
    if time.unix_millis()
        > context.engine.env.unix_millis().max(
            input
                .snapshots
                .of(name)?
                .last_completion()
                .map_or(0, InstantTime::unix_millis),
        )
    {
        return Err(Error::invalid(format!(
            "{time} lies in the future; a time without an offset is in UTC"
        )));
    }
    let snapshot = input.snapshots.of(name)?;
    let way_back = snapshot.way_back(time).await?;
    let mut write = context
        .begin_write(WriteTarget::Table(snapshot.table()), WriteMode::Merge)
        .await?;
    write.restore(&way_back)?;
    for request in &way_back.requests {
        let mut changes = context.engine.worker.changes_as_writes(request.clone());
        while let Some((change, rows)) = changes.try_next().await? {
            if rows.num_rows() > 0 {
                write.push(change, rows).await?;
            }
        }
    }
    let outcome = write.commit_under(locks).await?;
    Output::written(outcome.rows_sent, outcome.instant)
}
