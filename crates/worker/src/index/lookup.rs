//! Finding keys in slices, for writers and for queries by key.

use std::sync::Arc;

use arrow::array::StringArray;
use futures::future::try_join;
use futures::{FutureExt, StreamExt, TryStreamExt, stream};
use grebe_base::Result;
use grebe_hudi::FileSlice;
use grebe_tasks::{CurrentSlice, Hit, LookupRequest, TableInfo};
use roaring::RoaringBitmap;

use super::base_keys::{InBase, Wanted};
use super::group_map::KeyShare;
use super::merged::Logs;
use super::{KeyId, Keys, MergedView, Row};
use crate::worker::Worker;

/// Opening a small file is mostly waiting for storage, so more are opened at once than there are
/// cores. Their size bounds the memory that this takes.
const FILES_AT_ONCE: u64 = 64;
const BYTES_AT_ONCE: u64 = 8 << 20;

impl Worker {
    pub(crate) async fn look_up_keys(
        self: &Arc<Self>,
        LookupRequest { table, slices }: LookupRequest,
        keys: StringArray,
    ) -> Result<Vec<Vec<Hit>>> {
        let keys = Arc::new(self.key_hasher.identify(keys));
        if let [slice] = slices.as_slice() {
            return Ok(vec![self.hits_in(&table, slice, &keys).await?]);
        }
        let all: Vec<_> = slices.iter().map(|it| &it.slice).collect();
        let shares = self.share_keys(&table, &all, &keys).await?;
        let mut hits = vec![Vec::new(); slices.len()];
        let shared = slices.into_iter().zip(shares).enumerate();
        let shared = Vec::from_iter(shared.filter_map(|(at, (it, keys))| Some((at, it, keys?))));
        let at_once = self.reads_at_once(shared.iter().map(|(_, it, _)| it.slice.bytes()));
        let look_up = |(at, slice, share): (usize, CurrentSlice, KeyShare)| {
            let (worker, table) = (Arc::clone(self), Arc::clone(&table));
            self.env.spawn(async move {
                let mut hits = worker.hits_in(&table, &slice, &share.keys).await?;
                if let Some(numbers) = share.numbers {
                    (hits.iter_mut()).for_each(|hit| hit.key = numbers[hit.key as usize]);
                }
                Ok((at, hits))
            })
        };
        let mut lookups = stream::iter(shared).map(look_up).buffered(at_once);
        while let Some((at, found)) = lookups.try_next().await? {
            hits[at] = found;
        }
        Ok(hits)
    }

    /// For files or slices of these `sizes`.
    pub(super) fn reads_at_once(&self, sizes: impl Iterator<Item = u64>) -> usize {
        let largest = sizes.fold(BYTES_AT_ONCE / FILES_AT_ONCE, u64::max);
        (self.env.parallelism()).max((BYTES_AT_ONCE / largest) as usize)
    }

    /// Reads the slice's logs meanwhile, if they are not merged yet.
    async fn search_base(
        &self,
        table: &Arc<TableInfo>,
        slice: &FileSlice,
        keys: &Keys,
        wanted: Wanted,
    ) -> Result<InBase> {
        let mut search = Box::pin(self.find_in_base(table, slice, keys, wanted));
        if let Some(found) = search.as_mut().now_or_never() {
            return found;
        }
        let merge = async {
            if !slice.logs.is_empty() {
                self.merged_slice(table, slice, Logs::AtLeast).await?;
            }
            Ok(())
        };
        Ok(try_join(search, merge).await?.0)
    }

    async fn hits_in(
        &self,
        table: &Arc<TableInfo>,
        CurrentSlice { slice, compacting }: &CurrentSlice,
        keys: &Keys,
    ) -> Result<Vec<Hit>> {
        let base = self.search_base(table, slice, keys, Wanted::Orderings);
        let base = base.await?;
        let merged = match slice.logs.is_empty() {
            true if base.rows.is_empty() => return Ok(Vec::new()),
            true => None,
            false => Some(self.merged_slice(table, slice, Logs::Exactly).await?),
        };
        let hit = |key, id, in_base: Option<&Row>| {
            let logged = (merged.as_ref()).and_then(|it| it.hit(key, id, in_base, *compacting));
            logged.or_else(|| {
                in_base.map(|(position, ordering)| Hit {
                    key,
                    copies: 0,
                    current: Some(ordering.clone()),
                    position: Some(*position),
                    floor: Some(ordering.clone()),
                })
            })
        };
        let with_copies = |(key, id): (u32, &KeyId)| {
            let copies = base.repeats.iter().flat_map(|index| {
                let of_copy = move |copy| hit(key, copy, index.find(copy).as_ref());
                index.copies(*id).filter_map(of_copy)
            });
            Some(copies.fold(hit(key, *id, base.row(key as usize))?, add_copy))
        };
        Ok((0..).zip(&keys.ids).filter_map(with_copies).collect())
    }

    /// The merged view of a slice, and a superset of the rows in it that have one of `keys`.
    pub(crate) async fn view_for(
        &self,
        table: &Arc<TableInfo>,
        slice: &FileSlice,
        keys: Option<&Keys>,
    ) -> Result<(MergedView, Option<RoaringBitmap>)> {
        let mut found = Vec::new();
        if let Some(keys) = keys {
            let base = self.search_base(table, slice, keys, Wanted::Positions);
            let base = base.await?;
            for (at, id) in keys.ids.iter().enumerate() {
                found.push((*id, base.row(at).map(|(position, _)| *position)));
                let copies = base.repeats.iter().flat_map(|index| index.copies(*id));
                found.extend(copies.map(|copy| (copy, copy.copy_position())));
            }
        }
        let mut positions: Vec<_> = found.iter().filter_map(|it| it.1).collect();
        positions.sort_unstable();
        let mut rows = RoaringBitmap::from_iter(positions);
        let mut view = MergedView::default();
        if !slice.logs.is_empty() {
            let merged = self.merged_slice(table, slice, Logs::AtLeast).await?;
            view = merged.view(slice);
            for (id, position) in found {
                let logged = merged.rows_with(id, position, slice, &view);
                rows.insert_range(logged.unwrap_or_default());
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
