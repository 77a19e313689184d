//! Where a table may lie, and clearing the folders of those that are gone.

use std::collections::BTreeSet;

use grebe_base::{Error, Result};
use grebe_cluster::Share;
use grebe_hudi::PROPERTIES_PATH;
use grebe_storage::Location;
use grebe_tasks::open_table_store;
use tokio::sync::OwnedRwLockWriteGuard;
use uuid::Uuid;

use super::Ddl;
use crate::catalog::{Decision, DroppedTable, Folder, UnfinishedTable};
use crate::definition::{TableFormat, TableSpec};
use crate::names::TableName;
use crate::table::is_written_since;
use crate::term::{CONTROL_FOLDER, retry_briefly};

/// No other table is created in or around a folder while this lives.
pub(super) struct TakenFolder<'a> {
    ddl: &'a Ddl,
    name: TableName,
    /// The table that was set aside in it, which is not purged meanwhile.
    pub dropped: Option<DroppedTable>,
    no_purge: Option<OwnedRwLockWriteGuard<()>>,
}

impl Drop for TakenFolder<'_> {
    fn drop(&mut self) {
        self.ddl.folders.taken.lock().remove(&self.name);
    }
}

impl Ddl {
    pub fn choose_folder(&self, spec: &TableSpec) -> Result<Folder> {
        if let Some(location) = &spec.location {
            return self.allowed_folder(location);
        }
        // A table that was renamed keeps the folder of its first name. No name has a dash.
        let TableName { database, table } = &spec.name;
        let catalog = self.term.catalog();
        let all = catalog
            .tables
            .values()
            .map(|it| &it.stored)
            .chain(catalog.dropped_tables());
        let kept = all.filter(|it| !it.attached && it.definition.name != spec.name);
        let kept = BTreeSet::from_iter(
            kept.map(|it| it.folder.key())
                .filter(|it| it.contains(table.as_str())),
        );
        drop(catalog);
        let mut path = format!("{database}/{table}");
        for number in 2.. {
            if !kept.contains(&path) {
                break;
            }
            path = format!("{database}/{table}-{number}");
        }
        self.allowed_folder(&path)
    }

    /// A relative path starts from the warehouse.
    pub fn allowed_folder(&self, text: &str) -> Result<Folder> {
        let asked = match text.starts_with('/') || text.contains(':') {
            true => Location::parse(text)?,
            false => self.term.warehouse.join(text.trim_end_matches('/'))?,
        };
        let location = self.directory.stores.resolve(&asked)?;
        let is_allowed = |root| location.relative_to(root).is_some();
        let folder = match location.relative_to(&self.term.warehouse) {
            Some(path) => Folder::InWarehouse(path),
            None if self.folders.allowed.iter().any(is_allowed) => {
                Folder::Outside(location.clone())
            }
            None => {
                return Err(Error::permission_denied(format!(
                    "LOCATION {asked} is outside the warehouse and every --allow-location"
                )));
            }
        };
        if overlap(&location, &self.term.warehouse.join(CONTROL_FOLDER)?) {
            return Err(Error::invalid(overlapping(
                &location,
                "the warehouse's own files",
            )));
        }
        Ok(folder)
    }

    pub fn export_place(&self, text: &str) -> Result<(Location, String)> {
        let outside = |text: &str| match self.allowed_folder(text)? {
            Folder::Outside(location) => Ok(location),
            Folder::InWarehouse(_) => Err(Error::permission_denied(format!(
                "{text} is in the warehouse: COPY writes only under an --allow-location outside it"
            ))),
        };
        let file = outside(text)?;
        self.check_unshared(&file, TableFormat::Parquet)?;
        let path = file.to_string();
        let (folder, name) = path.rsplit_once('/').unwrap_or_default();
        Ok((
            outside(if folder.is_empty() { "/" } else { folder })?,
            name.to_owned(),
        ))
    }

    /// For the holder of the name's turn. What an earlier table has left there is deleted. One that
    /// is set aside is in the way, unless the caller `inherits` just its folder.
    pub(super) async fn take_folder(
        &self,
        name: &TableName,
        folder: &Folder,
        format: TableFormat,
        inherits: bool,
    ) -> Result<TakenFolder<'_>> {
        let location = &folder.location(&self.term.warehouse)?;
        {
            let mut taken = self.folders.taken.lock();
            if let Some((other, _)) = taken.iter().find(|(_, it)| overlap(location, it)) {
                let owner = format!("table {other}, which is being created");
                return Err(Error::aborted(overlapping(location, &owner)));
            }
            self.check_unshared(location, format)?;
            taken.insert(name.clone(), location.clone());
        }
        let mut taken = TakenFolder {
            ddl: self,
            name: name.clone(),
            dropped: None,
            no_purge: None,
        };
        let dropped = Vec::from_iter(self.term.catalog().dropped_tables().cloned());
        for table in dropped {
            if inherits && table.folder == *folder {
                taken.no_purge = Some(self.folders.purge_turns.exclusive(table.id).await);
                taken.dropped = self.term.catalog().dropped.get(&table.id).cloned();
                taken.no_purge.take_if(|_| taken.dropped.is_none());
            } else if overlap(location, &table.folder.location(&self.term.warehouse)?) {
                let name = &table.definition.name;
                let owner = format!("the dropped table {name}: run DROP TABLE {name} PURGE first");
                return Err(Error::invalid(overlapping(location, &owner)));
            }
        }
        for (table, folder) in self.unpurged() {
            if overlap(location, &folder.location(&self.term.warehouse)?) {
                self.purge(table).await.map_err(|cause| {
                    let owner = format!("a dropped table that cannot be deleted yet: {cause}");
                    Error::unavailable(overlapping(location, &owner))
                })?;
            }
        }
        Ok(taken)
    }

    pub(super) fn check_unshared(&self, location: &Location, format: TableFormat) -> Result<()> {
        for other in self.tables.all().iter().map(|table| table.entry()) {
            // Nobody here writes other formats, so a Hive table may be read as of several write ids.
            let may_share = ![format, other.definition.format].contains(&TableFormat::Hudi);
            if !may_share && overlap(location, &other.info.location) {
                let owner = format!("table {}", other.info.name);
                return Err(Error::invalid(overlapping(location, &owner)));
            }
        }
        Ok(())
    }

    /// The dropped and unfinished tables that may still have files.
    pub fn unpurged(&self) -> Vec<(Uuid, Folder)> {
        let catalog = self.term.catalog();
        let dropped =
            (catalog.unpurged.iter()).map(|(id, path)| (*id, Folder::InWarehouse(path.clone())));
        let unfinished = catalog
            .unfinished
            .iter()
            .map(|(id, it)| (*id, it.folder.clone()));
        dropped.chain(unfinished).collect()
    }

    /// What fails here is tried again when the folder is needed, and at the next start.
    pub async fn try_to_purge(&self, table: Uuid) {
        if let Err(cause) = self.purge(table).await {
            tracing::warn!(%cause, "cannot delete the files of a table that is gone");
        }
    }

    pub(super) async fn purge(&self, table: Uuid) -> Result<()> {
        let _turn = self.folders.purge_turns.exclusive(table).await;
        if self.term.catalog().dropped.contains_key(&table) {
            let decide = || {
                self.term
                    .decide_in_catalog(vec![Decision::DropTable { table }])
            };
            self.term.making_room(Share::All, decide).await?;
        }
        let (dropped, unfinished) = {
            let catalog = self.term.catalog();
            (
                catalog.unpurged.get(&table).cloned(),
                catalog.unfinished.get(&table).cloned(),
            )
        };
        let open = |folder: &Folder| {
            open_table_store(
                &*self.directory.stores,
                &folder.location(&self.term.warehouse)?,
            )
        };
        if let Some(path) = dropped {
            let store = open(&Folder::InWarehouse(path))?;
            retry_briefly(|| store.delete_all()).await?;
        } else if let Some(UnfinishedTable { folder, since }) = unfinished {
            // The folder was never Grebe's, so another program may have put something there since.
            let store = open(&folder)?;
            store.sweep_scratch().await?;
            let mut paths = Vec::from_iter(store.list("").await?.into_iter().map(|it| it.path));
            let holds_table = paths.iter().any(|path| path == PROPERTIES_PATH)
                && self.term.catalog().dropped_in(&folder).is_none();
            paths.retain(|path| !holds_table && is_written_since(path, since));
            store.delete(&paths).await?;
        } else {
            return Ok(());
        }
        let decide = || self.term.decide_in_catalog(vec![Decision::Purge { table }]);
        self.term.making_room(Share::All, decide).await
    }
}

fn overlap(one: &Location, other: &Location) -> bool {
    one.relative_to(other).is_some() || other.relative_to(one).is_some()
}

fn overlapping(location: &Location, owner: &str) -> String {
    format!("LOCATION {location} overlaps the folder of {owner}")
}
