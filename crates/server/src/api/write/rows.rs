//! Staging the rows of a write's messages.

use std::sync::Arc;

use arrow::array::{BooleanArray, RecordBatch};
use arrow::buffer::BooleanBuffer;
use arrow::compute::concat_batches;
use arrow::datatypes::{DataType, Field, Schema};
use grebe_base::{Error, Result};
use grebe_coordinator::{Change, Write};
use grebe_hudi::IS_DELETED;
use grebe_proto::v1::WriteRequest;
use grebe_proto::v1::write_request::Operation;
use grebe_sql::Defaults;
use grebe_worker::batch_bytes;

use crate::api::rows::IpcStream;
use crate::flight::bounded_slices;

/// Staging has a cost for each batch, so smaller ones are joined up to this size.
const JOINED_BYTES: usize = 512 << 10;

pub(super) struct Stager {
    write: Write,
    defaults: Defaults,
    /// Of a message, and of a batch once it is decoded.
    limit: usize,
    /// Of one kind and one schema.
    waiting: Vec<(Change, RecordBatch)>,
    waiting_bytes: usize,
}

impl Stager {
    pub fn new(write: Write, defaults: Defaults, limit: usize) -> Self {
        Self {
            write,
            defaults,
            limit,
            waiting: Vec::new(),
            waiting_bytes: 0,
        }
    }

    /// Gives the number of its rows.
    pub async fn add(&mut self, part: &WriteRequest) -> Result<u64> {
        let operation = part.operation();
        let change = match operation {
            Operation::Upsert | Operation::Delete => Change::Upsert,
            Operation::PartialUpsert => Change::Patch,
            Operation::Unspecified => {
                return Err(Error::invalid("the write has no known operation"));
            }
        };
        let mut stream = IpcStream::open(part.arrow_ipc.clone(), self.limit)?;
        if stream.schema().fields().is_empty() {
            return Err(Error::invalid("the rows have no columns"));
        }
        // A stream without batches still has its columns checked.
        let empty = RecordBatch::new_empty(stream.schema().clone());
        let (mut next, mut count) = (Some(stream.next_batch()?.unwrap_or(empty)), 0);
        while let Some(batch) = next {
            count += batch.num_rows() as u64;
            for rows in bounded_slices(batch, self.limit) {
                let rows = match operation {
                    Operation::Delete => as_delete_events(&rows?)?,
                    _ => rows?,
                };
                self.push(change, rows).await?;
            }
            next = stream.next_batch()?;
        }
        Ok(count)
    }

    async fn push(&mut self, change: Change, rows: RecordBatch) -> Result<()> {
        let bytes = batch_bytes(&rows);
        let is_alike = |(kind, other): &(Change, RecordBatch)| {
            *kind == change && other.schema_ref() == rows.schema_ref()
        };
        if self.waiting_bytes + bytes > JOINED_BYTES || !self.waiting.last().is_none_or(is_alike) {
            self.flush().await?;
        }
        self.waiting_bytes += bytes;
        self.waiting.push((change, rows));
        Ok(())
    }

    pub async fn flush(&mut self) -> Result<()> {
        let mut waiting = std::mem::take(&mut self.waiting);
        self.waiting_bytes = 0;
        // Some cannot be joined, such as dictionaries whose keys would overflow.
        if let [(change, first), _, ..] = &waiting[..]
            && let Ok(joined) = concat_batches(first.schema_ref(), waiting.iter().map(|it| &it.1))
        {
            waiting = vec![(*change, joined)];
        }
        for (change, rows) in waiting {
            let rows = if change == Change::Upsert {
                self.defaults.fill(rows)?
            } else {
                rows
            };
            self.write.push(change, rows).await?;
        }
        Ok(())
    }

    pub async fn finish(mut self) -> Result<Write> {
        self.flush().await.map(|()| self.write)
    }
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
