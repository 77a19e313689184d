use grebe_base::Result;
use grebe_hudi::InstantTime;
use grebe_storage::Location;
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use crate::definition::TableDefinition;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct StoredTable {
    pub id: Uuid,
    pub folder: Folder,
    pub definition: TableDefinition,
    /// Its files were there before it, and a DROP leaves them.
    #[serde(default)]
    pub attached: bool,
    #[serde(default)]
    pub custody: Custody,
}

/// Who writes a table.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Custody {
    #[default]
    Grebe,
    /// Another program may, until Grebe's first write.
    Followed,
    /// Another program did while Grebe had it, as this shows. It is followed, and not written.
    Contested(String),
    /// As `Contested`, and Grebe committed after the other program's `writes` had begun.
    Overlapped {
        evidence: String,
        writes: Vec<InstantTime>,
    },
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Folder {
    /// Relative, so that a warehouse can be moved or copied.
    InWarehouse(String),
    Outside(Location),
}

impl Folder {
    /// Differs from that of any other folder.
    pub fn key(&self) -> String {
        match self {
            Self::InWarehouse(path) => path.clone(),
            Self::Outside(location) => location.to_string(),
        }
    }

    pub fn location(&self, warehouse: &Location) -> Result<Location> {
        match self {
            Self::InWarehouse(path) => warehouse.join(path),
            Self::Outside(location) => Ok(location.clone()),
        }
    }
}
