//! What sources need of the coordinator.

use std::sync::Arc;

use grebe_base::{Error, Result};
use grebe_hudi::ColumnChange;

use super::Coordinator;
use crate::catalog::Position;
use crate::ddl::Alteration;
use crate::definition::SourceDefinition;
use crate::locks::Caller;
use crate::names::TableName;

impl Coordinator {
    /// Empty unless this coordinator leads.
    pub fn sources(&self) -> Vec<(Arc<SourceDefinition>, Option<Position>)> {
        let Some(leader) = self.0.supervisor.current() else {
            return Vec::new();
        };
        let catalog = leader.term.catalog();
        let placed = |it: &Arc<SourceDefinition>| {
            (
                Arc::clone(it),
                catalog.positions.get(&it.position_key()).cloned(),
            )
        };
        catalog.sources.values().map(placed).collect()
    }

    pub async fn source(&self, name: &str) -> Result<Arc<SourceDefinition>> {
        let source = self.leader().await?.term.catalog().source(name).cloned();
        source.ok_or_else(|| Error::not_found(format!("source {name} does not exist")))
    }

    /// Fails unless the source is still `old`, which is `None` for a new one.
    pub async fn define_source(
        &self,
        old: Option<Arc<SourceDefinition>>,
        source: Arc<SourceDefinition>,
    ) -> Result<()> {
        let leader = self.leader_with_room().await?;
        leader
            .term
            .run(leader.ddl.clone().define_source(old, source))
            .await
    }

    pub async fn drop_source(&self, name: &str) -> Result<()> {
        let leader = self.leader().await?;
        leader
            .term
            .run(leader.ddl.clone().drop_source(name.to_owned()))
            .await
    }

    /// For the source that mirrors the table.
    pub async fn alter_mirror(
        &self,
        caller: &Caller,
        name: &TableName,
        changes: Vec<ColumnChange>,
    ) -> Result<()> {
        let comments = Vec::new();
        self.alter(caller, name, Alteration::Columns { changes, comments })
            .await
            .map(drop)
    }

    pub(super) async fn check_no_source(&self, table: &TableName) -> Result<()> {
        self.leader().await?.term.catalog().check_no_source(table)
    }

    pub(super) async fn check_not_mirrored(&self, table: &TableName) -> Result<()> {
        self.leader()
            .await?
            .term
            .catalog()
            .check_not_mirrored(table)
    }
}
