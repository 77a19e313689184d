use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;

use grebe_base::{ErrorKind, ManualClock};
use tempfile::TempDir;

use super::*;
use crate::memory_bucket;

const SIZE: u64 = 3 * SEGMENT_BYTES + 5000;
const OWNER: u128 = 7;

struct Rig {
    parent: TempDir,
    remote: Arc<dyn Store>,
    content: Bytes,
    env: Env,
}

impl Rig {
    async fn new() -> Self {
        let env = Env::simulated(1, ManualClock::at(0));
        let content = Bytes::from_iter((0..SIZE).map(|at| (at % 251) as u8));
        let remote = memory_bucket(&env).unwrap();
        remote.put("a", content.clone()).await.unwrap();
        Self {
            parent: TempDir::new().unwrap(),
            remote,
            content,
            env,
        }
    }

    fn open(&self, limit: u64) -> Arc<FileCache> {
        FileCache::open(self.parent.path(), Some(limit), &self.env).unwrap()
    }

    /// Checks the bytes, and gives the number that were fetched.
    async fn read(&self, cache: &Arc<FileCache>, ranges: &[(u64, u64)]) -> u64 {
        let ranges: Vec<_> = ranges.iter().map(|(start, end)| *start..*end).collect();
        let read = cache.read(&*self.remote, OWNER, "a", SIZE, &ranges);
        let (parts, fetched) = read.await.unwrap();
        let expected = |it: &Range<u64>| self.content.slice(it.start as usize..it.end as usize);
        assert!(parts == Vec::from_iter(ranges.iter().map(expected)));
        fetched
    }

    async fn files(&self) -> Vec<PathBuf> {
        tokio::task::yield_now().await;
        let entries = fs::read_dir(self.parent.path().join("0")).unwrap();
        let mut files: Vec<_> = entries.map(|it| it.unwrap().path()).collect();
        files.sort();
        files
    }
}

#[tokio::test]
async fn a_segment_is_fetched_once_also_across_restarts() {
    let rig = Rig::new().await;
    let cache = rig.open(1 << 30);
    let across = [(SIZE - 1, SIZE), (9, 9), (4095, SEGMENT_BYTES + 1), (3, 8)];
    assert_eq!(rig.read(&cache, &across).await, SIZE - SEGMENT_BYTES);
    assert_eq!(rig.read(&cache, &across).await, 0);
    drop(cache);
    let cache = rig.open(1 << 30);
    assert_eq!(rig.read(&cache, &[(0, SIZE)]).await, SEGMENT_BYTES);

    let past_the_end = std::slice::from_ref(&(0..SIZE + 1));
    let refusal = cache.read(&*rig.remote, OWNER, "a", SIZE, past_the_end);
    assert_eq!(refusal.await.unwrap_err().kind(), ErrorKind::DataLoss);
}

#[tokio::test]
async fn what_is_damaged_swapped_or_deleted_is_fetched_again() {
    let rig = Rig::new().await;
    let cache = rig.open(1 << 30);
    rig.read(&cache, &[(0, SIZE)]).await;
    let files = rig.files().await;
    let mut flipped = fs::read(&files[0]).unwrap();
    flipped[70_000] ^= 1;
    fs::write(&files[0], flipped).unwrap();
    fs::copy(&files[2], &files[1]).unwrap();
    fs::write(&files[3], b"short").unwrap();
    assert_eq!(rig.read(&cache, &[(0, SIZE)]).await, SIZE - SEGMENT_BYTES);

    fs::remove_dir_all(rig.parent.path()).unwrap();
    assert_eq!(rig.read(&cache, &[(0, SIZE)]).await, SIZE);
    assert_eq!(rig.read(&cache, &[(0, SIZE)]).await, 0);
}

#[tokio::test]
async fn it_keeps_to_its_limit_and_to_its_user() {
    let (rig, limit) = (Rig::new().await, 2 * SEGMENT_BYTES + 10_000);
    let cache = rig.open(limit);
    let in_segment = |number| [(number * SEGMENT_BYTES, number * SEGMENT_BYTES + 1)];
    for number in [0, 1, 0, 2] {
        rig.read(&cache, &in_segment(number)).await;
    }
    assert_eq!(rig.read(&cache, &in_segment(0)).await, 0);
    assert_eq!(rig.read(&cache, &in_segment(1)).await, SEGMENT_BYTES);

    let files = rig.files().await;
    let mode = |path: &Path| fs::metadata(path).unwrap().permissions().mode() & 0o777;
    assert_eq!((mode(cache.folder.path()), mode(&files[0])), (0o700, 0o600));
    let sizes = files.iter().map(|it| fs::metadata(it).unwrap().len());
    assert!(sizes.sum::<u64>() <= limit);
    assert_ne!(rig.open(limit).folder.path(), cache.folder.path());
    drop(cache);
    rig.open(1);
    assert_eq!(rig.files().await, Vec::<PathBuf>::new());
}

#[tokio::test]
async fn an_upload_stays_until_it_is_forgotten_unless_it_fails() {
    let rig = Rig::new().await;
    let (cache, file) = (rig.open(1 << 30), FileId::new(OWNER, "a"));
    for (piece, finishes) in [(100_000, false), (100_000, true), (600_000, true)] {
        let mut upload = cache.copy_of(rig.remote.upload("a").await.unwrap(), file);
        for piece in rig.content.chunks(piece) {
            upload.write(rig.content.slice_ref(piece)).await.unwrap();
        }
        if finishes {
            upload.finish().await.unwrap();
            assert_eq!(rig.read(&cache, &[(0, SIZE)]).await, 0);
            cache.forget_owner(OWNER + 1);
            assert_eq!(rig.files().await.len(), 4);
            cache.forget_owner(OWNER);
        } else {
            drop(upload);
        }
        assert_eq!((rig.files().await.len(), cache.stats().bytes), (0, 0));
    }
}
