//! Turns messages into rows, and finds those that cannot become any.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::{
    ArrayRef, BinaryArray, Int32Array, Int64Array, RecordBatch, StringArray,
    TimestampMillisecondArray,
};
use arrow::datatypes::DataType;
use bytes::Bytes;
use futures::TryStreamExt;
use grebe_base::{Error, ErrorKind, Result};
use grebe_coordinator::{TableEntry, TableName};
use grebe_load::{Load, Lookup, Message, Payload, TakeBatch, Target};
use grebe_sql::{IfExists, IfMissing, IngestTarget, additions};
use tokio::runtime::Handle;

use super::consumer::{Offsets, Record};
use super::settings::{Format, Settings};
use crate::job::{Host, Job, on_own_thread};
use crate::sink::{Sink, if_found, sql_name};

pub(super) struct Applier {
    host: Arc<Host>,
    source: String,
    table: TableName,
    pub settings: Settings,
    sink: Arc<tokio::sync::Mutex<Sink>>,
    /// Past the messages that are staged or rejected.
    pub offsets: Offsets,
    stored: Offsets,
    /// Rows for the table of rejects.
    rejected: Vec<RecordBatch>,
}

/// An outcome whose inner error is the messages' fault, and leaves the transaction as it was.
type Verdict<T> = Result<Result<T>>;

fn verdict<T>(outcome: Result<T>) -> Verdict<T> {
    match outcome {
        Err(error) if error.kind() != ErrorKind::InvalidArgument => Err(error),
        other => Ok(other),
    }
}

impl Applier {
    pub async fn open(job: &Job, settings: Settings, table: TableName) -> Result<Self> {
        let sink = Sink::open(job).await?;
        let stored: Offsets = sink.position()?.unwrap_or_default();
        Ok(Self {
            host: Arc::clone(&job.host),
            source: job.source.name.clone(),
            table,
            settings,
            sink: Arc::new(sink.into()),
            offsets: stored.clone(),
            stored,
            rejected: Vec::new(),
        })
    }

    /// A run of messages that fails is halved, until the bad ones stand alone.
    pub async fn apply(&mut self, records: &[Record]) -> Result<()> {
        let mut messages = Vec::with_capacity(records.len());
        for record in records {
            messages.push(verdict(self.message(record).await)?);
        }
        let mut waiting: Vec<Range<usize>> = Vec::from_iter(std::iter::once(0..records.len()));
        while let Some(run) = waiting.pop() {
            let place = format!(
                "topic {}, partition {}, offset {}",
                self.settings.topic, records[run.start].partition, records[run.start].offset
            );
            let outcome = match messages[run.clone()].iter().cloned().collect() {
                Ok(messages) => self.write(place, messages).await?,
                Err(error) => Err(Error::context(error, place)),
            };
            match outcome {
                Ok(()) => {}
                Err(_) if run.len() > 1 => {
                    let middle = run.start + run.len() / 2;
                    waiting.extend([middle..run.end, run.start..middle]);
                    continue;
                }
                Err(error) => self.reject(&records[run.start], error).await?,
            }
            self.offsets
                .extend(records[run].iter().map(|it| (it.partition, it.offset + 1)));
        }
        Ok(())
    }

    async fn message(&mut self, record: &Record) -> Result<Message> {
        let is_avro = self.settings.format == Format::Avro;
        let mut unframe = async |bytes: &Option<Bytes>, must_be_avro: bool| match (
            bytes.clone(),
            &mut self.settings.registry,
        ) {
            (None, _) => Ok(None),
            (Some(bytes), Some(registry)) if must_be_avro || bytes.starts_with(&[0]) => {
                registry.unframe(bytes).await.map(Some)
            }
            (Some(bytes), _) => Ok(Some(Payload { bytes, avro: None })),
        };
        let value = unframe(&record.value, is_avro).await?;
        // A plain row needs no key, so that may be in any format.
        let key = if is_avro && value.is_some() {
            None
        } else {
            unframe(&record.key, false).await?
        };
        Ok(Message { key, value })
    }

    async fn write(&mut self, place: String, messages: Vec<Message>) -> Verdict<()> {
        let table = if_found(self.host.coordinator().table(&self.table).await)?;
        let target = self.target(table.as_deref(), &messages)?;
        let mut options = vec![("grebe.add_columns".to_owned(), "true".to_owned())];
        if table.is_none() {
            options.push(("type".to_owned(), "mor".to_owned()));
            options.extend(
                (!target.key.is_empty()).then(|| ("primaryKey".to_owned(), target.key.join(","))),
            );
        }
        let batches = match verdict(self.read(place.clone(), messages, target).await)? {
            Ok(batches) => self.without_unknown_nulls(batches, table.as_deref())?,
            Err(error) => return Ok(Err(error)),
        };
        // Columns cannot be added to a table that the transaction has written.
        if let Some((table, batch)) = table.zip(batches.first())
            && !additions(&table.definition.schema, batch.schema_ref()).is_empty()
        {
            self.commit().await?;
        }
        let target = self.ingest_into(&self.table.table, options);
        verdict(
            self.sink
                .lock()
                .await
                .ingest(target, batches)
                .await
                .map_err(|error| error.context(place)),
        )
    }

    fn target(&self, table: Option<&TableEntry>, messages: &[Message]) -> Result<Target> {
        let is_events = self.settings.format == Format::Debezium;
        let target = match table.map(|it| &it.definition) {
            Some(table) => Target {
                columns: Some(table.schema.columns().fields().clone()),
                key: table.config.key_fields.clone(),
                is_key_table_wide: table.config.table_wide_key,
                partition: table.config.partition_fields.clone(),
                ordering: table.config.ordering_fields.clone(),
                ..Target::default()
            },
            None => Target {
                key: match messages.first() {
                    Some(first) if is_events && self.settings.key.is_empty() => first.key_columns(),
                    _ => self.settings.key.clone(),
                },
                is_unwritten: true,
                ..Target::default()
            },
        };
        if is_events && target.key.is_empty() {
            return Err(Error::invalid(format!(
                "Debezium's events need a key, which neither they nor the table {} have: create it with a PRIMARY KEY",
                self.table
            )));
        }
        Ok(Target {
            add_columns: true,
            ..target
        })
    }

    async fn read(
        &self,
        place: String,
        messages: Vec<Message>,
        target: Target,
    ) -> Result<Vec<RecordBatch>> {
        let (env, is_events) = (&self.host.env, self.settings.format == Format::Debezium);
        let mut load = env
            .compute(move || Load::of_messages(place, messages, is_events, target))
            .await?;
        if load.needs_stored_rows() {
            let (sink, table, runtime) = (
                Arc::clone(&self.sink),
                sql_name(&self.table),
                Handle::current(),
            );
            let mut fetch = move |lookup: &Lookup, take: TakeBatch| {
                runtime.block_on(async {
                    let mut rows = sink.lock().await.query(&lookup.query(&table)?).await?;
                    while let Some(batch) = rows.try_next().await? {
                        take(batch)?;
                    }
                    Ok(())
                })
            };
            load = on_own_thread(move || load.look_up(&mut fetch).map(|()| load)).await??;
        }
        env.compute(move || {
            let mut batches = Vec::new();
            load.read(|batch| {
                batches.push(batch);
                Ok(())
            })?;
            Ok(batches)
        })
        .await
    }

    /// JSON's null says nothing of a type, so a new field waits for its first value.
    fn without_unknown_nulls(
        &self,
        batches: Vec<RecordBatch>,
        table: Option<&TableEntry>,
    ) -> Result<Vec<RecordBatch>> {
        let Some(schema) = batches
            .first()
            .map(RecordBatch::schema)
            .filter(|_| self.settings.format == Format::Json)
        else {
            return Ok(batches);
        };
        let is_known = |place: &usize| {
            let field = schema.field(*place);
            *field.data_type() != DataType::Utf8
                || table.is_some_and(|it| it.definition.schema.index_of(field.name()).is_some())
                || batches
                    .iter()
                    .any(|it| it.column(*place).null_count() < it.num_rows())
        };
        let known: Vec<_> = (0..schema.fields().len()).filter(is_known).collect();
        batches
            .iter()
            .map(|it| it.project(&known).map_err(Error::internal))
            .collect()
    }

    async fn reject(&mut self, record: &Record, error: Error) -> Result<()> {
        if self.settings.rejects.is_none() {
            self.commit().await?;
            return Err(Error::invalid(format!(
                "{error}. To go on, alter the table, or run ALTER SOURCE {} SET (rejects = 'table')",
                self.source
            )));
        }
        let text = |text: &str| Arc::new(StringArray::from(vec![text])) as ArrayRef;
        let bytes =
            |bytes: &Option<Bytes>| Arc::new(BinaryArray::from(vec![bytes.as_deref()])) as ArrayRef;
        let columns = [
            ("topic", text(&self.settings.topic)),
            (
                "kafka_partition",
                Arc::new(Int32Array::from(vec![record.partition])),
            ),
            (
                "kafka_offset",
                Arc::new(Int64Array::from(vec![record.offset])),
            ),
            ("message_key", bytes(&record.key)),
            ("message_value", bytes(&record.value)),
            ("error", text(error.message())),
            (
                "rejected_at",
                Arc::new(
                    TimestampMillisecondArray::from(vec![self.host.env.unix_millis()])
                        .with_timezone("UTC"),
                ),
            ),
        ];
        let row = RecordBatch::try_from_iter_with_nullable(
            columns.map(|(name, values)| (name, values, true)),
        );
        self.rejected.push(row.map_err(Error::internal)?);
        Ok(())
    }

    fn ingest_into(&self, table: &str, options: Vec<(String, String)>) -> IngestTarget {
        IngestTarget {
            database: Some(self.table.database.clone()),
            table: table.to_owned(),
            if_missing: IfMissing::Create,
            if_exists: IfExists::Append,
            options,
        }
    }

    pub async fn commit(&mut self) -> Result<()> {
        let mut sink = self.sink.lock().await;
        if let Some(table) = &self.settings.rejects {
            let rows = std::mem::take(&mut self.rejected);
            sink.ingest(self.ingest_into(table, Vec::new()), rows)
                .await?;
        }
        // A transaction that only failed still ends, so that it holds no snapshot.
        if self.offsets != self.stored || sink.is_open() {
            self.host.env.fault_point("source.staged");
            sink.commit(&self.offsets).await?;
            self.host.env.fault_point("source.committed");
            self.stored.clone_from(&self.offsets);
        }
        Ok(())
    }
}
