//! Finding keys in a slice, for writers and for queries by key.

use std::sync::Arc;

use arrow::array::StringArray;
use futures::{StreamExt, TryStreamExt, stream};
use grebe_base::Result;
use grebe_hudi::FileSlice;
use grebe_tasks::{CurrentSlice, Hit, LookupRequest, OrderingKey, TableInfo};
use roaring::RoaringBitmap;

use super::{KeyId, Keys, MergedView};
use crate::worker::Worker;

/// Opening a small slice is mostly waiting for storage, so more are opened at once than there are
/// cores. Their size bounds the memory that this takes.
const SLICES_AT_ONCE: u64 = 64;
const BYTES_AT_ONCE: u64 = 8 << 20;

impl Worker {
    pub(crate) async fn look_up_keys(
        self: &Arc<Self>,
        request: LookupRequest,
        keys: StringArray,
    ) -> Result<Vec<Vec<Hit>>> {
        let keys = Arc::new(self.key_hasher.identify(keys));
        if let [slice] = request.slices.as_slice() {
            return Ok(vec![self.hits_in(&request.table, slice, &keys).await?]);
        }
        let look_up = |slice| {
            let (worker, table, keys) = (self.clone(), request.table.clone(), keys.clone());
            let hits = async move { worker.hits_in(&table, &slice, &keys).await };
            self.env.spawn(hits)
        };
        let largest = request.slices.iter().map(|it| it.slice.bytes()).max();
        let fitting = BYTES_AT_ONCE / largest.unwrap_or(0).max(BYTES_AT_ONCE / SLICES_AT_ONCE);
        let at_once = self.env.parallelism().max(fitting as usize);
        let lookups = stream::iter(request.slices).map(look_up);
        lookups.buffered(at_once).try_collect().await
    }

    async fn hits_in(
        &self,
        table: &Arc<TableInfo>,
        CurrentSlice { slice, compacting }: &CurrentSlice,
        keys: &Keys,
    ) -> Result<Vec<Hit>> {
        let base = self.base_index_for(table, slice, keys).await?;
        let merged = match slice.logs.is_empty() {
            true => None,
            false => Some(self.merged_slice(table, slice, true).await?),
        };
        if base.is_none() && merged.is_none() {
            return Ok(Vec::new());
        }
        let hit = |key, id, in_base: Option<(u32, OrderingKey)>| match merged
            .as_ref()
            .and_then(|it| it.get(id))
        {
            Some(logged) => Some(Hit {
                key,
                copies: 0,
                current: logged.current().cloned(),
                position: logged.base.as_ref().map(|(position, _)| *position),
                floor: match compacting {
                    true => logged.peak.clone(),
                    false => logged.base.as_ref().map(|(_, ordering)| ordering.clone()),
                },
            }),
            None => in_base.map(|(position, ordering)| Hit {
                key,
                copies: 0,
                current: Some(ordering.clone()),
                position: Some(position),
                floor: Some(ordering),
            }),
        };
        let repeats = base.as_ref().filter(|index| index.repeats_keys(table));
        let with_copies = |((key, id), in_base): ((u32, &KeyId), _)| {
            let copies = repeats.iter().flat_map(|index| {
                (index.copies(*id)).filter_map(move |copy| hit(key, copy, index.find(copy)))
            });
            Some(copies.fold(hit(key, *id, in_base)?, add_copy))
        };
        let in_base = base.iter().flat_map(|index| index.find_all(&keys.ids));
        let in_base = in_base.chain(std::iter::repeat(None));
        let keys = (0..).zip(&keys.ids).zip(in_base);
        Ok(keys.filter_map(with_copies).collect())
    }

    /// The merged view of a slice, and a superset of the rows in it that have one of `keys`.
    pub(crate) async fn view_for(
        &self,
        table: &Arc<TableInfo>,
        slice: &FileSlice,
        keys: Option<&StringArray>,
    ) -> Result<(MergedView, Option<RoaringBitmap>)> {
        let mut keys = keys.map(|keys| self.key_hasher.identify(keys.clone()));
        let mut rows = RoaringBitmap::new();
        if let Some(keys) = &mut keys
            && let Some(index) = self.base_index_for(table, slice, keys).await?
        {
            if index.repeats_keys(table) {
                let copies: Vec<_> = keys.ids.iter().flat_map(|id| index.copies(*id)).collect();
                keys.ids.extend(copies);
            }
            rows.extend(keys.ids.iter().filter_map(|id| index.position(*id)));
        }
        if slice.logs.is_empty() {
            return Ok((MergedView::default(), keys.map(|_| rows)));
        }
        let merged = self.merged_slice(table, slice, false).await?;
        let view = merged.view(slice);
        let ids = keys.iter().flat_map(|keys| &keys.ids);
        let mut logged = ids.filter_map(|id| merged.get(*id));
        if !merged.is_ahead_of(slice) {
            rows.extend(logged.filter_map(|key| Some(key.visible()?.0)));
        } else if logged.next().is_some() {
            // The state no longer says where these keys' rows were at this snapshot.
            for block in &view.blocks {
                rows.insert_range(block.rows.clone());
            }
        }
        Ok((view, keys.map(|_| rows)))
    }
}

fn add_copy(first: Hit, copy: Hit) -> Hit {
    Hit {
        copies: first.copies + u32::from(first.current.is_some() && copy.current.is_some()),
        current: first.current.max(copy.current),
        floor: first.floor.max(copy.floor),
        ..first
    }
}
