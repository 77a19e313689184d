//! What is fixed when a table is created, and `hoodie.properties`, which tells other engines.

use std::fmt::{self, Write};

use bytes::Bytes;
use grebe_base::Result;
use serde::{Deserialize, Serialize};

use crate::{KeyGenerator, TableSchema};

pub const PROPERTIES_PATH: &str = ".hoodie/hoodie.properties";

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
    /// Of two rows with one key the greater wins. With none, the later write does.
    pub ordering_fields: Vec<String>,
    /// Partition folders are `field=value`, not `value`.
    pub hive_style: bool,
    pub url_encode: bool,
}

impl TableConfig {
    /// Hudi's name for the way keys are built, which it infers from the numbers of fields.
    pub fn key_generator_type(&self) -> &'static str {
        match (self.key_fields.len(), self.partition_fields.len()) {
            (_, 0) => "NON_PARTITION",
            (0 | 1, 1) => "SIMPLE",
            _ => "COMPLEX",
        }
    }

    /// The content of [`PROPERTIES_PATH`].
    pub fn to_properties(&self, schema: &TableSchema) -> Result<Bytes> {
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
            ("table.recordkey.fields", &self.key_fields.join(",")),
            ("table.partition.fields", &self.partition_fields.join(",")),
            ("table.ordering.fields", &self.ordering_fields.join(",")),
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
        let mut text = String::from("#Written by Grebe\n");
        for (key, value) in entries.iter().filter(|(_, value)| !value.is_empty()) {
            let _ = writeln!(text, "hoodie.{key}={}", Escaped(value));
        }
        Ok(text.into())
    }
}

/// A value in a Java properties file, which is ASCII.
struct Escaped<'a>(&'a str);

impl fmt::Display for Escaped<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for unit in self.0.encode_utf16() {
            match u8::try_from(unit).map(char::from) {
                Ok(special @ ('\\' | ':' | '=' | '#' | '!' | ' ')) => write!(f, "\\{special}")?,
                Ok(plain) if plain.is_ascii_graphic() => f.write_char(plain)?,
                _ => write!(f, "\\u{unit:04X}")?,
            }
        }
        Ok(())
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
            .to_properties(&schema_of(&[("id", DataType::Int32)]))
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

    #[test]
    fn values_cannot_break_out_of_their_line() {
        assert_eq!(
            Escaped("a=b\n\\😀").to_string(),
            r"a\=b\u000A\\\uD83D\uDE00"
        );
    }
}
