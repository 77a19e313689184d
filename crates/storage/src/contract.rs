//! What every store must do, as checks that each store's tests run.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use grebe_base::{Env, ErrorKind, Result};

use crate::Store;

pub async fn paths(store: &dyn Store, folder: &str) -> Vec<String> {
    let files = store.list(folder).await.unwrap();
    files.into_iter().map(|file| file.path).collect()
}

pub async fn upload(store: &dyn Store, path: &str, content: &Bytes) -> Result<u64> {
    let mut upload = store.upload(path).await?;
    for piece in content.chunks(600_000) {
        upload.write(content.slice_ref(piece)).await?;
    }
    upload.finish().await
}

pub async fn eventually<T>(attempt: impl AsyncFn() -> Option<T>) -> T {
    for _ in 0..1200 {
        if let Some(outcome) = attempt().await {
            return outcome;
        }
        tokio::time::sleep(Duration::from_millis(100)).await;
    }
    panic!("it did not happen in two minutes");
}

/// `store` is empty, and `large` is more than its uploads keep in memory.
pub async fn check(store: Arc<dyn Store>, large: Bytes) {
    files_come_and_go(&*store, large).await;
    reads_stay_inside_the_file(&*store).await;
    names_are_literal(&*store).await;
    one_of_many_racing_creators_wins(&store).await;
}

async fn files_come_and_go(store: &dyn Store, large: Bytes) {
    assert!(paths(store, "").await.is_empty());
    let missing = store.get("p/x").await.unwrap_err();
    assert_eq!(missing.kind(), ErrorKind::NotFound);
    let full_path = format!("{}/p/x", store.location());
    assert!(missing.message().contains(&full_path));

    store.put("p/x", "old".into()).await.unwrap();
    store.put("p/x", "0123456789".into()).await.unwrap();
    assert!(!store.put_if_absent("p/x", "no".into()).await.unwrap());
    assert!(store.put_if_absent("p/q/y", Bytes::new()).await.unwrap());
    assert_eq!(store.get("p/q/y").await.unwrap(), "");
    assert_eq!(store.size("p/x").await, Ok(Some(10)));
    assert_eq!(store.size("p").await, Ok(None));

    assert_eq!(upload(store, "p.0", &Bytes::new()).await, Ok(0));
    assert_eq!(upload(store, "p.1", &large).await, Ok(large.len() as u64));
    assert!(store.get("p.1").await.unwrap() == large);
    let mut unfinished = store.upload("unfinished").await.unwrap();
    unfinished.write(large).await.unwrap();
    assert_eq!(paths(store, "").await, ["p.0", "p.1", "p/q/y", "p/x"]);
    assert_eq!(paths(store, "p").await, ["p/q/y", "p/x"]);
    drop(unfinished);
    drop(store.prepare_put("abandoned", "x".into()).await);
    if let Some(prepared) = store.prepare_put("p/x", "prepared".into()).await {
        assert_ne!(store.get("p/x").await.unwrap(), "prepared");
        assert_eq!(prepared.finish().await.unwrap(), 8);
        assert_eq!(store.get("p/x").await.unwrap(), "prepared");
    }

    let doomed = ["p/x", "no/such", "p.1"].map(String::from);
    store.delete(&doomed).await.unwrap();
    let doomed = ["none", "p.0"].map(String::from);
    store.delete_in_order(&doomed).await.unwrap();
    assert_eq!(paths(store, "").await, ["p/q/y"]);

    store.delete_all().await.unwrap();
    store.delete_all().await.unwrap();
    store.put("p/x", "again".into()).await.unwrap();
    assert_eq!(paths(store, "").await, ["p/x"]);
}

async fn reads_stay_inside_the_file(store: &dyn Store) {
    store.put("digits", "0123456789".into()).await.unwrap();
    let parts = store.get_ranges("digits", &[8..10, 3..3, 0..1, 0..9]).await;
    assert_eq!(parts.unwrap(), ["89", "", "0", "012345678"]);
    for (start, end) in [(0, u64::MAX), (5, 11), (1 << 30, 1 << 31), (11, 11), (4, 3)] {
        let error = (store.get_ranges("digits", &[0..1, start..end]).await).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::DataLoss, "{error}");
    }
    let missing = store.get_ranges("none", &[0..1, 1..2]).await;
    assert_eq!(missing.unwrap_err().kind(), ErrorKind::NotFound);
}

async fn names_are_literal(store: &dyn Store) {
    let names = [
        "%2F", "%", ".log.1", "a b", "a#1", "a&<b>", "a+b", "a=?", "서울",
    ];
    let mut names = names.map(|name| format!("names/{name}/{name}"));
    names.sort();
    let files = names.iter().map(|it| (it.clone(), it.clone().into()));
    store.put_all(files.collect()).await.unwrap();
    assert_eq!(paths(store, "names").await, names);
    for name in &names {
        assert_eq!(store.get(name).await.unwrap(), name);
        let (folder, _) = name.rsplit_once('/').unwrap();
        assert_eq!(paths(store, folder).await, [name.as_str()]);
    }
    store.delete(&names).await.unwrap();
    assert!(paths(store, "names").await.is_empty());
    let escape = store.put("../x", Bytes::new()).await;
    assert_eq!(escape.unwrap_err().kind(), ErrorKind::InvalidArgument);
}

pub async fn one_of_many_racing_creators_wins(store: &Arc<dyn Store>) {
    let racers: Vec<_> = (0..8u8)
        .map(|racer| {
            let store = store.clone();
            let put = async move { store.put_if_absent("a/b/c", vec![racer].into()).await };
            Env::system().spawn(put)
        })
        .collect();
    let mut winners = Vec::new();
    for (racer, task) in (0u8..).zip(racers) {
        winners.extend(task.await.unwrap().then_some(racer));
    }
    assert_eq!(store.get("a/b/c").await.unwrap(), winners);
}
