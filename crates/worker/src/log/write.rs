use std::sync::Arc;

use arrow::array::{RecordBatch, StringArray};
use bytes::Bytes;
use futures::TryStreamExt;
use grebe_base::Result;
use grebe_hudi::{
    BlockContent, BlockEncoder, DecodedBlock, FileSlice, InstantTime, Positions, TableSchema,
    file_path, log_file_name,
};
use grebe_storage::Upload;
use grebe_tasks::{Batches, TableInfo};

use super::LogBlock;
use crate::batches::{bundle, bundle_bytes, pick_rows, text_column};
use crate::cache::{Item, Key};
use crate::delivery::Delivery;
use crate::place::positions_of;
use crate::worker::Worker;
use crate::write::WrittenFile;

const BLOCK_ROWS: usize = 32_768;
const BLOCK_BYTES: usize = 4 << 20;
/// About what the buffers of an encoder grow to.
const ENCODER_BYTES: usize = 64 << 10;

/// Writes one log. The last column of each batch that it takes has the positions in the base file.
pub(crate) struct LogWriter<'a> {
    worker: &'a Worker,
    table: &'a TableInfo,
    blocks: Arc<Blocks>,
    upload: Box<dyn Upload>,
    file: WrittenFile,
}

impl<'a> LogWriter<'a> {
    pub async fn new(
        worker: &'a Worker,
        table: &'a TableInfo,
        slice: &Arc<FileSlice>,
        instant: InstantTime,
        number: u32,
        delivery: &Delivery,
    ) -> Result<Self> {
        let name = log_file_name(&slice.file_id, number, instant);
        let path = file_path(&slice.partition, &name);
        Ok(Self {
            worker,
            table,
            blocks: Arc::new(Blocks {
                encoder: worker.block_encoder(table)?,
                slice: Arc::clone(slice),
                instant,
            }),
            upload: worker.new_file(table, &path, delivery).await?,
            file: WrittenFile {
                name,
                size: 0,
                rows: 0,
            },
        })
    }

    /// The first column has the keys.
    pub async fn add_deletes(&mut self, keys: Batches) -> Result<()> {
        let content = |keys: &RecordBatch| Ok(BlockContent::Deletes(text_column(keys, 0)?.clone()));
        self.add(keys, content).await
    }

    /// `stored` gives records the table's columns, meta columns included.
    pub async fn add_rows(
        &mut self,
        records: Batches,
        mut stored: impl FnMut(&RecordBatch) -> Result<RecordBatch> + Send + 'static,
    ) -> Result<()> {
        self.add(records, move |records| {
            stored(records).map(BlockContent::Rows)
        })
        .await
    }

    pub async fn finish(mut self) -> Result<WrittenFile> {
        // A file of no bytes is not a log.
        if self.file.size == 0 {
            let nothing = BlockContent::Deletes(StringArray::new_null(0));
            let (bytes, block) = self.blocks.encode(nothing, None)?;
            self.write(bytes, block).await?;
        }
        self.worker.env.fault_point("worker.finish");
        self.file.size = self.upload.finish().await?;
        Ok(self.file)
    }

    async fn add(
        &mut self,
        records: Batches,
        mut content: impl FnMut(&RecordBatch) -> Result<BlockContent> + Send + 'static,
    ) -> Result<()> {
        let mut bundles = std::pin::pin!(bundle(records, BLOCK_ROWS, BLOCK_BYTES));
        while let Some(batches) = bundles.try_next().await? {
            let (blocks, bytes) = (Arc::clone(&self.blocks), bundle_bytes(&batches));
            let encode = move || Ok((blocks.of(&batches, &mut content)?, content));
            let encoded;
            (encoded, content) = self.worker.env.compute_over(bytes, encode).await?;
            for (bytes, block) in encoded {
                self.write(bytes, block).await?;
            }
        }
        Ok(())
    }

    async fn write(&mut self, bytes: Bytes, decoded: DecodedBlock) -> Result<()> {
        if let BlockContent::Rows(rows) = &decoded.content {
            self.file.rows += rows.num_rows() as u64;
        }
        let block = LogBlock {
            decoded,
            stored_bytes: bytes.len() as u64,
        };
        self.upload.write(bytes).await?;
        // Only a commit can lead a reader to this entry, so it is safe to add now.
        let path = file_path(&self.blocks.slice.partition, &self.file.name);
        let key = LogBlock::cache_key(self.table, &path, self.file.size);
        self.file.size += block.stored_bytes;
        let size = block.memory_bytes();
        self.worker.memory.remember(key, Arc::new(block), size);
        Ok(())
    }
}

impl Worker {
    /// Making one takes longer than encoding a small log.
    fn block_encoder(&self, table: &TableInfo) -> Result<Arc<BlockEncoder>> {
        let key = Key::new(table.id, &*table.config.name, Item::BlockEncoder);
        let known = (self.memory.cache).get::<(TableSchema, Arc<BlockEncoder>)>(&key);
        if let Some((_, encoder)) = known.as_deref().filter(|it| it.0 == table.schema) {
            return Ok(Arc::clone(encoder));
        }
        let encoder = Arc::new(BlockEncoder::new(&table.config.name, &table.schema)?);
        let bytes = ENCODER_BYTES + table.schema.with_meta().fields().size();
        (self.memory).remember(
            key,
            Arc::new((table.schema.clone(), encoder.clone())),
            bytes,
        );
        Ok(encoder)
    }
}

/// Encodes the blocks of one log, on any thread.
struct Blocks {
    encoder: Arc<BlockEncoder>,
    slice: Arc<FileSlice>,
    instant: InstantTime,
}

impl Blocks {
    /// Spark wants a position for every record of a block, in order, or none at all. So records
    /// of keys that the base file lacks get a block of their own.
    fn of(
        &self,
        batches: &[RecordBatch],
        mut content: impl FnMut(&RecordBatch) -> Result<BlockContent>,
    ) -> Result<Vec<(Bytes, DecodedBlock)>> {
        let (mut based, mut baseless) = (Vec::new(), Vec::new());
        for (batch, records) in batches.iter().enumerate() {
            for (row, position) in positions_of(records)?.iter().enumerate() {
                match position {
                    Some(position) => based.push((position, (batch, row))),
                    None => baseless.push((batch, row)),
                }
            }
        }
        based.sort_unstable();
        let based = based.into_iter().map(|(_, record)| record).collect();

        let mut blocks = Vec::new();
        for (rows, base) in [(based, self.slice.base.as_ref()), (baseless, None)] {
            if rows.is_empty() {
                continue;
            }
            let records = pick_rows(batches, &rows)?;
            let positions = positions_of(&records)?;
            let positions = base.map(|base| Positions {
                base_instant: base.instant,
                rows: positions.values(),
            });
            blocks.push(self.encode(content(&records)?, positions)?);
        }
        Ok(blocks)
    }

    fn encode(
        &self,
        content: BlockContent,
        positions: Option<Positions>,
    ) -> Result<(Bytes, DecodedBlock)> {
        let bytes = match &content {
            BlockContent::Rows(rows) => self.encoder.data_block(self.instant, rows, positions),
            BlockContent::Deletes(keys) => {
                (self.encoder).delete_block(self.instant, &self.slice.partition, keys, positions)
            }
        };
        Ok((bytes?, DecodedBlock::new(content, positions)))
    }
}
