use std::time::Duration;

use futures::FutureExt;
use futures::future::BoxFuture;
use grebe_base::{Env, ErrorKind, Result};

use super::LockMode::{ExclWrite, Exclusive, Shared, SharedRead, SharedWrite};
use super::queue::MAX_WAITING;
use super::{Caller, Held, LockManager, LockMode, LockRequest, Locks};
use crate::names::TableName;

fn table(name: &str, mode: LockMode) -> LockRequest {
    LockRequest::table(TableName::new("db", name), mode)
}

fn partition(path: &str, mode: LockMode) -> LockRequest {
    LockRequest {
        partition: Some(path.to_owned()),
        ..table("t", mode)
    }
}

/// A request that has joined the queue. Dropping it cancels or releases it.
struct Statement {
    request: BoxFuture<'static, Result<Locks>>,
    locks: Option<Locks>,
}

impl Statement {
    fn has_locks(&mut self) -> bool {
        if self.locks.is_none() {
            let outcome = tokio::task::unconstrained(&mut self.request).now_or_never();
            self.locks = outcome.map(Result::unwrap);
        }
        self.locks.is_some()
    }
}

fn ask(manager: &LockManager, requests: impl IntoIterator<Item = LockRequest>) -> Statement {
    ask_in(manager, 1, Held::ByStatement, requests)
}

fn ask_in(
    manager: &LockManager,
    session: u64,
    held: Held,
    requests: impl IntoIterator<Item = LockRequest>,
) -> Statement {
    let (manager, requests) = (manager.clone(), requests.into_iter().collect());
    let request =
        async move { manager.acquire(&Caller::new(session), requests, held).await }.boxed();
    let mut statement = Statement {
        request,
        locks: None,
    };
    statement.has_locks();
    statement
}

#[tokio::test]
async fn modes_conflict_as_in_hive_4_wherever_they_overlap() {
    let modes = [SharedRead, SharedWrite, ExclWrite, Exclusive, Shared];
    let compatible = [
        [true, true, true, false, true],
        [true, true, false, false, false],
        [true, false, false, false, false],
        [false, false, false, false, false],
        [true, false, false, false, true],
    ];
    for (wanted, row) in modes.into_iter().zip(compatible) {
        for (held, compatible) in modes.into_iter().zip(row) {
            for (first, second, overlap) in [
                (table("t", held), table("T", wanted), true),
                (table("t", held), partition("p", wanted), true),
                (partition("p", held), table("t", wanted), true),
                (partition("p", held), partition("p", wanted), true),
                (partition("p", held), partition("p/q", wanted), true),
                (partition("p/q", held), partition("p", wanted), true),
                (partition("p", held), partition("p0", wanted), false),
                (partition("p-q", held), partition("p", wanted), false),
                (table("t", held), table("u", wanted), false),
            ] {
                let case = format!("{second:?} after {first:?}");
                let manager = LockManager::new(Env::system());
                let holder = ask(&manager, [first]);
                let mut asker = ask(&manager, [second]);
                assert_eq!(asker.has_locks(), compatible || !overlap, "{case}");
                drop(holder);
                assert!(asker.has_locks(), "{case}");
                drop(asker);
                assert!(manager.queue.lock().is_empty());
            }
        }
    }
}

#[tokio::test]
async fn a_statement_never_blocks_itself_and_keeps_each_mode_to_its_place() {
    let manager = LockManager::new(Env::system());
    let requests = [
        partition("p", Exclusive),
        partition("p", SharedRead),
        table("t", SharedRead),
    ];
    let mut holder = ask(&manager, requests);
    assert!(holder.has_locks());
    assert!(ask(&manager, [partition("q", ExclWrite)]).has_locks());
    assert!(!ask(&manager, [partition("q", Exclusive)]).has_locks());
    assert!(!ask(&manager, [partition("p", SharedRead)]).has_locks());
}

#[tokio::test]
async fn the_first_to_come_is_served_first() {
    let manager = LockManager::new(Env::system());
    let upserts = [(); 2].map(|()| ask(&manager, [table("t", SharedWrite)]));
    let mut update = ask(&manager, [table("t", ExclWrite)]);
    let mut late_upsert = ask(&manager, [table("t", SharedWrite)]);
    assert!(ask(&manager, [table("t", SharedRead)]).has_locks());
    for upsert in upserts {
        assert!(!update.has_locks() && !late_upsert.has_locks());
        drop(upsert);
    }
    assert!(!late_upsert.has_locks() && update.has_locks());
    drop(update);
    assert!(late_upsert.has_locks());
}

#[tokio::test]
async fn opposite_orders_of_tables_do_not_deadlock() {
    let manager = LockManager::new(Env::system());
    let holder = ask(&manager, [table("u", Exclusive)]);
    let mut first = ask(&manager, [table("t", ExclWrite), table("u", ExclWrite)]);
    let mut second = ask(&manager, [table("u", ExclWrite), table("t", ExclWrite)]);
    assert!(!first.has_locks());
    drop(holder);
    assert!(!second.has_locks() && first.has_locks());
    drop(first);
    assert!(second.has_locks());
}

#[tokio::test]
async fn a_cancelled_request_holds_up_nobody() {
    let manager = LockManager::new(Env::system());
    let query = ask(&manager, [table("t", SharedRead)]);
    let cancelled = ask(&manager, [table("t", Exclusive)]);
    let mut late_query = ask(&manager, [table("t", SharedRead)]);
    let granted_unawares = ask(&manager, [table("t", Exclusive)]);
    let mut last = ask(&manager, [table("t", Exclusive)]);
    assert!(!late_query.has_locks());
    drop(cancelled);
    assert!(late_query.has_locks());
    drop((query, late_query));
    assert!(!last.has_locks());
    drop(granted_unawares);
    assert!(last.has_locks());
}

#[tokio::test]
async fn a_time_out_names_the_blocker_and_leaves_the_queue() {
    let manager = LockManager::new(Env::system());
    let impatient = Caller {
        session: 2,
        lock_timeout: Duration::ZERO,
    };
    let holder = ask(&manager, [partition("p", ExclWrite)]);
    let waiter = ask(&manager, [table("t", Exclusive)]);
    for (request, expected) in [
        (
            partition("p", SharedWrite),
            "SHARED_WRITE on partition \"p\" of table db.t, where session 1 holds EXCL_WRITE",
        ),
        (
            table("t", SharedRead),
            "SHARED_READ on table db.t, where session 1 asked earlier for EXCLUSIVE",
        ),
    ] {
        let requests = vec![table("free", Exclusive), request];
        let error = manager
            .acquire(&impatient, requests, Held::ByStatement)
            .await
            .unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Aborted);
        assert!(error.message().ends_with(expected), "{error}");
    }
    drop((holder, waiter));
    assert!(manager.queue.lock().is_empty());
}

#[tokio::test]
async fn a_full_queue_refuses_only_those_that_would_wait() {
    let manager = LockManager::new(Env::system());
    let holder = ask(&manager, [table("t", Exclusive)]);
    let mut waiters: Vec<_> = (0..MAX_WAITING)
        .map(|_| ask(&manager, [table("t", SharedRead)]))
        .collect();
    let requests = vec![table("t", Exclusive)];
    let refusal = manager
        .acquire(&Caller::new(2), requests, Held::ByStatement)
        .await;
    assert_eq!(refusal.unwrap_err().kind(), ErrorKind::ResourceExhausted);
    assert!(ask(&manager, [table("u", Exclusive)]).has_locks());
    drop(holder);
    assert!(waiters.iter_mut().all(Statement::has_locks));
    drop(waiters);
    assert!(manager.queue.lock().is_empty());
}

#[tokio::test]
async fn a_holder_runs_its_own_statements_ahead_of_those_who_wait_for_it() {
    let manager = LockManager::new(Env::system());
    let held = ask_in(&manager, 1, Held::BySession, [table("t", Exclusive)]);
    let mut other = ask_in(&manager, 2, Held::ByStatement, [table("t", ExclWrite)]);
    let mut own = ask(&manager, [table("t", ExclWrite)]);
    assert!(own.has_locks() && !other.has_locks());
    drop(held);
    assert!(!other.has_locks());
    drop(own);
    assert!(other.has_locks());
}

#[tokio::test]
async fn the_request_that_closes_a_circle_is_aborted() {
    let manager = LockManager::new(Env::system());
    let lock = |session, name| ask_in(&manager, session, Held::BySession, [table(name, Shared)]);
    let write = |session, name| {
        ask_in(
            &manager,
            session,
            Held::ByStatement,
            [table(name, SharedWrite)],
        )
    };
    let (_first, _second, third) = (lock(1, "a"), lock(2, "b"), lock(3, "c"));
    let (mut first_write, mut second_write) = (write(1, "b"), write(2, "c"));

    let (caller, requests) = (Caller::new(3), vec![table("a", SharedWrite)]);
    let error = manager
        .acquire(&caller, requests, Held::ByStatement)
        .await
        .unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Aborted);
    assert!(error.message().starts_with("deadlock"), "{error}");
    drop(third);
    assert!(second_write.has_locks() && !first_write.has_locks());
}

#[tokio::test]
async fn a_session_that_stops_waiting_gets_no_lock_and_frees_those_behind_it() {
    let manager = LockManager::new(Env::system());
    let _query = ask(&manager, [table("t", SharedRead)]);
    let gone = ask_in(&manager, 2, Held::BySession, [table("t", Exclusive)]);
    let mut late_query = ask(&manager, [table("t", SharedRead)]);
    manager.stop_waiting(2);
    assert!(late_query.has_locks());
    assert_eq!(gone.request.await.unwrap_err().kind(), ErrorKind::Aborted);
}
