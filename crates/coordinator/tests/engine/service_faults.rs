//! A crash or an I/O error at every disk operation of each table service.

use grebe_base::Result;
use grebe_hudi::{InstantTime, TableType};
use grebe_storage::testing::Fault;

use crate::lake::{Lake, Machine, caller};
use crate::model::{Edit, Model};
use crate::rows::{Shape, row, table_name};
use crate::seeds;
use crate::subject::Subject;
use crate::trials::{at_every_step, run_alone};

const FAULTS: [Fault; 4] = [
    Fault::PartialPowerLoss,
    Fault::Kill,
    Fault::ErrorAfterEffect,
    Fault::PowerLoss,
];

#[derive(Clone, Copy, Debug, PartialEq)]
enum Service {
    MinorCompaction,
    Clustering,
    /// With the merging of tombstones, and an archival.
    Clean,
    CreateSavepoint,
    DeleteSavepoint,
    Restore,
}

#[test]
fn minor_compaction() {
    interrupt_at_every_step(Service::MinorCompaction);
}

#[test]
fn clustering() {
    interrupt_at_every_step(Service::Clustering);
}

#[test]
fn cleaning_and_archival() {
    interrupt_at_every_step(Service::Clean);
}

#[test]
fn savepoints() {
    interrupt_at_every_step(Service::CreateSavepoint);
    interrupt_at_every_step(Service::DeleteSavepoint);
}

#[test]
fn restore() {
    interrupt_at_every_step(Service::Restore);
}

struct Start {
    machine: Machine,
    model: Model,
    savepoint: Option<InstantTime>,
}

fn interrupt_at_every_step(service: Service) {
    for seed in seeds() {
        let start = run_alone(prepare(seed, service));
        // Each step gets one kind of fault, and other seeds give it the others.
        let trial = async |step: u64| {
            let fault = FAULTS[(step + seed) as usize % FAULTS.len()];
            interrupt(&start, service, step, fault).await
        };
        assert!(at_every_step(&format!("seed {seed}: {service:?}"), trial) > 5);
    }
}

async fn prepare(seed: u64, service: Service) -> Start {
    let properties = [
        ("no_auto_compaction", "true"),
        ("hoodie.clean.automatic", "false"),
        ("hoodie.keep.min.commits", "9"),
        ("hoodie.keep.max.commits", "10"),
    ];
    let mut subject =
        Subject::with_properties(seed, Shape::plain(TableType::MergeOnRead), &properties).await;
    subject
        .write([row(1, 'a', 1), row(2, 'b', 1)].map(Edit::Upsert))
        .await;
    let mut savepoint = None;
    if service == Service::Clean {
        // It holds archival back until the clean.
        subject.lake.cluster().await.unwrap();
    }
    for id in 10..if service == Service::Clean { 19 } else { 13 } {
        subject
            .write([
                Edit::DeleteEvent(row(id, 'a', 5)),
                Edit::Upsert(row(1, 'a', id)),
            ])
            .await;
        if id == 10 && matches!(service, Service::DeleteSavepoint | Service::Restore) {
            savepoint = Some(subject.lake.savepoint().await.unwrap());
        }
    }
    let machine = subject.lake.machine.clone();
    subject.lake.node.shutdown().await;
    Start {
        machine,
        model: subject.model,
        savepoint,
    }
}

async fn perform(lake: &Lake, service: Service) -> Result<()> {
    let (coordinator, table) = (lake.coordinator(), table_name());
    match service {
        Service::MinorCompaction => lake.merge_logs().await.map(drop),
        Service::Clustering => lake.cluster().await.map(drop),
        Service::Clean => lake.clean(1).await.map(drop),
        Service::CreateSavepoint => lake.savepoint().await.map(drop),
        Service::DeleteSavepoint => coordinator.delete_savepoint(&table, None).await.map(drop),
        Service::Restore => coordinator.restore(&caller(), &table, None).await.map(drop),
    }
}

/// Returns whether the fault struck.
async fn interrupt(start: &Start, service: Service, step: u64, fault: Fault) -> bool {
    let lake = start.machine.fork(step).boot().await.unwrap();
    let machine = lake.machine.clone();
    machine.disk.inject(step, fault);
    let outcome = perform(&lake, service).await;
    if machine.disk.is_armed() {
        assert_eq!(outcome, Ok(()));
        return false;
    }
    machine.disk.repair();
    machine.disk.strike(Fault::Kill);
    drop(lake);

    let lake = machine.boot().await.unwrap();
    let mut subject = Subject {
        lake,
        model: start.model.clone(),
    };
    if let (Service::Restore, Some(savepoint)) = (service, start.savepoint) {
        let restored = subject
            .lake
            .rows()
            .await
            .unwrap()
            .contains(&row(1, 'a', 10));
        assert!(restored || outcome.is_err());
        if restored {
            subject.model.restore(savepoint);
        }
    }
    subject.check_snapshot().await;
    subject.lake.settle().await;
    subject.lake.check_listing().await;

    // These are late only for the keys whose tombstones should be there.
    subject
        .write((10..20).map(|id| Edit::Upsert(row(id, 'a', 1))))
        .await;
    let coordinator = subject.lake.coordinator();
    if !coordinator
        .savepoints(&table_name())
        .await
        .unwrap()
        .is_empty()
    {
        coordinator
            .delete_savepoint(&table_name(), None)
            .await
            .unwrap();
    }
    subject.check_nothing_is_left_over().await;
    let is_checkpoint = |path: &str| path.contains("/checkpoints/");
    assert_eq!(subject.lake.paths_on_storage(is_checkpoint).await.len(), 1);
    subject.lake = subject.lake.restart().await;
    subject.check_snapshot().await;
    true
}
