//! How a table that another writer made differs from those that Grebe creates.

use chrono::{DateTime, Local, Offset, TimeZone};
use serde::{Deserialize, Serialize};

use crate::TableConfig;
use crate::keys::TimeFolders;

/// The default is that of Grebe's own tables.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Dialect {
    /// Other writers have had the table, so a file may hold a key twice.
    pub attached: bool,
    pub version: u8,
    /// Instants are readings of the writer's local clock.
    pub local_time: bool,
    /// The meta columns are null, so rows have no stored keys or commit times.
    pub lacks_meta_columns: bool,
    /// In a merge, a null keeps the value of the version that it replaces.
    pub null_keeps_value: bool,
    /// Only the folders have the values of the partition columns.
    pub(crate) drops_partition_columns: bool,
    /// Whether the key of a single field is `field:value`, if not as the numbers of fields imply.
    pub(crate) labels_single_key: Option<bool>,
    /// The partition fields whose folders are a formatted time.
    pub(crate) time_folders: Option<TimeFolders>,
    /// Why a row's record key cannot be worked out from its columns.
    pub(crate) opaque_keys: Option<String>,
    /// The same for its partition path.
    pub(crate) opaque_paths: Option<String>,
    /// Ordering fields that the table names although it merges by commit time.
    pub(crate) unused_ordering: Vec<String>,
    /// Deletes give their timestamps in milliseconds.
    pub(crate) orders_by_millis: bool,
}

impl Default for Dialect {
    fn default() -> Self {
        Self {
            attached: false,
            version: 9,
            local_time: false,
            lacks_meta_columns: false,
            null_keeps_value: false,
            drops_partition_columns: false,
            labels_single_key: None,
            time_folders: None,
            opaque_keys: None,
            opaque_paths: None,
            unused_ordering: Vec::new(),
            orders_by_millis: false,
        }
    }
}

impl Dialect {
    pub(crate) fn is_default(&self) -> bool {
        *self == Self::default()
    }
}

impl TableConfig {
    /// What the timeline's clock reads at a moment. A table does not record which zone its local
    /// time is in, so as for Hudi's own writers it is that of the host.
    pub fn clock_millis(&self, unix_millis: i64) -> i64 {
        match DateTime::from_timestamp_millis(unix_millis) {
            Some(time) if self.dialect.local_time => {
                let offset = Local.offset_from_utc_datetime(&time.naive_utc()).fix();
                unix_millis + i64::from(offset.local_minus_utc()) * 1000
            }
            _ => unix_millis,
        }
    }
}
