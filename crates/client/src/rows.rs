use std::pin::Pin;
use std::task::{Context, Poll};

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use futures::stream::{BoxStream, Stream, StreamExt};

use crate::Result;

/// A result, as a stream of batches. Dropping it stops the query.
pub struct Rows {
    pub(crate) schema: SchemaRef,
    pub(crate) affected: Option<u64>,
    pub(crate) batches: BoxStream<'static, Result<RecordBatch>>,
}

impl Rows {
    pub fn schema(&self) -> &SchemaRef {
        &self.schema
    }

    /// `None` for a query. Any other statement has already happened, and this is its count.
    pub fn affected(&self) -> Option<u64> {
        self.affected
    }
}

impl Stream for Rows {
    type Item = Result<RecordBatch>;

    fn poll_next(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        self.batches.poll_next_unpin(context)
    }
}
