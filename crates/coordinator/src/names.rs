//! Names of databases and tables, which ignore case and keep their spelling.

use std::cmp::Ordering;
use std::fmt;
use std::hash::{Hash, Hasher};

use grebe_base::{Error, Result};
use serde::{Deserialize, Serialize};

pub const DEFAULT_DATABASE: &str = "default";

const MAX_NAME_LENGTH: usize = 128;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct TableName {
    pub database: String,
    pub table: String,
}

impl TableName {
    pub fn new(database: impl Into<String>, table: impl Into<String>) -> Self {
        Self {
            database: database.into(),
            table: table.into(),
        }
    }

    /// Whether a table may be called `table`.
    pub fn check(table: &str) -> Result<()> {
        check_name("table", table)
    }

    /// The same for every spelling.
    pub(crate) fn key(&self) -> String {
        self.to_string().to_ascii_lowercase()
    }

    fn folded(&self) -> impl Iterator<Item = u8> {
        let parts = self.database.bytes().chain([0]).chain(self.table.bytes());
        parts.map(|byte| byte.to_ascii_lowercase())
    }
}

impl Ord for TableName {
    fn cmp(&self, other: &Self) -> Ordering {
        self.folded().cmp(other.folded())
    }
}

impl PartialOrd for TableName {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl PartialEq for TableName {
    fn eq(&self, other: &Self) -> bool {
        self.cmp(other).is_eq()
    }
}

impl Eq for TableName {}

impl Hash for TableName {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.folded().for_each(|byte| state.write_u8(byte));
    }
}

impl fmt::Display for TableName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}", self.database, self.table)
    }
}

/// Hive's rule, which also makes every name a safe folder name.
pub(crate) fn check_name(kind: &str, name: &str) -> Result<()> {
    let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || byte == b'_';
    if (1..=MAX_NAME_LENGTH).contains(&name.len()) && name.bytes().all(is_plain) {
        return Ok(());
    }
    Err(Error::invalid(format!(
        "{name:?} cannot name a {kind}: use 1 to {MAX_NAME_LENGTH} ASCII letters, digits and underscores"
    )))
}
