//! Keeping other writers out of a table, and telling their instants from Grebe's own.

use std::collections::BTreeSet;

use bytes::Bytes;
use grebe_base::ErrorKind;
use grebe_hudi::{Action, Instant, PROPERTIES_PATH, State, TableType, list_timeline};
use grebe_storage::testing::Fault;

use crate::custody::{attach, detach, filled, second_warehouse};
use crate::faults::CRASHES;
use crate::lake::{Lake, Machine, caller};
use crate::model::{Edit, upserts};
use crate::rows::{Shape, row, table_name};
use crate::subject::Subject;
use crate::tended::SHORT_TIMELINE;
use crate::trials::{at_every_step, run_alone};

const BARS: [&str; 3] = [
    "hoodie.write.concurrency.mode=GREBE_OWNS_THIS_TABLE_DETACH_IT_FIRST",
    "hoodie.write.auto.upgrade=false",
    "hoodie.write.table.version=9",
];

async fn lines(machine: &Machine) -> BTreeSet<String> {
    let content = machine.table_files().get(PROPERTIES_PATH).await.unwrap();
    let text = String::from_utf8_lossy(&content);
    text.lines().map(str::to_owned).collect()
}

async fn put_lines(machine: &Machine, lines: &BTreeSet<String>) {
    let text: String = lines.iter().flat_map(|line| [line, "\n"]).collect();
    let store = machine.table_files();
    store.put(PROPERTIES_PATH, text.into()).await.unwrap();
}

async fn is_barred(machine: &Machine) -> bool {
    let lines = lines(machine).await;
    BARS.iter().all(|bar| lines.contains(*bar))
}

/// Leaves the properties as release 0.1 wrote them.
pub async fn remove_bars(machine: &Machine) {
    let mut lines = lines(machine).await;
    lines.retain(|line| !line.starts_with("grebe.owner") && !BARS.contains(&line.as_str()));
    put_lines(machine, &lines).await;
}

/// Swaps the two sync markers of an Avro file of Grebe's.
fn with_marker(file: &[u8], marker: &[u8; 16]) -> Bytes {
    let (mut file, own) = (file.to_vec(), &file[file.len() - 16..]);
    while let Some(at) = file.windows(16).position(|it| it == own) {
        file[at..at + 16].copy_from_slice(marker);
    }
    file.into()
}

/// Renames the key under which a plan names its writer.
fn without_mark(file: &[u8]) -> Vec<u8> {
    let mut file = file.to_vec();
    if let Some(at) = file.windows(12).position(|it| it == b"grebe.writer") {
        file[at] = b'x';
    }
    file
}

async fn refusal(lake: &Lake) -> String {
    let refused = lake.execute(&upserts([row(6, 'a', 1)])).await.unwrap_err();
    assert_eq!(refused.kind(), ErrorKind::InvalidArgument, "{refused}");
    refused.message().to_owned()
}

#[test]
fn a_table_is_barred_while_grebe_has_it_and_gets_back_its_own_properties() {
    run_alone(async {
        let mut subject = filled(TableType::MergeOnRead).await;
        let machine = subject.lake.machine.clone();
        assert!(is_barred(&machine).await);
        detach(&subject.lake).await;
        let mut own = lines(&machine).await;
        let is_bar = |it: &String| it.starts_with("grebe.") || it.starts_with("hoodie.write.");
        assert!(!own.iter().any(is_bar), "{own:?}");

        own.insert("hoodie.write.concurrency.mode=OPTIMISTIC_CONCURRENCY_CONTROL".into());
        own.insert("hoodie.write.auto.upgrade=false".into());
        put_lines(&machine, &own).await;
        attach(&subject.lake).await;
        subject.check_snapshot().await;
        assert_eq!(lines(&machine).await, own);
        subject.execute(upserts([row(4, 'a', 1)])).await;
        assert!(is_barred(&machine).await);
        let lake = subject.lake.restart().await;
        lake.coordinator()
            .drop_table(&caller(), &table_name())
            .await
            .unwrap();
        assert_eq!(lines(&machine).await, own);
    });
}

#[test]
fn a_table_of_an_earlier_release_is_barred_at_the_start() {
    run_alone(async {
        let subject = filled(TableType::CopyOnWrite).await;
        remove_bars(&subject.lake.machine).await;
        let lake = subject.lake.restart().await;
        assert!(is_barred(&lake.machine).await);
    });
}

#[test]
fn a_table_that_could_not_be_barred_at_the_start_is_before_its_first_write() {
    let machine = run_alone(async {
        let subject = filled(TableType::CopyOnWrite).await;
        subject.lake.node.shutdown().await;
        remove_bars(&subject.lake.machine).await;
        subject.lake.machine
    });
    let open_at_first = std::sync::atomic::AtomicBool::new(false);
    at_every_step("a start", async |step| {
        let machine = machine.fork(step);
        machine.disk.inject(step, Fault::Error);
        let booted = machine.boot().await;
        let has_struck = !machine.disk.is_armed();
        machine.disk.repair();
        if let Ok(lake) = booted {
            let is_open = !is_barred(&machine).await;
            open_at_first.fetch_or(is_open, std::sync::atomic::Ordering::Relaxed);
            lake.ready().await;
            assert_eq!(lake.rows().await.unwrap().len(), 3);
            lake.upsert([row(4, 'a', 1)]).await;
            assert!(is_barred(&machine).await);
        }
        has_struck
    });
    assert!(open_at_first.into_inner());
}

#[test]
fn after_a_crash_in_a_detach_a_table_is_barred_if_and_only_if_grebe_has_it() {
    let machine = run_alone(async { filled(TableType::CopyOnWrite).await.lake.machine.fork(0) });
    for fault in CRASHES {
        let steps = at_every_step(&format!("{fault:?}"), async |step| {
            let lake = machine.fork(step).boot().await.unwrap();
            lake.machine.disk.inject(step, fault);
            let _ = lake
                .coordinator()
                .detach_table(&caller(), &table_name())
                .await;
            if lake.machine.disk.is_armed() {
                return false;
            }
            let lake = lake.machine.boot().await.unwrap();
            let has_it = lake.coordinator().table(&table_name()).await.is_ok();
            assert_eq!(is_barred(&lake.machine).await, has_it);
            true
        });
        assert!(steps > 5);
    }
}

#[test]
fn a_second_warehouse_cannot_write_a_table_until_the_first_detaches_it() {
    run_alone(async {
        let first = filled(TableType::MergeOnRead).await;
        let mut second = second_warehouse(&first).await;
        assert!(
            refusal(&second.lake)
                .await
                .contains("owns it; DETACH it there")
        );
        detach(&second.lake).await;
        assert!(is_barred(&first.lake.machine).await);

        attach(&second.lake).await;
        detach(&first.lake).await;
        second.execute(upserts([row(6, 'a', 1)])).await;
        second.check_snapshot().await;
    });
}

#[test]
fn a_pending_plan_is_rolled_back_only_if_grebe_wrote_it() {
    let sparks = b"0123456789abcdef";
    for action in [
        Action::Clustering,
        Action::LogCompaction,
        Action::Compaction,
    ] {
        for marker in [None, Some(b"grebe-hudi-sync."), Some(sparks)] {
            run_alone(async {
                let mut subject = filled(TableType::MergeOnRead).await;
                subject.execute(upserts([row(1, 'a', 3)])).await;
                let machine = subject.lake.machine.fork(0);
                match action {
                    Action::Clustering => subject.lake.cluster().await,
                    Action::LogCompaction => subject.lake.merge_logs().await,
                    _ => subject.lake.compact(true).await,
                }
                .unwrap();
                let store = subject.lake.machine.table_files();
                let timeline = list_timeline(&*store).await.unwrap();
                let done = *timeline.iter().find(|it| it.action == action).unwrap();
                let state = State::Requested;
                let mut plan = store.get(&Instant { state, ..done }.path()).await.unwrap();
                if let Some(marker) = marker {
                    plan = with_marker(&without_mark(&plan), marker);
                }

                // The plan is older than Grebe's last commit, as one that it had decided would be.
                let lake = machine.boot().await.unwrap();
                machine.clock.advance(1000);
                lake.upsert([row(2, 'b', 0)]).await;
                lake.node.shutdown().await;
                let (path, store) = (Instant { state, ..done }.path(), machine.table_files());
                store.put(&path, plan.clone()).await.unwrap();
                subject.lake = machine.boot().await.unwrap();
                subject.check_snapshot().await;
                if marker == Some(sparks) {
                    assert!(refusal(&subject.lake).await.contains(&path));
                    assert_eq!(store.get(&path).await, Ok(plan));
                } else {
                    subject.check_storage().await;
                    subject.execute(upserts([row(6, 'a', 1)])).await;
                }
            });
        }
    }
}

/// Has a second warehouse write as a program would that ignores the bars, and leaves them.
async fn intrude(first: &Subject) -> String {
    let machine = &first.lake.machine;
    let bars = lines(machine).await;
    remove_bars(machine).await;
    let intruder = second_warehouse(first).await;
    let written = intruder.lake.upsert([row(5, 'a', 1)]).await;
    intruder.lake.node.shutdown().await;
    put_lines(machine, &bars).await;
    machine.clock.advance(1000);
    written.instant.unwrap().requested.to_string()
}

#[test]
fn commits_that_crossed_are_reported_and_not_read() {
    for restarts in [false, true] {
        run_alone(async {
            let first = filled(TableType::CopyOnWrite).await;
            let theirs = intrude(&first).await;
            // This rewrites the group from before the other writer's row.
            let mut lake = first.lake;
            lake.upsert([row(1, 'a', 9)]).await;
            let error = match restarts {
                true => {
                    lake = lake.restart().await;
                    lake.coordinator().snapshot(&table_name()).await.map(drop)
                }
                false => {
                    lake.coordinator()
                        .detach_table(&caller(), &table_name())
                        .await
                }
            };
            let error = error.unwrap_err();
            assert_eq!(error.kind(), ErrorKind::DataLoss, "{error}");
            assert!(
                error.message().contains(&format!("write {theirs}")),
                "{error}"
            );

            let lake = lake.restart().await;
            let again = lake.coordinator().snapshot(&table_name()).await.map(drop);
            assert_eq!(again, Err(error));
            detach(&lake).await;
            assert!(!is_barred(&lake.machine).await);
            attach(&lake).await;
            assert!(lake.rows().await.unwrap().contains(&row(1, 'a', 9)));
        });
    }
}

#[test]
fn archival_does_not_bury_another_writers_commit() {
    run_alone(async {
        let shape = Shape::plain(TableType::CopyOnWrite);
        let mut first = Subject::with_properties(0, shape, &SHORT_TIMELINE).await;
        first.write([Edit::Upsert(row(1, 'a', 1))]).await;
        let theirs = intrude(&first).await;
        for ts in 2..50 {
            if let Err(error) = first.lake.execute(&upserts([row(1, 'a', ts)])).await {
                assert!(error.message().contains(&theirs), "{error}");
                let archived = first.lake.paths_on_storage(|it| it.contains("/history/"));
                return assert_eq!(archived.await, BTreeSet::new());
            }
        }
        panic!("the other writer went unnoticed");
    });
}
