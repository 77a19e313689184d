//! What Spark does not record of keys, folders and buckets, and has to be seen from the files.

use std::collections::{BTreeMap, BTreeSet};

use futures::{StreamExt, TryStreamExt, stream};
use grebe_base::{Error, Result};
use grebe_storage::{FileInfo, Store};

use super::CONCURRENT_READS;
use super::instants::Records;
use super::settings::Settings;
use crate::base_file::{least_key, read_footer};
use crate::file_names::has_own_token;
use crate::schema::ColumnType;
use crate::{Buckets, FileView, KeyGenerator, TableSchema, TableType, bucket_of, file_path};

/// Holds the plans of consistent hashing, and of bucket counts that differ by partition.
const BUCKET_PLANS: &str = ".hoodie/.bucket_index/";
/// A random file id starts like one of these buckets once in forty thousand times.
const PLAUSIBLE_BUCKETS: u32 = 100_000;

/// One key of each base file that has rows, by its path.
pub(super) type KeySamples = BTreeMap<String, Option<String>>;

impl Settings {
    /// The text of a key can depend on the writer's release, or on an option of its own.
    pub async fn check_keys(
        &mut self,
        store: &dyn Store,
        schema: &TableSchema,
        view: &FileView,
        earlier: Option<&KeySamples>,
    ) -> Result<KeySamples> {
        let key_columns = self.config.key_fields.iter();
        let has_time = (key_columns.filter_map(|name| schema.index_of(name))).any(|at| {
            let kind = &schema.user_columns()[at].kind;
            matches!(kind, ColumnType::Timestamp | ColumnType::TimestampNtz)
        });
        if !(has_time || self.may_lack_key_labels) || self.config.dialect.lacks_meta_columns {
            return Ok(KeySamples::new());
        }
        let samples = sample_keys(store, view, earlier).await?;
        let keys = || samples.values().flatten();
        let label = format!("{}:", self.config.key_fields[0]);
        let labelled: BTreeSet<_> = keys().map(|key| key.starts_with(&label)).collect();
        let dialect = &mut self.config.dialect;
        if self.may_lack_key_labels {
            dialect.labels_single_key = Some(!labelled.contains(&false));
        }
        let has_rows = view.slices().any(|slice| slice.live_rows > 0);
        let reason = if labelled.is_empty() && has_rows {
            "no base file shows how its keys are spelt: compact it with Spark"
        } else if labelled.len() > 1 && self.may_lack_key_labels {
            "some of its keys are field:value and some the bare value, as Hudi's releases differ"
        } else if has_time && keys().any(|key| has_clock_time(key)) {
            "its keys hold timestamps as text in a time zone that it does not record"
        } else {
            return Ok(samples);
        };
        dialect.opaque_keys.get_or_insert(reason.to_owned());
        Ok(samples)
    }

    /// Old tables do not record that their folders are `field=value`.
    pub fn check_folders(&mut self, view: &FileView) {
        let config = &mut self.config;
        let used = view.slices().map(|slice| &slice.partition);
        let Some(first) = config.partition_fields.first() else {
            if used.into_iter().any(|partition| !partition.is_empty()) {
                let reason = "it has partitions, but does not record its partition fields";
                config.dialect.opaque_paths = Some(reason.to_owned());
            }
            return;
        };
        let label = format!("{first}=");
        let styles: BTreeSet<_> = used.map(|it| it.starts_with(&label)).collect();
        if styles.len() > 1 {
            let reason = "only some of its partitions have hive-style folders";
            config.dialect.opaque_paths = Some(reason.to_owned());
        } else if let Some(hive_style) = styles.first() {
            config.hive_style = *hive_style;
        }
    }

    pub fn check_buckets(&mut self, view: &FileView, records: &Records, listing: &[FileInfo]) {
        let config = &mut self.config;
        let all_below = |count: u32| {
            let mut slices = view.slices();
            slices.all(|slice| bucket_of(&slice.file_id).is_some_and(|bucket| bucket < count))
        };
        let is_keyed = !config.key_fields.is_empty();
        if listing.iter().any(|it| it.path.starts_with(BUCKET_PLANS)) {
            config.buckets = None;
            self.refuse_writes("its buckets use consistent hashing, or differ by partition");
        } else if !is_keyed {
            // Spark ignores the buckets of a keyless table, and adds a row to any small file.
            let mut stats = records.writes.values().flat_map(|it| &it.metadata.stats);
            let is_intact = !records.is_partial && stats.all(|it| has_own_token(&it.file_name));
            (config.buckets).take_if(|it| !(is_intact && it.count > 0 && all_below(it.count)));
        } else if let Some(buckets) = config.buckets.as_ref().filter(|it| it.count > 0) {
            if !all_below(buckets.count) {
                config.buckets = None;
                self.refuse_writes("it has file groups that are none of the buckets it records");
            }
        } else if view.slices().next().is_some() && all_below(PLAUSIBLE_BUCKETS) {
            config.buckets.get_or_insert_with(|| Buckets {
                fields: config.key_fields.clone(),
                count: 0,
            });
        }
    }

    pub fn check_generator(&mut self, schema: &TableSchema) -> Result<()> {
        let generator = KeyGenerator::new(&self.config, schema)?;
        if self.config.dialect.lacks_meta_columns
            && self.config.table_type == TableType::MergeOnRead
            && generator.key_columns().next().is_none()
        {
            return Err(Error::invalid(
                "it has no meta fields, and Grebe cannot build the keys to merge its logs by",
            ));
        }
        if let Err(reason) = generator.check() {
            self.refuse_writes(reason);
        }
        Ok(())
    }
}

async fn sample_keys(
    store: &dyn Store,
    view: &FileView,
    earlier: Option<&KeySamples>,
) -> Result<KeySamples> {
    let bases = view.slices().filter_map(|slice| {
        let base = slice.base.as_ref().filter(|base| base.rows > 0)?;
        Some((file_path(&slice.partition, &base.name), base.size))
    });
    let sample = |(path, size): (String, u64)| async move {
        let key = match earlier.and_then(|known| known.get(&path)) {
            Some(key) => key.clone(),
            None => least_key(&read_footer(store, &path, 0..size, None).await?.metadata),
        };
        Ok((path, key))
    };
    let samples = stream::iter(bases.collect::<Vec<_>>()).map(sample);
    samples.buffered(CONCURRENT_READS).try_collect().await
}

/// As in `2026-01-02 03:04`.
fn has_clock_time(key: &str) -> bool {
    key.as_bytes().windows(10).any(|it| {
        matches!(it, [b'-', _, _, b'-', _, _, b' ' | b'T', _, _, b':'] if it[8].is_ascii_digit())
    })
}
