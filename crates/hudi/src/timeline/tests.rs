use std::sync::Arc;

use apache_avro::types::Value;
use grebe_base::ErrorKind;
use grebe_storage::Location;
use proptest::prelude::*;

use super::container::{Fields, as_texts, decode};
use super::instant::latest_states;
use super::*;
use crate::testing::{assert_fails, assert_invalid, time};
use crate::{FileView, base_file_name, log_file_name};

const R: &str = "20260307135909445";
const C: &str = "20260307135909944";

fn instant(action: Action, state: State) -> Instant {
    let requested = time(R);
    Instant {
        requested,
        action,
        state,
    }
}

fn timeline(names: &[String]) -> grebe_base::Result<Vec<Instant>> {
    let paths: Vec<_> = names
        .iter()
        .map(|it| format!("{TIMELINE_FOLDER}/{it}"))
        .collect();
    latest_states(paths.iter().map(String::as_str))
}

fn commit() -> CommitMetadata {
    let base = base_file_name("group-0", 0, time("20260307135857131"));
    let stat = |partition: &str, file_name| WriteStat {
        partition: partition.to_owned(),
        file_id: "group-0".to_owned(),
        file_name,
        size: 436_825,
        previous_base: Some(base.clone()),
        rows: 5,
        inserts: 1,
        updates: 2,
        deletes: 3,
        appended_by: None,
    };
    let mut commit = CommitMetadata::new(Operation::Upsert, "{}".to_owned());
    commit.stats = vec![
        stat("", base_file_name("group-0", 1, time(R))),
        stat("a/서울", log_file_name("group-0", 2, time(R))),
    ];
    commit
}

#[test]
fn instant_times_are_utc() {
    let instant = InstantTime::from_unix_millis(1_798_193_400_007).unwrap();
    assert_eq!(instant.to_string(), "20261225101000007");
    assert_invalid(InstantTime::from_unix_millis(i64::MAX), "years 1 to 9999");
    for text in [
        "20260230000000000",
        "20261225101060000",
        "2026122510100000",
        "00000101000000000",
    ] {
        assert!(text.parse::<InstantTime>().is_err(), "{text}");
    }
}

#[test]
fn query_times_select_what_spark_selects() {
    for (text, expected) in [
        ("20261225101000007", "20261225101000007"),
        ("20261225101000", "20261225100959999"),
        ("2026-12-25", "20261225000000000"),
        ("2026-12-25 10:10:00", "20261225101000999"),
        ("2026-12-25T10:10:00.5", "20261225101000500"),
        ("2026-12-25 10:10:00.007", "20261225101000007"),
        ("1798193400", "20261225101000000"),
        ("1798193400007", "20261225101000007"),
    ] {
        assert_eq!(
            InstantTime::parse_query_time(text),
            Ok(time(expected)),
            "{text}"
        );
    }
    for text in [
        "",
        "20261225",
        "26-12-25",
        "2026-12-25 10:10:00 Asia/Seoul",
        "yesterday",
    ] {
        assert_invalid(InstantTime::parse_query_time(text), "is not a time");
    }
}

#[test]
fn files_have_hudis_irregular_names() {
    let done = State::Completed(time(C));
    for (action, state, name) in [
        (
            Action::Commit,
            State::Requested,
            format!("{R}.commit.requested"),
        ),
        (Action::Commit, State::Inflight, format!("{R}.inflight")),
        (
            Action::DeltaCommit,
            State::Inflight,
            format!("{R}.deltacommit.inflight"),
        ),
        (Action::Compaction, done, format!("{R}_{C}.commit")),
        (Action::Clustering, done, format!("{R}_{C}.replacecommit")),
    ] {
        assert_eq!(
            instant(action, state).path(),
            format!(".hoodie/timeline/{name}")
        );
    }
}

#[test]
fn a_listing_gives_the_latest_state_under_the_planned_action() {
    let mut names = vec![
        format!("{R}.compaction.requested"),
        format!("{R}.compaction.inflight"),
        format!("{R}_{C}.commit"),
        format!("{R}.savepoint.inflight"),
        format!(".{R}_{C}.commit.crc"),
        "history/_version_".to_owned(),
    ];
    let expected = vec![
        instant(Action::Compaction, State::Completed(time(C))),
        instant(Action::Savepoint, State::Inflight),
    ];
    assert_eq!(timeline(&names), Ok(expected.clone()));
    names.reverse();
    assert_eq!(timeline(&names), Ok(expected));
}

#[test]
fn a_listing_refuses_what_it_cannot_account_for() {
    let completed = format!("{R}_{C}.commit");
    for (other, problem) in [
        (format!("{R}_{R}.commit"), "contradicts"),
        (format!("{R}.deltacommit.requested"), "contradicts"),
        (format!("{C}.commit"), "not an instant of table version 9"),
    ] {
        assert_fails(
            timeline(&[completed.clone(), other]),
            ErrorKind::DataLoss,
            problem,
        );
    }
}

#[test]
fn commits_survive_avro() {
    let mut commit = commit();
    let bytes = commit.to_avro(Action::DeltaCommit).unwrap();
    assert_eq!(CommitMetadata::from_avro(&bytes), Ok(commit.clone()));

    commit
        .replaced
        .insert("b".to_owned(), vec!["old-0".to_owned()]);
    commit.operation = Operation::Other("BULK_INSERT".to_owned());
    let bytes = commit.to_avro(Action::ReplaceCommit).unwrap();
    assert_eq!(CommitMetadata::from_avro(&bytes), Ok(commit.clone()));
    assert_fails(
        commit.to_avro(Action::Commit),
        ErrorKind::Internal,
        "cannot record",
    );
}

#[test]
fn an_empty_commit_has_an_empty_map_of_stats() {
    let bytes = CommitMetadata::new(Operation::Insert, "{}".to_owned()).to_avro(Action::Commit);
    let Value::Record(fields) = decode(&bytes.unwrap(), &["HoodieCommitMetadata"]).unwrap() else {
        panic!("not a record");
    };
    assert_eq!(
        fields[0].1,
        Value::Union(1, Box::new(Value::Map([].into())))
    );
}

#[test]
fn a_commit_that_is_cut_short_is_damage() {
    let bytes = commit().to_avro(Action::Commit).unwrap();
    for length in (0..bytes.len()).step_by(7) {
        assert_fails(
            CommitMetadata::from_avro(&bytes[..length]),
            ErrorKind::DataLoss,
            "instant",
        );
    }
}

#[test]
fn no_flipped_bit_changes_a_commit() {
    let bytes = commit().to_avro(Action::Commit).unwrap();
    let read = |bytes: &bytes::Bytes| CommitMetadata::from_avro(bytes);
    crate::testing::assert_flips_are_caught(&bytes, "grebe.crc32=", read);
    assert_eq!(read(&without_checksum(&bytes).into()), read(&bytes));
}

#[test]
fn a_plan_names_each_slices_files() {
    let mut view = FileView::default();
    view.apply(&commit()).unwrap();
    let slices: Vec<_> = view.slices().map(Arc::clone).collect();
    let plan = CompactionPlan::of(&slices);
    assert_eq!(
        plan.operations[0].base_file,
        Some(base_file_name("group-0", 1, time(R)))
    );
    assert_eq!(
        plan.operations[1].log_files,
        [log_file_name("group-0", 2, time(R))]
    );
    let bytes = plan.to_avro().unwrap();
    assert_eq!(CompactionPlan::from_avro(&bytes), Ok(plan));
    assert_fails(
        CommitMetadata::from_avro(&bytes),
        ErrorKind::DataLoss,
        "holds no",
    );
}

#[test]
fn a_mark_comes_back_only_from_our_own_requests() {
    for action in [Action::Commit, Action::DeltaCommit, Action::ReplaceCommit] {
        let files = begin_files(time(R), action, &Operation::InsertOverwrite, "id=7").unwrap();
        assert_eq!(files[0].0, instant(action, State::Requested).path());
        assert_eq!(files[1].0, instant(action, State::Inflight).path());
        assert_eq!(read_mark(action, &files[0].1).as_deref(), Some("id=7"));
        assert_eq!(read_mark(action, b""), None);
    }
}

#[test]
fn a_rollback_names_absolute_paths_by_partition() {
    let rollback = Rollback {
        requested: time(C),
        target: instant(Action::DeltaCommit, State::Inflight),
        files: vec!["a/b/one.parquet".to_owned()],
    };
    let table = Location::parse("/lake/t").unwrap();
    let expected = Ok(vec!["/lake/t/a/b/one.parquet".to_owned()]);

    let plan = decode(
        &rollback.plan_avro(&table).unwrap(),
        &["HoodieRollbackPlan"],
    )
    .unwrap();
    let request = Fields(&Fields(&plan).list("RollbackRequests").unwrap()[0]);
    assert_eq!(request.text("partitionPath").unwrap(), "a/b");
    assert_eq!(
        as_texts(request.list("filesToBeDeleted").unwrap(), ""),
        expected
    );

    let done = rollback.metadata_avro(&table).unwrap();
    let done = decode(&done, &["HoodieRollbackMetadata"]).unwrap();
    let (_, outcome) = Fields(&done).entries("partitionMetadata").unwrap()[0];
    assert_eq!(
        as_texts(Fields(outcome).list("successDeleteFiles").unwrap(), ""),
        expected
    );
}

/// A file with one record, whose schema no library has looked at.
fn container_of(schema: &str, codec: &str, block: &[u8]) -> Vec<u8> {
    let sized = |bytes: &[u8]| {
        let length = bytes.len() * 2;
        [&[length as u8 | 0x80, (length >> 7) as u8], bytes].concat()
    };
    let header = ["avro.schema", schema, "avro.codec", codec].map(|it| sized(it.as_bytes()));
    let marker = [7; 16];
    [
        &b"Obj\x01\x04"[..],
        &header.concat(),
        &[0],
        &marker,
        &[2],
        &sized(block),
        &marker,
    ]
    .concat()
}

#[test]
fn a_default_that_holds_its_own_type_is_not_followed() {
    let schema = r#"{"type": "record", "name": "HoodieCommitMetadata", "fields": [
        {"name": "a", "type": {"type": "record", "name": "Loop", "fields": [
            {"name": "next", "type": "Loop", "default": {}}]}},
        {"name": "b", "type": "Loop", "default": {}}]}"#;
    let commit = CommitMetadata::from_avro(&container_of(schema, "null", &[0]));
    assert_fails(commit, ErrorKind::DataLoss, "recursion");
}

#[test]
fn a_container_may_be_deflated() {
    let schema = r#"{"type": "record", "name": "HoodieCommitMetadata", "fields": [
        {"name": "operationType", "type": "string"}]}"#;
    let mut block = b"\x0CDELETE".to_vec();
    let deflate: apache_avro::Codec = "deflate".parse().unwrap();
    deflate.compress(&mut block).unwrap();
    let read = |codec| CommitMetadata::from_avro(&container_of(schema, codec, &block));
    assert_eq!(read("deflate").unwrap().operation, Operation::Delete);
    assert_fails(read("rot13"), ErrorKind::DataLoss, "codec rot13");
}

#[test]
fn a_count_that_would_overflow_a_sum_is_damage() {
    let mut commit = commit();
    commit.stats[0].rows = i64::MAX as u64;
    let read = CommitMetadata::from_avro(&commit.to_avro(Action::Commit).unwrap());
    assert_fails(read, ErrorKind::DataLoss, "numWrites");
}

proptest! {
    #[test]
    fn times_sort_as_their_text_does(
        a in -62_135_596_800_000..253_402_300_800_000_i64,
        step in 0..100_000_000_i64,
    ) {
        let early = InstantTime::from_unix_millis(a).unwrap();
        let late = InstantTime::from_unix_millis(a + step).unwrap_or(early);
        prop_assert_eq!(early.to_string().parse(), Ok(early));
        prop_assert_eq!(early.to_string().cmp(&late.to_string()), early.cmp(&late));
    }

    #[test]
    fn any_text_is_a_time_or_invalid(text in "[0-9]{0,18}|[0-9]{4}-[-0-9 :.Té]{0,22}") {
        if let Err(error) = InstantTime::parse_query_time(&text) {
            prop_assert_eq!(error.kind(), ErrorKind::InvalidArgument);
        }
    }
}
