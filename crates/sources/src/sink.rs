//! A source's transactions: rows for any of its tables, and then its position.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::sync::Arc;

use arrow::array::RecordBatch;
use futures::StreamExt;
use futures::stream::{self, BoxStream};
use grebe_base::{Error, ErrorKind, Identity, Result, Right};
use grebe_coordinator::{
    Activity, Change, Overwrite, Position, PositionChange, TableDefinition, TableName, TableSpec,
    Write, WriteMode, WriteTarget,
};
use grebe_load::{identifier, with_uuid_texts};
use grebe_sql::{IngestTarget, Output, Session};
use parking_lot::Mutex;
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::job::Job;
use crate::progress::Progress;

/// The server has room for only so many, which clients need too.
const MAX_OPEN_WRITES: usize = 32;

/// Dropping it rolls back what is not committed.
pub(crate) struct Sink {
    session: Arc<Session>,
    position_key: String,
    position: Option<Position>,
    /// Keeps a long transaction from counting as idle.
    transaction: Option<Activity>,
    /// A transaction takes only so many writes, so each stays open for as long as it can.
    open: BTreeMap<TableName, Write>,
    rows: u64,
    progress: Arc<Mutex<Progress>>,
}

pub(crate) fn decode_position<T: DeserializeOwned>(position: &Position) -> Result<T> {
    serde_json::from_slice(&position.0)
        .map_err(|cause| Error::data_loss(format!("the source's position is damaged: {cause}")))
}

pub(crate) fn sql_name(table: &TableName) -> String {
    format!(
        "{}.{}",
        identifier(&table.database),
        identifier(&table.table)
    )
}

/// `None` in the place of `NotFound`.
pub(crate) fn if_found<T>(outcome: Result<T>) -> Result<Option<T>> {
    match outcome {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        other => other.map(Some),
    }
}

impl Sink {
    pub async fn open(job: &Job) -> Result<Self> {
        let who = Identity {
            user: format!("source {}", job.source.name).into(),
            host: "localhost".into(),
            right: Right::Write,
        };
        let (session, position_key) = (job.host.engine.session_for(who), job.source.position_key());
        session.set_option("dialect", "default").await?;
        Ok(Self {
            session,
            position: job.host.coordinator().position(&position_key).await?,
            position_key,
            transaction: None,
            open: BTreeMap::new(),
            rows: 0,
            progress: Arc::clone(&job.progress),
        })
    }

    pub fn position<T: DeserializeOwned>(&self) -> Result<Option<T>> {
        self.position.as_ref().map(decode_position).transpose()
    }

    pub fn is_open(&self) -> bool {
        self.transaction.is_some()
    }

    async fn begin(&mut self) -> Result<()> {
        if self.transaction.is_none() {
            self.session.begin().await?;
            self.transaction = Some(self.session.client().enter().await?);
        }
        Ok(())
    }

    /// The rows that are pushed until [`Self::close`] become all that the table has.
    pub async fn replace(&mut self, mut spec: TableSpec) -> Result<()> {
        self.begin().await?;
        let client = self.session.client();
        let write = match if_found(client.table(&spec.name).await)? {
            None => {
                client
                    .begin_mirror_write(WriteTarget::New(&spec), WriteMode::Merge)
                    .await?
            }
            Some(old) => {
                // Users may have set how it is compacted and cleaned.
                (spec.name, spec.properties) = (
                    old.definition.name.clone(),
                    old.definition.properties.clone(),
                );
                let (definition, _) = TableDefinition::from_spec(&spec)?;
                let overwrite = match definition.is_equivalent(&old.definition) {
                    true => Overwrite::Table,
                    false => Overwrite::Definition(Arc::new(definition)),
                };
                client
                    .begin_mirror_write(WriteTarget::Table(&old), WriteMode::Overwrite(overwrite))
                    .await?
            }
        };
        self.open.insert(spec.name, write);
        Ok(())
    }

    /// Until [`Self::close`], however many writes are open.
    pub async fn keep_open(&mut self, table: &TableName) -> Result<&mut Write> {
        self.begin().await?;
        Ok(match self.open.entry(table.clone()) {
            Entry::Occupied(open) => open.into_mut(),
            Entry::Vacant(vacant) => {
                let client = self.session.client();
                let entry = client.table(table).await?;
                vacant.insert(
                    client
                        .begin_mirror_write(WriteTarget::Table(&entry), WriteMode::Merge)
                        .await?,
                )
            }
        })
    }

    pub async fn push(
        &mut self,
        table: &TableName,
        change: Change,
        rows: RecordBatch,
    ) -> Result<()> {
        let stays_open = self.open.len() < MAX_OPEN_WRITES || self.open.contains_key(table);
        self.rows += rows.num_rows() as u64;
        self.keep_open(table).await?.push(change, rows).await?;
        if !stays_open {
            self.close(table).await?;
        }
        Ok(())
    }

    /// Lets queries and later writes of the transaction see what was pushed.
    pub async fn close(&mut self, table: &TableName) -> Result<()> {
        match self.open.remove(table) {
            Some(write) => write.commit(&self.session.caller()).await.map(drop),
            None => Ok(()),
        }
    }

    /// All of the rows join the transaction, or none.
    pub async fn ingest(&mut self, target: IngestTarget, batches: Vec<RecordBatch>) -> Result<()> {
        let Some(schema) = batches.first().map(RecordBatch::schema) else {
            return Ok(());
        };
        self.begin().await?;
        self.rows += self
            .session
            .ingest(target, schema, stream::iter(batches).map(Ok).boxed())
            .await?;
        Ok(())
    }

    /// The columns have the types that tables store.
    pub async fn query(&mut self, sql: &str) -> Result<BoxStream<'static, Result<RecordBatch>>> {
        self.begin().await?;
        let Output::Rows(rows) = self
            .session
            .execute(&self.session.prepare(sql).await?)
            .await?
        else {
            return Err(Error::internal("a source's query gave no rows"));
        };
        Ok(rows
            .batches
            .map(|batch| with_uuid_texts(&batch?).map_err(Error::internal))
            .boxed())
    }

    pub async fn commit(&mut self, position: &(impl Serialize + Sync)) -> Result<()> {
        self.begin().await?;
        while let Some(table) = self.open.keys().next().cloned() {
            self.close(&table).await?;
        }
        let next = Position(
            serde_json::to_vec(position)
                .map_err(Error::internal)?
                .into(),
        );
        let change = PositionChange {
            source: self.position_key.clone(),
            expected: self.position.clone(),
            next: next.clone(),
        };
        self.session
            .client()
            .commit_at(&self.session.caller(), change)
            .await?;
        (self.position, self.transaction) = (Some(next), None);
        self.progress.lock().rows += std::mem::take(&mut self.rows);
        Ok(())
    }
}
