//! Tables and columns that come with rows. Each is named after the mark of its one row.

use std::sync::Arc;

use grebe_base::{ErrorKind, Result};
use grebe_coordinator::{Caller, Coordinator, QueryKind, TableName, WriteTarget};
use grebe_hudi::{PROPERTIES_PATH, TableType};

use super::clients::{Client, scan};
use super::cluster::Cluster;
use super::history::{History, Made, Told};
use crate::lake::staged;
use crate::model::upserts;
use crate::rows::{Shape, new_column, row};

fn name(mark: i64) -> String {
    format!("made_{mark}")
}

fn table(mark: i64) -> TableName {
    TableName::new("default", name(mark))
}

impl Client {
    pub async fn create_with_rows(&self, coordinator: &Coordinator) -> Result<()> {
        let (mark, mut spec) = (
            self.history.next_mark(),
            Shape::plain(TableType::MergeOnRead).spec(),
        );
        spec.name = table(mark);
        self.define(coordinator, WriteTarget::New(&spec), mark, Made::Table)
            .await
    }

    pub async fn add_column_with_rows(&self, coordinator: &Coordinator) -> Result<()> {
        let mut earlier = self.history.definitions().into_iter();
        let Some((made, _)) = earlier.rfind(|(_, it)| *it == (Made::Table, Told::Committed)) else {
            return self.create_with_rows(coordinator).await;
        };
        let (mark, entry) = (
            self.history.next_mark(),
            coordinator.table(&table(made)).await?,
        );
        let target = WriteTarget::Widened(&entry, vec![new_column(&name(mark))]);
        self.define(coordinator, target, mark, Made::Column(made))
            .await
    }

    async fn define(
        &self,
        coordinator: &Coordinator,
        target: WriteTarget<'_>,
        mark: i64,
        made: Made,
    ) -> Result<()> {
        self.history.define(mark, made, Told::Nothing);
        let rows = upserts([row(mark, 'a', 0)]);
        let outcome = async {
            staged(coordinator, target, &rows)
                .await?
                .commit(&Caller::new(0))
                .await
        }
        .await;
        self.history.define(mark, made, Told::of(&outcome));
        outcome.map(drop)
    }
}

/// Each is there with its row or not at all, as its client was told.
pub async fn check(cluster: &Arc<Cluster>, history: &History) -> Result<(), String> {
    for (mark, (made, told)) in history.definitions() {
        let (is_defined, has_row) = inspect(cluster, mark, made)
            .await
            .map_err(|it| format!("{it:?}"))?;
        if is_defined != has_row
            || told
                == if has_row {
                    Told::Failed
                } else {
                    Told::Committed
                }
        {
            return Err(format!(
                "{made:?} {mark} was {told:?}: defined {is_defined}, with its row {has_row}"
            ));
        }
        let properties = format!("lake/default/{}/{PROPERTIES_PATH}", name(mark));
        let is_published = cluster.objects.size(&properties).await.unwrap().is_some();
        if made == Made::Table && is_published != is_defined {
            return Err(format!(
                "other engines disagree on whether there is a table {mark}"
            ));
        }
    }
    Ok(())
}

async fn inspect(cluster: &Arc<Cluster>, mark: i64, made: Made) -> Result<(bool, bool)> {
    let of_table = if let Made::Column(table) = made {
        table
    } else {
        mark
    };
    let snapshot = match cluster
        .coordinator()
        .await
        .1
        .snapshot(&table(of_table))
        .await
    {
        Err(cause) if cause.kind() == ErrorKind::NotFound => return Ok((false, false)),
        snapshot => snapshot?,
    };
    let read = snapshot.read(&QueryKind::Snapshot)?;
    let rows = scan(&cluster.reader(), &read.table, read.slices()).await?;
    let is_defined = made == Made::Table || read.table.schema.index_of(&name(mark)).is_some();
    Ok((is_defined, rows.iter().any(|it| it.row.id == mark)))
}
