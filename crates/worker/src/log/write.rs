use std::sync::Arc;

use arrow::array::{Array, RecordBatch};
use bytes::Bytes;
use futures::TryStreamExt;
use grebe_base::Result;
use grebe_hudi::{BlockContent, BlockEncoder, Positions, file_path, log_file_name};

use super::LogBlock;
use crate::batches::{bundle, concat, take_rows, text_column};
use crate::place::positions_of;
use crate::protocol::WriteTask;
use crate::worker::Worker;
use crate::write::{Stamp, WrittenFile};

const BLOCK_ROWS: usize = 32_768;
const BLOCK_BYTES: usize = 4 << 20;

impl Worker {
    pub(crate) async fn write_log(self: &Arc<Self>, task: &Arc<WriteTask>) -> Result<WrittenFile> {
        let (table, slice) = (&task.table, &task.slice);
        let name = log_file_name(&slice.file_id, task.number, task.instant);
        let path = file_path(&slice.partition, &name);
        let encoder = Arc::new(BlockEncoder::new(&table.config.name, &table.schema)?);
        let mut upload = self.store(table)?.upload(&path).await?;
        let (mut offset, mut rows) = (0, 0);

        // Deletes go first, because a row may follow the delete of its own key.
        let deletes = self.read_runs(task.changes.deleted_keys.clone());
        let data = self.read_runs(task.changes.rows.iter().chain(&task.new_rows).cloned());
        for (routed, is_data) in [(deletes, false), (data, true)] {
            let mut bundles = std::pin::pin!(bundle(routed, BLOCK_ROWS, BLOCK_BYTES));
            while let Some(batches) = bundles.try_next().await? {
                let (task, encoder) = (Arc::clone(task), Arc::clone(&encoder));
                let stamp = is_data.then(|| Stamp::new(&task, &task.slice.file_id, rows));
                if is_data {
                    rows += batches.iter().map(|it| it.num_rows() as u64).sum::<u64>();
                }
                let encode = move || encode_blocks(&task, &encoder, &concat(&batches)?, stamp);
                for (bytes, content) in self.env.blocking(encode).await? {
                    let block = LogBlock {
                        content,
                        stored_bytes: bytes.len() as u64,
                    };
                    upload.write(bytes).await?;
                    // Only a commit can lead a reader to this entry, so it is safe to add now.
                    let key = LogBlock::cache_key(table, &path, offset);
                    offset += block.stored_bytes;
                    let size = block.memory_bytes();
                    self.memory.remember(key, Arc::new(block), size);
                }
            }
        }
        self.env.fault_point("worker.finish");
        let size = upload.finish().await?;
        Ok(WrittenFile { name, size, rows })
    }
}

/// Spark wants a position for every record of a block, in order, or none at all. So records
/// of keys that the base file lacks get a block of their own.
fn encode_blocks(
    task: &WriteTask,
    encoder: &BlockEncoder,
    routed: &RecordBatch,
    mut stamp: Option<Stamp>,
) -> Result<Vec<(Bytes, BlockContent)>> {
    let positions = positions_of(routed)?;
    let (mut based, baseless): (Vec<u32>, Vec<u32>) =
        (0..routed.num_rows() as u32).partition(|row| positions.is_valid(*row as usize));
    based.sort_unstable_by_key(|row| positions.value(*row as usize));

    let mut blocks = Vec::new();
    for (rows, base) in [(based, task.slice.base.as_ref()), (baseless, None)] {
        if rows.is_empty() {
            continue;
        }
        let records = take_rows(routed, rows)?;
        let positions = positions_of(&records)?;
        let positions = base.map(|base| Positions {
            base_instant: base.instant,
            rows: positions.values(),
        });
        blocks.push(match &mut stamp {
            Some(stamp) => {
                let rows = stamp.apply(&records)?;
                let bytes = encoder.data_block(task.instant, &rows, positions)?;
                (bytes, BlockContent::Rows(rows))
            }
            None => {
                let (partition, keys) = (&task.slice.partition, text_column(&records, 0)?);
                let bytes = encoder.delete_block(task.instant, partition, keys, positions)?;
                (bytes, BlockContent::Deletes(keys.clone()))
            }
        });
    }
    Ok(blocks)
}
