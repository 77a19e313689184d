//! Looking out for another program's writes, and giving way to them.

use std::sync::Arc;
use std::time::Duration;

use grebe_base::Result;

use super::Directory;
use crate::catalog::{Custody, Decision};
use crate::table::Table;

const TICK: Duration = Duration::from_secs(1);

/// Listings cost money. A job that was writing an attached table when it was barred shows itself
/// soon or never, so the looks grow rarer, up to this many ticks apart.
const LONGEST_GAP: u64 = 300;

impl Directory {
    /// For a table that has just been loaded or created.
    pub fn start_watching(self: &Arc<Self>, table: &Arc<Table>) {
        let (directory, table) = (Arc::clone(self), Arc::clone(table));
        self.term.run(async move {
            let is_at_risk = table.entry().is_attached() || !table.bars_other_writers();
            let mut waited = if is_at_risk { 0 } else { LONGEST_GAP * 10 };
            loop {
                let gap = (waited / 10).clamp(1, LONGEST_GAP);
                let pause = directory.term.pause(TICK * gap as u32);
                if table.dropped.run_until_cancelled(pause).await != Some(true) {
                    return Ok(());
                }
                waited += gap;
                if let Err(cause) = directory.look_for_intruder(&table).await {
                    tracing::warn!(%cause, table = table.info().name, "cannot check for other writers");
                }
            }
        });
    }

    pub async fn look_for_intruder(self: &Arc<Self>, table: &Arc<Table>) -> Result<()> {
        let checked = self.other_writers.check_none(table).await;
        match table.check_no_intrusion() {
            Ok(()) => checked,
            Err(_) => Arc::clone(self).give_way(Arc::clone(table)).await,
        }
    }

    /// Follows a table that has had an intruder.
    pub(super) async fn give_way(self: Arc<Self>, table: Arc<Table>) -> Result<()> {
        let _name = self.name_turn(&table.entry().definition.name).await;
        let is_listed = (self.tables.same(&table.entry())).is_ok_and(|it| Arc::ptr_eq(&it, &table));
        let Some(evidence) = table.intrusion.lock().clone().filter(|_| is_listed) else {
            return Ok(());
        };
        // An event that began before the intrusion was noted may still change the definition.
        drop(table.deciding.write().await);
        if table.is_loaded() {
            self.commits.publish_backlog(&table).await?;
        }
        let writes = self.other_writers.overlapping_writes(&table).await?;
        let custody = match writes.is_empty() {
            true => Custody::Contested(evidence),
            false => Custody::Overlapped { evidence, writes },
        };
        let entry = table.entry().changed(|it| it.custody = custody);
        let decision = Decision::Redefine {
            table: Arc::clone(&entry.stored),
        };
        self.term.decide_in_catalog(vec![decision]).await?;
        table.close().await;
        let followed = Arc::new(Table::new(entry, Arc::clone(&table.store)));
        self.tables.replace(&table, &followed);
        Ok(())
    }
}
