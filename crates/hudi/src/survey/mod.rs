//! A table as its files say, whoever wrote them.

use std::sync::Arc;

use grebe_base::{Env, Error, Result};
use grebe_storage::Store;

use crate::{
    CommitMetadata, FileView, History, Instant, InstantTime, Savepoint, TableConfig, TableSchema,
};

#[derive(Debug)]
pub struct Survey {
    pub config: TableConfig,
    pub schema: TableSchema,
    /// With `commits` applied one by one, it gives each past snapshot that can still be read, and
    /// at the end the present one.
    pub baseline: FileView,
    /// The greatest requested and completion time in `baseline`. `None` if no history is lost.
    pub horizon: Option<(InstantTime, InstantTime)>,
    /// In the order of completion, archived ones too. Their stats are those of the files as they
    /// lie, and they have no extra metadata.
    pub commits: Vec<(Instant, Arc<CommitMetadata>)>,
    /// The active timeline, savepoints aside.
    pub timeline: Vec<(Instant, Option<Arc<CommitMetadata>>)>,
    pub history: History,
    /// Each with its completion time and its snapshot.
    pub savepoints: Vec<(Savepoint, InstantTime, FileView)>,
    /// Data files that none of these snapshots needs, and no pending instant owns.
    pub unused: Vec<String>,
    /// Why Grebe cannot write the table as it is.
    pub write_refusal: Option<String>,
}

pub async fn survey(
    store: &Arc<dyn Store>,
    _env: &Env,
    _earlier: Option<&Survey>,
) -> Result<Arc<Survey>> {
    let location = store.location();
    Err(Error::invalid(format!("{location} cannot be attached yet")))
}

impl Survey {
    pub async fn is_current(&self, _store: &dyn Store) -> Result<bool> {
        Ok(false)
    }
}
