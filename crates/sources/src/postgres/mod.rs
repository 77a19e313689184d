//! Mirrors PostgreSQL by logical replication.
//!
//! An attempt compares the tables with the catalog (`plan`), stages a copy of those that need one
//! (`copy`), and follows the slot (`stream`). The copy commits together with the other tables'
//! changes up to its snapshot, so that all tables show one moment. DDL ends the attempt.

mod address;
mod catalog;
mod changes;
mod choice;
mod connection;
mod copy;
mod pgoutput;
mod plan;
mod slot;
mod stream;
mod table;
mod tls;
mod types;

use grebe_base::{Error, Result};
use grebe_coordinator::Position;

pub(crate) use self::address::{Address, take_password};
pub(crate) use self::choice::{add_table, choose_tables, mirrored_name, plain_name};
use self::copy::Copiers;
use self::plan::Plan;
use self::slot::{Place, Upstream};
pub(crate) use self::slot::{clean_up, clean_up_by_hand};
use self::stream::Stream;
use self::table::State;
use crate::job::Job;
use crate::progress::Copying;
use crate::sink::{Sink, decode_position};

/// Why an attempt ends. What it has not committed is read again by the next.
enum Halt {
    Failed(Error),
    /// The catalog is no longer the one that was planned for.
    Changed,
    /// The table needs another copy.
    Stale {
        table: String,
        cause: &'static str,
        /// A column that is to become text.
        misfit: Option<String>,
    },
}

impl From<Error> for Halt {
    fn from(error: Error) -> Self {
        Self::Failed(error)
    }
}

pub(crate) fn position_text(position: &Position) -> Option<String> {
    Some(decode_position::<Place>(position).ok()?.lsn.to_string())
}

pub(crate) async fn run(job: &mut Job) -> Result<()> {
    match mirror(job).await {
        Ok(()) | Err(Halt::Changed) => Ok(()),
        Err(Halt::Failed(error)) => Err(error),
        Err(Halt::Stale {
            table,
            cause,
            misfit,
        }) => {
            tracing::info!(
                source = job.source.name,
                table,
                column = misfit,
                "a table is copied again, since {cause}"
            );
            let mut state = job
                .source
                .tables
                .get(&table)
                .map(State::of)
                .transpose()?
                .unwrap_or_default();
            state.as_text.extend(misfit);
            job.update(|source| {
                source.tables.entry(table).and_modify(|table| {
                    table.is_synced = false;
                    state.store_in(table);
                });
            })
            .await
        }
    }
}

async fn mirror(job: &mut Job) -> Result<(), Halt> {
    let upstream = Upstream::of(&job.host, &job.source)?;
    let mut connection = upstream.login.connect().await?;
    let mut replication = upstream.check_server(&mut connection).await?;
    let [system] = replication.one("IDENTIFY_SYSTEM").await?;
    let mut sink = Sink::open(job).await?;
    let stored = sink.position::<Place>()?;
    // Before the plan, so that an old copy of the warehouse leaves the publication alone.
    if let Some(place) = stored
        .as_ref()
        .filter(|_| job.source.tables.values().any(|it| it.is_synced))
    {
        upstream.check_slot(&mut connection, place, &system).await?;
    }
    let mut plan = Plan::new(job, &upstream, connection).await?;

    // With no table in step, nothing needs the old slot.
    let stored = stored.filter(|_| plan.tables.iter().any(|it| it.is_synced));
    if let Some(place) = stored
        .clone()
        .filter(|_| plan.tables.iter().all(|it| it.is_synced))
    {
        return Stream::new(job, plan, sink, place, None)
            .run(&upstream, replication)
            .await;
    }
    job.progress.lock().copy = Some(Copying::default());
    let mut exporter = upstream.login.replicate().await?;
    let snapshot = match stored {
        Some(_) => upstream.create_temporary_slot(&mut exporter).await?,
        None => {
            upstream.drop_slot(&mut plan.connection).await?;
            upstream.create_slot(&mut exporter).await?
        }
    };
    let copiers = Copiers::open(job, &upstream, &mut plan, &snapshot).await?;
    drop(exporter);
    copiers.copy(job, &mut sink).await?;
    let from = stored.unwrap_or(Place {
        system,
        lsn: snapshot.lsn,
    });
    Stream::new(job, plan, sink, from, Some(snapshot.lsn))
        .run(&upstream, replication)
        .await
}
