//! The changes that the decision log holds.

use std::sync::Arc;

use bytes::Bytes;
use grebe_hudi::InstantTime;
use grebe_tasks::as_base64;
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::{Event, Folder, Ledger, StoredTable};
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
    },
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
}

impl Decision {
    pub fn event(&self) -> Option<&Event> {
        match self {
            Self::Timeline { event, .. } => Some(event),
            _ => None,
        }
    }

    /// The table that has something to publish for this decision.
    pub fn publisher(&self) -> Option<Uuid> {
        match self {
            Self::CreateTable { table } if !table.attached => Some(table.id),
            Self::Timeline { table, .. } => Some(*table),
            _ => None,
        }
    }
}
