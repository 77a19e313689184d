//! What `hoodie.properties` says of a table, and what in it rules out reading or writing.

use grebe_base::{Error, Result};

use crate::config::TIME_PARTITIONS;
use crate::config::{INDEX_TYPE, KEYED_BUCKETS, KEYLESS_BUCKETS, TABLE_WIDE_KEY};
use crate::keys::Period;
use crate::keys::TimeFolders;
use crate::properties::Properties;
use crate::{Buckets, Dialect, TableConfig, TableType};

const EVENT_TIME_STRATEGY: &str = "eeb8d96f-b1e4-49fd-bbf8-28ac514178e5";
const COMMIT_TIME_STRATEGY: &str = "ce9acb64-bde0-424c-9b91-f6ebba25356d";

/// Properties with the one value that Grebe reads, which is also their default, and what they set.
const FIXED: [(&str, &str, &str); 8] = [
    ("hoodie.table.base.file.format", "PARQUET", "base files"),
    ("hoodie.table.ro.file.format", "PARQUET", "base files"),
    (
        "hoodie.table.multiple.base.file.formats.enable",
        "false",
        "base files",
    ),
    ("hoodie.table.log.file.format", "HOODIE_LOG", "logs"),
    ("hoodie.table.format", "native", "table format"),
    ("hoodie.timeline.path", "timeline", "timeline"),
    ("hoodie.timeline.history.path", "history", "timeline"),
    ("hoodie.bootstrap.base.path", "", "bootstrapped files"),
];

pub(super) struct Settings {
    pub config: TableConfig,
    /// Releases differ in the key of one field under the complex generator, until version 9.
    pub may_lack_key_labels: bool,
    pub write_refusals: Vec<String>,
}

impl Settings {
    pub fn of(properties: &Properties) -> Result<Self> {
        let version = version_of(properties)?;
        for (key, expected, subject) in FIXED {
            if let Some(value) = properties.get(key)
                && !value.eq_ignore_ascii_case(expected)
            {
                return Err(Error::invalid(format!(
                    "Grebe cannot read its {subject}: {key} is {value}"
                )));
            }
        }
        let flag = |name| properties.flag(&format!("hoodie.datasource.write.{name}")) == Some(true);
        let text = |key| properties.get(key).unwrap_or_default().to_owned();
        let config = TableConfig {
            database: text("hoodie.database.name"),
            name: text("hoodie.table.name"),
            table_type: match properties.get("hoodie.table.type") {
                None | Some("COPY_ON_WRITE") => TableType::CopyOnWrite,
                Some("MERGE_ON_READ") => TableType::MergeOnRead,
                Some(other) => return Err(Error::invalid(format!("{other} is no table type"))),
            },
            key_fields: properties.list("hoodie.table.recordkey.fields"),
            hive_style: flag("hive_style_partitioning"),
            url_encode: flag("partitionpath.urlencode"),
            dialect: Dialect {
                attached: true,
                version,
                local_time: properties.get("hoodie.table.timeline.timezone") != Some("UTC"),
                lacks_meta_columns: properties.flag("hoodie.populate.meta.fields") == Some(false),
                drops_partition_columns: flag("drop.partition.columns"),
                ..Dialect::default()
            },
            ..TableConfig::default()
        };
        let mut settings = Self {
            config,
            may_lack_key_labels: false,
            write_refusals: Vec::new(),
        };
        if version == 6 {
            settings.refuse_writes("it has table version 6: upgrade it to 8 or 9 with Spark");
        }
        if settings.config.dialect.lacks_meta_columns {
            settings.refuse_writes("it has no meta fields (hoodie.populate.meta.fields=false)");
        }
        if properties.flag("hoodie.table.cdc.enabled") == Some(true) {
            settings.refuse_writes("it logs change data (hoodie.table.cdc.enabled=true)");
        }
        settings.read_merge_rule(properties)?;
        settings.read_key_generator(properties);
        settings.read_index(properties);
        Ok(settings)
    }

    pub fn refuse_writes(&mut self, reason: impl ToString) {
        self.write_refusals.push(reason.to_string());
    }

    fn read_merge_rule(&mut self, properties: &Properties) -> Result<()> {
        let mut fields = properties.list("hoodie.table.ordering.fields");
        if fields.is_empty() {
            fields = properties.list("hoodie.table.precombine.field");
        }
        match merges_by_event_time(properties, self.config.dialect.version)? {
            true => self.config.ordering_fields = fields,
            false => self.config.dialect.unused_ordering = fields,
        }
        let mut keys = properties.keys();
        if let Some(key) = keys.find(|it| it.starts_with("hoodie.record.merge.property.")) {
            return Err(custom_merge(key));
        }
        match properties.get("hoodie.table.partial.update.mode") {
            None | Some("NONE") => {}
            Some("IGNORE_DEFAULTS") => {
                self.config.dialect.null_keeps_value = true;
                self.refuse_writes("its hoodie.table.partial.update.mode is IGNORE_DEFAULTS");
            }
            Some(mode) => return Err(custom_merge(&format!("the partial update mode {mode}"))),
        }
        Ok(())
    }

    fn read_key_generator(&mut self, properties: &Properties) {
        let config = &mut self.config;
        if properties.get(TIME_PARTITIONS).is_some() {
            return read_time_partitions(config, properties);
        }
        let mut time_fields = Vec::new();
        let entries = properties.list("hoodie.table.partition.fields");
        for entry in &entries {
            let (field, kind) = entry.split_once(':').unwrap_or((entry, ""));
            config.partition_fields.push(field.to_owned());
            if kind.eq_ignore_ascii_case("TIMESTAMP") {
                time_fields.push(field.to_owned());
            }
        }
        let generator = generator_of(properties).unwrap_or(config.key_generator_type());
        config.dialect.labels_single_key = Some(generator == "COMPLEX");
        match generator {
            "SIMPLE" => {}
            "NON_PARTITION" => config.partition_fields.clear(),
            "COMPLEX" => {
                let first_version = properties.get("hoodie.table.initial.version");
                self.may_lack_key_labels =
                    config.key_fields.len() == 1 && first_version != Some("9");
            }
            "TIMESTAMP" => time_fields.clone_from(&config.partition_fields),
            "CUSTOM" if entries.iter().all(|entry| entry.contains(':')) => {}
            "CUSTOM" => {
                let reason = "it does not record how its custom key generator names partitions";
                config.dialect.opaque_paths = Some(reason.to_owned());
            }
            other => {
                let reason = format!("Grebe does not know its key generator, {other}");
                config.dialect.opaque_keys = Some(reason.clone());
                config.dialect.opaque_paths = Some(reason);
            }
        }
        if !time_fields.is_empty() {
            match TimeFolders::new(time_fields, properties) {
                Ok(folders) => config.dialect.time_folders = Some(folders),
                Err(error) => config.dialect.opaque_paths = Some(error.to_string()),
            }
        }
        let slashes = "hoodie.datasource.write.slash.separated.date.partitioning";
        if properties.flag(slashes) == Some(true) {
            config.dialect.opaque_paths = Some(format!("it has {slashes}=true"));
        }
    }

    /// Spark does not record its index, but obeys one that is recorded.
    fn read_index(&mut self, properties: &Properties) {
        let config = &mut self.config;
        let index = properties.get(INDEX_TYPE).unwrap_or_default();
        let is_global = index.starts_with("GLOBAL_") || index == "RECORD_INDEX";
        config.table_wide_key = !config.key_fields.is_empty()
            && (is_global || properties.flag(TABLE_WIDE_KEY) == Some(true));
        let [fields, count] = match config.key_fields.is_empty() {
            true if properties.get(KEYLESS_BUCKETS[0]).is_some() => KEYLESS_BUCKETS,
            false if index == "BUCKET" => KEYED_BUCKETS,
            _ => return,
        };
        let fields = Some(properties.list(fields)).filter(|it| !it.is_empty());
        let count = properties.get(count).and_then(|it| it.trim().parse().ok());
        config.buckets = Some(Buckets {
            fields: fields.unwrap_or_else(|| config.key_fields.clone()),
            count: count.unwrap_or(0),
        });
    }
}

fn read_time_partitions(config: &mut TableConfig, properties: &Properties) {
    for entry in properties.list(TIME_PARTITIONS) {
        let (field, name) = entry.split_once(':').unwrap_or((&entry, ""));
        config.partition_fields.push(field.to_owned());
        match Period::ALL.into_iter().find(|it| it.name() == name) {
            Some(period) => drop(config.time_partitions.insert(field.to_owned(), period)),
            None if name.is_empty() => {}
            None => {
                config.dialect.opaque_paths =
                    Some(format!("Grebe does not know its period, {name}"))
            }
        }
    }
}

fn version_of(properties: &Properties) -> Result<u8> {
    let version = properties.get("hoodie.table.version").unwrap_or("unstated");
    match version.trim().parse() {
        Ok(known @ (6 | 8 | 9)) => Ok(known),
        _ => Err(Error::invalid(format!(
            "it has table version {version}, and Grebe reads versions 6, 8 and 9"
        ))),
    }
}

/// The type of a built-in generator, or else the name of its class.
fn generator_of(properties: &Properties) -> Option<&str> {
    let Some(class) = properties.get("hoodie.table.keygenerator.class") else {
        let kind = properties.get("hoodie.table.keygenerator.type")?;
        return Some(kind.trim_end_matches("_AVRO"));
    };
    let name = class.strip_prefix("org.apache.hudi.keygen.");
    let name = name.and_then(|it| it.strip_suffix("KeyGenerator"));
    Some(match name.map(|it| it.trim_end_matches("Avro")) {
        Some("Simple") => "SIMPLE",
        Some("Complex") => "COMPLEX",
        Some("Nonpartitioned") => "NON_PARTITION",
        Some("TimestampBased") => "TIMESTAMP",
        Some("Custom") => "CUSTOM",
        _ => class,
    })
}

/// Each version stores the rule in another way. In version 6 the payload class decides.
fn merges_by_event_time(properties: &Properties, version: u8) -> Result<bool> {
    let by_class = properties
        .get("hoodie.compaction.payload.class")
        .map(
            |class| match class.strip_prefix("org.apache.hudi.common.model.") {
                Some("DefaultHoodieRecordPayload" | "EventTimeAvroPayload") => Ok(true),
                Some("OverwriteWithLatestAvroPayload") => Ok(false),
                _ => Err(custom_merge(&format!("the class {class}"))),
            },
        );
    let strategy = properties.get("hoodie.record.merge.strategy.id");
    let strategy = strategy.or(properties.get("hoodie.compaction.record.merger.strategy"));
    let by_strategy = strategy.map(|strategy| match strategy {
        EVENT_TIME_STRATEGY => Ok(true),
        COMMIT_TIME_STRATEGY => Ok(false),
        _ => Err(custom_merge(&format!("the strategy {strategy}"))),
    });
    let mode = properties.get("hoodie.record.merge.mode");
    let by_mode = mode.map(|mode| match mode {
        "EVENT_TIME_ORDERING" => Ok(true),
        "COMMIT_TIME_ORDERING" => Ok(false),
        _ => Err(custom_merge(&format!("the merge mode {mode}"))),
    });
    let (by_class, by_mode) = (by_class.transpose()?, by_mode.transpose()?);
    let inferred = by_class.or(by_strategy.transpose()?);
    Ok((by_mode.filter(|_| version > 6).or(inferred)).unwrap_or(true))
}

fn custom_merge(what: &str) -> Error {
    Error::invalid(format!(
        "it has a custom merge, {what}: Grebe merges only by event time or commit time"
    ))
}
