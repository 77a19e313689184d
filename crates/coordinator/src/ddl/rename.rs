//! Renaming a table. It keeps its folder, and the name that Hudi's properties give it.

use std::sync::Arc;

use grebe_base::Result;

use super::{Ddl, name_is_taken};
use crate::catalog::Decision;
use crate::locks::Locks;
use crate::names::{TableName, check_name};

impl Ddl {
    /// The caller has locked both names exclusively.
    pub async fn rename(
        self: Arc<Self>,
        old: TableName,
        mut new: TableName,
        _exclusive: Locks,
    ) -> Result<()> {
        check_name("table", &new.table)?;
        let _names = self.directory.name_turns(&old, &new).await;
        new.database = self.term.catalog().database(&new.database)?;
        if old != new && self.tables.get(&new).is_some() {
            return Err(name_is_taken(&new));
        }
        self.check_no_view(&new)?;
        let following = self.directory.table(&old)?.following.clone();
        let _not_replaced = match &following {
            Some(following) => Some(following.shared.turn.lock().await),
            None => None,
        };
        let table = self.directory.table(&old)?;
        let entry = table.entry().changed(|it| it.definition.name = new);
        let stored = Arc::clone(&entry.stored);
        self.term
            .decide_in_catalog(vec![Decision::Redefine { table: stored }])
            .await?;
        self.tables.rename(&table, entry);
        Ok(())
    }
}
