//! The node at the top of each task, and a task's life on its worker.

use std::fmt;
use std::future::poll_fn;
use std::panic::AssertUnwindSafe;
use std::sync::Arc;

use async_stream::stream;
use datafusion::common::internal_err;
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::error::Result;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{DisplayAs, DisplayFormatType, ExecutionPlan, PlanProperties};
use futures::{FutureExt, StreamExt};
use grebe_base::{Error, TaskGroup};
use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;
use tokio_util::task::task_tracker::TaskTrackerToken;

use super::Plan;
use super::errors::outgoing;
use crate::error::from_datafusion;

/// The library lets go of a finished task's plan only some time later, from a cache. Until then
/// its operators would go on computing and holding memory, so the plan is kept here instead.
#[derive(Debug, Default)]
pub(super) struct Task {
    running: Mutex<Option<(Plan, Arc<TaskTrackerToken>)>>,
    tracker: TaskTracker,
    ended: CancellationToken,
    group: TaskGroup,
}

/// Ends the task when it is dropped.
pub(super) struct TaskOwner(pub Arc<Task>);

impl TaskOwner {
    /// `tracker` counts the task until it has ended and its last stream is gone.
    pub fn new(tracker: &TaskTracker) -> Self {
        let tracker = tracker.clone();
        Self(Arc::new(Task {
            tracker,
            ..Task::default()
        }))
    }
}

impl Drop for TaskOwner {
    fn drop(&mut self) {
        self.0.ended.cancel();
        self.0.group.stop(query_ended());
        self.0.running.lock().take();
    }
}

/// Stops with its query, keeps the kinds of errors, and turns a panic into an error: the library
/// would take it for the end of the rows.
#[derive(Debug)]
pub(super) struct TaskExec {
    /// On a worker, only if the library must walk the plan for its metrics.
    input: Option<Plan>,
    /// Only on a worker.
    task: Option<Arc<Task>>,
    properties: Arc<PlanProperties>,
}

impl TaskExec {
    pub fn planned(input: Plan) -> Plan {
        Arc::new(Self {
            properties: Arc::clone(input.properties()),
            input: Some(input),
            task: None,
        })
    }

    pub fn hosted(input: Plan, task: Arc<Task>, measured: bool) -> Plan {
        let mut running = task.running.lock();
        if !task.ended.is_cancelled() {
            *running = Some((Arc::clone(&input), Arc::new(task.tracker.token())));
        }
        drop(running);
        Arc::new(Self {
            properties: Arc::clone(input.properties()),
            input: measured.then_some(input),
            task: Some(task),
        })
    }
}

fn query_ended() -> Error {
    Error::unavailable("a worker has lost touch with the query's coordinator")
}

impl ExecutionPlan for TaskExec {
    fn name(&self) -> &str {
        "TaskExec"
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        &self.properties
    }

    fn children(&self) -> Vec<&Plan> {
        self.input.iter().collect()
    }

    fn with_new_children(self: Arc<Self>, mut children: Vec<Plan>) -> Result<Plan> {
        match (children.pop(), &self.task) {
            (Some(input), None) => Ok(Self::planned(input)),
            _ => internal_err!("a task's plan cannot change on its worker"),
        }
    }

    fn apply_expressions(
        &self,
        _: &mut dyn FnMut(&Arc<dyn PhysicalExpr>) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        Ok(TreeNodeRecursion::Continue)
    }

    fn execute(&self, part: usize, context: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        let Some(task) = &self.task else {
            return internal_err!("a task runs only on a worker");
        };
        let running = task.running.lock().clone();
        let (input, counted) = running.ok_or_else(|| outgoing(query_ended()))?;
        let group = task.group.clone();
        let rows = group.enter(|| input.execute(part, context));
        let mut rows = rows.map_err(|error| outgoing(from_datafusion(&error)))?;
        let ended = task.ended.clone();
        let guarded = stream! {
            let error = loop {
                let next = poll_fn(|waker| group.enter(|| rows.poll_next_unpin(waker)));
                let next = AssertUnwindSafe(next).catch_unwind();
                match ended.run_until_cancelled(next).await {
                    Some(Ok(Some(Ok(batch)))) => yield Ok(batch),
                    // The end of the query ends its inputs too, perhaps early.
                    Some(Ok(None)) if !ended.is_cancelled() => return,
                    Some(Ok(None)) | None => break query_ended(),
                    Some(Ok(Some(Err(error)))) => break from_datafusion(&error),
                    Some(Err(_)) => break Error::internal("a task of the query panicked"),
                }
            };
            drop((rows, counted));
            yield Err(outgoing(error));
        };
        Ok(Box::pin(RecordBatchStreamAdapter::new(
            self.schema(),
            guarded,
        )))
    }
}

impl DisplayAs for TaskExec {
    fn fmt_as(&self, _: DisplayFormatType, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(self.name())
    }
}

#[cfg(test)]
mod tests {
    use arrow::array::RecordBatch;
    use arrow::datatypes::{Schema, SchemaRef};
    use datafusion::physical_plan::streaming::{PartitionStream, StreamingTableExec};
    use futures::stream;
    use grebe_base::ErrorKind;

    use super::*;

    #[derive(Debug)]
    struct Source(
        SchemaRef,
        fn() -> std::task::Poll<Option<Result<RecordBatch>>>,
    );

    impl PartitionStream for Source {
        fn schema(&self) -> &SchemaRef {
            &self.0
        }

        fn execute(&self, _: Arc<TaskContext>) -> SendableRecordBatchStream {
            let poll = self.1;
            let rows = stream::poll_fn(move |_| poll());
            Box::pin(RecordBatchStreamAdapter::new(self.0.clone(), rows))
        }
    }

    fn task_of(
        owner: &TaskOwner,
        poll: fn() -> std::task::Poll<Option<Result<RecordBatch>>>,
    ) -> Plan {
        let schema = Arc::new(Schema::empty());
        let source = Arc::new(Source(schema.clone(), poll));
        let leaf = StreamingTableExec::try_new(schema, vec![source], None, [], false, None);
        TaskExec::hosted(Arc::new(leaf.unwrap()), owner.0.clone(), false)
    }

    async fn failure(rows: &mut SendableRecordBatchStream) -> ErrorKind {
        from_datafusion(&rows.next().await.unwrap().unwrap_err()).kind()
    }

    #[tokio::test]
    async fn a_panic_is_an_error_and_not_the_end_of_the_rows() {
        let owner = TaskOwner::new(&TaskTracker::new());
        let task = task_of(&owner, || panic!("in an operator"));
        let mut rows = task.execute(0, Arc::default()).unwrap();
        assert_eq!(failure(&mut rows).await, ErrorKind::Internal);
    }

    #[tokio::test]
    async fn a_task_ends_with_its_owner_though_its_plan_is_still_held() {
        let tracker = TaskTracker::new();
        let owner = TaskOwner::new(&tracker);
        let task = task_of(&owner, || std::task::Poll::Pending);
        let mut rows = task.execute(0, Arc::default()).unwrap();
        assert!(!tracker.is_empty());

        drop(owner);
        assert_eq!(failure(&mut rows).await, ErrorKind::Unavailable);
        assert!(tracker.is_empty());
        assert!(task.execute(0, Arc::default()).is_err());
    }
}
