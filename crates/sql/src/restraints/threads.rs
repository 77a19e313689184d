//! Keeps planning and DataFusion's tasks off the threads that serve calls.

use std::any::Any;

use async_stream::try_stream;
use datafusion::common::runtime::{JoinSetTracer, set_join_set_tracer};
use futures::future::BoxFuture;
use futures::{FutureExt, StreamExt, TryStreamExt};
use grebe_base::TaskGroup;

use crate::runtime::Batches;

/// Planning this much text takes a few milliseconds at most.
const SHORT_STATEMENT_BYTES: usize = 4 << 10;

type Outcome = Box<dyn Any + Send>;

/// The tracer is DataFusion's one hook into the tasks that it spawns.
struct InCurrentGroup;

impl JoinSetTracer for InCurrentGroup {
    fn trace_future(&self, task: BoxFuture<'static, Outcome>) -> BoxFuture<'static, Outcome> {
        TaskGroup::current().unwrap_or_default().spawn(task).boxed()
    }

    fn trace_block(
        &self,
        work: Box<dyn FnOnce() -> Outcome + Send>,
    ) -> Box<dyn FnOnce() -> Outcome + Send> {
        work
    }
}

/// From now on, a task that DataFusion spawns joins the group of the one that spawns it.
pub(crate) fn move_tasks_to_groups() {
    // It fails only if it is set already.
    let _ = set_join_set_tracer(&InCurrentGroup);
}

/// Runs the `planning` of `sql` in a group of its own, unless the change of threads costs more.
pub(crate) async fn plan_apart<F>(sql: &str, planning: F) -> F::Output
where
    F: Future<Output: Send> + Send + 'static,
{
    match is_quick_to_plan(sql) || TaskGroup::current().is_some() {
        true => planning.await,
        false => TaskGroup::default().run(planning).await,
    }
}

/// Slow planning takes a subquery or a table function, and so both brackets and a list of tables.
fn is_quick_to_plan(sql: &str) -> bool {
    let lists_tables = || {
        let sql = sql.to_ascii_lowercase();
        sql.contains("from") || sql.contains("using")
    };
    sql.len() <= SHORT_STATEMENT_BYTES && !(sql.contains('(') && lists_tables())
}

/// Fails as soon as the current group stops, also while the query waits for memory or a worker.
pub(crate) fn until_stopped(mut batches: Batches) -> Batches {
    let Some(group) = TaskGroup::current() else {
        return batches;
    };
    let stoppable = try_stream! {
        let mut stopped = std::pin::pin!(group.stopped());
        loop {
            let next = tokio::select! {
                biased;
                reason = &mut stopped => Err(reason),
                next = batches.try_next() => next,
            };
            let Some(batch) = next? else { break };
            yield batch;
        }
    };
    stoppable.boxed()
}
