//! Compares the source's tables with PostgreSQL's catalog, and finds out when that changes.
//!
//! The log says nothing of DDL, and nothing of what a rewrite, a default or a partition's
//! TRUNCATE does to rows. So the catalog is asked, and wherever it leaves a doubt, the table is
//! copied again.

use std::sync::Arc;
use std::time::Duration;

use grebe_base::{Error, Result};
use grebe_hudi::{ColumnChange, Place};
use tokio::time::timeout;

use super::catalog::{self, Found};
use super::choice::refusal;
use super::connection::Connection;
use super::slot::Upstream;
use super::table::{State, Table};
use crate::job::Job;

/// This is also how a server that has gone silent is noticed.
const LOOK_TIME: Duration = Duration::from_secs(30);

pub(super) struct Plan {
    /// Those that can be mirrored.
    pub tables: Vec<Arc<Table>>,
    pub connection: Connection,
    query: String,
    found: Vec<Found>,
}

impl Plan {
    /// Marks the tables that need a copy, alters the others, and publishes them.
    pub async fn new(
        job: &mut Job,
        upstream: &Upstream,
        mut connection: Connection,
    ) -> Result<Self> {
        let states = job
            .source
            .tables
            .values()
            .map(State::of)
            .collect::<Result<Vec<_>>>()?;
        let query = catalog::chosen_tables_query(
            job.source.tables.keys(),
            states.iter().map(|it| it.layout.oid),
            &upstream.name,
        );
        let mut all = catalog::find(&mut connection, &query).await?;
        let (mut tables, mut warnings) = (Vec::new(), Vec::new());
        for ((name, table), state) in job.source.tables.iter().zip(states) {
            // A table that was renamed is followed until another takes its name.
            let is_renamed = |it: &&Found| {
                it.layout.oid == state.layout.oid && !job.source.tables.contains_key(&it.name())
            };
            let Some(found) = all
                .iter()
                .find(|it| it.name() == *name)
                .or_else(|| all.iter().find(is_renamed))
            else {
                warnings.push(format!("{name} no longer exists"));
                continue;
            };
            if let Some(cause) = refusal(upstream, &table.name, found) {
                warnings.push(format!("{name} is no longer mirrored: {cause}"));
                continue;
            }
            let evolved = state
                .evolved(&found.layout)
                .filter(|_| table.is_synced && found.is_published);
            let is_synced = evolved.is_some();
            let state = evolved.unwrap_or_else(|| state.for_copy(&found.layout));
            tables.push(Table::new(
                name.clone(),
                table.name.clone(),
                found.clone(),
                state,
                is_synced,
            ));
        }
        job.progress.lock().warning = (!warnings.is_empty()).then(|| warnings.join(". "));
        for table in tables.iter().filter(|it| it.is_synced) {
            alter(job, table).await?;
        }
        // Before the position moves past changes that a table does not get.
        job.update(|source| {
            for (name, stored) in &mut source.tables {
                let table = tables.iter().find(|it| it.upstream == *name);
                stored.is_synced = table.is_some_and(|it| it.is_synced);
                table.inspect(|it| it.state.store_in(stored));
            }
        })
        .await?;
        upstream.publish(&mut connection, &tables).await?;
        all.iter_mut().for_each(|found| {
            found.is_published = tables
                .iter()
                .any(|it| it.found.layout.oid == found.layout.oid)
        });
        Ok(Self {
            tables: tables.into_iter().map(Arc::new).collect(),
            connection,
            query,
            found: all,
        })
    }

    pub async fn is_current(&mut self) -> Result<bool> {
        let found = timeout(LOOK_TIME, catalog::find(&mut self.connection, &self.query)).await;
        Ok(found.map_err(|_| Error::unavailable("PostgreSQL does not answer"))?? == self.found)
    }
}

/// Adds and drops columns. It goes by what Grebe's table has, so it can be repeated after a crash.
async fn alter(job: &Job, table: &Table) -> Result<()> {
    let coordinator = job.host.coordinator();
    let entry = coordinator.table(&table.name).await?;
    let schema = &entry.definition.schema;
    let dropped = schema
        .columns()
        .fields()
        .iter()
        .filter(|old| table.fields.iter().all(|it| it.name() != old.name()));
    let added = table
        .fields
        .iter()
        .filter(|it| schema.index_of(it.name()).is_none());
    let changes: Vec<_> = dropped
        .map(|it| ColumnChange::Drop {
            path: vec![it.name().clone()],
        })
        .chain(added.map(|it| ColumnChange::Add {
            path: vec![it.name().clone()],
            kind: it.data_type().clone(),
            place: Place::Last,
        }))
        .collect();
    if changes.is_empty() {
        return Ok(());
    }
    let session = job.host.engine.session();
    coordinator
        .alter_mirror(&session.caller(), &table.name, changes)
        .await
}
