//! A slice as it will be once some placed rows are written.
//!
//! That is what a transaction reads, and what a bucket is rewritten from.

use std::sync::Arc;

use arrow::array::{BooleanArray, RecordBatch};
use arrow::compute::filter_record_batch;
use async_stream::try_stream;
use futures::{StreamExt, TryStreamExt, stream};
use grebe_base::Result;
use grebe_hudi::FileSlice;
use grebe_tasks::{
    Batches, GroupOverlay, KEY_COLUMN, Layer, Run, RunSelection, TABLE_WIDE_LANE, TableInfo,
};

use crate::batches::{OrInternal, bundle, concat, text_column};
use crate::cache::{Item, Key};
use crate::index::{KeyId, KeySet, RunKind};
use crate::place::{ROUTING_BYTES, ROUTING_ROWS};
use crate::scan::{Part, ScanRequest, filter_and_drop};
use crate::worker::Worker;
use crate::write::Stamp;

fn overlay_of<'a>(layer: &'a Layer, slice: &FileSlice) -> Option<&'a GroupOverlay> {
    layer.groups.get(&slice.partition)?.get(&slice.file_id)
}

impl Worker {
    pub(crate) fn scan_uncommitted(self: &Arc<Self>, mut request: ScanRequest) -> Batches {
        let mut table = TableInfo::clone(&request.table);
        let layers = std::mem::take(&mut table.uncommitted);
        request.table = Arc::new(table);
        let is_overlaid = |(slice, _): &mut (Arc<FileSlice>, Part)| {
            layers.iter().any(|it| overlay_of(it, slice).is_some())
        };
        let overlaid = Vec::from_iter(request.slices.extract_if(.., is_overlaid));
        let (worker, untouched) = (Arc::clone(self), self.scan(request.clone()));
        request.slices.clear();
        let wanted = request.keys.as_ref().map(|keys| {
            Arc::new(
                keys.iter()
                    .flatten()
                    .map(|key| self.key_hasher.id(key))
                    .collect(),
            )
        });
        let overlaid = stream::iter(overlaid).flat_map(move |(slice, part)| {
            worker.scan_overlaid(request.clone(), slice, part, layers.clone(), wanted.clone())
        });
        untouched.chain(overlaid).boxed()
    }

    /// With `wanted` keys it gives no other rows, as it does not know which of those are current.
    fn scan_overlaid(
        self: &Arc<Self>,
        mut request: ScanRequest,
        slice: Arc<FileSlice>,
        part: Part,
        layers: Vec<Arc<Layer>>,
        wanted: Option<Arc<KeySet>>,
    ) -> Batches {
        let worker = Arc::clone(self);
        Box::pin(try_stream! {
            let (table, filter) = (Arc::clone(&request.table), request.rows.clone());
            let mut columns = request.columns.clone();
            if slice.files().next().is_some() {
                let changes = layers.iter().filter_map(|it| Some(&overlay_of(it, &slice)?.changes));
                let runs = changes.flat_map(|it| it.rows.iter().chain(&it.deleted_keys));
                // At most the keys of one file group, which are limited so that they fit in memory.
                let runs = Vec::from_iter(runs.cloned());
                let hidden = worker.keys_of_runs(runs, RunKind::Routed, wanted.clone()).await?;
                let is_wanted = |id: &KeyId| wanted.as_ref().is_none_or(|it| it.contains(id));
                request.slices.push((Arc::clone(&slice), part));
                request.columns.push(KEY_COLUMN);
                for await rows in worker.scan(request) {
                    let stays = |id: &KeyId| is_wanted(id) && !hidden.contains(id);
                    let mut rows = worker.keep_keys(&rows?, columns.len(), stays)?;
                    rows.remove_column(columns.len());
                    yield rows;
                }
            }
            columns.extend(filter.iter().flat_map(|it| it.columns()));
            for (at, layer) in layers.iter().enumerate().filter(|_| part.index == 0) {
                let Some(overlay) = overlay_of(layer, &slice) else { continue };
                let superseded = worker.superseded_keys(&table, &slice, &layers[at + 1..]).await?;
                let (time, number) = (layer.time, overlay.number);
                let mut stamp = Stamp::new(&table, &slice, time, number, &slice.file_id);
                let runs = overlay.changes.rows.iter().chain(&overlay.new_rows).cloned().collect();
                for await rows in worker.read_keyed(runs, RunKind::Routed, wanted.clone()) {
                    let mut rows = stamp.apply(&rows?)?;
                    if !superseded.is_empty() {
                        let stays = |id: &KeyId| !superseded.iter().any(|it| it.contains(id));
                        rows = worker.keep_keys(&rows, KEY_COLUMN, stays)?;
                    }
                    let rows = rows.project(&columns).or_internal()?;
                    yield match &filter {
                        Some(filter) => filter_and_drop(&**filter, &rows)?,
                        None => rows,
                    };
                }
            }
        })
    }

    fn keep_keys(
        &self,
        rows: &RecordBatch,
        key_column: usize,
        stays: impl Fn(&KeyId) -> bool,
    ) -> Result<RecordBatch> {
        let keep = BooleanArray::from_unary(text_column(rows, key_column)?, |key| {
            stays(&self.key_hasher.id(key))
        });
        filter_record_batch(rows, &keep).or_internal()
    }

    /// Those of the slice's lane, for each of the `later` layers that has any.
    async fn superseded_keys(
        self: &Arc<Self>,
        table: &TableInfo,
        slice: &FileSlice,
        later: &[Arc<Layer>],
    ) -> Result<Vec<Arc<KeySet>>> {
        let lane = if table.config.table_wide_key {
            TABLE_WIDE_LANE
        } else {
            &slice.partition
        };
        let mut sets = Vec::new();
        for layer in later {
            if let Some(runs @ [first, ..]) = layer.supersedes.get(lane).map(Vec::as_slice) {
                let load = async {
                    let keys = self
                        .keys_of_runs(runs.to_vec(), RunKind::Staged, None)
                        .await?;
                    let bytes = keys.allocation_size();
                    Ok((keys, bytes))
                };
                let key = Key::new(first.job, format!("{}/{lane}", layer.time), Item::LayerKeys);
                sets.push(self.memory.cached(key, load).await?);
            }
        }
        Ok(sets)
    }

    pub(crate) async fn select_rows(self: &Arc<Self>, task: RunSelection) -> Result<Option<Run>> {
        let keys = self.keys_of_runs(task.later, RunKind::Staged, None).await?;
        let selected = self.read_keyed(task.staged, RunKind::Staged, Some(Arc::new(keys)));
        let (mut bundles, mut run) = (bundle(selected, ROUTING_ROWS, ROUTING_BYTES).boxed(), None);
        while let Some(batches) = bundles.try_next().await? {
            let name = format!("earlier/{}", task.lane);
            run = Some(
                self.spool
                    .append(task.job, &name, concat(&batches)?)
                    .await?,
            );
        }
        Ok(run)
    }
}
