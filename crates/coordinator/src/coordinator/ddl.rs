//! DDL as statements call it.

use std::sync::Arc;

use grebe_base::Result;
use grebe_storage::Store;
use grebe_tasks::open_table_store;

use super::Coordinator;
use crate::catalog::Grant;
use crate::ddl::Alteration;
use crate::definition::TableSpec;
use crate::definition::ViewDefinition;
use crate::leader::Leader;
use crate::locks::{Caller, LockMode, LockRequest, Locks};
use crate::names::TableName;
use crate::table::TableEntry;

/// Readers of plain files pass over names that start with a dot.
const EXPORT_SCRATCH: &str = ".grebe-unfinished";

impl Coordinator {
    pub async fn create_database(&self, name: &str) -> Result<()> {
        let (leader, name) = (self.leader_with_room().await?, name.to_owned());
        leader
            .term
            .run(leader.ddl.clone().create_database(name))
            .await
    }

    pub async fn drop_database(&self, caller: &Caller, name: &str, cascade: bool) -> Result<()> {
        let leader = self.leader().await?;
        let tables = leader
            .directory
            .tables_in(name)?
            .into_iter()
            .filter(|_| cascade);
        let tables: Vec<_> = tables
            .map(|it| it.entry().definition.name.clone())
            .collect();
        let sources = self.sources();
        let written = sources
            .iter()
            .flat_map(|(source, _)| source.tables.values());
        for table in written.filter(|it| it.name.database.eq_ignore_ascii_case(name)) {
            self.check_no_source(&table.name).await?;
        }
        let locks = self.lock_exclusively(caller, &tables).await?;
        (leader.term.run(
            leader
                .ddl
                .clone()
                .drop_database(name.to_owned(), tables, cascade, locks),
        ))
        .await
    }

    /// Also gives notes for the user on the table's properties.
    pub async fn create_table(&self, spec: &TableSpec) -> Result<(Arc<TableEntry>, Vec<String>)> {
        let leader = self.leader_with_room().await?;
        leader.term.catalog().check_not_mirrored(&spec.name)?;
        leader
            .term
            .run(leader.ddl.clone().create_table(spec.clone()))
            .await
    }

    /// Says whether UNDROP can bring it back.
    pub async fn drop_table(&self, caller: &Caller, name: &TableName) -> Result<bool> {
        self.check_no_source(name).await?;
        let (leader, locks) = self.alone_with(caller, name).await?;
        leader
            .term
            .run(leader.ddl.clone().drop_table(name.clone(), locks))
            .await
    }

    /// Also deletes the dropped tables of that name.
    pub async fn purge_table(&self, caller: &Caller, name: &TableName) -> Result<()> {
        self.check_no_source(name).await?;
        let (leader, locks) = self.alone_with(caller, name).await?;
        leader
            .term
            .run(leader.ddl.clone().purge_table(name.clone(), locks))
            .await
    }

    pub async fn undrop_table(&self, caller: &Caller, name: &TableName) -> Result<()> {
        self.check_not_mirrored(name).await?;
        let (leader, locks) = self.alone_with(caller, name).await?;
        leader.term.check_room().await?;
        leader
            .term
            .run(leader.ddl.clone().undrop(name.clone(), locks))
            .await
    }

    /// All are on one table, view or database.
    pub async fn grant(&self, grants: Vec<Grant>) -> Result<()> {
        let leader = self.leader_with_room().await?;
        leader.term.run(leader.ddl.clone().grant(grants)).await
    }

    /// Gives the number of them that there were.
    pub async fn revoke(&self, grants: Vec<Grant>) -> Result<usize> {
        let leader = self.leader().await?;
        leader.term.run(leader.ddl.clone().revoke(grants)).await
    }

    pub async fn rename_table(
        &self,
        caller: &Caller,
        old: &TableName,
        new: &TableName,
    ) -> Result<()> {
        self.check_no_source(old).await?;
        self.check_not_mirrored(new).await?;
        let names = [old.clone(), new.clone()];
        let locks = self.lock_exclusively(caller, &names).await?;
        let (leader, [old, new]) = (self.leader_with_room().await?, names);
        leader.term.check_locks(&locks)?;
        leader
            .term
            .run(leader.ddl.clone().rename(old, new, locks))
            .await
    }

    pub async fn create_view(&self, view: ViewDefinition, replaces: bool) -> Result<()> {
        let leader = self.leader_with_room().await?;
        leader
            .term
            .run(leader.ddl.clone().create_view(view, replaces))
            .await
    }

    pub async fn drop_view(&self, name: &TableName) -> Result<()> {
        let leader = self.leader_with_room().await?;
        leader
            .term
            .run(leader.ddl.clone().drop_view(name.clone()))
            .await
    }

    /// Gives the table up, with its files in a state that Spark can write.
    pub async fn detach_table(&self, caller: &Caller, name: &TableName) -> Result<()> {
        self.check_no_source(name).await?;
        let (leader, locks) = self.alone_with(caller, name).await?;
        leader.term.check_room().await?;
        leader
            .term
            .run(leader.ddl.clone().detach(name.clone(), locks))
            .await
    }

    /// Says whether there was one.
    pub async fn delete_metadata_table(&self, caller: &Caller, name: &TableName) -> Result<bool> {
        let (leader, locks) = self.alone_with(caller, name).await?;
        leader.term.check_room().await?;
        leader
            .term
            .run(
                leader
                    .directory
                    .clone()
                    .delete_metadata_table(name.clone(), locks),
            )
            .await
    }

    /// Gives notes for the user.
    pub async fn alter_table(
        &self,
        caller: &Caller,
        name: &TableName,
        change: Alteration,
    ) -> Result<Vec<String>> {
        if matches!(&change, Alteration::Columns { changes, .. } if !changes.is_empty()) {
            self.check_not_mirrored(name).await?;
        }
        self.alter(caller, name, change).await
    }

    pub(super) async fn alter(
        &self,
        caller: &Caller,
        name: &TableName,
        change: Alteration,
    ) -> Result<Vec<String>> {
        let (leader, locks) = self.alone_with(caller, name).await?;
        leader.term.check_room().await?;
        leader
            .term
            .run(leader.ddl.clone().alter(name.clone(), change, locks))
            .await
    }

    /// Refuses a folder outside the warehouse and the allowed locations.
    pub async fn open_location(&self, text: &str) -> Result<Arc<dyn Store>> {
        let leader = self.leader().await?;
        let location = leader
            .ddl
            .allowed_folder(text)?
            .location(&leader.term.warehouse)?;
        open_table_store(&*leader.directory.stores, &location)
    }

    /// The folder and the name for a file that a statement is to write. It must be in an allowed
    /// location, and in no Hudi table.
    pub async fn open_export(&self, text: &str) -> Result<(Arc<dyn Store>, String)> {
        let leader = self.leader().await?;
        let (folder, name) = leader.ddl.export_place(text)?;
        Ok((leader.directory.stores.open(&folder, EXPORT_SCRATCH)?, name))
    }

    pub(super) async fn alone_with(
        &self,
        caller: &Caller,
        name: &TableName,
    ) -> Result<(Arc<Leader>, Locks)> {
        let locks = self
            .lock_exclusively(caller, std::slice::from_ref(name))
            .await?;
        let leader = self.leader().await?;
        leader.term.check_locks(&locks).map(|()| (leader, locks))
    }

    pub(super) async fn lock_exclusively(
        &self,
        caller: &Caller,
        tables: &[TableName],
    ) -> Result<Locks> {
        let request = |name: &TableName| LockRequest::table(name.clone(), LockMode::Exclusive);
        self.lock(caller, tables.iter().map(request).collect())
            .await
    }
}
