//! Giving a table up, in a state that Spark can write with its default settings.

use std::sync::Arc;

use grebe_base::{Error, ErrorKind, Result};

use super::Ddl;
use super::drop::Removal;
use crate::catalog::Custody;
use crate::locks::Locks;
use crate::names::TableName;
use crate::table::Table;

impl Ddl {
    pub async fn detach(self: Arc<Self>, name: TableName, _exclusive: Locks) -> Result<()> {
        self.hand_back(&name).await?;
        let _name = self.directory.name_turn(&name).await;
        self.remove_tables(vec![self.directory.table(&name)?], Removal::Detach, None)
            .await
            .map(drop)
    }

    /// Settles a table that Grebe writes. The caller has locked it exclusively.
    pub async fn hand_back(&self, name: &TableName) -> Result<()> {
        let table = self.directory.table(name)?;
        if table.following.is_some() {
            return Ok(());
        }
        match self.directory.load(&table).await {
            // Nothing can be done for it, and its owner may want to take it elsewhere.
            Err(cause)
                if matches!(
                    cause.kind(),
                    ErrorKind::DataLoss | ErrorKind::InvalidArgument
                ) =>
            {
                return Ok(());
            }
            loaded => loaded?,
        }
        self.directory.look_for_intruder(&table).await?;
        if table.check_no_intrusion().is_err() {
            // Nobody has been told yet. The table is now followed, so the next DETACH succeeds.
            return match &self.directory.table(name)?.entry().stored.custody {
                Custody::Overlapped { .. } => self.directory.open(name).await.map(drop),
                _ => Ok(()),
            };
        }
        self.settle(&table).await
    }

    async fn settle(&self, table: &Arc<Table>) -> Result<()> {
        // Spark's default index does not see a key that is only in a log, and would insert it again.
        self.services.compact_all_logs(table).await?;
        let _services = self.services.stop(table).await;
        let _open = table.keep_open().await?;
        let pending = Vec::from_iter(table.state.lock().pending.values().copied());
        for instant in pending {
            self.commits.roll_back(table, instant, None).await?;
        }
        let (unsettled, rolled_back) = {
            let state = table.state.lock();
            let rolled_back = Vec::from_iter(state.ledger.rolled_back.keys().copied());
            let unsettled = self.services.unsettled(table, &state).next();
            (
                unsettled.or(self.times.unsettled_reservation(table)),
                rolled_back,
            )
        };
        if let Some(instant) = unsettled {
            return Err(Error::unavailable(format!(
                "table {}: a paused node may still write a file of instant {instant}, which Spark \
                 would one day take as committed; try again in {} s at most",
                table.info().name,
                self.term.grace.as_secs()
            )));
        }
        self.services.give_up_restore_points(table).await?;
        let now = self.times.next(table)?;
        table.sweep(&rolled_back, Some(now)).await.map(drop)
    }
}
