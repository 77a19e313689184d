//! A session that has lost its locks or its transaction is told so, and does not carry on.

use std::time::Duration;

use grebe_base::{ErrorKind, Result};
use grebe_coordinator::{Caller, ClientSession, LockMode, LockRequest};
use grebe_hudi::TableType;
use grebe_storage::testing::Fault;

use crate::lake::{Lake, eventually};
use crate::model::upserts;
use crate::rows::{Shape, row, table_name};
use crate::transactions::{begin, commit};
use crate::trials::run_alone;

async fn lake() -> Lake {
    Lake::with_table(0, Shape::plain(TableType::MergeOnRead)).await
}

fn assert_told<T>(outcome: Result<T>, reason: &str) {
    let error = outcome.err().unwrap();
    assert_eq!(error.kind(), ErrorKind::Aborted, "{error}");
    assert!(error.message().contains(reason), "{error}");
}

async fn write(lake: &Lake, session: &ClientSession, id: i64) -> Result<()> {
    lake.execute_in(session, &table_name(), &upserts([row(id, 'a', 1)]))
        .await
}

/// One session with a lock, one with a write in a transaction, and one that has only begun.
async fn three_sessions(lake: &Lake) -> [ClientSession; 3] {
    let (holder, writer, fresh) = (lake.session(), begin(lake).await, begin(lake).await);
    let partition = [("part".to_owned(), Some("z".to_owned()))];
    holder
        .lock(&Caller::new(holder.id()), &table_name(), &partition, true)
        .await
        .unwrap();
    write(lake, &writer, 1).await.unwrap();
    [holder, writer, fresh]
}

async fn check_all_are_told(
    lake: &Lake,
    [holder, writer, fresh]: [ClientSession; 3],
    reason: &str,
) {
    let coordinator = lake.coordinator();
    eventually("the lock lapses", async || {
        coordinator.locks().await.unwrap().is_empty()
    })
    .await;
    holder.rollback();
    for _ in 0..2 {
        assert_told(write(lake, &holder, 2).await, reason);
    }
    assert_told(holder.unlock(&table_name(), &[]).await, reason);
    let is_aborted = async || coordinator.transactions().await.unwrap()[0].aborted;
    eventually("the transaction lapses", is_aborted).await;
    assert_told(write(lake, &writer, 3).await, reason);
    assert_told(commit(&writer).await, reason);

    coordinator.set_idle_limit(Duration::MAX);
    write(lake, &holder, 4).await.unwrap();
    write(lake, &fresh, 5).await.unwrap();
    commit(&fresh).await.unwrap();
    assert_eq!(lake.rows().await.unwrap(), [row(4, 'a', 1), row(5, 'a', 1)]);
}

#[test]
fn idleness_ends_locks_and_transactions_but_a_running_statement_is_not_idle() {
    run_alone(async {
        let lake = lake().await;
        let sessions = three_sessions(&lake).await;
        let busy = begin(&lake).await;
        let running = busy.enter().await.unwrap();
        lake.coordinator().set_idle_limit(Duration::from_millis(1));
        check_all_are_told(&lake, sessions, "idle").await;
        drop(running);
        commit(&busy).await.unwrap();
    });
}

#[test]
fn a_new_term_ends_them_too() {
    run_alone(async {
        let lake = lake().await;
        let sessions = three_sessions(&lake).await;
        let (coordinator, disk) = (lake.coordinator(), &lake.machine.disk);
        let epoch = coordinator.epoch();
        disk.strike(Fault::Outage);
        coordinator.create_database("other").await.unwrap_err();
        disk.repair();
        eventually("the next term", async || coordinator.epoch() > epoch).await;
        check_all_are_told(&lake, sessions, "the leader changed").await;
    });
}

#[test]
fn dropping_a_partition_waits_only_for_a_lock_on_that_one() {
    run_alone(async {
        let lake = lake().await;
        lake.upsert([row(1, 'a', 1), row(2, 'b', 1)]).await;
        let (holder, part) = (lake.session(), |it: &str| {
            vec![("part".to_owned(), Some(it.to_owned()))]
        });
        holder
            .lock(&Caller::new(holder.id()), &table_name(), &part("a"), false)
            .await
            .unwrap();
        let impatient = Caller {
            session: 0,
            lock_timeout: Duration::ZERO,
        };
        let drop = async |it| {
            lake.coordinator()
                .drop_partitions(&impatient, &table_name(), &[part(it)], false)
                .await
        };
        assert_told(drop("a").await, "lock_timeout");
        drop("b").await.unwrap();
        assert_eq!(lake.rows().await.unwrap(), [row(1, 'a', 1)]);
    });
}

#[test]
fn an_abort_ends_a_commit_that_waits_for_a_lock() {
    run_alone(async {
        let lake = lake().await;
        let (coordinator, holder, writer) =
            (lake.coordinator(), lake.session(), begin(&lake).await);
        write(&lake, &writer, 1).await.unwrap();
        holder
            .lock(&Caller::new(holder.id()), &table_name(), &[], false)
            .await
            .unwrap();
        let abort = async {
            eventually("the commit waits", async || {
                coordinator.locks().await.unwrap().len() == 2
            })
            .await;
            let locks = coordinator.locks().await.unwrap();
            assert_eq!(locks[1].blocked_by.as_ref(), Some(&locks[0].id));
            let id = locks[1].transaction.unwrap();
            let unknown = coordinator.abort_transactions(&[id, id + 1]).await;
            assert_eq!(unknown.unwrap_err().kind(), ErrorKind::NotFound);
            coordinator.abort_transactions(&[id]).await.unwrap();
        };
        let (outcome, ()) = futures::join!(commit(&writer), abort);
        assert_told(outcome, "ABORT TRANSACTIONS");
        drop(holder);
        let exclusive = vec![LockRequest::table(table_name(), LockMode::Exclusive)];
        drop(coordinator.lock(&Caller::new(0), exclusive).await.unwrap());
        assert_eq!(lake.rows().await.unwrap(), []);
    });
}
