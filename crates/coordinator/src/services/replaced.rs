//! Moving the files of replaced file groups out of other engines' sight.
//!
//! Those engines learn of a replaced group only from the active timeline. While its files lie in
//! their partition for the sake of history, archival cannot pass the commit that replaced it.

use std::collections::BTreeSet;
use std::sync::Arc;

use grebe_base::Result;
use grebe_hudi::{DataFileName, FileView, InstantTime, split_path};
use grebe_tasks::REPLACED_FOLDER;

use super::Services;
use crate::table::{Table, data_file_instant};
use crate::workers::all;

const COPIES_AT_ONCE: usize = 8;

pub(super) fn moved_path(path: &str) -> String {
    format!("{REPLACED_FOLDER}/{path}")
}

/// The partition and id of a data file's group, unless `view` has that group.
pub(super) fn replaced_group(path: &str, view: &FileView) -> Option<(String, String)> {
    let (partition, name) = data_file_instant(path).map(|_| split_path(path))?;
    let file_id = DataFileName::parse(name)?.file_id.to_string();
    view.slice(partition, &file_id)
        .is_none()
        .then(|| (partition.to_owned(), file_id))
}

impl Services {
    /// For a replace commit that nothing else keeps from archival, and those before it. Other
    /// engines hear of it as a clean, and then refuse to travel back further.
    pub(super) async fn move_replaced(
        self: &Arc<Self>,
        table: &Arc<Table>,
        through: InstantTime,
    ) -> Result<()> {
        let requested = self.times.next_reserved(table).await?;
        let mut files = table.store.list("").await?;
        {
            let state = table.state.lock();
            let later = state
                .past
                .commits
                .iter()
                .filter(|(it, _)| it.requested > through);
            let later = later.flat_map(|(commit, _)| &commit.metadata.replaced);
            let later = later
                .flat_map(|(partition, ids)| ids.iter().map(|id| (partition.clone(), id.clone())));
            let replaced_later = BTreeSet::from_iter(later);
            let saved = state.savepoints.values().flat_map(|it| it.contents.paths());
            let staying =
                BTreeSet::from_iter(saved.chain(state.past.baseline.doomed.iter().cloned()));
            files.retain(|file| {
                data_file_instant(&file.path) <= Some(through)
                    && replaced_group(&file.path, &state.current.view)
                        .is_some_and(|it| !replaced_later.contains(&it))
                    && !staying.contains(&file.path)
            });
        }
        let copies = files
            .iter()
            .map(async |file| table.store.copy(file, &moved_path(&file.path)).await);
        all(copies.collect(), COPIES_AT_ONCE).await?;

        let moved = Vec::from_iter(files.into_iter().map(|file| file.path));
        let mut baseline = table.state.lock().past.baseline.clone();
        baseline.moved_through = baseline.moved_through.max(Some(through));
        baseline.doomed.extend(moved.iter().cloned());
        self.commit_clean(table, requested, baseline, moved).await?;
        self.delete_doomed(table).await
    }
}
