use std::io::{BufRead, BufReader};
use std::process::{Child, Command, Stdio};

use bytes::Bytes;
use tempfile::TempDir;

use super::*;
use crate::contract::{self, eventually, paths};
use crate::{CloudOptions, stores_with};

struct MiniDfs {
    process: Child,
    url: String,
    _folder: TempDir,
}

impl MiniDfs {
    fn start() -> Self {
        let jars = std::env::var("HADOOP_JARS");
        let jars = jars.expect("this test needs Hadoop's jars: run it with ./x interop");
        let folder = tempfile::tempdir().unwrap();
        let mut process = Command::new("java")
            .args(["-XX:TieredStopAtLevel=1", "-cp", &format!("{jars}/*")])
            .arg(concat!(
                env!("CARGO_MANIFEST_DIR"),
                "/../../tests/hdfs/MiniDfs.java"
            ))
            .arg(folder.path())
            .current_dir(&folder)
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()
            .expect("this test needs java on the PATH");
        let mut lines = BufReader::new(process.stdout.as_mut().unwrap()).lines();
        let port = lines.find_map(|line| Some(line.unwrap().strip_prefix("port ")?.to_owned()));
        Self {
            url: format!("hdfs://127.0.0.1:{}", port.expect("HDFS did not start")),
            process,
            _folder: folder,
        }
    }

    fn stop(&mut self) {
        let _ = self.process.kill();
        let _ = self.process.wait();
    }
}

impl Drop for MiniDfs {
    fn drop(&mut self) {
        self.stop();
    }
}

fn stores(default_fs: Option<&str>) -> Arc<dyn Stores> {
    let mut options = CloudOptions::default();
    options.hdfs.default_fs = default_fs.map(|it| Location::parse(it).unwrap());
    stores_with(&Env::system(), options)
}

/// One test, since a cluster takes long to start.
#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs HDFS: ./x interop"]
async fn hdfs_keeps_the_contract() {
    let mut hdfs = MiniDfs::start();
    let stores = stores(Some(&hdfs.url));
    let open = |url, scratch| {
        stores
            .open(&Location::parse(url).unwrap(), scratch)
            .unwrap()
    };
    let (store, whole) = (open("hdfs:///lake/t", "scratch"), open("hdfs:///", "other"));
    whole.put("lake/t2/x", "x".into()).await.unwrap();
    let pattern: Vec<u8> = (0..=250).collect();
    let three_blocks = Bytes::from(pattern.repeat(10_000));
    contract::check(store.clone(), three_blocks.clone()).await;
    assert_eq!(paths(&*whole, "lake/t2").await, ["lake/t2/x"]);
    assert!(paths(&*whole, "lake/t2/x").await.is_empty());

    store.put("large", three_blocks.clone()).await.unwrap();
    let ranges = [1_048_000..2_100_000, 5..9, 2_500_000..2_510_000];
    let expected = ranges
        .clone()
        .map(|it| three_blocks.slice(it.start as usize..it.end as usize));
    assert!(store.get_ranges("large", &ranges).await.unwrap() == expected);

    let blocked = store
        .put_if_absent("large/x", "x".into())
        .await
        .unwrap_err();
    assert_eq!(blocked.kind(), ErrorKind::Unavailable, "{blocked}");
    let with_folders = store.list_with_empty_folders().await.unwrap();
    assert!(
        with_folders
            .iter()
            .any(|it| it.path == "names/a b" && it.size == 0)
    );

    // The losers of the race, and the put that failed, take their drafts away.
    let drafts = async || paths(&*whole, "lake/t/scratch").await;
    eventually(async || drafts().await.is_empty().then_some(())).await;
    let mut swept = store.upload("swept").await.unwrap();
    swept.write("x".into()).await.unwrap();
    assert_eq!(drafts().await.len(), 1);
    let _cancelled = store.upload("a/cancelled").await.unwrap();
    let is_stale = |name: &str| name == "cancelled";
    store.cancel_puts(&is_stale).await.unwrap();
    assert!(matches!(&drafts().await[..], [only] if only.contains("swept")));
    store.sweep_scratch().await.unwrap();
    assert_eq!(
        swept.finish().await.unwrap_err().kind(),
        ErrorKind::Unavailable
    );
    assert_eq!(store.size("swept").await, Ok(None));

    hdfs.stop();
    for error in [
        store.get("large").await.err(),
        store.size("large").await.err(),
        store.list("").await.err(),
    ] {
        let error = error.unwrap();
        assert_eq!(error.kind(), ErrorKind::Unavailable, "{error}");
        assert!(error.message().contains(&format!("{}/lake/t", hdfs.url)));
    }
}

#[test]
fn a_url_without_a_name_node_needs_a_default() {
    let resolve = |default_fs, url| stores(default_fs).resolve(&Location::parse(url).unwrap());
    let default_fs = Some("hdfs://localhost:9000");
    for (url, resolved) in [
        ("hdfs:///w//a%20b/", "hdfs://localhost:9000/w/a%20b"),
        ("hdfs:/w", "hdfs://localhost:9000/w"),
        ("hdfs:///", "hdfs://localhost:9000"),
        ("HDFS://LocalHost/w", "hdfs://localhost:9000/w"),
        ("hdfs://127.0.0.1/w", "hdfs://127.0.0.1:8020/w"),
    ] {
        assert_eq!(resolve(default_fs, url).unwrap().to_string(), resolved);
    }
    let error = resolve(None, "hdfs:///w").unwrap_err();
    assert!(error.message().contains("--default-fs"), "{error}");
    assert!(
        stores(None)
            .open(&Location::parse("hdfs:///w").unwrap(), "s")
            .is_err()
    );
}
