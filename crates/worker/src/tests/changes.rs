use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::compute::concat_batches;
use arrow::datatypes::{DataType, Field, Schema, SchemaRef, TimeUnit};
use arrow::json::ReaderBuilder;
use futures::TryStreamExt;
use grebe_hudi::{META_COLUMNS, TableType};

use super::rig::{MEMORY_BYTES, Rig, batch, texts};
use crate::{Change, ChangeRequest, change_schema};

const BOTH: [TableType; 2] = [TableType::CopyOnWrite, TableType::MergeOnRead];

type Row = (String, Option<String>, Option<String>);

async fn changes(rig: &Rig, request: ChangeRequest) -> Vec<Row> {
    let time = request.instant.map(|it| it.to_string());
    let batches: Vec<_> = rig
        .worker
        .changes(request, crate::ChangeFormat::Json)
        .try_collect()
        .await
        .unwrap();
    assert!(batches.iter().all(|it| it.schema() == change_schema()));
    assert!(texts(&batches, "ts_ms").iter().all(|it| *it == time));
    let images = texts(&batches, "before")
        .into_iter()
        .zip(texts(&batches, "after"));
    let ops = texts(&batches, "op").into_iter().flatten();
    let mut rows: Vec<_> = ops
        .zip(images)
        .map(|(op, (before, after))| (op, before, after))
        .collect();
    rows.sort();
    rows
}

fn change(op: &str, id: i64, before: Option<(&str, i64)>, after: Option<(&str, i64)>) -> Row {
    let image = |(v, ts)| format!(r#"{{"id":{id},"v":"{v}","ts":{ts}}}"#);
    (op.to_owned(), before.map(image), after.map(image))
}

#[tokio::test]
async fn each_commit_gives_its_changes_also_after_later_ones() {
    for table_type in BOTH {
        let mut rig = Rig::new(table_type);
        let (a, b) = (Some(("a", 5)), Some(("b", 6)));
        let steps = [
            (
                rig.upsert(&[(1, "a", 5), (2, "a", 5), (3, "a", 5)]).await,
                (1..=3).map(|id| change("i", id, None, a)).collect(),
            ),
            (
                rig.upsert(&[(1, "b", 6), (2, "late", 4), (4, "b", 6)])
                    .await,
                vec![change("i", 4, None, b), change("u", 1, a, b)],
            ),
            (rig.upsert(&[(1, "late", 0)]).await, vec![]),
            // On merge-on-read the first stays in its group's logs, and the second changes groups.
            (
                rig.update(4, "c", 0).await,
                vec![change("u", 4, b, Some(("c", 0)))],
            ),
            (
                rig.update(2, "c", 0).await,
                vec![change("u", 2, a, Some(("c", 0)))],
            ),
            (
                rig.delete([1, 3, 9]).await,
                vec![change("d", 1, b, None), change("d", 3, a, None)],
            ),
            (
                rig.upsert(&[(3, "b", 6)]).await,
                vec![change("i", 3, None, b)],
            ),
            (rig.cluster(2, &["v"]).await.unwrap(), vec![]),
        ];
        for _ in ["cached", "from the files"] {
            for (request, expected) in &steps {
                assert_eq!(changes(&rig, request.clone()).await, *expected);
            }
            rig.restart();
        }
    }
}

#[tokio::test]
async fn a_change_set_larger_than_memory_is_paired() {
    for table_type in BOTH {
        let mut rig = Rig::new(table_type);
        let (old, new) = ("o".repeat(1000), "n".repeat(1000));
        let rows = (MEMORY_BYTES / 1000) as i64;
        rig.write(
            Change::Upsert,
            batch((0..rows).map(|id| (id, old.as_str(), 1))),
        )
        .await;
        let ids = (100..rows + 100).rev();
        let request = rig
            .write(
                Change::Upsert,
                batch(ids.clone().map(|id| (id, new.as_str(), 2))),
            )
            .await;
        let expected = ids.map(|id| match id < rows {
            true => change("u", id, Some((&old, 1)), Some((&new, 2))),
            false => change("i", id, None, Some((&new, 2))),
        });
        let mut expected: Vec<_> = expected.collect();
        expected.sort();
        assert!(changes(&rig, request).await == expected);
        assert!(rig.pool_is_free());
    }
}

fn parse(schema: &SchemaRef, json: &str) -> RecordBatch {
    let reader = ReaderBuilder::new(schema.clone()).build(json.as_bytes());
    reader.unwrap().next().unwrap().unwrap()
}

#[tokio::test]
async fn images_of_every_type_read_back_exactly() {
    use DataType::*;
    let zoned = Timestamp(TimeUnit::Microsecond, Some("UTC".into()));
    let point = Struct(
        vec![
            Field::new("x", Float64, true),
            Field::new("at", zoned.clone(), true),
        ]
        .into(),
    );
    let (key, value) = (
        Field::new("key", Utf8, false),
        Field::new("value", Binary, true),
    );
    let columns = [
        ("id", Int64),
        ("ts", Int8),
        ("flag", Boolean),
        ("small", Int16),
        ("int", Int32),
        ("float", Float32),
        ("double", Float64),
        ("wide", Decimal128(38, 10)),
        ("text", Utf8),
        ("bytes", Binary),
        ("day", Date32),
        ("at", zoned),
        ("local", Timestamp(TimeUnit::Microsecond, None)),
        ("points", DataType::new_list(point, true)),
        (
            "by_name",
            Field::new_map("", "entries", key, value, false, true)
                .data_type()
                .clone(),
        ),
    ];
    let columns = Schema::new(
        columns
            .map(|(name, kind)| Field::new(name, kind, true))
            .to_vec(),
    );
    let json = r#"
        {"id": -9223372036854775808, "ts": -128, "flag": false, "small": -32768, "int": -2147483648,
         "float": "NaN", "double": "-Infinity", "wide": "-9999999999999999999999999999.9999999999",
         "text": "", "bytes": "", "day": -2147483648, "at": -9223372036854775808,
         "local": 9223372036854775807, "points": [], "by_name": {}}
        {"id": 0, "ts": 0}
        {"id": 1, "ts": 0, "float": "Infinity", "double": 5e-324, "wide": "-0.0000000001",
         "day": "0001-01-01", "at": "0001-01-01T00:00:00Z", "local": "1969-12-31T23:59:59.999999"}
        {"id": 9223372036854775807, "ts": 127, "flag": true, "float": 1.1, "double": -0.0,
         "text": "\"\\\n\u0000서울😀", "bytes": "00ff", "day": "9999-12-31",
         "at": "9999-12-31T23:59:59.999999Z", "local": 253402300800000000,
         "points": [null, {}, {"x": "NaN", "at": "2026-01-01T00:00:00.000001Z"}, {"x": 0.30000000000000004}],
         "by_name": {"": null, "\"": "80"}}"#;
    let mut rig = Rig::with_columns(TableType::MergeOnRead, &columns);
    let schema = Arc::clone(rig.table.schema.columns());
    let request = rig.write(Change::Upsert, parse(&schema, json)).await;

    let inserts = changes(&rig, request).await;
    let images: Vec<_> = inserts
        .into_iter()
        .filter_map(|(_, _, after)| after)
        .collect();
    let stored = concat_batches(rig.table.schema.with_meta(), &rig.scan(&rig.slices()).await);
    let user_columns =
        Vec::from_iter(META_COLUMNS.len()..META_COLUMNS.len() + schema.fields().len());
    assert_eq!(
        parse(&schema, &images.join("\n")),
        stored.unwrap().project(&user_columns).unwrap()
    );
    for part in [
        r#""float":"NaN","double":"-Infinity""#,
        r#""day":-2147483648"#,
    ] {
        assert!(images[0].contains(part), "{}", images[0]);
    }
    assert!(images[1].contains(r#""flag":null"#), "{}", images[1]);
    assert!(
        images[3].contains(r#""float":1.1,"double":-0.0"#),
        "{}",
        images[3]
    );
}
