//! The table properties that Grebe knows, and what it does about each.

use grebe_base::{Error, Result};

/// What a property that takes effect is about. The fixed ones come first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd)]
pub(super) enum Subject {
    Type,
    Transactional,
    Key,
    Partition,
    Ordering,
    MergeMode,
    Index,
    BucketCount,
    BucketFields,
    KeyGenerator,
    HiveStyle,
    UrlEncode,
    FileSize,
    TombstoneRetention,
    NoAutoCompaction,
    MostLogs,
    LogShare,
    MajorAfterCommits,
    AutoClean,
    RetainedCommits,
    RetainedHours,
    AutoArchive,
    FewestActive,
    MostActive,
}

impl Subject {
    /// Whether it shapes the files, and so cannot simply be changed.
    pub fn is_fixed(self) -> bool {
        self < Self::FileSize
    }
}

#[derive(Clone, Copy, Debug)]
pub(super) enum Meaning {
    Sets(Subject),
    /// Grebe works this way, and any other value would change results.
    Always(&'static str),
    NoEffect(&'static str),
    Refused(&'static str),
    Misspelled(&'static str),
}

use Meaning::{Always, NoEffect, Refused, Sets};

/// The first match counts. A name that ends in `*` stands for all that start with the rest, and one
/// that starts with it for all that end so.
#[rustfmt::skip]
const VOCABULARY: &[(Meaning, &[&str])] = &[
    (Sets(Subject::Type), &["type", "hoodie.table.type", "hoodie.datasource.write.table.type"]),
    (Sets(Subject::Transactional), &["transactional"]),
    (Sets(Subject::Key), &[
        "primaryKey", "hoodie.table.recordkey.fields", "hoodie.datasource.write.recordkey.field",
    ]),
    (Sets(Subject::Partition), &[
        "hoodie.table.partition.fields", "hoodie.datasource.write.partitionpath.field",
    ]),
    (Sets(Subject::Ordering), &[
        "orderingFields", "preCombineField", "hoodie.table.ordering.fields",
        "hoodie.table.precombine.field", "hoodie.datasource.write.precombine.field",
        "hoodie.payload.ordering.field",
    ]),
    (Sets(Subject::MergeMode), &[
        "recordMergeMode", "hoodie.record.merge.mode", "hoodie.write.record.merge.mode",
    ]),
    (Sets(Subject::Index), &["hoodie.index.type"]),
    (Sets(Subject::BucketCount), &["hoodie.bucket.index.num.buckets"]),
    (Sets(Subject::BucketFields), &["hoodie.bucket.index.hash.field"]),
    (Sets(Subject::KeyGenerator), &[
        "hoodie.table.keygenerator.type", "hoodie.datasource.write.keygenerator.type",
        "hoodie.table.keygenerator.class", "hoodie.datasource.write.keygenerator.class",
    ]),
    (Sets(Subject::HiveStyle), &["hoodie.datasource.write.hive_style_partitioning"]),
    (Sets(Subject::UrlEncode), &["hoodie.datasource.write.partitionpath.urlencode"]),
    (Sets(Subject::FileSize), &["hoodie.parquet.max.file.size"]),
    (Sets(Subject::TombstoneRetention), &["grebe.tombstone.retention"]),
    (Sets(Subject::NoAutoCompaction), &["no_auto_compaction"]),
    (Sets(Subject::MostLogs), &[
        "compactorthreshold.hive.compactor.delta.num.threshold", "hive.compactor.delta.num.threshold",
    ]),
    (Sets(Subject::LogShare), &[
        "compactorthreshold.hive.compactor.delta.pct.threshold", "hive.compactor.delta.pct.threshold",
    ]),
    (Sets(Subject::MajorAfterCommits), &["hoodie.compact.inline.max.delta.commits"]),
    (Sets(Subject::AutoClean), &["hoodie.clean.automatic"]),
    (Sets(Subject::RetainedCommits), &[
        "hoodie.clean.commits.retained", "hoodie.cleaner.commits.retained",
    ]),
    (Sets(Subject::RetainedHours), &["hoodie.clean.hours.retained", "hoodie.cleaner.hours.retained"]),
    (Sets(Subject::AutoArchive), &["hoodie.archive.automatic"]),
    (Sets(Subject::FewestActive), &["hoodie.keep.min.commits"]),
    (Sets(Subject::MostActive), &["hoodie.keep.max.commits"]),

    (Always("9"), &[
        "hoodie.table.version", "hoodie.table.initial.version", "hoodie.write.table.version",
    ]),
    (Always("parquet"), &["hoodie.table.base.file.format", "hoodie.base.file.format"]),
    (Always("SIMPLE"), &["hoodie.index.bucket.engine"]),
    (Always("native"), &["hoodie.table.format"]),
    (Always("UTC"), &["hoodie.table.timeline.timezone"]),
    (Always("default"), &["transactional_properties"]),
    (Always("snapshot"), &["hoodie.datasource.query.type"]),
    (Always("none"), &["hoodie.datasource.insert.dup.policy"]),
    (Always("upsert"), &[
        "hoodie.datasource.write.operation", "hoodie.spark.sql.insert.into.operation",
        "hoodie.sql.insert.mode",
    ]),
    (Always("true"), &[
        "hoodie.populate.meta.fields", "hoodie.combine.before.upsert", "*.update.partition.path",
    ]),
    (Always("false"), &[
         "hoodie.datasource.write.drop.partition.columns",
        "hoodie.datasource.write.insert.drop.duplicates", "hoodie.sql.bulk.insert.enable",
        "hoodie.datasource.write.slash.separated.date.partitioning",
        "hoodie.datasource.write.keygenerator.consistent.logical.timestamp.enabled",
        "hoodie.table.multiple.base.file.formats.enable", "immutable", "external",
    ]),

    (Refused("rows are merged by orderingFields alone"), &[
        "payloadClass", "recordMergeStrategyId", "*.payload.class", "hoodie.record.merge.*",
        "hoodie.write.record.merge.*", "hoodie.table.partial.update.mode",
    ]),
    (Refused("keys and partitions are the values of columns as they are"), &[
        "hoodie.keygen.*", "hoodie.deltastreamer.keygen.*", "hoodie.index.class",
    ]),
    (Refused("every partition has the same, fixed number of buckets"), &["hoodie.bucket.*", "hoodie.index.bucket.*"]),
    (Refused("a query reads the latest snapshot unless it asks for another"), &[
        "as.of.instant", "hoodie.datasource.read.*", "hoodie.datasource.merge.type",
    ]),
    (Refused("it is for a table USING hive_acid"), &["hive.txn.*", "assume_committed"]),

    (NoEffect("Grebe has no such setting for cleaning or archival"), &[
        "hoodie.clean.*", "hoodie.cleaner.*", "hoodie.archive.*", "hoodie.keep.*",
        "hoodie.commits.archival.batch",
    ]),
    (NoEffect("Grebe has no such setting for compaction or clustering"), &[
        "hoodie.compact.*", "hoodie.compaction.*", "hoodie.log.compaction.*", "hoodie.clustering.*",
        "compactor.*", "compactorthreshold.*",
    ]),
    (NoEffect("it only tunes Spark"), &[
        "spark.*", "*.parallelism", "hoodie.metadata.*", "hoodie.parquet.*", "hoodie.logfile.*",
        "hoodie.bloom.*", "hoodie.index.bloom.*", "hoodie.simple.index.*", "hoodie.record.index.*",
        "hoodie.copyonwrite.*", "hoodie.bulkinsert.*", "hoodie.memory.*", "hoodie.embed.*",
        "hoodie.filesystem.*", "hoodie.metrics.*", "hoodie.write.lock.*", "hoodie.write.markers.*",
        "hoodie.write.concurrency.*", "hoodie.write.buffer.*", "hoodie.write.executor.*",
        "hoodie.write.record.positions", "hoodie.write.auto.upgrade", "hoodie.merge.small.file.*",
        "hoodie.enable.data.skipping", "hoodie.datasource.hive_sync.*", "hoodie.meta.sync.*",
        "hoodie.datasource.meta.sync.*", "hoodie.datasource.meta_sync.*",
        "hoodie.datasource.write.row.writer.enable", "hoodie.datasource.compaction.async.enable",
    ]),
    (NoEffect("every table has a change feed"), &["hoodie.table.cdc.*"]),
    (NoEffect("MERGE writes whole rows"), &["hoodie.spark.sql.merge.into.partial.updates", "hoodie.spark.sql.optimized.writes.enable"]),
    (NoEffect("Grebe always finds columns by their ids"), &["hoodie.schema.on.read.enable"]),
    (NoEffect("CREATE TABLE gives the name"), &[
        "hoodie.table.name", "hoodie.database.name", "hoodie.datasource.write.table.name",
    ]),
    (Refused("Grebe does not know it, and it might change results"), &["hoodie.*"]),
    (Refused("Grebe has no such setting"), &["grebe.*"]),
];

pub(super) fn meaning_of(lowercase_name: &str) -> Meaning {
    let known = || {
        let groups = VOCABULARY.iter();
        groups.flat_map(|(meaning, names)| names.iter().map(move |name| (*meaning, *name)))
    };
    let matches = |pattern: &str| match (pattern.strip_suffix('*'), pattern.strip_prefix('*')) {
        (Some(start), _) => lowercase_name.starts_with(start),
        (_, Some(end)) => lowercase_name.starts_with("hoodie.") && lowercase_name.ends_with(end),
        _ => lowercase_name.eq_ignore_ascii_case(pattern),
    };
    if let Some((meaning, _)) = known().find(|(_, pattern)| matches(pattern)) {
        return meaning;
    }
    // Taken for the user's own, `primary_key` would make a table without a key.
    let letters = stem(lowercase_name);
    match known().find(|(meaning, name)| matches!(meaning, Sets(_)) && stem(name) == letters) {
        Some((_, name)) => Meaning::Misspelled(name),
        None => NoEffect("it is not a setting of Grebe or Hudi"),
    }
}

/// What to tell a session that SETs one of Hudi's properties, as scripts for Spark do.
pub fn confirm_hudi_setting(lowercase_name: &str, value: &str) -> Result<String> {
    let (name, value) = (lowercase_name, value.trim());
    let refusal = |why: &str| {
        Err(Error::invalid(format!(
            "SET {name} = {value} is not supported: {why}"
        )))
    };
    match meaning_of(name) {
        Always(always) if always.eq_ignore_ascii_case(value) => {
            Ok(format!("{name} is already {always}"))
        }
        Always("upsert")
            if ["insert", "bulk_insert", "non-strict"]
                .iter()
                .any(|it| it.eq_ignore_ascii_case(value)) =>
        {
            Ok(format!(
                "{name} has no effect: a key has one row, so every INSERT is an upsert"
            ))
        }
        Always(always) => refusal(&format!("it can only be {always}")),
        NoEffect(why) => Ok(format!("{name} has no effect: {why}")),
        Refused(why) => refusal(why),
        Sets(subject) if !subject.is_fixed() => Ok(format!(
            "{name} has no effect in a session: set it in the table's TBLPROPERTIES"
        )),
        Sets(_) | Meaning::Misspelled(_) => refusal("give it in the table's TBLPROPERTIES"),
    }
}

pub(super) fn subject_of(property: &str) -> Option<Subject> {
    match meaning_of(&property.trim().to_ascii_lowercase()) {
        Sets(subject) => Some(subject),
        _ => None,
    }
}

/// A name without its case, punctuation and plural.
fn stem(name: &str) -> String {
    let letters = name.replace(|it: char| !it.is_ascii_alphanumeric(), "");
    letters
        .to_ascii_lowercase()
        .trim_end_matches('s')
        .to_owned()
}
