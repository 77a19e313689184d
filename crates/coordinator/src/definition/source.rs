//! What the catalog keeps of a source. Others can read it, so it holds no secret.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use uuid::Uuid;

use crate::names::TableName;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct SourceDefinition {
    /// Names its position, so that a later source of the same name starts afresh.
    pub id: Uuid,
    pub name: String,
    pub kind: SourceKind,
    pub address: String,
    pub options: BTreeMap<String, String>,
    pub is_paused: bool,
    /// By their names upstream.
    pub tables: BTreeMap<String, SourceTable>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum SourceKind {
    Postgres,
    Kafka,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct SourceTable {
    pub name: TableName,
    /// Whether its rows are those of the source's position.
    pub is_synced: bool,
    /// Only the source knows what it means.
    pub state: serde_json::Value,
}

impl SourceKind {
    pub fn name(self) -> &'static str {
        match self {
            Self::Postgres => "postgres",
            Self::Kafka => "kafka",
        }
    }
}

impl SourceDefinition {
    pub fn position_key(&self) -> String {
        self.id.to_string()
    }

    pub fn writes(&self, table: &TableName) -> bool {
        self.tables.values().any(|it| it.name == *table)
    }
}

impl SourceTable {
    pub fn new(name: TableName) -> Self {
        Self {
            name,
            is_synced: false,
            state: serde_json::Value::Null,
        }
    }
}
