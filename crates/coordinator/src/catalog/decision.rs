//! The changes that the decision log holds.

use std::sync::Arc;

use bytes::Bytes;
use grebe_hudi::InstantTime;
use grebe_tasks::as_base64;
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::{Event, Folder, Grant, Ledger, StoredTable};
use crate::definition::{SourceDefinition, ViewDefinition};
use crate::names::TableName;

/// How far an outside log has been read. Only its reader knows what the bytes mean.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Position(#[serde(with = "as_base64")] pub Bytes);

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Decision {
    CreateWarehouse {
        id: Uuid,
    },
    CreateDatabase {
        name: String,
    },
    /// Its views go with it.
    DropDatabase {
        name: String,
    },
    /// Takes the place of any view of that name.
    DefineView {
        view: Arc<ViewDefinition>,
    },
    DropView {
        name: TableName,
    },
    /// Data files are about to be written for a table that does not exist yet.
    BeginTable {
        table: Uuid,
        folder: Folder,
        since: InstantTime,
    },
    CreateTable {
        table: Arc<StoredTable>,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        successor_of: Option<Succession>,
    },
    /// The table leaves the catalog, but is kept with its files for an UNDROP.
    SetAside {
        table: Uuid,
        at_unix_millis: i64,
    },
    Undrop {
        table: Uuid,
    },
    /// Of a table, or of one that is set aside. Its files are to be deleted.
    DropTable {
        table: Uuid,
    },
    /// Takes the place of what is stored of the table with this id.
    Redefine {
        table: Arc<StoredTable>,
    },
    /// Grebe begins to write a table that it has followed.
    #[serde(rename = "claim")]
    TakeOver {
        table: Arc<StoredTable>,
        ledger: Ledger,
    },
    /// The table leaves the catalog, and its files stay.
    Detach {
        table: Uuid,
    },
    /// The files of a dropped or unfinished table are gone, so its folder may be used again.
    Purge {
        table: Uuid,
    },
    Timeline {
        table: Uuid,
        event: Event,
    },
    /// The leader may name files in this folder by any time up to `through`.
    ReserveTimes {
        folder: String,
        through: InstantTime,
    },
    /// The leader has named no file there by a time later than `after`, and never will.
    ReleaseTimes {
        folder: String,
        after: InstantTime,
    },
    /// Takes the place of any source of that name.
    DefineSource {
        source: Arc<SourceDefinition>,
    },
    /// Its position goes with it.
    DropSource {
        name: String,
    },
    SetPosition {
        source: String,
        position: Position,
    },
    Grant {
        grant: Grant,
    },
    Revoke {
        grant: Grant,
    },
    /// No node may keep what it had cached of the table by this time.
    EraseCaches {
        table: Uuid,
        at_unix_millis: i64,
    },
}

/// A new table takes the folder of a dropped one, whose files go when the new one is published.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) struct Succession {
    pub dropped: Uuid,
    /// The new table's first instant, which is later than all of the other's.
    pub since: InstantTime,
}

impl Decision {
    pub fn event(&self) -> Option<&Event> {
        match self {
            Self::Timeline { event, .. } => Some(event),
            _ => None,
        }
    }

    pub fn succession(&self) -> Option<Succession> {
        match self {
            Self::CreateTable { successor_of, .. } => *successor_of,
            _ => None,
        }
    }

    /// The table that has something to publish for this decision.
    pub fn publisher(&self) -> Option<Uuid> {
        match self {
            Self::CreateTable { table, .. } if !table.attached => Some(table.id),
            Self::Timeline { table, .. } => Some(*table),
            _ => None,
        }
    }
}
