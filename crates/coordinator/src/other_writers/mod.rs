//! Barring other writers from a table while Grebe has it, and letting them in again.
//!
//! The properties are always written first, and the timeline listed afterwards. A writer that
//! starts later is refused, and one that had begun its instant is seen.

mod authorship;
mod intrusion;

use std::sync::Arc;

use grebe_base::{Error, ErrorKind, Result};
use grebe_hudi::Ownership;

use crate::catalog::{Custody, Folder};
use crate::commits::Commits;
use crate::table::Table;
use crate::term::Term;

pub(crate) struct OtherWriters {
    term: Arc<Term>,
    commits: Arc<Commits>,
}

impl OtherWriters {
    pub fn new(term: &Arc<Term>, commits: &Arc<Commits>) -> Arc<Self> {
        let (term, commits) = (Arc::clone(term), Arc::clone(commits));
        Arc::new(Self { term, commits })
    }

    /// For a table that is about to be loaded, which would already tidy its folder.
    pub async fn check_not_shared_with_copy(&self, table: &Table) -> Result<()> {
        if !is_in_warehouse(table)
            && let Ok(ownership) = self.ownership(table).await
            && let Some(evidence) = self.other_owner(table, &ownership)
        {
            return Err(table.note_intrusion(evidence));
        }
        Ok(())
    }

    pub async fn ownership(&self, table: &Table) -> Result<Ownership> {
        let read = Ownership::read(&*table.store).await;
        read.map_err(Error::missing_is_data_loss)
    }

    /// What shows that the table has passed to another warehouse.
    pub fn other_owner(&self, table: &Table, ownership: &Ownership) -> Option<String> {
        let owner = ownership.owner_other_than(&self.commits.owner_name(table))?;
        Some(format!("the Grebe warehouse {owner} owns it"))
    }

    /// Says whether the properties had to be written.
    pub async fn bar(&self, table: &Table, ownership: Ownership) -> Result<bool> {
        let owner = self.commits.owner_name(table);
        if ownership.is_held_by(&owner) {
            return Ok(false);
        }
        // The next leader may have detached the table.
        if !self.term.leads() {
            return Err(Term::ended());
        }
        ownership.take(&*table.store, &owner).await.map(|()| true)
    }

    /// For a table that is being loaded, which an earlier release may have left open to others. Says
    /// whether the timeline must be listed again.
    ///
    /// A failure must not stop the table's reads. Its first write tries again.
    pub async fn bar_at_load(&self, table: &Table) -> Result<bool> {
        let ownership = self.ownership(table).await;
        if let Some(evidence) = ownership
            .as_ref()
            .ok()
            .and_then(|it| self.other_owner(table, it))
        {
            return Err(table.note_intrusion(evidence));
        }
        let written = async { self.bar(table, ownership?).await }.await;
        table.set_bars_other_writers(written.is_ok());
        Ok(written.unwrap_or_else(|cause| {
            tracing::warn!(%cause, table = table.info().name, "cannot bar other writers");
            false
        }))
    }

    /// For tables that are about to leave the catalog. The caller keeps them from deciding anything.
    ///
    /// This comes before the decision, so that no crash leaves a table barred by nobody. If the
    /// table stays after all, it is barred again before it is written.
    pub async fn admit(&self, tables: &[Arc<Table>], detaches: bool) -> Result<()> {
        for table in tables {
            let stored = Arc::clone(&table.entry().stored);
            let is_handed_back = detaches || stored.attached;
            if !is_handed_back && is_in_warehouse(table) {
                continue;
            }
            match self.release(table).await {
                Err(cause) if is_handed_back && stored.custody != Custody::Followed => {
                    return Err(cause.context(format_args!("table {}", table.info().name)));
                }
                // Such a table can be dropped even if its storage is out of reach.
                Err(cause) => {
                    tracing::warn!(%cause, table = table.info().name, "cannot admit other writers");
                }
                Ok(()) => {}
            }
        }
        Ok(())
    }

    pub async fn release(&self, table: &Table) -> Result<()> {
        let ownership = match Ownership::read(&*table.store).await {
            // No writer could open the table anyway.
            Err(cause) if matches!(cause.kind(), ErrorKind::NotFound | ErrorKind::DataLoss) => {
                return Ok(());
            }
            read => read?,
        };
        if !self.term.leads() {
            return Err(Term::ended());
        }
        table.set_bars_other_writers(false);
        ownership
            .release(&*table.store, &self.commits.owner_name(table))
            .await
    }
}

fn is_in_warehouse(table: &Table) -> bool {
    matches!(table.entry().stored.folder, Folder::InWarehouse(_))
}
