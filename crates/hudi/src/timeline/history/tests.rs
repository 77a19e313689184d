use futures::TryStreamExt;
use grebe_base::ManualClock;
use grebe_storage::Location;
use grebe_storage::testing::SimulatedDisk;

use super::*;
use crate::list_timeline;
use crate::testing::assert_fails;

struct Table {
    store: Arc<dyn Store>,
    env: Env,
    history: History,
    archived: Vec<(Instant, Bytes)>,
}

fn at(millis: usize) -> InstantTime {
    InstantTime::from_unix_millis(millis as i64).unwrap()
}

impl Table {
    fn new() -> Self {
        let env = Env::simulated(1, ManualClock::at(0));
        let stores = SimulatedDisk::new(1).stores(&env);
        Self {
            store: stores
                .open(&Location::parse("/t").unwrap(), "scratch")
                .unwrap(),
            env,
            history: History::default(),
            archived: Vec::new(),
        }
    }

    /// Puts two more instants on the timeline, of which the later completes first.
    async fn prepare(&mut self) -> Archival {
        let now = 10 * self.archived.len();
        let mut instants = Vec::new();
        for (action, requested, completed) in
            [(Action::DeltaCommit, 2, 3), (Action::Compaction, 1, 4)]
        {
            let (requested, done) = (at(now + requested), State::Completed(at(now + completed)));
            for state in [State::Requested, State::Inflight, done] {
                let path = Instant {
                    requested,
                    action,
                    state,
                }
                .path();
                self.store.put(&path, path.clone().into()).await.unwrap();
            }
            let instant = Instant {
                requested,
                action: action.completes_as(),
                state: done,
            };
            instants.insert(0, instant);
            self.archived.push((instant, instant.path().into()));
        }
        self.history
            .prepare(&*self.store, &self.env, instants)
            .await
            .unwrap()
    }

    async fn archive(&mut self, times: usize) {
        for _ in 0..times {
            let archival = self.prepare().await;
            archival.publish(&*self.store).await.unwrap();
            self.history = archival.history;
        }
    }

    async fn read(&self, history: &History, after: Option<usize>) -> Result<Vec<(Instant, Bytes)>> {
        let instants = history.read(Arc::clone(&self.store), &self.env, after.map(at));
        instants.try_collect().await
    }
}

#[tokio::test]
async fn publishing_moves_instants_with_their_plans_and_can_be_repeated() {
    let mut table = Table::new();
    let archival = table.prepare().await;
    assert_eq!(list_timeline(&*table.store).await.unwrap().len(), 2);
    for _ in 0..2 {
        archival.publish(&*table.store).await.unwrap();
        let files = table.store.list(TIMELINE_FOLDER).await.unwrap();
        let name = "19700101000000001_19700101000000002_0.parquet";
        let paths: Vec<_> = files.iter().map(|file| file.path.clone()).collect();
        assert_eq!(paths, [name, "_version_", "manifest_1"].map(path_of));
        assert_eq!(table.store.get(&paths[1]).await.unwrap(), "1");
        let manifest = table.store.get(&paths[2]).await.unwrap();
        assert_eq!(
            serde_json::from_slice::<serde_json::Value>(&manifest).unwrap(),
            json!({"files": [{"fileName": name, "fileLen": files[0].size}]})
        );
    }
    let history = archival.history;
    let mut reader = history
        .open(&*table.store, &history.files[0])
        .await
        .unwrap();
    let entries = reader.next_entries().unwrap().unwrap();
    assert_eq!(entries[0].plan, None);
    assert!(
        entries[1]
            .plan
            .as_ref()
            .unwrap()
            .ends_with(b"1.compaction.requested")
    );
}

#[tokio::test]
async fn files_stay_few_and_keep_every_instant_in_order() {
    let mut table = Table::new();
    table.archive(64 + 16 + 16 + 3).await;
    let levels: Vec<_> = table.history.files.iter().map(|file| file.level).collect();
    assert_eq!(levels, [3, 2, 2, 0, 0, 0]);
    let stored = table.store.list(TIMELINE_FOLDER).await.unwrap();
    assert_eq!(stored.len(), levels.len() + KEPT_VERSIONS as usize + 1);
    assert_eq!(
        table.read(&table.history, None).await.unwrap(),
        table.archived
    );

    // A read that starts late does not open the earlier files.
    let first = path_of(&table.history.files[0].name());
    table.store.put(&first, "PAR1".into()).await.unwrap();
    let late = table.read(&table.history, Some(1403)).await.unwrap();
    assert_eq!(late, table.archived[141..]);
    assert_fails(
        table.read(&table.history, None).await,
        ErrorKind::DataLoss,
        &first,
    );
    table
        .store
        .delete(std::slice::from_ref(&first))
        .await
        .unwrap();
    assert_fails(
        table.read(&table.history, None).await,
        ErrorKind::DataLoss,
        &first,
    );
}

#[tokio::test]
async fn files_too_large_to_merge_stay_apart() {
    let mut table = Table::new();
    table.archive(3).await;
    table.history.files[0].size = MAX_MERGED_BYTES;
    table.archive(2).await;
    let levels: Vec<_> = table.history.files.iter().map(|file| file.level).collect();
    assert_eq!(levels, [0, 1]);
}

#[tokio::test]
async fn an_older_manifest_can_be_read_for_a_while_and_then_says_to_retry() {
    let mut table = Table::new();
    table.archive(3).await;
    let older = table.history.clone();
    table.archive(2).await;
    assert_eq!(table.read(&older, None).await.unwrap(), table.archived[..6]);
    table.archive(1).await;
    assert_fails(
        table.read(&older, None).await,
        ErrorKind::Aborted,
        "history",
    );
}

#[test]
fn no_flipped_bit_changes_a_history_file() {
    let entry = Entry {
        instant: Instant {
            requested: at(1),
            action: Action::Commit,
            state: State::Completed(at(2)),
        },
        metadata: "what it wrote".into(),
        plan: None,
    };
    let file = FileWriter::new().unwrap().add(&[entry]).unwrap().finish();
    crate::testing::assert_flips_are_caught(&file.unwrap(), "GREBECRC", |file| {
        let entries = FileReader::new(String::new(), file.clone())?.next_entries()?;
        let entries = entries.into_iter().flatten();
        Ok(Vec::from_iter(entries.map(|it| (it.instant, it.metadata))))
    });
}
