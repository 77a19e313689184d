//! A day of history and dropped tables, as the clock moves and under crashes.

use futures::TryStreamExt;
use grebe_base::{ErrorKind, Result};
use grebe_coordinator::{LockMode, LockRequest, QueryKind, WriteMode, WriteTarget};
use grebe_hudi::{InstantTime, TableType};
use grebe_storage::testing::Fault;
use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};

use crate::faults::CRASHES;
use crate::lake::{Lake, Machine, ScanOptions, caller, eventually, let_background_work_run};
use crate::model::{Edit, Scope, Statement, upserts};
use crate::rows::{Row, Shape, TABLE_TYPES, row, table_name};
use crate::seeds;
use crate::subject::{Subject, assert_same};
use crate::trials::{at_every_step, run_alone};

const MINUTE: i64 = 60_000;
const DAY: i64 = 24 * 60 * MINUTE;

impl Lake {
    async fn clean_by_default(&self) -> Result<()> {
        self.coordinator()
            .clean(&table_name(), None)
            .await
            .map(drop)
    }

    async fn restore_to(&self, time: InstantTime) -> Result<()> {
        let request = LockRequest::table(table_name(), LockMode::ExclWrite);
        let locks = self.coordinator().lock(&caller(), vec![request]).await?;
        let snapshot = self.snapshot().await;
        let way_back = snapshot.way_back(time).await?;
        let mut write = self
            .coordinator()
            .begin_write(WriteTarget::Table(snapshot.table()), WriteMode::Merge)
            .await?;
        write.restore(&way_back)?;
        for request in way_back.requests.clone() {
            let changes: Vec<_> = self
                .node
                .worker
                .changes_as_writes(request)
                .try_collect()
                .await?;
            for (change, rows) in changes {
                write.push(change, rows).await?;
            }
        }
        write.commit_under(locks).await.map(drop)
    }

    async fn side_files(&self, folder: &str) -> usize {
        let prefix = format!(".hoodie/.aux/grebe/{folder}/");
        self.paths_on_storage(|path| path.starts_with(&prefix))
            .await
            .len()
    }
}

impl Subject {
    /// False if the table cannot be read as of `time`.
    async fn check_as_of(&self, time: InstantTime) -> bool {
        let mut snapshot = self.lake.snapshot().await;
        snapshot.recall(time).await.unwrap();
        let read = match snapshot.read(&QueryKind::AsOf(time)) {
            Err(refusal) if refusal.kind() == ErrorKind::InvalidArgument => return false,
            read => read.unwrap(),
        };
        let found = self
            .lake
            .scan(&read, &read.slices(), &ScanOptions::default())
            .await;
        assert_same(
            &found.unwrap(),
            &self.model.as_of(time),
            &format!("as of {time}"),
        );
        true
    }

    /// Gives the number of restore points.
    async fn check_restore_points(&self) -> usize {
        let points = self.lake.snapshot().await.restore_points();
        for point in &points {
            let last = InstantTime::from_unix_millis(point.until.unix_millis() - 1).unwrap();
            assert!(
                self.check_as_of(point.since).await && self.check_as_of(last).await,
                "{point:?}"
            );
            self.check_as_of(point.until).await;
        }
        points.len()
    }

    /// One commit every two minutes, of all kinds.
    async fn stay_busy(&mut self, commits: i64, luck: &mut StdRng) {
        for _ in 0..commits {
            self.lake.machine.clock.advance(2 * MINUTE);
            let part = ['a', 'b'][luck.random_range(0..2)];
            let row = Row {
                value: luck.random_range(0..1000),
                ..row(luck.random_range(0..8), part, luck.random_range(0..50))
            };
            self.execute(match luck.random_range(0..40) {
                0 => Statement::Overwrite(Scope::Table, Vec::new()),
                1 => Statement::Overwrite(Scope::Written, vec![row]),
                2..8 => Statement::Blind(vec![Edit::DeleteEvent(row)]),
                _ => upserts([row]),
            })
            .await;
        }
    }
}

#[test]
fn a_busy_table_keeps_a_day_as_restore_points_and_then_nothing() {
    for (seed, table_type) in seeds().flat_map(|seed| TABLE_TYPES.map(|it| (seed, it))) {
        run_alone(async {
            let mut subject = Subject::with_properties(seed, Shape::plain(table_type), &[]).await;
            let (luck, mut points) = (&mut StdRng::seed_from_u64(seed), 0);
            for round in 0..6 {
                subject.stay_busy(150, luck).await;
                if round % 2 == 1 {
                    subject.lake = subject.lake.restart().await;
                }
                subject.lake.settle().await;
                subject.lake.clean_by_default().await.unwrap();
                points = subject.check_restore_points().await;
                let timeline = subject.lake.snapshot().await.timeline();
                assert!(timeline.iter().filter(|it| it.operation.is_some()).count() <= 30);
                subject.lake.check_listing().await;
            }
            // Of the last day, 300 commits are kept, and the 14 hours before them are thinned.
            assert!((70..250).contains(&points), "{points}");
            let lake = &subject.lake;
            assert!(lake.side_files("replaced").await > 0);
            assert_eq!(lake.side_files("restore_points").await, points);

            lake.machine.clock.advance(8 * DAY);
            lake.clean_by_default().await.unwrap();
            assert_eq!(lake.snapshot().await.restore_points().len(), 0);
            subject.check_nothing_is_left_over().await;
            for folder in ["replaced", "restore_points", "tombstones"] {
                assert_eq!(subject.lake.side_files(folder).await, 0, "{folder}");
            }
        });
    }
}

#[tokio::test]
async fn a_restore_point_brings_back_its_rows_and_its_tombstones() {
    for table_type in TABLE_TYPES {
        let mut subject = Subject::with_properties(1, Shape::plain(table_type), &[]).await;
        subject
            .execute(upserts([row(1, 'a', 5), row(2, 'a', 5), row(3, 'b', 5)]))
            .await;
        let (good, _) = subject.write([Edit::DeleteEvent(row(2, 'a', 7))]).await;
        subject.lake.machine.clock.advance(20 * MINUTE);
        subject
            .execute(Statement::Overwrite(Scope::Table, Vec::new()))
            .await;
        let (thinned, _) = subject.write([Edit::DeleteEvent(row(1, 'a', 90))]).await;
        for ts in 10..320 {
            subject.upsert(row(3, 'b', ts)).await;
        }
        subject.lake.machine.clock.advance(DAY / 2);
        subject.lake.clean_by_default().await.unwrap();
        let lake = subject.lake.restart().await;
        lake.clean_by_default().await.unwrap();

        let refusal = lake.restore_to(thinned).await.unwrap_err().to_string();
        assert!(
            refusal.contains(&format!("the nearest usable times are {good} and")),
            "{refusal}"
        );
        lake.restore_to(good).await.unwrap();
        assert_eq!(lake.rows().await.unwrap(), [row(1, 'a', 5), row(3, 'b', 5)]);
        lake.clean(1).await.unwrap();
        lake.upsert([row(1, 'a', 6), row(2, 'a', 6)]).await;
        assert_eq!(lake.rows().await.unwrap(), [row(1, 'a', 6), row(3, 'b', 5)]);
    }
}

#[test]
fn a_crash_while_history_is_thinned_or_moved_loses_no_version() {
    let quiet = [
        ("no_auto_compaction", "true"),
        ("hoodie.keep.min.commits", "280"),
        ("hoodie.keep.max.commits", "320"),
    ];
    let (machine, model, truncated) = run_alone(async {
        let mut subject =
            Subject::with_properties(1, Shape::plain(TableType::CopyOnWrite), &quiet).await;
        let (before, _) = subject.upsert(row(1, 'a', 1)).await;
        subject.lake.machine.clock.advance(20 * MINUTE);
        subject
            .execute(Statement::Overwrite(Scope::Table, Vec::new()))
            .await;
        for ts in 0..302 {
            subject.upsert(row(2, 'b', ts)).await;
        }
        let machine = subject.lake.machine.fork(0);
        machine.clock.advance(DAY / 2);
        (machine, subject.model, before)
    });
    let work = async |lake: &Lake| {
        let shorter = [
            ("hoodie.keep.min.commits", "298"),
            ("hoodie.keep.max.commits", "300"),
        ];
        let change = grebe_coordinator::Alteration::SetProperties(
            shorter
                .map(|(name, value)| (name.into(), value.into()))
                .into(),
        );
        lake.coordinator()
            .alter_table(&caller(), &table_name(), change)
            .await?;
        lake.clean_by_default().await
    };
    let steps = at_every_step("thinning", async |step| {
        let lake = machine.fork(step).boot().await.unwrap();
        lake.machine
            .disk
            .inject(3 * step, CRASHES[step as usize % CRASHES.len()]);
        let outcome = work(&lake).await;
        let crashed = lake.machine.clone();
        if crashed.disk.is_armed() {
            return outcome.map(|()| false).unwrap();
        }
        drop(lake);
        let subject = Subject {
            lake: crashed.boot().await.unwrap(),
            model: model.clone(),
        };
        assert!(subject.check_as_of(truncated).await);
        subject.lake.check_listing().await;
        work(&subject.lake).await.unwrap();
        assert!(subject.check_as_of(truncated).await);
        assert_eq!(
            (
                subject.check_restore_points().await,
                subject.lake.side_files("replaced").await
            ),
            (2, 1)
        );
        subject.lake.check_listing().await;
        true
    });
    assert!(steps > 10);
}

async fn dropped_table() -> Lake {
    let lake = Lake::with_table(1, Shape::plain(TableType::MergeOnRead)).await;
    lake.upsert([row(1, 'a', 1)]).await;
    lake.upsert([row(1, 'a', 2)]).await;
    assert_eq!(
        lake.coordinator()
            .drop_table(&caller(), &table_name())
            .await,
        Ok(true)
    );
    lake
}

#[tokio::test]
async fn a_dropped_table_stays_for_a_day() {
    let lake = dropped_table().await;
    lake.machine.clock.advance(DAY - MINUTE);
    let (lake, name) = (lake.restart().await, table_name());
    lake.coordinator()
        .undrop_table(&caller(), &name)
        .await
        .unwrap();
    lake.upsert([row(2, 'a', 1)]).await;
    assert_eq!(lake.rows().await.unwrap(), [row(1, 'a', 2), row(2, 'a', 1)]);

    lake.coordinator()
        .drop_table(&caller(), &name)
        .await
        .unwrap();
    lake.machine.clock.advance(DAY);
    eventually("its files are gone", async || {
        lake.paths_on_storage(|_| true).await.is_empty()
    })
    .await;
    let refusal = lake
        .coordinator()
        .undrop_table(&caller(), &name)
        .await
        .unwrap_err();
    assert_eq!(refusal.kind(), ErrorKind::NotFound);
}

#[test]
fn a_purge_that_an_outage_has_cut_short_ends_by_itself() {
    let machine: Machine = run_alone(async { dropped_table().await.machine.fork(0) });
    at_every_step("an outage", async |step| {
        let lake = machine.fork(step).boot().await.unwrap();
        lake.machine.disk.inject(step, Fault::Outage);
        let _ = lake
            .coordinator()
            .purge_table(&caller(), &table_name())
            .await;
        let interrupted = !lake.machine.disk.is_armed();
        lake.machine.disk.repair();
        lake.ready().await;
        if lake
            .coordinator()
            .undrop_table(&caller(), &table_name())
            .await
            .is_ok()
        {
            assert_eq!(lake.rows().await.unwrap(), [row(1, 'a', 2)]);
        } else {
            eventually("its files are gone", async || {
                lake.paths_on_storage(|_| true).await.is_empty()
            })
            .await;
        }
        interrupted
    });
}

#[test]
fn a_crash_leaves_either_the_dropped_table_or_the_new_one_of_its_name() {
    let machine: Machine = run_alone(async { dropped_table().await.machine.fork(0) });
    let spec = Shape {
        partitioned: false,
        ..Shape::plain(TableType::CopyOnWrite)
    }
    .spec();
    // A small commit travels in its decision, and a large one writes its files first.
    for (fault, count) in CRASHES.into_iter().flat_map(|it| [(it, 1), (it, 2000)]) {
        let rows = Vec::from_iter((10..10 + count).map(|id| row(id, 'z', 1)));
        at_every_step(&format!("{fault:?}, {count} rows"), async |step| {
            let lake = machine.fork(step).boot().await.unwrap();
            lake.machine.disk.inject(step, fault);
            let outcome = lake
                .write_to(WriteTarget::New(&spec), &upserts(rows.clone()))
                .await;
            let_background_work_run().await;
            let (crashed, interrupted) = (lake.machine.clone(), !lake.machine.disk.is_armed());
            if !interrupted {
                crashed.disk.repair();
                crashed.disk.strike(fault);
            }
            drop(lake);
            let lake = crashed.boot().await.unwrap();
            match lake
                .coordinator()
                .undrop_table(&caller(), &table_name())
                .await
            {
                Ok(()) => {
                    assert!(outcome.is_err());
                    assert_eq!(lake.rows().await.unwrap(), [row(1, 'a', 2)]);
                }
                Err(refusal) => {
                    assert_eq!(refusal.kind(), ErrorKind::AlreadyExists);
                    assert_eq!(lake.rows().await.unwrap(), rows);
                    let markers = lake
                        .paths_on_storage(|it| it.ends_with("partition_metadata"))
                        .await;
                    assert_eq!(Vec::from_iter(markers), [".hoodie_partition_metadata"]);
                }
            }
            assert_eq!(lake.data_files().await, lake.current_files().await);
            lake.check_listing().await;
            interrupted
        });
    }
}
