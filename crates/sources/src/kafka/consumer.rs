//! One topic's partitions, read from offsets that Grebe keeps.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use grebe_base::{Error, Result};
use parking_lot::Mutex;
use rdkafka::consumer::{Consumer as _, ConsumerContext, StreamConsumer};
use rdkafka::error::{KafkaError, RDKafkaErrorCode};
use rdkafka::{ClientContext, Message, Offset, TopicPartitionList};

use super::settings::Settings;
use crate::job::on_own_thread;

const REQUEST_TIME: Duration = Duration::from_secs(10);

/// For each partition, the next offset to read.
pub(super) type Offsets = BTreeMap<i32, i64>;

pub(super) struct Record {
    pub partition: i32,
    pub offset: i64,
    pub unix_millis: Option<i64>,
    pub key: Option<Bytes>,
    pub value: Option<Bytes>,
}

/// Keeps the library's last word on a connection, since its errors name no cause.
#[derive(Default)]
struct Context(Mutex<Option<String>>);

impl ClientContext for Context {
    fn error(&self, error: KafkaError, reason: &str) {
        if error.rdkafka_error_code() != Some(RDKafkaErrorCode::AllBrokersDown) {
            *self.0.lock() = Some(reason.to_owned());
        }
    }

    fn log(&self, _: rdkafka::config::RDKafkaLogLevel, _: &str, message: &str) {
        tracing::debug!("Kafka: {message}");
    }
}

impl ConsumerContext for Context {}

pub(super) struct Consumer {
    client: Arc<StreamConsumer<Context>>,
    topic: String,
    /// Its end lets a thread close the client, which waits for the network.
    _open: std::sync::mpsc::Sender<()>,
}

impl Consumer {
    pub fn new(settings: &Settings) -> Result<Self> {
        let client: StreamConsumer<_> = settings
            .client
            .create_with_context(Context::default())
            .map_err(|cause| match cause {
                // This one quotes the value, which may be the password.
                KafkaError::ClientConfig(_, _, name, _) => {
                    Error::invalid(format!("the value for Kafka's {name} is refused"))
                }
                other => Error::invalid(other),
            })?;
        let (client, (open, closed)) = (Arc::new(client), std::sync::mpsc::channel());
        let last = Arc::clone(&client);
        std::thread::Builder::new()
            .spawn(move || (closed.recv(), last))
            .map_err(Error::exhausted)?;
        Ok(Self {
            client,
            topic: settings.topic.clone(),
            _open: open,
        })
    }

    async fn ask<T: Send + 'static>(
        &self,
        request: impl FnOnce(&StreamConsumer<Context>, &str) -> Result<T, KafkaError> + Send + 'static,
    ) -> Result<T> {
        let (client, topic) = (Arc::clone(&self.client), self.topic.clone());
        let answer = on_own_thread(move || request(&client, &topic)).await?;
        if answer.is_err() {
            // Polling is what delivers the cause.
            let _ = tokio::time::timeout(Duration::from_millis(50), self.client.recv()).await;
        }
        answer.map_err(|cause| self.failure(&cause))
    }

    fn failure(&self, error: &KafkaError) -> Error {
        let (topic, reason) = (&self.topic, self.client.context().0.lock().take());
        match error.rdkafka_error_code() {
            Some(RDKafkaErrorCode::UnknownTopicOrPartition) => {
                Error::invalid(format!("Kafka has no topic {topic}"))
            }
            _ => Error::unavailable(format!(
                "Kafka, topic {topic}: {}",
                reason.unwrap_or_else(|| error.to_string())
            )),
        }
    }

    pub async fn partitions(&self) -> Result<Vec<i32>> {
        self.ask(|client, topic| {
            let metadata = client.fetch_metadata(Some(topic), REQUEST_TIME)?;
            if let Some(error) = metadata.topics().iter().find_map(|it| it.error()) {
                return Err(KafkaError::MetadataFetch(error.into()));
            }
            Ok(metadata
                .topics()
                .iter()
                .flat_map(|it| it.partitions())
                .map(|it| it.id())
                .collect())
        })
        .await
    }

    /// The offsets at which each partition can be read.
    pub async fn extents(&self) -> Result<BTreeMap<i32, RangeInclusive<i64>>> {
        let partitions = self.partitions().await?;
        self.ask(move |client, topic| {
            let extent = |partition| {
                client
                    .fetch_watermarks(topic, partition, REQUEST_TIME)
                    .map(|(first, end)| (partition, first..=end))
            };
            partitions.into_iter().map(extent).collect()
        })
        .await
    }

    pub fn assign(&self, offsets: &Offsets) -> Result<()> {
        let mut list = TopicPartitionList::new();
        let added = offsets.iter().try_for_each(|(partition, offset)| {
            list.add_partition_offset(&self.topic, *partition, Offset::Offset(*offset))
        });
        added
            .and_then(|()| self.client.assign(&list))
            .map_err(|cause| self.failure(&cause))
    }

    /// Cancelling it loses no message.
    pub async fn next(&self) -> Result<Record> {
        loop {
            match self.client.recv().await {
                Ok(message) => {
                    return Ok(Record {
                        partition: message.partition(),
                        offset: message.offset(),
                        unix_millis: message.timestamp().to_millis(),
                        key: message.key().map(Bytes::copy_from_slice),
                        value: message.payload().map(Bytes::copy_from_slice),
                    });
                }
                Err(error)
                    if error.rdkafka_error_code()
                        == Some(RDKafkaErrorCode::GroupAuthorizationFailed) => {}
                Err(error) => return Err(self.failure(&error)),
            }
        }
    }

    /// Past all that [`Self::next`] has given, and past the markers of transactions after that.
    pub fn position(&self) -> Result<Offsets> {
        let list = self
            .client
            .position()
            .map_err(|cause| self.failure(&cause))?;
        let known = list
            .elements()
            .into_iter()
            .filter_map(|it| match it.offset() {
                Offset::Offset(offset) => Some((it.partition(), offset)),
                _ => None,
            });
        Ok(known.collect())
    }
}
