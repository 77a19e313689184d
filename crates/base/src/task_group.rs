//! Threads for the computing of one statement.
//!
//! An operator may compute for hours without awaiting anything. On the threads that serve calls, it
//! would hold up health checks, leases and commits, and on a fixed pool it would hold up other
//! queries. So each statement borrows threads of its own while it has work, and the kernel shares
//! the cores between them. Sockets, timers and whatever is spawned with [`crate::Env::spawn`] stay
//! with the serving threads.

use std::collections::VecDeque;
use std::future::poll_fn;
use std::num::NonZero;
use std::sync::atomic::{AtomicBool, AtomicIsize, Ordering::Relaxed};
use std::sync::{Arc, LazyLock, OnceLock};
use std::task::Poll;
use std::time::Duration;

use async_task::Runnable;
use parking_lot::Mutex;
use tokio::runtime::{Builder, Handle, Runtime};
use tokio::sync::Notify;

use crate::{Error, Result};

/// Planning recurses over the whole tree of a query.
pub const STACK_BYTES: usize = 16 << 20;

/// Far more than the statements that fit in memory at one time can use.
const MAX_THREADS: usize = 8192;

/// The allocator keeps some megabytes for each thread. Idle threads get work in turn, so with
/// Tokio's ten seconds a trickle of it would keep all those of a burst alive.
const IDLE_TIME: Duration = Duration::from_millis(50);

/// Used for its blocking threads alone, which start on demand and end when idle.
static THREADS: LazyLock<std::io::Result<Runtime>> = LazyLock::new(|| {
    Builder::new_current_thread()
        .thread_name("statement")
        .thread_stack_size(STACK_BYTES)
        .thread_keep_alive(IDLE_TIME)
        .max_blocking_threads(MAX_THREADS)
        .build()
});

static CORES: LazyLock<usize> =
    LazyLock::new(|| std::thread::available_parallelism().map_or(1, NonZero::get));

tokio::task_local! {
    static CURRENT: TaskGroup;
}

/// The tasks of one statement. They share one thread for each core, and stop together.
#[derive(Clone, Debug, Default)]
pub struct TaskGroup(Arc<Shared>);

#[derive(Debug, Default)]
struct Shared {
    queue: Mutex<Queue>,
    stop_reason: OnceLock<Error>,
    stopped: Notify,
    held_bytes: AtomicIsize,
    waits_for_memory: AtomicBool,
}

#[derive(Debug, Default)]
struct Queue {
    ready: VecDeque<Runnable>,
    threads: usize,
}

impl TaskGroup {
    /// The group of the running task.
    pub fn current() -> Option<Self> {
        CURRENT.try_with(Self::clone).ok()
    }

    /// Fails once the running task's group is stopped. Long loops that cannot await call this.
    pub fn check() -> Result<()> {
        let reason = CURRENT.try_with(|group| group.0.stop_reason.get().cloned());
        reason.ok().flatten().map_or(Ok(()), Err)
    }

    /// Makes [`Self::check`] fail with `reason`, unless the group is stopped already.
    pub fn stop(&self, reason: Error) {
        if self.0.stop_reason.set(reason).is_ok() {
            self.0.stopped.notify_waiters();
        }
    }

    /// Waits for [`Self::stop`], and gives its reason.
    pub async fn stopped(&self) -> Error {
        loop {
            let stopped = self.0.stopped.notified();
            if let Some(reason) = self.0.stop_reason.get() {
                return reason.clone();
            }
            stopped.await;
        }
    }

    /// Notes memory that the running task's group has taken, or with a negative number given back.
    pub fn count_memory(bytes: isize) {
        let _ = CURRENT.try_with(|group| group.0.held_bytes.fetch_add(bytes, Relaxed));
    }

    pub fn note_wait_for_memory(waits: bool) {
        let _ = CURRENT.try_with(|group| group.0.waits_for_memory.store(waits, Relaxed));
    }

    pub fn held_bytes(&self) -> u64 {
        self.0.held_bytes.load(Relaxed).max(0) as u64
    }

    pub fn waits_for_memory(&self) -> bool {
        self.0.waits_for_memory.load(Relaxed)
    }

    /// Calls `work` on this thread, as a part of the group.
    pub fn enter<T>(&self, work: impl FnOnce() -> T) -> T {
        CURRENT.sync_scope(self.clone(), work)
    }

    /// Starts a task on the group's threads. Dropping the result cancels it at its next await, and
    /// a panic in it passes to whoever awaits the result.
    pub fn spawn<F>(&self, task: F) -> impl Future<Output = F::Output> + use<F>
    where
        F: Future<Output: Send> + Send + 'static,
    {
        self.start(task, false)
    }

    fn start<F>(&self, task: F, is_main: bool) -> async_task::Task<F::Output>
    where
        F: Future<Output: Send> + Send + 'static,
    {
        let (group, serving) = (self.clone(), Handle::current());
        let schedule = move |task| group.schedule(task, is_main, &serving);
        let builder = async_task::Builder::new().propagate_panic(true);
        let (runnable, outcome) = builder.spawn(|()| task, schedule);
        runnable.schedule();
        outcome
    }

    /// Runs `work`, which takes locks that other statements need. If it has to wait, it goes on in
    /// a group of its own, since the caller's may be too busy to come back to it.
    pub async fn unhindered<F>(work: F) -> F::Output
    where
        F: Future<Output: Send> + Send + 'static,
    {
        let mut work = Box::pin(work);
        if Self::current().is_none() {
            return work.await;
        }
        match poll_fn(|context| Poll::Ready(work.as_mut().poll(context))).await {
            Poll::Ready(outcome) => outcome,
            Poll::Pending => Self::default().spawn(work).await,
        }
    }

    /// Runs a statement's main task, which may have a commit to make and so never waits for the
    /// others to give up a thread. The group stops when it ends, or when this is dropped.
    pub async fn run<F>(self, main: F) -> F::Output
    where
        F: Future<Output: Send> + Send + 'static,
    {
        let group = StopOnDrop(self);
        group.0.start(main, true).await
    }

    fn schedule(&self, task: Runnable, is_main: bool, serving: &Handle) {
        let mut queue = self.0.queue.lock();
        let adds_thread = queue.threads < *CORES;
        if !adds_thread && !is_main {
            return queue.ready.push_back(task);
        }
        queue.threads += usize::from(adds_thread);
        drop(queue);
        let threads = THREADS.as_ref().map_or(serving, Runtime::handle);
        let (group, serving) = (self.clone(), serving.clone());
        threads.spawn_blocking(move || {
            let mut next = Some(task);
            while let Some(task) = next {
                // `block_on` gives each turn Tokio's budget, which makes a busy task yield.
                group.enter(|| serving.block_on(async { task.run() }));
                next = adds_thread.then(|| group.next_or_leave()).flatten();
            }
        });
    }

    fn next_or_leave(&self) -> Option<Runnable> {
        let mut queue = self.0.queue.lock();
        let next = queue.ready.pop_front();
        queue.threads -= usize::from(next.is_none());
        next
    }
}

struct StopOnDrop(TaskGroup);

impl Drop for StopOnDrop {
    fn drop(&mut self) {
        self.0.stop(Error::aborted("the statement has ended"));
    }
}

#[cfg(test)]
mod tests {
    use tokio::sync::{mpsc, oneshot};

    use super::*;

    /// The test's runtime has one thread, and there are more endless loops than cores.
    #[tokio::test]
    async fn statements_that_never_await_hold_up_no_other_and_can_be_stopped() {
        let (started, mut starts) = mpsc::unbounded_channel();
        let groups: Vec<_> = (0..=*CORES).map(|_| TaskGroup::default()).collect();
        let spin = |group: &TaskGroup| {
            let started = started.clone();
            group.spawn(async move {
                started.send(()).unwrap();
                loop {
                    if let Err(reason) = TaskGroup::check() {
                        return reason;
                    }
                }
            })
        };
        let loops: Vec<_> = groups.iter().map(spin).collect();
        for _ in &loops {
            starts.recv().await.unwrap();
        }
        assert_eq!(TaskGroup::default().run(async { 7 }).await, 7);

        for (group, endless) in groups.iter().zip(loops) {
            group.stop(Error::exhausted("enough"));
            assert_eq!(endless.await, Error::exhausted("enough"));
        }
    }

    #[tokio::test]
    async fn dropping_a_run_stops_its_computing() {
        let ((started, start), (ended, end)) = (oneshot::channel(), oneshot::channel());
        let run = TaskGroup::default().run(async move {
            started.send(()).unwrap();
            while TaskGroup::check().is_ok() {}
            ended.send(()).unwrap();
        });
        tokio::select! {
            () = run => panic!("the loop ended by itself"),
            _ = start => {}
        }
        end.await.unwrap();
    }
}
