//! Giving a table up, in a state that Spark can write with its default settings.

use std::sync::Arc;

use grebe_base::{Error, ErrorKind, Result};
use grebe_worker::SIDE_FOLDER;

use crate::catalog::Custody;
use crate::table::Table;
use crate::term::Term;
use crate::{Locks, TableName};

impl Term {
    pub async fn detach(self: Arc<Self>, name: TableName, _exclusive: Locks) -> Result<()> {
        self.hand_back(&name).await?;
        let _catalog = self.catalog_turn.lock().await;
        self.remove_tables(&[self.table(&name)?], true, None).await
    }

    /// Settles a table that Grebe writes. The caller has locked it exclusively.
    pub async fn hand_back(self: &Arc<Self>, name: &TableName) -> Result<()> {
        let table = self.table(name)?;
        if table.following.is_some() {
            return Ok(());
        }
        match self.load(&table).await {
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
        self.look_for_intruder(&table).await?;
        if table.check_no_intrusion().is_err() {
            // Nobody has been told yet. The table is now followed, so the next DETACH succeeds.
            return match &self.table(name)?.entry().stored.custody {
                Custody::Overlapped { .. } => self.open(name).await.map(drop),
                _ => Ok(()),
            };
        }
        self.settle(&table).await
    }

    async fn settle(self: &Arc<Self>, table: &Arc<Table>) -> Result<()> {
        // Spark's default index does not see a key that is only in a log, and would insert it again.
        self.compact_all_logs(table).await?;
        let _services = table.services.stop().await;
        let _open = table.keep_open().await?;
        let pending = Vec::from_iter(table.state.lock().pending.values().copied());
        for instant in pending {
            self.roll_back(table, instant).await?;
        }
        let (unsettled, rolled_back) = {
            let state = table.state.lock();
            let rolled_back = Vec::from_iter(state.ledger.rolled_back.keys().copied());
            (self.unsettled(table, &state).next(), rolled_back)
        };
        if let Some(instant) = unsettled {
            return Err(Error::unavailable(format!(
                "table {}: a paused node may still write a file of instant {instant}, which Spark \
                 would one day take as committed; try again in {} s at most",
                table.info().name,
                self.paused_node_grace.as_secs()
            )));
        }
        let now = self.next_time(table)?;
        table.sweep(&rolled_back, Some(now)).await.map(drop)
    }
}

impl Table {
    /// A failure is only logged: Hudi ignores these files, and the next claim clears them.
    pub async fn delete_side_files(&self) {
        let delete = async {
            let files = self.store.list(SIDE_FOLDER).await?.into_iter();
            self.store
                .delete(&Vec::from_iter(files.map(|it| it.path)))
                .await
        };
        if let Err(cause) = delete.await {
            tracing::warn!(%cause, table = self.info().name, "cannot delete a detached table's side files");
        }
    }
}
