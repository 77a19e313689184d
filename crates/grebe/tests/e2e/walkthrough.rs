//! The main job: three writes and a compaction, seen by each kind of query.

use grebe_client::Client;

use crate::support::{
    Server, TYPES, append, assert_says, batch, column, create_table, grebe, rows, succeeds,
};

/// Step, snapshot, incremental, and read-optimized on merge-on-read.
const STEPS: [[&str; 4]; 4] = [
    ["write A B C D E", "A B C D E", "A B C D E", "A B C D E"],
    ["write A' D'", "A' B C D' E", "A' D'", "A B C D E"],
    ["write A'' E' F", "A'' B C D' E' F", "A'' E' F", "A B C D E"],
    ["compact", "A'' B C D' E' F", "nothing", "A'' B C D' E' F"],
];

/// Copy-on-write has no logs: nothing to compact, and nothing for read-optimized to miss.
fn steps(table_type: &str) -> Vec<[&'static str; 4]> {
    match table_type {
        "mor" => STEPS.to_vec(),
        _ => STEPS[..3]
            .iter()
            .map(|&[step, snapshot, changes, _]| [step, snapshot, changes, snapshot])
            .collect(),
    }
}

async fn seen(client: &Client, source: &str) -> String {
    let values = rows(client, &format!("SELECT v FROM {source} ORDER BY id")).await;
    if values.is_empty() {
        "nothing".to_owned()
    } else {
        values.join(" ")
    }
}

#[tokio::test]
async fn each_kind_of_query_sees_each_step() {
    let server = Server::start();
    let client = server.client().await;
    for table in TYPES {
        create_table(&client, table, table).await;
        let (mut since, mut past) = ("earliest".to_owned(), Vec::new());
        for [step, snapshot, incremental, read_optimized] in steps(table) {
            if let Some(names) = step.strip_prefix("write ") {
                let written = names
                    .split(' ')
                    .map(|name| (name.as_bytes()[0].into(), name, name.len() as i64));
                append(&client, table, batch(&written.collect::<Vec<_>>()))
                    .await
                    .unwrap();
            } else {
                client
                    .execute(&format!("ALTER TABLE {table} COMPACT 'major' AND WAIT"))
                    .await
                    .unwrap();
            }
            let changes = format!("hudi_table_changes('{table}', 'latest_state', '{since}')");
            let base_files = format!("hudi_query('{table}', 'read_optimized')");
            assert_eq!(seen(&client, table).await, snapshot, "{table}: {step}");
            assert_eq!(
                seen(&client, &changes).await,
                incremental,
                "{table}: {step}"
            );
            assert_eq!(
                seen(&client, &base_files).await,
                read_optimized,
                "{table}: {step}"
            );

            let timeline = format!("SHOW TIMELINE {table}");
            since = column(&client, &timeline, "completion_time")
                .await
                .pop()
                .unwrap();
            past.push((
                column(&client, &timeline, "requested_time")
                    .await
                    .pop()
                    .unwrap(),
                snapshot,
            ));
            for (time, then) in &past {
                let source = format!("{table} TIMESTAMP AS OF '{time}'");
                assert_eq!(seen(&client, &source).await, *then, "{source} after {step}");
            }
        }
    }
}

#[test]
fn the_demo_shows_the_same_and_leaves_nothing_behind() {
    let temporary = tempfile::tempdir().unwrap();
    let output = succeeds(grebe().arg("demo").env("TMPDIR", temporary.path()));

    let summaries = output
        .lines()
        .filter(|line| line.starts_with('│') && !line.starts_with("│ step"));
    let shown: Vec<Vec<_>> = summaries
        .map(|line| line.trim_matches('│').split('│').map(str::trim).collect())
        .collect();
    let with_time_travel = |step: [&'static str; 4]| [&step[..], &[step[1]]].concat();
    let expected: Vec<_> = TYPES
        .into_iter()
        .flat_map(steps)
        .map(with_time_travel)
        .collect();
    assert_eq!(shown, expected);

    let (copy_on_write, merge_on_read) = output.split_once("\nMerge-on-read\n").unwrap();
    let added = |text: &str, kind| {
        text.lines()
            .filter(|line| line.contains(" + ") && line.contains(kind))
            .count()
    };
    assert_eq!(
        (
            added(copy_on_write, ".parquet"),
            added(copy_on_write, ".log.")
        ),
        (3, 0)
    );
    assert_eq!(
        (
            added(merge_on_read, ".parquet"),
            added(merge_on_read, ".log.")
        ),
        (2, 2)
    );
    assert_says(merge_on_read, &["timeline", "deltacommit"]);
    assert_eq!(temporary.path().read_dir().unwrap().count(), 0);
}
