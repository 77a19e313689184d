//! The one table that these tests use, in all its shapes, and its rows to and from Arrow.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, BooleanArray, Int64Array, RecordBatch, StringArray};
use arrow::datatypes::{DataType, Field, Int64Type, Schema};
use grebe_coordinator::{TableName, TableSpec};
use grebe_hudi::{
    Buckets, COMMIT_TIME, IS_DELETED, InstantTime, PARTITION_PATH, RECORD_KEY, TableType,
};

pub const TABLE_TYPES: [TableType; 2] = [TableType::CopyOnWrite, TableType::MergeOnRead];

pub fn table_name() -> TableName {
    TableName::new("default", "t")
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum KeyKind {
    /// `id`, within a partition.
    Simple,
    /// `id` and `tag`, within a partition.
    Composite,
    /// `id`, across partitions.
    TableWide,
    Generated,
}

#[derive(Clone, Copy, Debug)]
pub struct Shape {
    pub table_type: TableType,
    pub key: KeyKind,
    /// By `ts`.
    pub ordered: bool,
    /// By `part`.
    pub partitioned: bool,
    pub target_file_bytes: Option<u64>,
    /// By `id`.
    pub buckets: Option<u32>,
}

impl Shape {
    pub fn plain(table_type: TableType) -> Self {
        Self {
            table_type,
            key: KeyKind::Simple,
            ordered: true,
            partitioned: true,
            target_file_bytes: None,
            buckets: None,
        }
    }

    /// Of a table that no service touches unasked.
    pub fn spec(&self) -> TableSpec {
        self.spec_with(&[
            ("no_auto_compaction", "true"),
            ("hoodie.clean.automatic", "false"),
            ("hoodie.archive.automatic", "false"),
        ])
    }

    pub fn spec_with(&self, properties: &[(&str, &str)]) -> TableSpec {
        let columns = Schema::new(vec![
            Field::new("id", DataType::Int64, true),
            Field::new("tag", DataType::Utf8, true),
            Field::new("part", DataType::Utf8, true),
            Field::new("ts", DataType::Int64, true),
            Field::new("value", DataType::Int64, true),
        ]);
        let mut spec = TableSpec::new(table_name(), columns);
        let mut set = |name: &str, value: &str| spec.properties.push((name.into(), value.into()));
        properties.iter().for_each(|(name, value)| set(name, value));
        match self.table_type {
            TableType::CopyOnWrite => set("type", "cow"),
            TableType::MergeOnRead => set("type", "mor"),
        }
        if self.ordered {
            set("orderingFields", "ts");
        }
        if let Some(bytes) = self.target_file_bytes {
            set("hoodie.parquet.max.file.size", &bytes.to_string());
        }
        match self.key {
            KeyKind::Simple => set("primaryKey", "id"),
            KeyKind::Composite => set("primaryKey", "id,tag"),
            KeyKind::TableWide => spec.primary_key.push("id".into()),
            KeyKind::Generated => {}
        }
        if self.partitioned {
            spec.partition_by.push("part".into());
        }
        spec.buckets = self.buckets.map(buckets_by_id);
        spec
    }
}

pub fn buckets_by_id(count: u32) -> Buckets {
    let fields = vec!["id".into()];
    Buckets { fields, count }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Row {
    pub id: i64,
    pub tag: char,
    pub part: char,
    pub ts: i64,
    pub value: i64,
}

impl Row {
    pub fn partition_path(&self, partitioned: bool) -> String {
        match partitioned {
            true => format!("part={}", self.part),
            false => String::new(),
        }
    }
}

pub fn row(id: i64, part: char, ts: i64) -> Row {
    Row {
        id,
        tag: 'x',
        part,
        ts,
        value: id * 1000 + ts,
    }
}

/// A row as a scan returns it.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Stored {
    pub row: Row,
    pub commit_time: InstantTime,
    pub record_key: String,
    pub partition_path: String,
}

fn text(values: impl Iterator<Item = impl ToString>) -> ArrayRef {
    let values = values.map(|value| value.to_string());
    Arc::new(StringArray::from_iter_values(values))
}

fn user_columns(rows: &[Row]) -> Vec<(&'static str, ArrayRef)> {
    let numbers = |get: fn(&Row) -> i64| -> ArrayRef {
        Arc::new(Int64Array::from_iter_values(rows.iter().map(get)))
    };
    vec![
        ("id", numbers(|row| row.id)),
        ("tag", text(rows.iter().map(|row| row.tag))),
        ("part", text(rows.iter().map(|row| row.part))),
        ("ts", numbers(|row| row.ts)),
        ("value", numbers(|row| row.value)),
    ]
}

pub fn upsert_batch(rows: &[Row], is_deleted: Vec<bool>) -> RecordBatch {
    let mut columns = user_columns(rows);
    if is_deleted.contains(&true) {
        columns.push((IS_DELETED, Arc::new(BooleanArray::from(is_deleted))));
    }
    RecordBatch::try_from_iter(columns).unwrap()
}

pub fn update_batch(rows: &[Row], record_keys: &[&str]) -> RecordBatch {
    let mut columns = user_columns(rows);
    columns.push((RECORD_KEY, text(record_keys.iter())));
    RecordBatch::try_from_iter(columns).unwrap()
}

pub fn delete_batch(record_keys: &[&str], partition_paths: Vec<String>) -> RecordBatch {
    RecordBatch::try_from_iter([
        (RECORD_KEY, text(record_keys.iter())),
        (PARTITION_PATH, text(partition_paths.iter())),
    ])
    .unwrap()
}

/// What `stored_rows` needs, deliberately not in the table's order.
pub const SCANNED_COLUMNS: [&str; 8] = [
    "value",
    RECORD_KEY,
    "id",
    "tag",
    "part",
    "ts",
    COMMIT_TIME,
    PARTITION_PATH,
];

pub fn stored_rows(batch: &RecordBatch) -> impl Iterator<Item = Stored> {
    (0..batch.num_rows()).map(move |index| {
        let number = |name: &str| batch[name].as_primitive::<Int64Type>().value(index);
        let text = |name: &str| batch[name].as_string::<i32>().value(index);
        Stored {
            row: Row {
                id: number("id"),
                tag: text("tag").parse().unwrap(),
                part: text("part").parse().unwrap(),
                ts: number("ts"),
                value: number("value"),
            },
            commit_time: text(COMMIT_TIME).parse().unwrap(),
            record_key: text(RECORD_KEY).to_owned(),
            partition_path: text(PARTITION_PATH).to_owned(),
        }
    })
}

pub fn new_column(name: &str) -> grebe_hudi::ColumnChange {
    grebe_hudi::ColumnChange::Add {
        path: vec![name.to_owned()],
        kind: arrow::datatypes::DataType::Int64,
        place: grebe_hudi::Place::Last,
    }
}
