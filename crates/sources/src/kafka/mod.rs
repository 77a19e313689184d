//! Consumes a topic of Kafka's. The offsets are the source's position, and no group has them.

mod apply;
mod consumer;
mod registry;
mod settings;

use std::time::Duration;

use futures::FutureExt;
use futures::future::try_join;
use grebe_base::{Error, Result};
use grebe_coordinator::{Position, SourceDefinition, SourceTable, TableName};
use tokio::time::{Instant, timeout_at};

use self::apply::Applier;
use self::consumer::{Consumer, Offsets, Record};
use self::settings::{Format, Settings};
use crate::job::{Host, Job};
use crate::progress::Lag;
use crate::sink::{decode_position, if_found};

const BATCH_BYTES: usize = 8 << 20;
const RECORD_BYTES: usize = 256;
/// Between looks for new partitions.
const LOOK_PAUSE: Duration = Duration::from_secs(3);
/// A source that is behind commits at least this often.
const BACKLOG_TIME: Duration = Duration::from_secs(1);

pub(crate) fn position_text(position: &Position) -> Option<String> {
    let offsets: Offsets = decode_position(position).ok()?;
    Some(
        Vec::from_iter(
            offsets
                .iter()
                .map(|(partition, offset)| format!("{partition}:{offset}")),
        )
        .join(","),
    )
}

pub(crate) fn check_options(host: &Host, source: &SourceDefinition) -> Result<()> {
    Settings::of(host, source).map(drop)
}

/// For a new source.
pub(crate) async fn choose_table(
    host: &Host,
    source: &mut SourceDefinition,
    name: &TableName,
) -> Result<()> {
    let topic = source.options.get("topic").cloned().unwrap_or_default();
    source.tables.insert(
        topic,
        SourceTable {
            is_synced: true,
            ..SourceTable::new(name.clone())
        },
    );
    let (settings, coordinator) = (Settings::of(host, source)?, host.coordinator());
    coordinator.tables(&name.database).await?;
    if coordinator.view(name).await?.is_some() {
        return Err(Error::invalid(format!("{name} is a view")));
    }
    // What is wrong with the table must not look like the fault of each message.
    if let Some(table) = if_found(coordinator.table(name).await)? {
        let key = &table.definition.config.key_fields;
        if table.is_attached() {
            return Err(Error::invalid(format!(
                "{name} is attached, and a source writes only Grebe's own tables"
            )));
        } else if settings.format == Format::Debezium && key.is_empty() {
            return Err(Error::invalid(format!(
                "{name} needs a key, to apply Debezium's updates and deletes"
            )));
        } else if !settings.key.is_empty()
            && !settings.key.join(",").eq_ignore_ascii_case(&key.join(","))
        {
            return Err(Error::invalid(format!(
                "{name} exists, and has another key"
            )));
        }
    }
    Consumer::new(&settings)?.partitions().await.map(drop)
}

pub(crate) async fn run(job: &mut Job) -> Result<()> {
    let settings = Settings::of(&job.host, &job.source)?;
    let table = job
        .source
        .tables
        .values()
        .next()
        .ok_or_else(|| Error::internal("a source has no table"))?
        .name
        .clone();
    let consumer = Consumer::new(&settings)?;
    let mut applier = Applier::open(job, settings, table).await?;
    settle_offsets(job, &consumer, &mut applier).await?;
    consumer.assign(&applier.offsets)?;

    let (mut last_commit, mut next_look) = (Instant::now(), Instant::now() + LOOK_PAUSE);
    let mut ahead = None;
    loop {
        let Batch { records, is_full } = match ahead.take() {
            Some(batch) => batch,
            None => gather(&consumer, next_look, last_commit + job.commit_interval).await?,
        };
        let times = || records.iter().filter_map(|it| it.unix_millis);
        times()
            .next()
            .inspect(|time| job.progress.lock().fall_behind(*time));
        let mut lag = Lag::None;
        if is_full {
            let next = gather(&consumer, last_commit, last_commit);
            ahead = Some(try_join(applier.apply(&records), next).await?.1);
            lag = times().next_back().map_or(Lag::Unknown, Lag::Since);
            if last_commit.elapsed() < BACKLOG_TIME.max(job.commit_interval) {
                continue;
            }
        } else {
            applier.apply(&records).await?;
            // Only now is all that the consumer has given applied.
            for (partition, offset) in consumer.position()? {
                applier
                    .offsets
                    .entry(partition)
                    .and_modify(|it| *it = offset.max(*it));
            }
        }
        applier.commit().await?;
        job.progress.lock().flow(lag);
        last_commit = Instant::now();
        if last_commit >= next_look {
            if consumer
                .partitions()
                .await?
                .iter()
                .any(|it| !applier.offsets.contains_key(it))
            {
                return Ok(());
            }
            next_look = Instant::now() + LOOK_PAUSE;
        }
    }
}

/// Gives each partition an offset that can be read. Only RESYNC moves one that cannot.
async fn settle_offsets(job: &mut Job, consumer: &Consumer, applier: &mut Applier) -> Result<()> {
    let (extents, may_skip) = (
        consumer.extents().await?,
        job.source.tables.values().any(|it| !it.is_synced),
    );
    let starts_at_end = applier.settings.starts_at_end && applier.offsets.is_empty();
    let mut gaps = Vec::from_iter(
        applier
            .offsets
            .keys()
            .filter(|it| !extents.contains_key(it))
            .map(|it| format!("partition {it} is gone")),
    );
    applier.offsets.retain(|it, _| extents.contains_key(it));
    for (partition, extent) in extents {
        let (first, end) = (*extent.start(), *extent.end());
        let offset = applier
            .offsets
            .entry(partition)
            .or_insert(if starts_at_end { end } else { first });
        if !extent.contains(offset) {
            gaps.push(format!("partition {partition} is to be read from offset {offset}, but has only {first} to {end}"));
            *offset = first;
        }
    }
    if let Some(gap) = gaps.first().filter(|_| !may_skip) {
        return Err(Error::data_loss(format!(
            "topic {}: {gap}. Run ALTER SOURCE {} RESYNC to go on from the first message that is left",
            applier.settings.topic, job.source.name
        )));
    }
    applier.commit().await?;
    job.update(|source| {
        source
            .tables
            .values_mut()
            .for_each(|it| it.is_synced = true)
    })
    .await
}

#[derive(Default)]
struct Batch {
    records: Vec<Record>,
    /// More may be waiting.
    is_full: bool,
}

/// Waits until `first` for a message, and then until `due` for more. It takes all that is waiting.
async fn gather(consumer: &Consumer, first: Instant, due: Instant) -> Result<Batch> {
    let (mut batch, mut bytes) = (Batch::default(), 0);
    while !batch.is_full {
        let deadline = if batch.records.is_empty() { first } else { due };
        // A timer for each message would cost more than the message.
        let record = match consumer.next().now_or_never() {
            Some(waiting) => waiting?,
            None => match timeout_at(deadline, consumer.next()).await {
                Ok(arrived) => arrived?,
                Err(_) => break,
            },
        };
        bytes += RECORD_BYTES
            + record
                .key
                .iter()
                .chain(&record.value)
                .map(|it| it.len())
                .sum::<usize>();
        batch.records.push(record);
        batch.is_full = bytes >= BATCH_BYTES;
    }
    Ok(batch)
}
