//! What the table services put in their instants. Hudi's own verdict is in `tests/interop`.

use apache_avro::types::Value;
use bytes::Bytes;
use grebe_base::Result;
use grebe_storage::Location;
use serde_json::{Value as Json, json};

use super::container::decode;
use super::*;
use crate::testing::time;
use crate::{FileView, base_file_name, file_path, log_file_name};

const FIRST: &str = "20260101000000001";
const SECOND: &str = "20260101000000002";
const NOW: &str = "20260101000000009";

fn parsed(file: Result<Bytes>, name: &str) -> Json {
    let record: Value = decode(&file.unwrap(), &[name]).unwrap();
    record.try_into().unwrap()
}

fn table() -> Location {
    Location::parse("/t").unwrap()
}

/// One group in the partition `a/b`, and the names of its base file and log.
fn view() -> (FileView, String, String) {
    let (base, log) = (
        base_file_name("g", 0, time(FIRST)),
        log_file_name("g", 0, time(SECOND)),
    );
    let mut commit = CommitMetadata::new(Operation::Upsert, String::new());
    commit.stats.extend([&base, &log].map(|name| WriteStat {
        partition: "a/b".to_owned(),
        file_id: "g".to_owned(),
        file_name: name.clone(),
        ..WriteStat::default()
    }));
    let mut view = FileView::default();
    view.apply(&commit).unwrap();
    (view, base, log)
}

#[test]
fn a_clean_plans_by_full_path_and_reports_by_name() {
    let clean = Clean {
        requested: time(NOW),
        earliest_retained: time(FIRST),
        last_commit: time(SECOND),
        files: vec!["a/b/one".to_owned(), "two".to_owned()],
    };
    let plan = parsed(clean.plan_avro(&table()), "HoodieCleanerPlan");
    assert_eq!(plan["earliestInstantToRetain"]["timestamp"], FIRST);
    assert_eq!(
        plan["filePathsToBeDeletedPerPartition"][""][0]["filePath"],
        "/t/two"
    );
    let done = parsed(clean.metadata_avro(), "HoodieCleanMetadata");
    assert_eq!(done["earliestCommitToRetain"], FIRST);
    assert_eq!(
        done["partitionMetadata"]["a/b"]["successDeleteFiles"],
        json!(["one"])
    );
}

#[test]
fn plans_and_savepoints_name_every_file_of_a_slice() {
    let (view, base, log) = view();
    let slices: Vec<_> = view.slices().cloned().collect();
    let plan = CompactionPlan::of(&slices);
    assert_eq!(
        CompactionPlan::from_avro(&plan.log_compaction_avro("me").unwrap()).unwrap(),
        plan
    );

    let request =
        clustering_plan_avro(&table(), &[slices], &["x".to_owned(), "y".to_owned()], "me");
    let plan = &parsed(request, "HoodieRequestedReplaceMetadata")["clusteringPlan"];
    let slice = &plan["inputGroups"][0]["slices"][0];
    assert_eq!(slice["dataFilePath"], format!("/t/a/b/{base}"));
    assert_eq!(slice["deltaFilePaths"], json!([format!("/t/a/b/{log}")]));
    assert_eq!(
        plan["strategy"]["strategyParams"]["hoodie.clustering.plan.strategy.sort.columns"],
        "x,y"
    );

    let savepoint = Savepoint {
        commit: time(SECOND),
        user: String::new(),
        comments: String::new(),
        at_unix_millis: 0,
    };
    let saved = parsed(savepoint.metadata_avro(&view), "HoodieSavepointMetadata");
    assert_eq!(
        saved["partitionMetadata"]["a/b"]["savepointDataFile"],
        json!([base, log])
    );
}

#[test]
fn a_restore_gives_each_undone_instant_its_own_files() {
    let (_, base, log) = view();
    let undone = [SECOND, FIRST].map(|requested| Instant {
        requested: time(requested),
        action: Action::DeltaCommit,
        state: State::Completed(time(NOW)),
    });
    let restore = Restore {
        requested: time(NOW),
        savepoint: time("20250101000000000"),
        undone: undone.to_vec(),
        files: vec![file_path("p", &base), file_path("p", &log)],
    };
    let plan = parsed(restore.plan_avro(), "HoodieRestorePlan");
    assert_eq!(plan["instantsToRollback"][1]["commitTime"], FIRST);
    let done = parsed(restore.metadata_avro(&table()), "HoodieRestoreMetadata");
    let rollback = &done["hoodieRestoreMetadata"][SECOND][0];
    assert_eq!(
        rollback["partitionMetadata"]["p"]["successDeleteFiles"],
        json!([format!("/t/p/{log}")])
    );
}
