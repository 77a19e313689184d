//! Each kind of file that this crate reads, for property tests and `./x fuzz`.

use std::sync::Arc;

use arrow::array::StringArray;
use arrow::datatypes::DataType;
use base64::Engine;
use base64::engine::general_purpose::STANDARD as BASE64;
use bytes::Bytes;
use grebe_base::{Error, Result};
use grebe_fuzzing::{Target, in_folder, pack, unpack};
use parquet::file::metadata::KeyValue;

pub use crate::log::fuzzing::{LOG_BLOCK, LOG_FILE};
use crate::properties::Properties;
use crate::schema::{AvroColumns, SchemaTrail, history_instant};
use crate::testing::{all_types, list_of, schema_of, time};
use crate::timeline::latest_states;
use crate::timeline::without_checksum;
use crate::{
    Action, BlockEncoder, CommitMetadata, CompactionPlan, DataFileName, FileView, History, Instant,
    InstantTime, KeyFilter, Operation, PROPERTIES_PATH, Savepoint, State, TableConfig, TableSchema,
    TableType, WriteStat, base_file_name, bucket_of, file_path, log_file_name, parquet_schema,
    read_mark, survey,
};

const OLD_COMMIT: &str = r#"{"operationType": "UPSERT", "extraMetadata": {"schema": null},
  "partitionToWriteStats": {"p": [{"fileId": "g", "path": "p/g_0-1-2_20260101000000.parquet",
    "numWrites": 2, "numDeletes": -1, "fileSizeInBytes": 900}]},
  "partitionToReplaceFileIds": {"p": ["f"]}}"#;

const SCHEMA_WITH_IDS: &str = r#"{"max_column_id": 9, "version_id": 20260101000000001,
  "type": "record", "fields": [
    {"id": 5, "name": "id", "optional": false, "type": "decimal(10, 2)"},
    {"id": 6, "name": "tags", "optional": true, "type": {"type": "map", "key_id": 7, "key": "string",
      "value_id": 8, "value_optional": true, "value":
        {"type": "array", "element_id": 9, "element": "long", "element_optional": true}}}]}"#;

const SCHEMA_WITH_NAMED_TYPES: &str = r#"{"type": "record", "name": "r", "namespace": "n", "fields": [
  {"name": "id", "type": {"type": "bytes", "logicalType": "decimal", "precision": 5, "scale": 1}},
  {"name": "a", "type": {"type": "record", "name": "p", "fields": [
    {"name": "e", "type": {"type": "enum", "name": "e", "symbols": ["X"]}}]}},
  {"name": "b", "type": ["null", {"type": "map", "values": "n.p"}]}]}"#;

/// The content of a file on the timeline.
pub const INSTANT: Target = Target {
    seeds: || {
        let commit = commit_of(base_file_name("g", 0, at(1)), 900);
        let mut view = FileView::default();
        view.apply(&commit)?;
        let slices: Vec<_> = view.slices().map(Arc::clone).collect();
        let savepoint = Savepoint {
            commit: at(1),
            user: "ann".to_owned(),
            comments: String::new(),
            at_unix_millis: 1,
        };
        Ok(vec![
            without_checksum(&commit.to_avro(Action::ReplaceCommit)?),
            OLD_COMMIT.into(),
            without_checksum(&CompactionPlan::of(&slices).to_avro()?),
            without_checksum(&savepoint.metadata_avro(&view)?),
        ])
    },
    read: |input| {
        read_mark(Action::ReplaceCommit, input);
        let commit = CommitMetadata::from_stored(input);
        (commit.and_then(|commit| FileView::default().apply(&commit)))
            .or_else(|_| CompactionPlan::from_avro(input).map(drop))
            .or_else(|_| Savepoint::from_avro(at(1), input).map(drop))
    },
};

/// The files of a table: properties, timeline, history and logs.
pub const TABLE: Target = Target {
    seeds: || Ok(vec![table_files(false)?, table_files(true)?]),
    read: |input| {
        in_folder(unpack(input), async |store, env| {
            survey(store, env, None).await.map(drop)
        })
    },
};

/// `hoodie.properties`.
pub const PROPERTIES: Target = Target {
    seeds: || {
        Ok(vec![
            b"# a=0\n ! b\r\na = 1\r\nb:x\\\n   y\nc  caf\xe9\\t\\uD83D\\uDE00\n".to_vec(),
        ])
    },
    read: |input| {
        let properties = Properties::parse(input)?;
        assert_eq!(
            Properties::parse(properties.to_string().as_bytes()),
            Ok(properties)
        );
        Ok(())
    },
};

/// The schemas of a table's commits, in Avro or with ids. What is accepted must also come back from
/// the catalog.
pub const SCHEMAS: Target = Target {
    seeds: || {
        Ok(vec![
            pack([("avro", all_types().0.avro_json("t", true))]),
            pack([("avro", SCHEMA_WITH_NAMED_TYPES), ("ids", SCHEMA_WITH_IDS)]),
        ])
    },
    read: |input| {
        let mut trail = SchemaTrail::new(None)?;
        for (number, (kind, text)) in (1..).zip(unpack(input)) {
            let text = String::from_utf8_lossy(text);
            match kind {
                "ids" => trail.add_with_ids(at(number), &text)?,
                _ => trail.add_by_name(Some(at(number)), AvroColumns::parse(&text)?.fields)?,
            }
        }
        let Some(schema) = trail.finish()? else {
            return Ok(());
        };
        parquet_schema(&schema)?;
        let stored = serde_json::to_string(&schema).map_err(Error::internal)?;
        assert_eq!(serde_json::from_str(&stored).ok(), Some(schema));
        Ok(())
    },
};

/// The names of data files and instants, and the times in queries, one to a line.
pub const NAMES: Target = Target {
    seeds: || {
        let (base, log) = (
            base_file_name("00000007-g", 0, at(1)),
            log_file_name("g", 0, at(2)),
        );
        let (first, second) = (at(1), at(2));
        Ok(vec![
            format!("{base}\n{log}\n.hoodie/.schema/{first}_{second}.schemacommit").into(),
            format!("{first}.compaction.requested\n{first}_{second}.commit\n{second}.inflight")
                .into(),
            b" 2026-01-02T03:04:05.678\n 20260102030405\n 1767225600".to_vec(),
        ])
    },
    read: |input| {
        let text = String::from_utf8_lossy(input);
        for line in text.lines() {
            if let Some(name) = DataFileName::parse(line) {
                assert!(!line.contains('/'), "a data file lies in another folder");
                bucket_of(&name.file_id);
            }
            let time = InstantTime::parse_query_time(line.trim()).ok();
            for time in time.into_iter().chain(history_instant(line)) {
                assert_eq!(time.to_string().parse(), Ok(time));
            }
        }
        for instant in latest_states(text.lines().filter(|it| !it.contains(".parquet")))? {
            let again = latest_states([&*instant.path()].into_iter())?;
            assert_eq!(
                (again[0].requested, again[0].state),
                (instant.requested, instant.state)
            );
        }
        Ok(())
    },
};

/// The entries of a base file's footer that hold its bloom filter and its range of keys.
pub const KEY_FILTER: Target = Target {
    seeds: || {
        let mut filter = KeyFilter::with_capacity(2);
        filter.insert_all(&StringArray::from(vec!["a", "z"]));
        let mut entries = Vec::new();
        for KeyValue { key, value } in filter.to_footer() {
            let value = value.unwrap_or_default();
            entries.push((key, BASE64.decode(&value).unwrap_or(value.into())));
        }
        let (key, simple) = &entries[0];
        let dynamic = [&[0; 24][..], &[2], simple, simple].concat();
        let kind = ("hoodie_bloom_filter_type_code", &b"DYNAMIC_V0"[..]);
        Ok(vec![pack([(&**key, &*dynamic), kind]), pack(entries)])
    },
    read: |input| {
        let entry = |(key, value): (&str, &[u8])| {
            let value = match key.ends_with("bloomfilter") {
                true => BASE64.encode(value),
                false => String::from_utf8_lossy(value).into(),
            };
            KeyValue::new(key.to_owned(), value)
        };
        let entries: Vec<_> = unpack(input).into_iter().map(entry).collect();
        if let Some(mut filter) = KeyFilter::from_footer(&entries)?
            && !filter.may_contain("m")
            && filter.capacity() > 0
        {
            filter.insert_all(&StringArray::from(vec!["m"]));
            assert!(filter.may_contain("m"));
        }
        Ok(())
    },
};

fn at(millis: i64) -> InstantTime {
    let start = time("20260101000000000").unix_millis();
    InstantTime::from_unix_millis(start + millis).expect("a time in 2026")
}

fn table_schema() -> TableSchema {
    let tags = list_of(DataType::Utf8);
    schema_of(&[
        ("id", DataType::Int64),
        ("p", DataType::Utf8),
        ("tags", tags),
    ])
}

fn commit_of(file_name: String, size: usize) -> CommitMetadata {
    let mut commit = CommitMetadata::new(Operation::Upsert, table_schema().avro_json("t", false));
    commit.stats.push(WriteStat {
        partition: "p".to_owned(),
        file_id: "g".to_owned(),
        file_name,
        size: size as u64,
        rows: 1,
        ..WriteStat::default()
    });
    commit
}

/// Two commits, of a base file and a log. A survey takes the base file's rows from its commit.
fn table_files(is_first_archived: bool) -> Result<Vec<u8>> {
    let config = TableConfig {
        table_type: TableType::MergeOnRead,
        key_fields: vec!["id".to_owned()],
        partition_fields: vec!["p".to_owned()],
        ..TableConfig::default()
    };
    let schema = table_schema();
    let keys = StringArray::from(vec!["1"]);
    let log = BlockEncoder::new("t", &schema)?.delete_block(at(3), "p", &keys, None)?;
    let written = [
        (1, base_file_name("g", 0, at(1)), Bytes::from("rows")),
        (3, log_file_name("g", 0, at(3)), log),
    ];
    in_folder([], async |store, env| {
        store
            .put(PROPERTIES_PATH, config.to_properties(&schema, "owner")?)
            .await?;
        for (millis, name, content) in written {
            let instant = Instant {
                requested: at(millis),
                action: Action::DeltaCommit,
                state: State::Completed(at(millis + 1)),
            };
            let commit = commit_of(name.clone(), content.len()).to_avro(instant.action)?;
            store.put(&file_path("p", &name), content).await?;
            store.put(&instant.path(), commit).await?;
            if is_first_archived && millis == 1 {
                let archival = History::default()
                    .prepare(&**store, env, vec![instant])
                    .await?;
                archival.publish(&**store).await?;
            }
        }
        let mut files = Vec::new();
        for file in store.list("").await? {
            let content = store.get(&file.path).await?;
            files.push((file.path, content));
        }
        Ok(pack(files))
    })
}

#[cfg(test)]
mod tests {
    use grebe_base::ErrorKind;

    use super::*;
    use crate::TIMELINE_FOLDER;
    use crate::testing::assert_fails;

    grebe_fuzzing::property_tests! {
        any_log_is_read_or_refused: LOG_FILE,
        any_block_is_read_or_refused: LOG_BLOCK,
        any_instant_is_read_or_refused: INSTANT,
        any_table_is_read_or_refused: TABLE,
        any_properties_are_read_or_refused: PROPERTIES,
        any_schema_is_read_or_refused: SCHEMAS,
        any_name_is_read_or_refused: NAMES,
        any_key_filter_is_read_or_refused: KEY_FILTER,
    }

    #[test]
    fn a_history_with_numbers_that_would_overflow_is_damage() {
        let table = table_files(true).unwrap();
        let history = format!("{TIMELINE_FOLDER}/history");
        let name = format!("{0}_{0}_0.parquet", at(1));
        let vast = format!(
            r#"{{"files":[{{"fileName":"{name}","fileLen":{}}}]}}"#,
            u64::MAX
        );
        for (file, content, cause) in [
            ("manifest_1", &*vast, "an entry is malformed"),
            ("_version_", "4294967295", "its number is too great"),
        ] {
            let changed = [&table[..], &pack([(format!("{history}/{file}"), content)])].concat();
            assert_fails((TABLE.read)(&changed), ErrorKind::DataLoss, cause);
        }
    }
}
