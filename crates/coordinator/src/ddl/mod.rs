//! Creating, altering, dropping and detaching. Each statement is one decision.

mod alter;
mod create;
mod detach;
mod drop;
mod folders;
mod grants;
mod rename;
mod sources;
mod undrop;
mod views;

use std::collections::BTreeMap;
use std::sync::Arc;

use grebe_storage::Location;
use parking_lot::Mutex;
use uuid::Uuid;

pub use self::alter::Alteration;
pub(crate) use self::create::{Creation, NewTable, name_is_taken};
pub use self::undrop::DROPPED_TABLES_STAY;
use crate::commits::Commits;
use crate::directory::Directory;
use crate::names::TableName;
use crate::other_writers::OtherWriters;
use crate::services::Services;
use crate::table::Tables;
use crate::term::Term;
use crate::times::Times;
use crate::turns::Turns;
use crate::workers::Workers;
use crate::write::Writes;

pub(crate) struct Ddl {
    pub term: Arc<Term>,
    pub workers: Arc<Workers>,
    pub tables: Arc<Tables>,
    pub times: Arc<Times>,
    pub commits: Arc<Commits>,
    pub other_writers: Arc<OtherWriters>,
    pub writes: Arc<Writes>,
    pub services: Arc<Services>,
    pub directory: Arc<Directory>,
    pub folders: Folders,
    pub source_turn: tokio::sync::Mutex<()>,
}

/// Who may use which folder.
pub(crate) struct Folders {
    /// Where, besides the warehouse, a table's `LOCATION` may lie.
    allowed: Vec<Location>,
    /// Those of the tables that are being created.
    taken: Mutex<BTreeMap<TableName, Location>>,
    /// By table. Held by whoever deletes its files, and by whoever may still write some.
    purge_turns: Turns<Uuid>,
}

impl Folders {
    pub fn new(allowed: Vec<Location>) -> Self {
        Self {
            allowed,
            taken: Mutex::default(),
            purge_turns: Turns::default(),
        }
    }
}
