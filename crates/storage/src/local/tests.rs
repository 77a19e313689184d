use std::os::unix::fs::symlink;
use std::sync::Arc;

use bytes::Bytes;
use grebe_base::{Env, ErrorKind, ManualClock};
use tempfile::TempDir;

use super::upload::BUFFER_BYTES;
use crate::contract::{self, paths, upload};
use crate::testing::{Fault, SimulatedDisk};
use crate::{Location, Store, system_stores};

const SCRATCH: &str = ".meta/scratch";

fn location(folder: &TempDir, name: &str) -> Location {
    Location::from_path(&folder.path().join(name)).unwrap()
}

fn real(folder: &TempDir, name: &str) -> Arc<dyn Store> {
    let stores = system_stores(&Env::system());
    stores.open(&location(folder, name), SCRATCH).unwrap()
}

/// A store in a new process.
fn simulated(disk: &SimulatedDisk) -> Arc<dyn Store> {
    let env = Env::simulated(disk.counters().mutations, ManualClock::at(0));
    let root = Location::parse("/lake/table").unwrap();
    disk.stores(&env).open(&root, SCRATCH).unwrap()
}

async fn content(store: &dyn Store, path: &str) -> Option<Bytes> {
    store.size(path).await.unwrap()?;
    Some(store.get(path).await.unwrap())
}

fn large() -> Bytes {
    (0..BUFFER_BYTES * 5 / 4).map(|i| (i % 251) as u8).collect()
}

#[tokio::test]
async fn both_disks_keep_the_contract() {
    let folder = TempDir::new().unwrap();
    for store in [real(&folder, "a/b"), simulated(&SimulatedDisk::new(0))] {
        contract::check(store, large()).await;
    }
}

#[tokio::test]
async fn a_lock_is_shared_only_among_those_who_share_it() {
    let folder = TempDir::new().unwrap();
    for store in [real(&folder, "t"), simulated(&SimulatedDisk::new(0))] {
        let alone = async || store.try_lock("locks/l").await.unwrap();
        let shared = async || store.try_lock_shared("locks/l").await.unwrap();
        let lock = alone().await.unwrap();
        assert!(alone().await.is_none() && shared().await.is_none());
        drop(lock);
        // A process that another test is starting holds a copy of the lock until it calls exec.
        let first = contract::eventually(shared).await;
        let second = shared().await.unwrap();
        drop(first);
        assert!(alone().await.is_none());
        drop(second);
        contract::eventually(alone).await;
    }
}

#[tokio::test]
async fn creators_that_lose_a_race_leave_no_draft() {
    let folder = TempDir::new().unwrap();
    contract::one_of_many_racing_creators_wins(&real(&folder, "t")).await;
    let drafts = std::fs::read_dir(folder.path().join("t").join(SCRATCH));
    assert_eq!(drafts.unwrap().count(), 0);
}

#[tokio::test]
async fn symbolic_links_are_resolved_but_never_deleted_through() {
    let folder = TempDir::new().unwrap();
    let (inside, outside) = (real(&folder, "in"), real(&folder, "out"));
    inside.put("x", "x".into()).await.unwrap();
    outside.put("y", "y".into()).await.unwrap();
    symlink("../out", folder.path().join("in/link")).unwrap();
    symlink("../none", folder.path().join("in/dangling")).unwrap();

    let stores = system_stores(&Env::system());
    let resolve = |name| stores.resolve(&location(&folder, name));
    let expected = resolve("out").unwrap().join("new/t").unwrap();
    assert_eq!(resolve("in/link/new/t"), Ok(expected));
    let dangling = resolve("in/dangling/t").unwrap_err();
    assert_eq!(dangling.kind(), ErrorKind::InvalidArgument);

    assert_eq!(paths(&*inside, "").await, ["x"]);
    inside.delete_all().await.unwrap();
    assert_eq!(paths(&*outside, "").await, ["y"]);
}

#[tokio::test]
async fn a_folder_removed_by_someone_else_is_made_again() {
    let folder = TempDir::new().unwrap();
    let store = real(&folder, "t");
    store.put("p/x", "x".into()).await.unwrap();
    std::fs::remove_dir_all(folder.path().join("t")).unwrap();
    store.put("p/y", "y".into()).await.unwrap();
    assert_eq!(paths(&*store, "").await, ["p/y"]);
}

#[tokio::test]
async fn puts_sync_no_more_than_they_must() {
    let disk = SimulatedDisk::new(0);
    let store = simulated(&disk);
    store.put("p/first", "x".into()).await.unwrap();
    let mut before = disk.counters();
    let mut file_and_folder_syncs = || {
        let before = std::mem::replace(&mut before, disk.counters());
        let files = disk.counters().file_syncs - before.file_syncs;
        (files, disk.counters().folder_syncs - before.folder_syncs)
    };
    store.put("p/a", "x".into()).await.unwrap();
    assert_eq!(file_and_folder_syncs(), (1, 1));
    store.put_if_absent("p/b", "x".into()).await.unwrap();
    assert_eq!(file_and_folder_syncs(), (1, 1));
    upload(&*store, "p/c", &large()).await.unwrap();
    assert_eq!(file_and_folder_syncs(), (1, 1));
    let pair = vec![("p/d".into(), "x".into()), ("p/e".into(), Bytes::new())];
    store.put_all(pair).await.unwrap();
    assert_eq!(file_and_folder_syncs(), (1, 1));
    store.put("p/new/f", "x".into()).await.unwrap();
    assert_eq!(file_and_folder_syncs(), (1, 2));
}

#[tokio::test]
async fn a_fault_at_any_step_leaves_a_put_whole_or_absent() {
    let new = large();
    for fault in [
        Fault::PowerLoss,
        Fault::PartialPowerLoss,
        Fault::Kill,
        Fault::Error,
        Fault::ErrorAfterEffect,
        Fault::Full,
    ] {
        for way in ["put", "put_if_absent", "upload"] {
            let put = async |store: &dyn Store| match way {
                "put" => store.put("a/b/x", new.clone()).await,
                "upload" => upload(store, "a/b/x", &new).await.map(drop),
                _ => store.put_if_absent("a/b/x", new.clone()).await.map(drop),
            };
            for step in 0.. {
                let disk = SimulatedDisk::new(step);
                disk.inject(step, fault);
                let outcome = put(&*simulated(&disk)).await;
                let past_the_end = disk.is_armed();
                disk.repair();

                let unlucky = disk.fork(step);
                unlucky.strike(Fault::PartialPowerLoss);
                match content(&*simulated(&unlucky), "a/b/x").await {
                    Some(found) => assert!(found == new, "{way} {fault:?} at {step}"),
                    None => assert!(outcome.is_err(), "{way} {fault:?} at {step}"),
                }

                // The next process must not trust the folders or the file that it finds.
                if outcome.is_err() {
                    put(&*simulated(&disk)).await.unwrap();
                }
                disk.strike(Fault::PowerLoss);
                let found = content(&*simulated(&disk), "a/b/x").await;
                assert!(found.as_ref() == Some(&new), "{way} {fault:?} at {step}");
                if past_the_end {
                    break;
                }
            }
        }
    }
}

#[tokio::test]
async fn a_killed_put_is_visible_but_durable_only_once_its_folder_is_synced() {
    for synced in [false, true] {
        let disk = SimulatedDisk::new(0);
        let store = simulated(&disk);
        store.put("p/x", "old".into()).await.unwrap();
        let _lock = store.try_lock("lock").await.unwrap().unwrap();
        // Create, append, sync and rename succeed.
        disk.inject(4, Fault::Kill);
        store.put("p/x", "new".into()).await.unwrap_err();
        store.get("p/x").await.unwrap_err();

        let store = simulated(&disk);
        assert!(store.try_lock("lock").await.unwrap().is_some());
        assert_eq!(store.get("p/x").await.unwrap(), "new");
        if synced {
            store.sync_folder("p").await.unwrap();
        }
        disk.strike(Fault::PowerLoss);
        let expected = if synced { "new" } else { "old" };
        assert_eq!(simulated(&disk).get("p/x").await.unwrap(), expected);
    }
}

#[tokio::test]
async fn deletes_are_durable() {
    let disk = SimulatedDisk::new(0);
    let store = simulated(&disk);
    for path in ["p/x", "q/y", "z"] {
        store.put(path, "x".into()).await.unwrap();
    }
    store.delete(&["p/x".into(), "q/y".into()]).await.unwrap();
    disk.strike(Fault::PowerLoss);
    assert_eq!(paths(&*simulated(&disk), "").await, ["z"]);
    simulated(&disk).delete_all().await.unwrap();
    disk.strike(Fault::PowerLoss);
    assert!(paths(&*simulated(&disk), "").await.is_empty());
}

#[tokio::test]
async fn a_sweep_removes_the_drafts_of_a_dead_process() {
    let disk = SimulatedDisk::new(0);
    let mut upload = simulated(&disk).upload("x").await.unwrap();
    upload.write(large()).await.unwrap();
    disk.strike(Fault::Kill);
    drop(upload);
    let stores = disk.stores(&Env::simulated(0, ManualClock::at(0)));
    let above = stores.open(&Location::parse("/").unwrap(), "tmp").unwrap();
    assert_eq!(paths(&*above, "").await.len(), 1);
    simulated(&disk).sweep_scratch().await.unwrap();
    assert!(paths(&*above, "").await.is_empty());
}

#[tokio::test]
async fn an_upload_that_lost_a_piece_cannot_finish() {
    let disk = SimulatedDisk::new(0);
    let store = simulated(&disk);
    let mut upload = store.upload("x").await.unwrap();
    disk.strike(Fault::Full);
    let error = upload.write(large()).await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::ResourceExhausted);
    assert!(error.message().contains("/lake/table/x"), "{error}");
    disk.repair();
    upload.finish().await.unwrap_err();
    assert_eq!(store.size("x").await, Ok(None));
}
