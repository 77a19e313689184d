//! `hudi_table_changes(.., 'cdc', ..)`: a table's change feed as a relation.

use std::any::Any;
use std::sync::Arc;

use arrow::datatypes::SchemaRef;
use datafusion::catalog::streaming::StreamingTable;
use datafusion::datasource::TableProvider;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::logical_expr::{TableScan, TableSource};
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::streaming::PartitionStream;
use futures::{TryStreamExt, stream};
use grebe_base::Result;
use grebe_coordinator::{ChangeFeed, Snapshot, TableName};
use grebe_hudi::InstantTime;
use grebe_worker::{ChangeFormat, Worker, change_schema};

use crate::error::{Classify, into_datafusion};

/// Stands in for the feed until the statement has its snapshot.
#[derive(Debug)]
pub(super) struct Changes {
    pub table: TableName,
    pub after: Option<InstantTime>,
    pub until: Option<InstantTime>,
}

impl TableSource for Changes {
    fn schema(&self) -> SchemaRef {
        change_schema()
    }
}

impl Changes {
    pub fn of(scan: &TableScan) -> Option<&Self> {
        (scan.source.as_ref() as &dyn Any).downcast_ref()
    }

    pub fn label(&self) -> String {
        let end = |time: Option<InstantTime>| time.map(|time| time.to_string()).unwrap_or_default();
        format!(
            "changes of {} in {}..{}",
            self.table,
            end(self.after),
            end(self.until)
        )
    }

    pub fn provider(
        &self,
        snapshot: &Snapshot,
        worker: &Arc<Worker>,
    ) -> Result<Arc<dyn TableProvider>> {
        let feed = FeedStream {
            feed: snapshot.changes(self.after, self.until)?,
            worker: Arc::clone(worker),
            schema: change_schema(),
        };
        Ok(Arc::new(
            StreamingTable::try_new(change_schema(), vec![Arc::new(feed)]).classify()?,
        ))
    }
}

#[derive(Debug)]
struct FeedStream {
    feed: ChangeFeed,
    worker: Arc<Worker>,
    schema: SchemaRef,
}

impl PartitionStream for FeedStream {
    fn schema(&self) -> &SchemaRef {
        &self.schema
    }

    fn execute(&self, _: Arc<TaskContext>) -> SendableRecordBatchStream {
        let worker = Arc::clone(&self.worker);
        let batches = stream::iter(self.feed.clone())
            .map_ok(move |request| worker.changes(request, ChangeFormat::Json));
        let batches = batches.try_flatten().map_err(into_datafusion);
        Box::pin(RecordBatchStreamAdapter::new(
            Arc::clone(&self.schema),
            batches,
        ))
    }
}
