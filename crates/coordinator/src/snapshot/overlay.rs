//! A transaction's writes to one table, placed against its snapshot as a commit would place them.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use grebe_base::{Error, Result};
use grebe_hudi::{CommitMetadata, FileSlice, FileView, Operation};
use grebe_tasks::{GroupOverlay, TableInfo, Uncommitted};

use super::Snapshot;
use crate::times::Times;
use crate::workers::Workers;
use crate::write::{Changes, Placed, PlacedRows, Placer, Staged, fresh_file_id};

pub(crate) struct Overlay {
    /// Tells the workers what to lay over each slice.
    pub table: Arc<TableInfo>,
    /// The snapshot's, less what is overwritten, and with a group of no files for new keys.
    pub view: FileView,
    _rows: PlacedRows,
}

impl Overlay {
    pub async fn new(
        workers: Arc<Workers>,
        times: Arc<Times>,
        snapshot: Snapshot,
        writes: Vec<Arc<Staged>>,
    ) -> Result<Self> {
        let (table, mut view) = (&snapshot.version.table, snapshot.version.view.clone());
        writes.iter().try_for_each(|write| write.check_columns())?;
        let changes = Changes::of(
            table,
            &view,
            &Vec::from_iter(writes.iter().map(Arc::as_ref)),
        )?;
        let rows = PlacedRows::new(&workers);
        let mut info = TableInfo::clone(&table.info());
        // New keys share one group here, whatever their buckets.
        info.config.buckets = None;
        let time = times.next(table)?;
        let placer = Placer {
            times: &times,
            table,
            info: Arc::new(info.clone()),
            view: &view,
            rows: &rows,
            instant: time,
            inline_bytes: None,
        };
        let tombstones_stay = table.tombstone_files.read().await;
        let lanes = placer.place(&changes).await?;
        drop(tombstones_stay);

        remove_partitions(&mut view, &changes.overwritten)?;
        let (mut groups, mut numbers) = (BTreeMap::<_, BTreeMap<_, _>>::new(), 0..);
        for Placed { slices, placement } in lanes {
            let changed = placement.changed.into_iter().map(|(at, changes)| {
                let unknown = || Error::internal("a placement names a slice that it was not given");
                Result::<_>::Ok((
                    FileSlice::clone(slices.get(at).ok_or_else(unknown)?),
                    changes,
                    None,
                ))
            });
            let new = placement.unplaced.into_iter().map(|(partition, unplaced)| {
                let group = FileSlice::empty(&partition, fresh_file_id(&workers.term.env, None));
                Ok((group, Default::default(), Some(unplaced.rows)))
            });
            for (group, number) in changed.chain(new).zip(&mut numbers) {
                let (mut slice, changes, new_rows) = group?;
                let added = changes.inserts + new_rows.as_ref().map_or(0, |run| run.row_count());
                slice.live_rows = (slice.live_rows + added).saturating_sub(changes.deletes);
                let overlay = GroupOverlay {
                    number,
                    changes,
                    new_rows,
                };
                let in_partition = groups.entry(slice.partition.clone()).or_default();
                in_partition.insert(slice.file_id.clone(), overlay);
                view.insert(slice);
            }
        }
        info.uncommitted = Some(Arc::new(Uncommitted { time, groups }));
        Ok(Self {
            table: Arc::new(info),
            view,
            _rows: rows,
        })
    }
}

fn remove_partitions(view: &mut FileView, partitions: &BTreeSet<String>) -> Result<()> {
    let mut overwrite = CommitMetadata::new(Operation::InsertOverwrite, String::new());
    for partition in partitions {
        let ids = view.slices_in(partition).map(|slice| slice.file_id.clone());
        overwrite.replaced.insert(partition.clone(), ids.collect());
    }
    view.apply(&overwrite)
}
