//! Finding keys in a tombstone file by its row groups, of which only those are read whose keys span
//! one of them. A large file is sorted, so that is one row group for a key.

use std::sync::Arc;

use futures::TryStreamExt;
use grebe_base::Result;
use grebe_tasks::{TableInfo, TombstoneFile};
use parquet::file::metadata::RowGroupMetaData;

use super::file::{Tombstone, check_format, in_table_types, tombstones_in};
use crate::cache::{Item, Key};
use crate::index::KeyId;
use crate::worker::Worker;

impl Worker {
    /// Calls `visit` with each tombstone of the file for one of `keys`, which ascend by their text.
    pub(super) async fn search_tombstones(
        &self,
        table: &Arc<TableInfo>,
        file: &TombstoneFile,
        keys: &[(&str, KeyId)],
        mut visit: impl FnMut(&Tombstone),
    ) -> Result<()> {
        let source = self.source(table, &file.path, file.size)?;
        let open = async {
            let (footer, checksums) = source.footer(0).await?;
            check_format(&source, &footer)?;
            let bytes = footer.memory_size() + checksums.memory_bytes();
            Ok(((Arc::new(footer), checksums), bytes))
        };
        let footer = self.memory.cached(source.key(Item::Footer), open).await?;
        for (number, row_group) in footer.0.row_groups().iter().enumerate() {
            let spanned = spanned_by(row_group, keys);
            if spanned.is_empty() {
                continue;
            }
            let load = async {
                let rows = (source.clone()).into_rows_of(Arc::clone(&footer), vec![number], None);
                let (mut rows, mut all) = (in_table_types(&source, rows)?, Vec::new());
                while let Some(rows) = rows.try_next().await? {
                    all.extend(tombstones_in(&rows, &self.key_hasher)?);
                }
                all.sort_unstable_by_key(|it| it.key);
                let values: usize = all.iter().map(|it| it.value.heap_bytes()).sum();
                let bytes = all.capacity() * size_of::<Tombstone>() + values;
                Ok((all, bytes))
            };
            let item = Item::TombstoneGroup(number as u32);
            let key = Key::new(table.index_id(), &*file.path, item);
            let all = self.memory.cached(key, load).await?;
            for (_, key) in spanned {
                let later = all[all.partition_point(|it| it.key < *key)..].iter();
                later.take_while(|it| it.key == *key).for_each(&mut visit);
            }
            tokio::task::consume_budget().await;
        }
        Ok(())
    }
}

fn spanned_by<'a, T>(row_group: &RowGroupMetaData, keys: &'a [(&str, T)]) -> &'a [(&'a str, T)] {
    let statistics = row_group.columns().first().and_then(|it| it.statistics());
    let bounds = statistics.and_then(|it| it.min_bytes_opt().zip(it.max_bytes_opt()));
    bounds.map_or(keys, |(least, greatest)| {
        let later = &keys[keys.partition_point(|(key, _)| key.as_bytes() < least)..];
        &later[..later.partition_point(|(key, _)| key.as_bytes() <= greatest)]
    })
}
