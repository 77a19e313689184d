//! Where a committed file is: in its partition, among the replaced files, or only in memory.

use std::sync::Arc;

use grebe_base::{ErrorKind, Result};
use grebe_storage::{Store, Stores, file_in_memory};
use grebe_tasks::{REPLACED_FOLDER, TableInfo, open_table_store};

use crate::worker::Worker;

#[derive(Clone)]
pub(crate) struct CommittedFile {
    pub path: Arc<str>,
    store: Arc<dyn Store>,
    stores: Arc<dyn Stores>,
}

impl CommittedFile {
    /// A replaced file may be moved at any moment. It is copied first, so one of the places has it.
    pub async fn read<T, F>(&self, read: impl Fn(Arc<dyn Store>) -> F) -> Result<T>
    where
        F: Future<Output = Result<T>>,
    {
        let missing = match read(Arc::clone(&self.store)).await {
            Err(cause) if matches!(cause.kind(), ErrorKind::NotFound | ErrorKind::DataLoss) => {
                cause
            }
            outcome => return outcome,
        };
        let folder = self.store.location().join(REPLACED_FOLDER);
        let Ok(replaced) = folder.and_then(|it| open_table_store(&*self.stores, &it)) else {
            return Err(missing);
        };
        match replaced.size(&self.path).await? {
            Some(_) => Box::pin(read(replaced)).await,
            None => Err(missing),
        }
    }
}

impl Worker {
    pub(crate) fn committed_file(&self, table: &TableInfo, path: &str) -> Result<CommittedFile> {
        let store = match table.unstored.iter().find(|file| file.path == path) {
            Some(file) => file_in_memory(&self.env, path, file.content.clone())?,
            None => self.store(table)?,
        };
        Ok(CommittedFile {
            path: path.into(),
            store,
            stores: Arc::clone(&self.stores),
        })
    }
}
