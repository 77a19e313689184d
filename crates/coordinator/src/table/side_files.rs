//! The coordinator's own files inside a table: checkpoints, savepoints, restore points and the
//! commits that it inherited, as versioned JSON.
//!
//! Each is written first, and counts only once a decision names it.

use grebe_base::{ErrorKind, Result};
use grebe_cluster::{read_versioned, versioned};
use grebe_hudi::InstantTime;
use grebe_tasks::SIDE_FOLDER;
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::Table;
use crate::state::Contents;

/// `time` is that of the clean or restore that wrote it.
pub(crate) fn checkpoint_path(time: InstantTime) -> String {
    format!("{SIDE_FOLDER}/checkpoints/{time}")
}

pub(crate) fn savepoint_path(commit: InstantTime) -> String {
    format!("{SIDE_FOLDER}/savepoints/{commit}")
}

/// `time` is that of the clean that wrote it.
pub(crate) fn restore_point_path(time: InstantTime, number: usize) -> String {
    format!("{SIDE_FOLDER}/restore_points/{time}_{number}")
}

/// `time` is when Grebe took the table over.
pub(crate) fn inheritance_path(time: InstantTime) -> String {
    format!("{SIDE_FOLDER}/inherited/{time}")
}

impl Table {
    pub async fn put_side_file(&self, path: &str, content: &impl Serialize) -> Result<()> {
        self.store.put(path, versioned(content)?).await
    }

    pub async fn read_side_file<T: DeserializeOwned>(&self, path: &str) -> Result<T> {
        read_versioned(&*self.store, path).await
    }

    /// `None` if it is lost or damaged, which must not stop the table's services.
    pub async fn read_restore_point(&self, path: &str) -> Result<Option<Contents>> {
        match self.read_side_file(path).await {
            Err(cause) if cause.kind() == ErrorKind::DataLoss => {
                tracing::warn!(%cause, table = self.info().name, "a restore point is lost");
                Ok(None)
            }
            read => read.map(Some),
        }
    }

    /// A failure is only logged: Hudi ignores these files, and the next takeover clears them.
    pub async fn delete_side_files(&self) {
        let delete = async {
            let files = self.store.list(SIDE_FOLDER).await?.into_iter();
            self.store
                .delete(&Vec::from_iter(files.map(|it| it.path)))
                .await
        };
        if let Err(cause) = delete.await {
            tracing::warn!(%cause, table = self.info().name, "cannot delete a detached table's side files");
        }
    }
}
