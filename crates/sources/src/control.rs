//! The statements about sources, and which of them run on this node.

use std::collections::BTreeMap;
use std::sync::{Arc, Weak};
use std::time::Duration;

use async_trait::async_trait;
use grebe_base::{Env, Error, ErrorKind, Result};
use grebe_coordinator::{Position, SourceDefinition, SourceKind};
use grebe_sql::{Engine, NewSource, SourceCommand, SourceControl, SourceState, SourceStatus};
use parking_lot::Mutex;
use uuid::Uuid;

use crate::job::{Host, Owned, keep_running};
use crate::progress::Progress;
use crate::{Secrets, kafka, options, postgres};

const LEAD_CHECKS: Duration = Duration::from_millis(200);
/// Each takes connections, and buffers that `--memory` does not count.
const MAX_SOURCES: usize = 64;

pub struct Sources {
    pub(crate) host: Arc<Host>,
    /// Held for the whole of a statement.
    tasks: tokio::sync::Mutex<Tasks>,
    progress: Mutex<BTreeMap<Uuid, Arc<Mutex<Progress>>>>,
}

#[derive(Default)]
struct Tasks {
    running: BTreeMap<Uuid, Owned<()>>,
    /// The term that they were started in.
    epoch: Option<u64>,
    is_stopped: bool,
}

impl Tasks {
    async fn stop(&mut self, source: Uuid) {
        if let Some(mut task) = self.running.remove(&source) {
            task.0.abort();
            let _ = (&mut task.0).await;
        }
    }
}

impl Sources {
    /// Runs the sources whenever this node leads.
    pub fn start(engine: Engine, env: Env, secrets: Secrets, is_on_disk: bool) -> Arc<Self> {
        let sources = Arc::new(Self {
            host: Arc::new(Host {
                engine,
                env: env.clone(),
                secrets,
                is_on_disk,
            }),
            tasks: Default::default(),
            progress: Mutex::default(),
        });
        env.spawn(Self::follow_lead(Arc::downgrade(&sources)));
        sources
    }

    pub async fn stop(&self) {
        let mut tasks = self.tasks.lock().await;
        tasks.is_stopped = true;
        tasks.running.clear();
    }

    /// This also starts a source again whose statement was cancelled halfway.
    async fn follow_lead(sources: Weak<Self>) -> Result<()> {
        while let Some(sources) = sources.upgrade() {
            sources.reconcile(&mut *sources.tasks.lock().await);
            drop(sources);
            tokio::time::sleep(LEAD_CHECKS).await;
        }
        Ok(())
    }

    fn reconcile(&self, tasks: &mut Tasks) {
        let epoch = self
            .host
            .coordinator()
            .epoch()
            .filter(|_| !tasks.is_stopped);
        if std::mem::replace(&mut tasks.epoch, epoch) != epoch {
            tasks.running.clear();
        }
        let mut sources = self.host.coordinator().sources();
        let mut progress = self.progress.lock();
        progress.retain(|id, _| sources.iter().any(|(it, _)| it.id == *id));
        sources.retain(|(it, _)| !it.is_paused && epoch.is_some());
        tasks
            .running
            .retain(|id, _| sources.iter().any(|(it, _)| it.id == *id));
        for (source, _) in sources {
            tasks.running.entry(source.id).or_insert_with(|| {
                let (host, progress) = (
                    Arc::clone(&self.host),
                    Arc::clone(progress.entry(source.id).or_default()),
                );
                Owned(
                    self.host
                        .env
                        .spawn(keep_running(host, source.name.clone(), progress)),
                )
            });
        }
    }

    async fn create(&self, name: &str, new: &NewSource) -> Result<String> {
        let coordinator = self.host.coordinator();
        options::check_names(new.kind, &new.options)?;
        if coordinator.source(name).await.is_ok() {
            return Err(Error::already_exists(format!(
                "source {name} already exists"
            )));
        } else if coordinator.sources().len() >= MAX_SOURCES {
            return Err(Error::exhausted(format!(
                "a warehouse may have {MAX_SOURCES} sources"
            )));
        }
        let mut source = SourceDefinition {
            id: self.host.env.new_uuid(),
            name: name.to_owned(),
            kind: new.kind,
            address: new.address.clone(),
            options: new.options.clone(),
            is_paused: false,
            tables: BTreeMap::new(),
        };
        options::commit_interval(&source, true)?;
        match &new.into {
            None => postgres::choose_tables(&self.host, &mut source).await?,
            Some(table) => kafka::choose_table(&self.host, &mut source, table).await?,
        }
        let tables: Vec<_> = source
            .tables
            .values()
            .map(|it| it.name.to_string())
            .collect();
        coordinator.define_source(None, Arc::new(source)).await?;
        Ok(format!(
            "created source {name}, which fills {}",
            tables.join(", ")
        ))
    }

    async fn change(
        &self,
        tasks: &mut Tasks,
        name: &str,
        command: &SourceCommand,
    ) -> Result<String> {
        let coordinator = self.host.coordinator();
        let id = coordinator.source(name).await?.id;
        // Its task changes the definition too, and holds the slot.
        tasks.stop(id).await;
        let old = coordinator.source(name).await?;
        let mut source = SourceDefinition::clone(&old);
        let done = match (command, source.kind) {
            (SourceCommand::Drop { force }, _) => return self.drop_source(&source, *force).await,
            (SourceCommand::Pause | SourceCommand::Resume, _) => {
                source.is_paused = matches!(command, SourceCommand::Pause);
                if source.is_paused {
                    "paused"
                } else {
                    "resumed"
                }
            }
            (SourceCommand::Set(given), kind) => {
                options::set(&mut source, given)?;
                options::commit_interval(&source, true)?;
                self.host.password(&source)?;
                if kind == SourceKind::Kafka {
                    kafka::check_options(&self.host, &source)?;
                }
                "altered"
            }
            (SourceCommand::Resync(None), _) => {
                source
                    .tables
                    .values_mut()
                    .for_each(|it| it.is_synced = false);
                "resyncing"
            }
            (SourceCommand::Resync(Some(table)), SourceKind::Postgres) => {
                let table = postgres::mirrored_name(&source, table)?;
                source
                    .tables
                    .entry(table)
                    .and_modify(|it| it.is_synced = false);
                "resyncing a table of"
            }
            (SourceCommand::AddTable(table), SourceKind::Postgres) => {
                postgres::add_table(&self.host, &mut source, table).await?;
                "added a table to"
            }
            (SourceCommand::DropTable(table), SourceKind::Postgres) => {
                source
                    .tables
                    .remove(&postgres::mirrored_name(&source, table)?);
                "removed a table, whose rows stay, from"
            }
            _ => {
                return Err(Error::invalid(format!(
                    "source {name} reads one topic, and has no tables to choose"
                )));
            }
        };
        coordinator
            .define_source(Some(old), Arc::new(source))
            .await?;
        if let Some(progress) = self.progress.lock().get(&id) {
            let mut progress = progress.lock();
            (progress.failure, progress.copy) = (None, None);
            progress.fall_behind(self.host.env.unix_millis());
        }
        Ok(format!("{done} source {name}"))
    }

    async fn drop_source(&self, source: &SourceDefinition, force: bool) -> Result<String> {
        let (name, mut message) = (
            &source.name,
            format!("dropped source {}; its tables stay", source.name),
        );
        if source.kind == SourceKind::Postgres
            && let Err(cause) = postgres::clean_up(&self.host, source).await
        {
            let by_hand = postgres::clean_up_by_hand(source);
            if !force {
                // IF EXISTS must not excuse it.
                return Err(Error::new(
                    ErrorKind::Unavailable,
                    format!(
                        "{cause}. The source stays, since its slot would fill PostgreSQL's disk. DROP SOURCE {name} FORCE leaves it to you to run there: {by_hand}"
                    ),
                ));
            }
            message += &format!(". Its slot may be left: run in PostgreSQL {by_hand}");
        }
        self.host.coordinator().drop_source(name).await?;
        Ok(message)
    }

    fn status(&self, source: Arc<SourceDefinition>, position: Option<Position>) -> SourceStatus {
        let progress = self
            .progress
            .lock()
            .get(&source.id)
            .map(|it| it.lock().clone())
            .unwrap_or_default();
        let is_synced = source.kind == SourceKind::Kafka
            || progress.warning.is_some()
            || source.tables.values().all(|it| it.is_synced);
        SourceStatus {
            state: if source.is_paused {
                SourceState::Paused
            } else {
                progress.state(is_synced)
            },
            position: position.and_then(|it| match source.kind {
                SourceKind::Postgres => postgres::position_text(&it),
                SourceKind::Kafka => kafka::position_text(&it),
            }),
            lag_seconds: progress.lag_seconds(self.host.env.unix_millis()),
            error: progress.error(),
            progress: progress.copy.map(|it| it.to_string()),
            rows: progress.rows,
            source,
        }
    }
}

#[async_trait]
impl SourceControl for Sources {
    async fn run(&self, name: &str, command: &SourceCommand) -> Result<String> {
        let mut tasks = self.tasks.lock().await;
        let outcome = match command {
            SourceCommand::Create(new) => self.create(name, new).await,
            // A decision of the task that was stopped may still have been on its way.
            _ => match self.change(&mut tasks, name, command).await {
                Err(error) if error.kind() == ErrorKind::Aborted => {
                    self.change(&mut tasks, name, command).await
                }
                outcome => outcome,
            },
        };
        self.reconcile(&mut tasks);
        outcome
    }

    fn list(&self) -> Vec<SourceStatus> {
        let sources = self.host.coordinator().sources().into_iter();
        sources
            .map(|(source, position)| self.status(source, position))
            .collect()
    }
}
