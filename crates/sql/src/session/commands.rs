//! The statements that need no plan.

use grebe_base::{Error, ErrorKind, Result};
use grebe_coordinator::{Privilege, TableName};

use super::{Context, Session};
use crate::{Output, SourceCommand};

use crate::syntax::{Command, PartitionClause};
use crate::write::partition_filter;

impl Session {
    /// Those about the session itself run whatever it has lost, and fix no transaction's snapshot.
    pub(super) async fn command(&self, command: &Command) -> Result<Output> {
        let message = match command {
            Command::Use(name) => self.use_database(name).await?,
            Command::Set { name, value } => self.settings.lock().set(name, value)?,
            Command::DropView { name, if_exists } => return self.drop_view(name, *if_exists).await,
            Command::Needless(name, why) => {
                if self.environment().temporary_view(name).is_none() {
                    let coordinator = &self.engine.coordinator;
                    // The temporary view that it was planned for may be gone.
                    coordinator
                        .authorize(&self.who, Privilege::Select, name)
                        .await?;
                    if coordinator.view(name).await?.is_none() {
                        coordinator.table(name).await?;
                    }
                }
                format!("there is nothing to do: {why}")
            }
            Command::KillQuery(id) => {
                self.engine.kill_query(&self.who, *id).await?;
                format!("killed query {id}")
            }
            Command::Begin => format!("began transaction {}", self.begin().await?),
            Command::Commit => self.commit().await.map(|()| "committed".to_owned())?,
            Command::Rollback => match self.rollback() {
                true => "rolled back".to_owned(),
                false => "no transaction is open".to_owned(),
            },
            Command::Lock {
                name,
                partition,
                exclusive,
            } => {
                let (caller, values) = (self.caller(), self.values_of(name, partition).await?);
                self.client.lock(&caller, name, &values, *exclusive).await?;
                format!("locked {name}")
            }
            Command::Unlock { name, partition } => {
                let values = self.values_of(name, partition).await?;
                self.client.unlock(name, &values).await?;
                format!("unlocked {name}")
            }
            _ => return self.enter().await?.administer(command).await,
        };
        Output::message(0, message)
    }

    pub(super) async fn use_database(&self, name: &str) -> Result<String> {
        let found = self
            .engine
            .coordinator
            .access(&self.who)
            .await?
            .database(name)
            .await?;
        self.settings.lock().environment.database = found.clone();
        Ok(format!("using database {found}"))
    }

    /// A lock on a whole table can be freed after the table is dropped.
    async fn values_of(
        &self,
        name: &TableName,
        partition: &PartitionClause,
    ) -> Result<Vec<(String, Option<String>)>> {
        match partition.fixed.is_empty() {
            true => Ok(Vec::new()),
            false => partition_filter(&*self.engine.coordinator.table(name).await?, partition),
        }
    }
}

impl Context<'_> {
    /// DDL and table services, which take effect at once even in a transaction.
    async fn administer(&self, command: &Command) -> Result<Output> {
        let (coordinator, caller) = (&self.engine.coordinator, &self.caller);
        (command.table().into_iter()).try_for_each(|name| self.client.check_unwritten(name))?;
        match command {
            Command::CreateDatabase {
                name,
                if_not_exists,
            } => {
                let created = coordinator.create_database(name).await;
                let excused = if_not_exists.then_some(ErrorKind::AlreadyExists);
                report(created, excused, format!("created database {name}"))
            }
            Command::DropDatabase {
                name,
                if_exists,
                cascade,
            } => {
                let dropped = async {
                    for table in coordinator.tables(name).await? {
                        self.client.check_unwritten(&table.definition.name)?;
                    }
                    coordinator.drop_database(caller, name, *cascade).await
                };
                let excused = if_exists.then_some(ErrorKind::NotFound);
                report(dropped.await, excused, format!("dropped database {name}"))
            }
            Command::DropTable {
                name,
                if_exists,
                purge,
            } => {
                let is_kept = match purge {
                    true => coordinator.purge_table(caller, name).await.map(|()| false),
                    false => coordinator.drop_table(caller, name).await,
                };
                let undo = if is_kept == Ok(true) {
                    "; UNDROP TABLE can bring it back for a day"
                } else {
                    ""
                };
                let excused = if_exists.then_some(ErrorKind::NotFound);
                report(
                    is_kept.map(drop),
                    excused,
                    format!("dropped table {name}{undo}"),
                )
            }
            Command::Undrop(name) => {
                coordinator.undrop_table(caller, name).await?;
                Output::message(0, format!("brought back table {name}"))
            }
            Command::Grant(grants) => {
                coordinator.grant(grants.clone()).await?;
                Output::message(0, "granted".to_owned())
            }
            Command::Revoke(grants) => match coordinator.revoke(grants.clone()).await? {
                0 => Output::message(0, "there was no such grant: see SHOW GRANTS".to_owned()),
                count => Output::message(count as u64, "revoked".to_owned()),
            },
            Command::Rename { name, to } => {
                coordinator.rename_table(caller, name, to).await?;
                Output::message(0, format!("renamed table {name} to {to}"))
            }
            Command::Detach(name) => {
                coordinator.detach_table(caller, name).await?;
                Output::message(0, format!("detached table {name}; its files stay"))
            }
            Command::Alter(alter) => alter.run(self.engine, caller).await,
            Command::Compact {
                name,
                partition,
                kind,
                wait,
            } => {
                let partition = partition_filter(&*coordinator.table(name).await?, partition)?;
                let groups = coordinator.compact(name, *kind, &partition, *wait).await?;
                let verb = if *wait { "compacted" } else { "compacting" };
                let noun = if groups == 1 { "group" } else { "groups" };
                Output::message(
                    groups as u64,
                    format!("{verb} {groups} file {noun} of {name}"),
                )
            }
            Command::DropPartitions {
                name,
                partitions,
                if_exists,
            } => {
                let table = coordinator.table(name).await?;
                let filters = partitions.iter().map(|it| partition_filter(&table, it));
                let filters = filters.collect::<Result<Vec<_>>>()?;
                let outcome = coordinator
                    .drop_partitions(caller, name, &filters, *if_exists)
                    .await?;
                Output::written(outcome.rows_replaced, outcome.instant)
            }
            Command::Call(call) => call.run(coordinator, caller).await,
            Command::Source {
                name,
                command,
                is_optional,
            } => {
                let excused = match command {
                    SourceCommand::Create(_) => ErrorKind::AlreadyExists,
                    _ => ErrorKind::NotFound,
                };
                match self.engine.source_control()?.run(name, command).await {
                    Err(error) if *is_optional && error.kind() == excused => {
                        Output::message(0, error.to_string())
                    }
                    outcome => Output::message(0, outcome?),
                }
            }
            Command::AbortTransactions(ids) => {
                coordinator.abort_transactions(ids).await?;
                let count = ids.len() as u64;
                Output::message(count, format!("aborted {count} transactions"))
            }
            _ => Err(Error::internal("a session did not run its own command")),
        }
    }
}

/// `excused` is the kind of error that IF EXISTS or IF NOT EXISTS turns into a message.
pub(super) fn report(
    outcome: Result<()>,
    excused: Option<ErrorKind>,
    success: String,
) -> Result<Output> {
    match outcome {
        Ok(()) => Output::message(0, success),
        Err(error) if Some(error.kind()) == excused => Output::message(0, error.to_string()),
        Err(error) => Err(error),
    }
}
