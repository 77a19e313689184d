//! Fenced stores on a real disk. What object storage adds is tested with its client.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use futures::executor::block_on;
use grebe_base::{Env, Error, ErrorKind, Result};
use tempfile::TempDir;

use crate::contract::paths;
use crate::{Location, Permit, Store, fenced, system_stores};

/// A store whose permit runs `check` whenever a draft exists, and the same store with no fence.
fn stores(
    folder: &TempDir,
    check: impl Fn(&dyn Store) -> Result<()> + Send + Sync + 'static,
) -> [Arc<dyn Store>; 2] {
    let (env, root) = (Env::system(), Location::from_path(folder.path()).unwrap());
    let plain = system_stores(&env).open(&root, "scratch").unwrap();
    let (other_node, scratch) = (Arc::clone(&plain), folder.path().join("scratch"));
    let permit = Permit::new(
        move || match scratch.read_dir().map_or(0, Iterator::count) {
            0 => Ok(()),
            _ => check(&*other_node),
        },
    );
    let stores = fenced(system_stores(&env), &env, move || Ok(permit.clone()));
    [stores.open(&root, "scratch").unwrap(), plain]
}

async fn put_in_every_way(store: &dyn Store, path: &str) -> [Result<()>; 3] {
    let upload = async {
        let mut upload = store.upload(path).await?;
        upload.write("x".into()).await?;
        upload.finish().await.map(drop)
    };
    [
        store.put_if_absent(path, "x".into()).await.map(drop),
        store.put(path, "x".into()).await,
        upload.await,
    ]
}

#[tokio::test]
async fn a_permit_is_checked_once_the_draft_is_written() {
    let folder = TempDir::new().unwrap();
    let [store, plain] = stores(&folder, |_| Err(Error::unavailable("no lease")));
    for outcome in put_in_every_way(&*store, "a/file").await {
        assert!(outcome.unwrap_err().message().contains("no lease"));
    }
    assert!(paths(&*plain, "").await.is_empty());
}

#[tokio::test]
async fn another_node_can_cancel_a_put_that_has_passed_its_last_check() {
    let folder = TempDir::new().unwrap();
    let [store, plain] = stores(&folder, |other_node| {
        block_on(other_node.cancel_puts(&|name| name == ".stale.log"))
    });
    for outcome in put_in_every_way(&*store, "a/.stale.log").await {
        assert_eq!(outcome.unwrap_err().kind(), ErrorKind::Unavailable);
    }
    let spared = put_in_every_way(&*store, "a/.fresh.log").await;
    assert_eq!(spared, [Ok(()), Ok(()), Ok(())]);
    assert_eq!(paths(&*plain, "").await, ["a/.fresh.log"]);
}

#[tokio::test]
async fn a_unique_file_is_taken_back_if_the_permit_ended_as_it_landed() {
    let (folder, env) = (TempDir::new().unwrap(), Env::system());
    let root = Location::from_path(folder.path()).unwrap();
    let (target, has_landed) = (folder.path().join("file"), AtomicBool::new(false));
    let permit = Permit::new(move || {
        has_landed.fetch_or(target.exists(), Relaxed);
        match has_landed.load(Relaxed) {
            true => Err(Error::unavailable("no lease")),
            false => Ok(()),
        }
    });
    let stores = fenced(system_stores(&env), &env, move || Ok(permit.clone()));
    let store = stores.open(&root, "scratch").unwrap();
    let upload = store.upload("timely").await.unwrap();
    assert_eq!(upload.finish_unique().await, Ok(0));
    let upload = store.upload("file").await.unwrap();
    upload.finish_unique().await.unwrap_err();
    assert_eq!(paths(&*store, "").await, ["timely"]);
}
