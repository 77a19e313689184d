//! `WriteService`: a stream of writes, committed one after another.
//!
//! The call ends at the first failure. If a later sequence number could commit, the failed write
//! would count as a duplicate from then on.

use std::sync::Arc;

use arrow::array::{BooleanArray, RecordBatch};
use arrow::buffer::BooleanBuffer;
use arrow::datatypes::{DataType, Field, Schema};
use grebe_base::{Error, Identity, Result, Right};
use grebe_coordinator::{Caller, Change, TableName, Write, WriteMode};
use grebe_hudi::IS_DELETED;
use grebe_proto::v1::write_request::Operation;
use grebe_proto::v1::write_service_server::WriteService;
use grebe_proto::v1::{GetProducerRequest, GetProducerResponse, WriteRequest, WriteResponse};
use tokio::sync::mpsc;
use tokio::time::timeout;
use tonic::{Code, Request, Streaming};

use super::call::{Replies, Reply, answer, client_gone, table_name};
use super::rows::IpcStream;
use super::{ApiContext, messages};
use crate::flight::bounded_slices;

#[tonic::async_trait]
impl WriteService for ApiContext {
    type WriteStream = Replies<WriteResponse>;

    async fn write(&self, request: Request<Streaming<WriteRequest>>) -> Reply<Self::WriteStream> {
        answer(request, Right::Write, |who, requests| async {
            let api = self.clone();
            Ok(self.stream(|answers| Writer { api, requests }.run(who, answers)))
        })
        .await
    }

    async fn get_producer(
        &self,
        request: Request<GetProducerRequest>,
    ) -> Reply<GetProducerResponse> {
        answer(request, Right::Read, |_, request| async move {
            if request.producer_id.is_empty() {
                return Err(Error::invalid("the request has no producer_id"));
            }
            let (table, id) = (table_name(&request.table)?, &request.producer_id);
            let last = self.coordinator().producer(&table, id).await?;
            Ok(
                last.map_or_else(Default::default, |it| GetProducerResponse {
                    last_sequence: it.sequence as i64,
                    instant: Some(messages::instant(it.instant)),
                }),
            )
        })
        .await
    }
}

/// What all the parts of one write have in common.
#[derive(PartialEq)]
struct Heading {
    table: TableName,
    producer: Option<(String, u64)>,
}

impl Heading {
    fn of(part: &WriteRequest) -> Result<Self> {
        let producer = match (part.producer_id.as_str(), part.sequence) {
            ("", 0) => None,
            ("", _) => return Err(Error::invalid("a sequence number needs a producer_id")),
            (id, sequence @ 1..) => Some((id.to_owned(), sequence as u64)),
            (_, sequence) => {
                return Err(Error::invalid(format!(
                    "a producer's sequence numbers start at 1, and this write has {sequence}"
                )));
            }
        };
        let table = table_name(&part.table)?;
        Ok(Self { table, producer })
    }
}

struct Writer {
    api: ApiContext,
    requests: Streaming<WriteRequest>,
}

impl Writer {
    async fn run(mut self, who: Identity, answers: mpsc::Sender<WriteResponse>) -> Result<()> {
        let session = self.api.coordinator().open_session(&who);
        let caller = Caller::new(session.id());
        // Between writes the call holds nothing, and may be silent for as long as it likes.
        while let Some(first) = self.receive().await? {
            // With its place taken first, the answer to a commit is never lost to a shutdown.
            let place = self.api.unless_stopping(answers.reserve()).await?;
            let place = place.map_err(client_gone)?;
            place.send(self.write(&caller, first).await?);
        }
        Ok(())
    }

    async fn write(&mut self, caller: &Caller, first: WriteRequest) -> Result<WriteResponse> {
        let (heading, sequence) = (Heading::of(&first)?, first.sequence);
        // The commit checks this again. Here it keeps the rows of a duplicate from being judged
        // by columns that have changed since.
        if let Some(duplicate) = self.as_duplicate(&heading).await? {
            let mut more = first.more;
            while more {
                more = self.next_part(&heading).await?.more;
            }
            return Ok(duplicate);
        }
        let coordinator = self.api.coordinator();
        let table = coordinator.table(&heading.table).await?;
        let mut write = coordinator.begin_write(&table, WriteMode::Merge).await?;
        if let Some((id, sequence)) = &heading.producer {
            write.from_producer(id, *sequence)?;
        }
        let limit = self.api.limits.message_bytes;
        let mut more = stage(&mut write, first, limit).await?;
        while more {
            more = stage(&mut write, self.next_part(&heading).await?, limit).await?;
        }
        let outcome = write.commit(caller).await?;
        if outcome.duplicate {
            // Another attempt got there first.
            let duplicate = self.as_duplicate(&heading).await?;
            return duplicate.ok_or_else(|| Error::aborted("the table was replaced meanwhile"));
        }
        Ok(WriteResponse {
            sequence,
            instant: outcome.instant.map(messages::instant),
            rows: outcome.rows_sent as i64,
            duplicate: false,
        })
    }

    async fn as_duplicate(&mut self, heading: &Heading) -> Result<Option<WriteResponse>> {
        let Some((id, sequence)) = &heading.producer else {
            return Ok(None);
        };
        let last = self.api.coordinator().producer(&heading.table, id).await?;
        let reached = last.filter(|last| last.sequence >= *sequence);
        Ok(reached.map(|last| WriteResponse {
            sequence: *sequence as i64,
            instant: (last.sequence == *sequence).then(|| messages::instant(last.instant)),
            rows: 0,
            duplicate: true,
        }))
    }

    async fn next_part(&mut self, heading: &Heading) -> Result<WriteRequest> {
        let limit = self.api.limits.query_time;
        let part = timeout(limit, self.receive()).await.map_err(|_| {
            Error::exhausted(format!(
                "a write got no further part for the time limit of {} s (--query-seconds)",
                limit.as_secs()
            ))
        })??;
        let part = part.ok_or_else(|| Error::invalid("the call ended after a part with `more`"))?;
        if Heading::of(&part)? != *heading {
            return Err(Error::invalid(
                "the parts of a write must have the same table, producer_id and sequence",
            ));
        }
        Ok(part)
    }

    async fn receive(&mut self) -> Result<Option<WriteRequest>> {
        let received = self.api.unless_stopping(self.requests.message()).await?;
        received.map_err(|status| match status.code() {
            Code::Aborted => Error::aborted(status.message()),
            Code::OutOfRange => Error::exhausted(format!(
                "a message is over the limit of {} bytes: send the write in parts, with `more`",
                self.api.limits.message_bytes
            )),
            _ => Error::invalid(format!("a message is malformed: {}", status.message())),
        })
    }
}

/// Says whether more parts follow.
async fn stage(write: &mut Write, part: WriteRequest, limit: usize) -> Result<bool> {
    let operation = part.operation();
    let change = match operation {
        Operation::Upsert | Operation::Delete => Change::Upsert,
        Operation::PartialUpsert => Change::Patch,
        Operation::Unspecified => return Err(Error::invalid("the write has no known operation")),
    };
    let mut stream = IpcStream::open(part.arrow_ipc, limit)?;
    if stream.schema().fields().is_empty() {
        return Err(Error::invalid("the rows have no columns"));
    }
    // A stream without batches still has its columns checked.
    let empty = RecordBatch::new_empty(stream.schema().clone());
    let mut next = Some(stream.next_batch()?.unwrap_or(empty));
    while let Some(batch) = next {
        for rows in bounded_slices(batch, limit) {
            let rows = match operation {
                Operation::Delete => as_delete_events(&rows?)?,
                _ => rows?,
            };
            write.push(change, rows).await?;
        }
        next = stream.next_batch()?;
    }
    Ok(part.more)
}

fn as_delete_events(rows: &RecordBatch) -> Result<RecordBatch> {
    let mut fields = rows.schema_ref().fields().to_vec();
    if (fields.iter()).any(|field| field.name().eq_ignore_ascii_case(IS_DELETED)) {
        return Err(Error::invalid(format!(
            "the rows of a delete cannot have {IS_DELETED}: leave it out, or send them as an upsert"
        )));
    }
    let mut columns = rows.columns().to_vec();
    fields.push(Arc::new(Field::new(IS_DELETED, DataType::Boolean, false)));
    let marks = BooleanBuffer::new_set(rows.num_rows());
    columns.push(Arc::new(BooleanArray::from(marks)));
    RecordBatch::try_new(Arc::new(Schema::new(fields)), columns).map_err(Error::internal)
}
