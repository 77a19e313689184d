//! The lines of `hoodie.properties` that keep other writers out while Grebe writes a table.
//!
//! Spark's writers take their settings from that file too. They fail on a concurrency mode that
//! they do not know before they touch anything, and the error quotes it. Readers ignore it.

use grebe_base::Result;
use grebe_storage::Store;

use crate::properties::{Properties, replace_properties};

const OWNER: &str = "grebe.owner";
const CONCURRENCY_MODE: &str = "hoodie.write.concurrency.mode";
const REFUSAL: &str = "GREBE_OWNS_THIS_TABLE_DETACH_IT_FIRST";

/// The properties that an owner overrides, with their values. The last two keep a later Hudi from
/// upgrading the table to a version that Grebe cannot read.
fn overrides(properties: &Properties) -> [(&'static str, String); 3] {
    let version = properties.get("hoodie.table.version").unwrap_or_default();
    [
        (CONCURRENCY_MODE, REFUSAL.to_owned()),
        ("hoodie.write.auto.upgrade", "false".to_owned()),
        ("hoodie.write.table.version", version.to_owned()),
    ]
}

/// Where the value that `key` had is kept meanwhile.
fn saved(key: &str) -> String {
    format!("grebe.saved.{key}")
}

fn has_overrides(properties: &Properties) -> bool {
    properties.get(OWNER).is_some() || properties.get(CONCURRENCY_MODE) == Some(REFUSAL)
}

pub(crate) fn set_owner(properties: &mut Properties, owner: &str) {
    let are_saved = has_overrides(properties);
    for (key, value) in overrides(properties) {
        if !are_saved {
            let earlier = properties.get(key).unwrap_or_default().to_owned();
            properties.set(&saved(key), &earlier);
        }
        properties.set(key, &value);
    }
    properties.set(OWNER, owner);
}

/// A table's properties as they were read. An owner is the name of a warehouse.
#[derive(Debug)]
pub struct Ownership(Properties);

impl Ownership {
    pub async fn read(store: &dyn Store) -> Result<Self> {
        Properties::read(store).await.map(Self)
    }

    pub fn owner(&self) -> Option<&str> {
        self.0.get(OWNER)
    }

    pub fn owner_other_than(&self, owner: &str) -> Option<&str> {
        self.owner().filter(|it| *it != owner)
    }

    /// Whether every line is in place.
    pub fn is_held_by(&self, owner: &str) -> bool {
        let is_set = |(key, value): &(&str, String)| self.0.get(key).unwrap_or_default() == value;
        self.owner() == Some(owner) && overrides(&self.0).iter().all(is_set)
    }

    /// If so, Spark takes its file listings from there, and would miss a commit of Grebe's.
    pub fn has_metadata_table(&self) -> bool {
        self.0.names_metadata_table()
    }

    pub async fn take(mut self, store: &dyn Store, owner: &str) -> Result<()> {
        set_owner(&mut self.0, owner);
        replace_properties(store, &self.0.to_string()).await
    }

    /// Gives the properties their earlier values, unless another than `owner` has the table.
    pub async fn release(mut self, store: &dyn Store, owner: &str) -> Result<()> {
        if !has_overrides(&self.0) || self.owner_other_than(owner).is_some() {
            return Ok(());
        }
        for (key, _) in overrides(&self.0) {
            let earlier = self.0.get(&saved(key)).unwrap_or_default().to_owned();
            self.0.set(key, &earlier);
            self.0.set(&saved(key), "");
        }
        self.0.set(OWNER, "");
        replace_properties(store, &self.0.to_string()).await
    }
}
