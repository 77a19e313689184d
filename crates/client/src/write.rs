//! Writes that carry a producer id and a sequence number, and so can be sent again.

use arrow::array::RecordBatch;
use futures::{Stream, StreamExt, TryStreamExt, stream};
use grebe_proto::v1::write_service_client::WriteServiceClient;
use grebe_proto::v1::{GetProducerRequest, Instant, TableName, WriteRequest, write_request};
use parking_lot::Mutex;
use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};

use crate::error::Effect;
use crate::pipeline::pipeline;
use crate::{Client, Code, Error, Result, ipc};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Operation {
    /// Columns that are left out become NULL. A table without a key appends.
    Upsert,
    /// Columns that are left out keep their stored values.
    PartialUpsert,
    /// The rows need the key, partition and ordering columns.
    Delete,
}

/// A write that is durable.
#[derive(Clone, Debug, PartialEq)]
pub struct Written {
    /// `None` if there were no rows, or for a duplicate that is not its producer's last write.
    pub instant: Option<Instant>,
    /// The producer had already reached this sequence number, perhaps in an attempt of this call.
    pub duplicate: bool,
}

/// One write of a producer. Its batches commit together.
#[derive(Clone, Debug)]
pub struct Write {
    pub sequence: i64,
    pub operation: Operation,
    pub batches: Vec<RecordBatch>,
}

/// Writes to one table under an id that outlives the process. It has one call under way at a
/// time, since a number that overtook another would turn that one into a duplicate.
pub struct Producer {
    client: Client,
    table: TableName,
    id: String,
}

/// The ids, with their last numbers, that no write is using. The server soon forgets such ids.
#[derive(Default)]
pub(crate) struct OwnProducers(Mutex<Vec<(String, i64)>>);

impl Client {
    /// Commits `batches` together, to `table` or `database.table`. However often that has to be
    /// tried, it is applied once.
    pub async fn write(
        &self,
        table: &str,
        operation: Operation,
        batches: &[RecordBatch],
    ) -> Result<Written> {
        let idle = self.producers.0.lock().pop();
        let new_id = || format!("~{:032x}", StdRng::from_os_rng().random::<u128>());
        let (id, last) = idle.unwrap_or_else(|| (new_id(), 0));
        let mut producer = self.producer(table, id)?;
        let outcome = producer.write(last + 1, operation, batches).await;
        self.producers.0.lock().push((producer.id, last + 1));
        let duplicate = false;
        outcome.map(|written| Written {
            duplicate,
            ..written
        })
    }

    pub fn producer(&self, table: &str, id: impl Into<String>) -> Result<Producer> {
        let id = id.into();
        if id.is_empty() {
            return Err(Error::invalid("a producer's id cannot be empty"));
        }
        Ok(Producer {
            client: self.clone(),
            table: self.table_name(table)?,
            id,
        })
    }
}

impl Producer {
    /// The last number that this id committed to the table, or 0.
    pub async fn last_sequence(&self) -> Result<i64> {
        let request = GetProducerRequest {
            table: Some(self.table.clone()),
            producer_id: self.id.clone(),
        };
        let mut attempts = self.client.servers.attempts();
        loop {
            let mut service = WriteServiceClient::new(attempts.channel());
            let error = match service.get_producer(request.clone()).await {
                Ok(reply) => return Ok(reply.get_ref().last_sequence),
                Err(status) => Error::from_status(&status, Effect::None),
            };
            attempts.retry_if_passing(error).await?;
        }
    }

    /// Commits `batches` together, unless this id has reached `sequence`, which counts from 1.
    pub async fn write(
        &mut self,
        sequence: i64,
        operation: Operation,
        batches: &[RecordBatch],
    ) -> Result<Written> {
        let write = Write {
            sequence,
            operation,
            batches: batches.to_vec(),
        };
        let answers: Vec<_> = self
            .write_all(stream::iter([write]), 2)
            .try_collect()
            .await?;
        answers
            .into_iter()
            .next()
            .ok_or_else(|| Error::new(Code::Internal, "a write has no answer"))
    }

    /// Commits `writes` in order and once each, with up to `in_flight` of them unanswered. Those
    /// may share an instant. The answers come in the same order, and end with the first failure;
    /// after that, no later write has committed, unless its code is `Unknown`.
    pub fn write_all(
        &mut self,
        writes: impl Stream<Item = Write>,
        in_flight: usize,
    ) -> impl Stream<Item = Result<Written>> {
        let producer = &*self;
        pipeline(
            &producer.client.servers,
            writes.map(|it| producer.parts(it)),
            in_flight,
        )
    }

    fn parts(
        &self,
        Write {
            sequence,
            operation,
            batches,
        }: Write,
    ) -> Result<Vec<WriteRequest>> {
        if self.client.session.is_in_transaction() {
            return Err(Error::invalid(
                "this write would commit by itself: in a transaction, use SQL or ingest",
            ));
        }
        if batches.is_empty() {
            return Err(Error::invalid("a write needs a batch, even an empty one"));
        }
        let mut pieces = Vec::new();
        for batch in &batches {
            ipc::encode_pieces(batch, &mut pieces)
                .map_err(|cause| Error::invalid(format!("cannot encode a batch: {cause}")))?;
        }
        let operation = match operation {
            Operation::Upsert => write_request::Operation::Upsert,
            Operation::PartialUpsert => write_request::Operation::PartialUpsert,
            Operation::Delete => write_request::Operation::Delete,
        };
        let count = pieces.len();
        let part = |(number, arrow_ipc)| WriteRequest {
            table: Some(self.table.clone()),
            operation: operation.into(),
            arrow_ipc,
            producer_id: self.id.clone(),
            sequence,
            more: number < count,
        };
        Ok((1..).zip(pieces).map(part).collect())
    }
}
