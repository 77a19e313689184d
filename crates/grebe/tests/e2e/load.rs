//! `grebe load`.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use arrow::array::{Int64Array, RecordBatch, StringArray};
use parquet::arrow::ArrowWriter;
use parquet::basic::Compression;
use parquet::file::properties::WriterProperties;

use crate::support::{
    Server, TYPES, append, assert_says, batch, batch_of, create_table, fails, grebe, rows,
    state_of, succeeds,
};

/// Each batch becomes a row group.
fn parquet(folder: &Path, name: &str, batches: impl IntoIterator<Item = RecordBatch>) -> PathBuf {
    let (path, mut batches) = (folder.join(name), batches.into_iter().peekable());
    let properties = WriterProperties::builder()
        .set_compression(Compression::SNAPPY)
        .set_dictionary_enabled(false);
    let (file, schema) = (
        File::create(&path).unwrap(),
        batches.peek().unwrap().schema(),
    );
    let mut writer = ArrowWriter::try_new(file, schema, Some(properties.build())).unwrap();
    for batch in batches {
        writer.write(&batch).and_then(|()| writer.flush()).unwrap();
    }
    writer.close().unwrap();
    path
}

#[tokio::test]
async fn files_are_created_upserted_deleted_and_overwritten() {
    let server = Server::start();
    let (client, folder) = (server.client().await, server.folder());
    let first = parquet(
        folder,
        "first.parquet",
        [batch(&[(1, "a", 5), (2, "a", 5)])],
    );
    let reordered = parquet(
        folder,
        "reordered.parquet",
        [batch(&[(3, "b", 5)]).project(&[2, 0, 1]).unwrap()],
    );
    let changes = parquet(
        folder,
        "changes.parquet",
        [batch(&[(1, "a", 4), (2, "a", 6)])],
    );
    client.execute("CREATE DATABASE shop").await.unwrap();
    for table_type in TYPES {
        let table = format!("shop.{table_type}");
        let load = |flags: &[&str], files: &[&PathBuf]| {
            succeeds(server.cli("load").arg(&table).args(files).args(flags))
        };
        let content = async || {
            rows(
                &client,
                &format!("SELECT *, _hoodie_partition_path FROM {table} ORDER BY id"),
            )
            .await
        };

        let create = [
            "--create",
            "--key",
            "id",
            "--type",
            table_type,
            "--ordering",
            "ts",
            "--partition-by",
            "v",
        ];
        assert_says(
            &load(&create, &[&first, &reordered]),
            &["3 rows", "2 files", &table],
        );
        assert_eq!(
            rows(
                &client,
                &format!("SELECT count(DISTINCT _hoodie_commit_time) FROM {table}")
            )
            .await,
            ["1"]
        );
        let properties = server
            .warehouse()
            .join(format!("shop/{table_type}/.hoodie/hoodie.properties"));
        assert_eq!(
            fs::read_to_string(properties)
                .unwrap()
                .contains("MERGE_ON_READ"),
            table_type == "mor"
        );

        load(&[], &[&changes]);
        assert_eq!(content().await, ["1 a 5 v=a", "2 a 6 v=a", "3 b 5 v=b"]);
        // The delete of id 1 is older than its row.
        load(&["--op", "delete"], &[&changes]);
        assert_eq!(content().await, ["1 a 5 v=a", "3 b 5 v=b"]);
        load(&["--op", "overwrite"], &[&reordered]);
        assert_eq!(content().await, ["3 b 5 v=b"]);
    }
}

#[test]
fn a_load_needs_no_server() {
    let folder = tempfile::tempdir().unwrap();
    let file = parquet(
        folder.path(),
        "rows.parquet",
        [batch(&[(1, "a", 1), (1, "b", 1)])],
    );
    let embedded = || {
        let mut command = grebe();
        command.env("GREBE_WAREHOUSE", folder.path().join("lake"));
        command
    };
    succeeds(
        embedded()
            .args(["load", "t", "--create", "--key", "id"])
            .arg(file),
    );
    assert_eq!(
        succeeds(embedded().args(["sql", "--format", "csv", "-c", "SELECT * FROM t"])),
        "id,v,ts\n1,b,1\n"
    );
}

#[tokio::test]
async fn a_bad_file_is_named_and_changes_nothing() {
    let server = Server::start();
    let (client, folder) = (server.client().await, server.folder());
    create_table(&client, "t", "mor").await;
    append(&client, "t", batch(&[(1, "a", 1)])).await.unwrap();
    let before = state_of(&client, "t").await;

    let good = parquet(folder, "good.parquet", [batch(&[(1, "b", 2), (2, "b", 2)])]);
    let whole = fs::read(&good).unwrap();
    let write = |name: &str, content: &[u8]| fs::write(folder.join(name), content).unwrap();
    write("text.parquet", b"id,v,ts\n1,a,1\n");
    write("empty.parquet", b"");
    write("short.parquet", &whole[..whole.len() - 9]);
    // With its footer intact, this one fails only after the good file's rows have been sent.
    write(
        "scrambled.parquet",
        &[&whole[..4], &[0xff; 40], &whole[44..]].concat(),
    );
    parquet(
        folder,
        "narrow.parquet",
        [batch(&[(3, "c", 1)]).project(&[0, 1]).unwrap()],
    );

    for (name, cause) in [
        ("absent.parquet", "cannot read"),
        ("text.parquet", "not a whole Parquet file"),
        ("empty.parquet", "not a whole Parquet file"),
        ("short.parquet", "not a whole Parquet file"),
        ("scrambled.parquet", "is damaged"),
        ("narrow.parquet", "lacks ts"),
    ] {
        for target in [
            &["t"][..],
            &["t", "--op", "overwrite"],
            &["fresh", "--create"],
        ] {
            let mut load = server.cli("load");
            fails(
                load.args(target).arg(&good).arg(folder.join(name)),
                &["INVALID_ARGUMENT: ", name, cause],
            );
        }
    }
    fails(
        server.cli("load").arg("absent").arg(&good),
        &["NOT_FOUND: ", "absent"],
    );
    fails(
        server
            .cli("load")
            .args(["fresh", "--create", "--key", "colour"])
            .arg(&good),
        &["colour"],
    );
    fails(
        server.cli("load").args(["t", "--key", "id"]).arg(&good),
        &["--create"],
    );
    assert_eq!(state_of(&client, "t").await, before);
    assert_eq!(rows(&client, "SHOW TABLES").await.len(), 1);
}

const WIDE_ROW_BYTES: i64 = 1024;

/// Text that follows from the id and does not compress.
fn wide_value(id: i64) -> String {
    let mut state = id as u64;
    let words = (0..WIDE_ROW_BYTES / 16).map(|_| {
        state = state
            .wrapping_mul(6364136223846793005)
            .wrapping_add(1442695040888963407);
        format!("{:016x}", state ^ (state >> 32))
    });
    words.collect()
}

fn wide_rows(ids: impl Iterator<Item = i64> + Clone) -> RecordBatch {
    batch_of([
        ("id", Arc::new(Int64Array::from_iter_values(ids.clone()))),
        (
            "v",
            Arc::new(StringArray::from_iter_values(ids.clone().map(wide_value))),
        ),
        ("ts", Arc::new(Int64Array::from_iter_values(ids.map(|_| 1)))),
    ])
}

#[tokio::test]
async fn a_load_of_four_times_the_memory_succeeds() {
    const MEMORY: i64 = 32 << 20;
    const ROWS: i64 = 4 * MEMORY / WIDE_ROW_BYTES;
    const GROUP: i64 = 8192;
    let server = Server::start_with(|command| command.args(["--memory", &MEMORY.to_string()]));
    let client = server.client().await;
    let groups = (0..ROWS / GROUP).map(|group| wide_rows(group * GROUP..(group + 1) * GROUP));
    let file = parquet(server.folder(), "large.parquet", groups);

    for table in TYPES {
        create_table(&client, table, table).await;
        succeeds(server.cli("load").arg(table).arg(&file));
        let changes: Vec<_> = (0..=ROWS).step_by(1024).map(|id| (id, "new", 2)).collect();
        append(&client, table, batch(&changes)).await.unwrap();

        let totals = format!(
            "SELECT ts, count(*), sum(id), sum(length(v)) FROM {table} GROUP BY ts ORDER BY ts"
        );
        let (changed, changed_ids) = (
            changes.len() as i64,
            changes.iter().map(|row| row.0).sum::<i64>(),
        );
        let (kept, kept_ids) = (ROWS + 1 - changed, ROWS * (ROWS + 1) / 2 - changed_ids);
        let expected = [
            format!("1 {kept} {kept_ids} {}", kept * WIDE_ROW_BYTES),
            format!("2 {changed} {changed_ids} {}", changed * 3),
        ];
        assert_eq!(rows(&client, &totals).await, expected);
        let sample = rows(
            &client,
            &format!("SELECT v FROM {table} WHERE id % 1000 = 1 ORDER BY id"),
        )
        .await;
        assert!(
            sample
                .into_iter()
                .eq((1..ROWS).step_by(1000).map(wide_value)),
            "{table} has other values"
        );
    }
}
