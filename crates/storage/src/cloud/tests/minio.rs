//! Against a real S3 server.

use std::net::TcpListener;
use std::process::{Child, Command, Stdio};
use std::sync::Arc;

use bytes::Bytes;
use grebe_base::{Env, ErrorKind};
use tempfile::TempDir;

use super::{SECRET, open, s3_at};
use crate::cloud::upload::PART_BYTES;
use crate::contract::{self, eventually, paths, upload};
use crate::{Stores, stores_with};

struct Minio {
    process: Child,
    folder: TempDir,
    endpoint: String,
}

impl Minio {
    async fn start() -> Self {
        let folder = TempDir::new().unwrap();
        std::fs::create_dir_all(folder.path().join("data/bucket")).unwrap();
        let address = (TcpListener::bind("127.0.0.1:0").unwrap().local_addr()).unwrap();
        let process = Command::new("minio")
            .args(["server", "data", "--certs-dir", "certs", "--address"])
            .arg(address.to_string())
            .envs([
                ("MINIO_ROOT_USER", "grebe"),
                ("MINIO_ROOT_PASSWORD", SECRET),
            ])
            .envs([("MINIO_UPDATE", "off"), ("MINIO_BROWSER", "off")])
            .current_dir(&folder)
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .spawn()
            .expect("this test needs minio on the PATH: run it with ./x interop");
        let endpoint = format!("http://{address}");
        let minio = Self {
            process,
            folder,
            endpoint,
        };
        let store = open(&*minio.stores(), "s3://bucket").unwrap();
        eventually(async || store.put("ready", Bytes::new()).await.ok()).await;
        minio
    }

    fn stores(&self) -> Arc<dyn Stores> {
        stores_with(&Env::system(), s3_at(&self.endpoint))
    }

    /// MinIO keeps a folder for each, in a folder for its object.
    fn unfinished_uploads(&self) -> usize {
        let objects = self.folder.path().join("data/.minio.sys/multipart");
        let objects = std::fs::read_dir(objects).unwrap().flatten();
        (objects
            .flat_map(|it| std::fs::read_dir(it.path()))
            .flatten())
        .count()
    }
}

impl Drop for Minio {
    fn drop(&mut self) {
        let _ = self.process.kill();
        let _ = self.process.wait();
    }
}

fn three_parts() -> Bytes {
    let pattern: Vec<u8> = (0..=250).collect();
    pattern.repeat(PART_BYTES * 2 / pattern.len() + 10).into()
}

#[tokio::test]
#[ignore = "needs MinIO: ./x interop"]
async fn s3_keeps_the_contract() {
    let minio = Minio::start().await;
    let stores = minio.stores();
    let neighbour = open(&*stores, "s3://bucket/lake/t2").unwrap();
    neighbour.put("x", "x".into()).await.unwrap();
    let store = open(&*stores, "s3://bucket/lake/t").unwrap();
    contract::check(store.clone(), three_parts()).await;
    assert_eq!(paths(&*neighbour, "").await, ["x"]);
    let whole = open(&*stores, "s3://bucket").unwrap();
    assert_eq!(paths(&*whole, "lake/t2").await, ["lake/t2/x"]);

    // The server's own folders show that nothing encoded the name on its way.
    store.put("p=a%2Fb/서울", "x".into()).await.unwrap();
    let stored = minio.folder.path().join("data/bucket/lake/t/p=a%2Fb/서울");
    assert!(stored.exists());
}

#[tokio::test]
#[ignore = "needs MinIO: ./x interop"]
async fn calls_send_no_more_requests_than_they_must() {
    let minio = Minio::start().await;
    let stores = minio.stores();
    let store = open(&*stores, "s3://bucket/t").unwrap();
    let mut before = stores.requests();
    let mut sent = || {
        let before = std::mem::replace(&mut before, stores.requests());
        let sent = stores.requests().into_iter().zip(before);
        let sent = sent.map(|((kind, now), (_, before))| (kind, now - before));
        sent.filter(|(_, count)| *count > 0).collect::<Vec<_>>()
    };
    let large = three_parts();
    (upload(&*store, "small", &large.slice(..PART_BYTES)).await).unwrap();
    assert_eq!(sent(), [("put", 1)]);
    upload(&*store, "large", &large).await.unwrap();
    assert_eq!(sent(), [("put", 5)], "begin, three parts, complete");
    let ranges = [0..10, 4_000_000..4_000_010, 9_000..9_010];
    let parts = store.get_ranges("large", &ranges).await.unwrap();
    assert_eq!(parts[1], large[4_000_000..4_000_010]);
    assert_eq!(sent(), [("get", 2)]);
    assert_eq!(store.put_if_absent("new", "x".into()).await, Ok(true));
    assert_eq!(sent(), [("put", 1)]);
    store.delete(&paths(&*store, "").await).await.unwrap();
    assert_eq!(sent(), [("list", 1), ("delete", 1)]);

    let mut dropped = store.upload("dropped").await.unwrap();
    dropped.write(large).await.unwrap();
    assert_eq!(minio.unfinished_uploads(), 1);
    drop(dropped);
    eventually(async || (minio.unfinished_uploads() == 0).then_some(())).await;
}

#[tokio::test]
#[ignore = "needs MinIO: ./x interop"]
async fn failures_name_the_file_and_the_cause() {
    let mut minio = Minio::start().await;
    let mut wrong_key = s3_at(&minio.endpoint);
    wrong_key.s3.secret_access_key = Some("mistyped".to_owned().into());
    let wrong_key = stores_with(&Env::system(), wrong_key);
    for (stores, url, kind, cause) in [
        (
            wrong_key,
            "s3://bucket/t",
            ErrorKind::PermissionDenied,
            "SignatureDoesNotMatch",
        ),
        (
            minio.stores(),
            "s3://missing/t",
            ErrorKind::Unavailable,
            "NoSuchBucket",
        ),
    ] {
        let store = open(&*stores, url).unwrap();
        let error = store.put_if_absent("x", "x".into()).await.unwrap_err();
        assert_eq!(error.kind(), kind);
        assert!(error.message().contains(&format!("{url}/x")), "{error}");
        assert!(error.message().contains(cause), "{error}");
    }

    let store = open(&*minio.stores(), "s3://bucket/t").unwrap();
    let mut upload = store.upload("x").await.unwrap();
    minio.process.kill().unwrap();
    minio.process.wait().unwrap();
    let error = upload.write(three_parts()).await.unwrap_err();
    assert!(error.message().contains("refused"), "{error}");
    let error = upload.finish().await.unwrap_err();
    assert!(error.message().contains("earlier part"), "{error}");
}
