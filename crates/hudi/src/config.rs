//! What is fixed when a table is created, and `hoodie.properties`, which tells other engines.

use std::collections::BTreeMap;
use std::fmt;

use bytes::Bytes;
use grebe_base::Result;
use serde::{Deserialize, Serialize};

use crate::keys::Period;
use crate::ownership::set_owner;
use crate::properties::Properties;
use crate::schema::stored_names;
use crate::schema::{PARTITION_PATH, stored_name};
use crate::{Buckets, Dialect, KeyGenerator, TableSchema};

pub(crate) const INDEX_TYPE: &str = "hoodie.index.type";
/// The properties with the bucket columns and the count, as Spark's writers obey them.
pub(crate) const KEYED_BUCKETS: [&str; 2] = [
    "hoodie.bucket.index.hash.field",
    "hoodie.bucket.index.num.buckets",
];
/// Spark cannot write a keyless table that has the two above.
pub(crate) const KEYLESS_BUCKETS: [&str; 2] = ["grebe.bucket.fields", "grebe.bucket.count"];
/// For a table whose index type, which would say so, has to name its buckets.
pub(crate) const TABLE_WIDE_KEY: &str = "grebe.key.table.wide";
/// The partition columns of a table that has [periods](Period), as in `city,made:day`.
pub(crate) const TIME_PARTITIONS: &str = "grebe.partition.fields";
/// No such class exists, so Spark cannot write such a table, and put rows in the wrong folders.
const NO_KEY_GENERATOR: &str = "OnlyGrebeWritesTablesThatArePartitionedByTime";

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum TableType {
    #[default]
    CopyOnWrite,
    MergeOnRead,
}

impl fmt::Display for TableType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::CopyOnWrite => "COPY_ON_WRITE",
            Self::MergeOnRead => "MERGE_ON_READ",
        })
    }
}

/// Fields are named in the schema's spelling.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct TableConfig {
    pub database: String,
    pub name: String,
    pub table_type: TableType,
    /// With none, each row gets a generated key.
    pub key_fields: Vec<String>,
    /// A key is unique in the table, not just in its partition.
    pub table_wide_key: bool,
    pub partition_fields: Vec<String>,
    /// Those of them whose folders are periods of time.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub time_partitions: BTreeMap<String, Period>,
    /// Of two rows with one key the greater wins. With none, the later write does.
    pub ordering_fields: Vec<String>,
    /// Partition folders are `field=value`, not `value`.
    pub hive_style: bool,
    pub url_encode: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub buckets: Option<Buckets>,
    #[serde(default, skip_serializing_if = "Dialect::is_default")]
    pub dialect: Dialect,
}

impl TableConfig {
    /// As in Hudi, but not under SQL's `PRIMARY KEY`.
    pub fn key_may_have_nulls(&self) -> bool {
        self.key_fields.len() > 1 && !self.table_wide_key
    }

    /// Hudi's name for the way keys are built, which it infers from the numbers of fields.
    pub fn key_generator_type(&self) -> &'static str {
        match (self.key_fields.len(), self.partition_fields.len()) {
            (_, 0) => "NON_PARTITION",
            (0 | 1, 1) => "SIMPLE",
            _ => "COMPLEX",
        }
    }

    /// The content of [`PROPERTIES_PATH`](crate::PROPERTIES_PATH), for a new table of `owner`.
    pub fn to_properties(&self, schema: &TableSchema, owner: &str) -> Result<Bytes> {
        // A table whose keys cannot be built must not come to exist.
        KeyGenerator::new(self, schema)?;
        let full_name = format!("{}.{}", self.database, self.name);
        let checksum = crc32fast::hash(full_name.as_bytes()).to_string();
        let merge_mode = match self.ordering_fields.is_empty() {
            true => "COMMIT_TIME_ORDERING",
            false => "EVENT_TIME_ORDERING",
        };
        // Spark refuses to write with any index but the one named here, so its default goes unnamed.
        let index_type = match self.table_wide_key {
            true => "GLOBAL_SIMPLE",
            false => "",
        };
        let entries: &[(&str, &str)] = &[
            ("database.name", &self.database),
            ("table.name", &self.name),
            ("table.checksum", &checksum),
            ("table.type", &self.table_type.to_string()),
            ("table.version", "9"),
            ("table.initial.version", "9"),
            ("table.format", "native"),
            ("table.base.file.format", "PARQUET"),
            ("table.create.schema", &schema.avro_json(&self.name, false)),
            ("table.recordkey.fields", &stored_names(&self.key_fields)),
            (
                "table.partition.fields",
                &stored_names(&self.partition_fields),
            ),
            (
                "table.ordering.fields",
                &stored_names(&self.ordering_fields),
            ),
            ("table.keygenerator.type", self.key_generator_type()),
            ("record.merge.mode", merge_mode),
            ("populate.meta.fields", "true"),
            (
                "datasource.write.hive_style_partitioning",
                &self.hive_style.to_string(),
            ),
            (
                "datasource.write.partitionpath.urlencode",
                &self.url_encode.to_string(),
            ),
            ("datasource.write.drop.partition.columns", "false"),
            ("table.timeline.timezone", "UTC"),
            ("timeline.layout.version", "2"),
            ("timeline.path", "timeline"),
            ("timeline.history.path", "history"),
            ("archivelog.folder", "archived"),
            // Hudi does not store these two, but its writers obey them when they are here.
            ("index.type", index_type),
            ("metadata.enable", "false"),
        ];
        let mut properties = Properties::default();
        for (key, value) in entries {
            properties.set(&format!("hoodie.{key}"), value);
        }
        self.put_buckets(&mut properties);
        self.put_time_partitions(&mut properties);
        set_owner(&mut properties, owner);
        Ok(properties.to_string().into())
    }

    /// The column that is partitioned by the hour, day, month or year, if one is.
    pub fn partition_period(&self) -> Option<(String, Period)> {
        self.time_partitions
            .clone()
            .into_iter()
            .find(|(_, period)| *period != Period::Instant)
    }

    fn put_time_partitions(&self, properties: &mut Properties) {
        if self.time_partitions.is_empty() {
            return;
        }
        let entries =
            self.partition_fields
                .iter()
                .map(|name| match self.time_partitions.get(name) {
                    Some(period) => format!("{}:{}", stored_name(name), period.name()),
                    None => stored_name(name).into_owned(),
                });
        properties.set(TIME_PARTITIONS, &Vec::from_iter(entries).join(","));
        properties.set("hoodie.table.partition.fields", PARTITION_PATH);
        properties.set("hoodie.table.keygenerator.type", "USER_PROVIDED");
        properties.set("hoodie.table.keygenerator.class", NO_KEY_GENERATOR);
    }

    pub(crate) fn put_buckets(&self, properties: &mut Properties) {
        let Some(buckets) = self.buckets.as_ref().filter(|it| it.count > 0) else {
            return;
        };
        let [fields, count] = match self.key_fields.is_empty() {
            true => KEYLESS_BUCKETS,
            false => {
                properties.set(INDEX_TYPE, "BUCKET");
                KEYED_BUCKETS
            }
        };
        properties.set(fields, &stored_names(&buckets.fields));
        properties.set(count, &buckets.count.to_string());
        if self.table_wide_key {
            properties.set(TABLE_WIDE_KEY, "true");
        }
    }
}

#[cfg(test)]
mod tests {
    use arrow::datatypes::DataType;

    use super::*;
    use crate::testing::schema_of;

    #[test]
    fn properties_tell_spark_how_to_read_and_write() {
        let config = TableConfig {
            database: "default".to_owned(),
            name: "v8_empty".to_owned(),
            key_fields: vec!["id".to_owned()],
            table_wide_key: true,
            ..TableConfig::default()
        };
        let bytes = config
            .to_properties(&schema_of(&[("id", DataType::Int32)]), "me")
            .unwrap();
        let text = str::from_utf8(&bytes).unwrap();
        for line in [
            "hoodie.table.checksum=640695144",
            "hoodie.record.merge.mode=COMMIT_TIME_ORDERING",
            "hoodie.table.keygenerator.type=NON_PARTITION",
            "hoodie.index.type=GLOBAL_SIMPLE",
            "hoodie.metadata.enable=false",
        ] {
            assert!(text.lines().any(|it| it == line), "{line}");
        }
        assert!(!text.contains("partition.fields"));
    }
}
