use std::ops::Range;
use std::sync::Arc;

use arrow::datatypes::{Schema, SchemaRef};
use bytes::Bytes;
use grebe_base::{Error, Result};
use grebe_guard::memory;
use grebe_guard::parquet::plan_fetched;
use grebe_hudi::{
    COMMIT_TIME, ColumnMapping, DataFile, InstantTime, KeyFilter, PageChecksums, StoredRows,
    file_path,
};
use grebe_tasks::{COMMIT_TIME_COLUMN, TableInfo};
use parquet::DecodeResult;
use parquet::arrow::ProjectionMask;
use parquet::arrow::arrow_reader::{ArrowReaderMetadata, ArrowReaderOptions, RowSelection};
use parquet::arrow::push_decoder::{ParquetPushDecoder, ParquetPushDecoderBuilder};
use parquet::errors::ParquetError;
use parquet::file::metadata::{FileMetaData, ParquetMetaData, ParquetMetaDataBuilder};

use super::chunk::StoredChunk;
use super::decode::{FetchedRows, StoredRowGroup};
use crate::cache::{Item, Key};
use crate::scan::RowGroupFilter;
use crate::source::Source;
use crate::worker::Worker;

pub(crate) const BATCH_ROWS: usize = 8192;
const READ_AHEAD_BYTES: u64 = 8 << 20;

/// It is cached across changes of the schema, so each reader brings the table as it knows it.
pub(crate) struct BaseFile {
    source: Source,
    partition: String,
    instant: InstantTime,
    size: u64,
    metadata: ArrowReaderMetadata,
    checksums: PageChecksums,
    /// The first row of each row group, then the number of rows.
    boundaries: Vec<u32>,
    /// Only those who ask for it learn that it is damaged.
    key_filter: Result<Option<KeyFilter>>,
}

impl Worker {
    pub(crate) async fn open_base(
        &self,
        table: &Arc<TableInfo>,
        partition: &str,
        base: &DataFile,
    ) -> Result<Arc<BaseFile>> {
        let path = file_path(partition, &base.name);
        let open = async {
            let source = self.source(table, &path)?;
            let (footer, checksums) = source.footer(base.size).await?;
            let file = BaseFile::new(source, footer, checksums, partition, base)?;
            let filter = file
                .key_filter
                .iter()
                .flatten()
                .map(KeyFilter::memory_bytes);
            let bytes =
                file.footer().memory_size() + file.checksums.memory_bytes() + filter.sum::<usize>();
            Ok((file, bytes))
        };
        let key = Key::new(table.id, &path, Item::Footer);
        self.memory.cached(key, open).await
    }
}

impl BaseFile {
    fn new(
        source: Source,
        footer: ParquetMetaData,
        checksums: PageChecksums,
        partition: &str,
        base: &DataFile,
    ) -> Result<Self> {
        let (mut boundaries, mut rows) = (vec![0], 0_u32);
        for row_group in footer.row_groups() {
            let more = u32::try_from(row_group.num_rows()).ok();
            let sum = more.and_then(|more| rows.checked_add(more));
            rows = sum.ok_or_else(|| source.damaged("a row count is out of range"))?;
            boundaries.push(rows);
        }
        if u64::from(rows) != base.rows {
            let cause = format!("it has {rows} rows, but {} were committed", base.rows);
            return Err(source.damaged(cause));
        }
        let notes = footer.file_metadata().key_value_metadata();
        let key_filter = KeyFilter::from_footer(notes.map_or(&[], Vec::as_slice));
        let footer = Arc::new(without_notes(footer));
        let options = ArrowReaderOptions::new().with_skip_arrow_metadata(true);
        Ok(Self {
            partition: partition.to_owned(),
            instant: base.instant,
            size: base.size,
            metadata: source.decode(|| ArrowReaderMetadata::try_new(footer, options))?,
            source,
            checksums,
            boundaries,
            key_filter,
        })
    }

    pub fn path(&self) -> &str {
        &self.source.path
    }

    pub(super) fn source(&self) -> &Source {
        &self.source
    }

    pub(super) fn schema(&self) -> &SchemaRef {
        self.metadata.schema()
    }

    pub fn footer(&self) -> &ParquetMetaData {
        self.metadata.metadata()
    }

    pub fn row_groups(&self) -> usize {
        self.boundaries.len() - 1
    }

    pub fn rows(&self) -> u32 {
        self.boundaries[self.row_groups()]
    }

    pub fn rows_of(&self, row_group: usize) -> Range<u32> {
        self.boundaries[row_group]..self.boundaries[row_group + 1]
    }

    pub fn key_filter(&self) -> Result<Option<&KeyFilter>> {
        match &self.key_filter {
            Ok(filter) => Ok(filter.as_ref()),
            Err(cause) => Err(self.source.damaged(cause)),
        }
    }

    /// The filter sees the file's columns under the names that they have now.
    pub fn row_groups_kept_by(
        &self,
        table: &TableInfo,
        filter: &dyn RowGroupFilter,
    ) -> Result<Vec<bool>> {
        let stored = self.metadata.schema().fields();
        let mut names: Vec<_> = (0..stored.len()).map(|at| format!("#{at}")).collect();
        let mapping = self.columns(table, &table.stored_columns())?;
        for (origin, field) in mapping.origins().zip(table.schema.with_meta().fields()) {
            if let Some(at) = origin {
                names[at].clone_from(field.name());
            }
        }
        let fields = stored.iter().zip(names);
        let fields = fields.map(|(field, name)| field.as_ref().clone().with_name(name));
        let schema = Arc::new(Schema::new(fields.collect::<Vec<_>>()));
        Ok(filter.keep(self.footer(), &schema))
    }

    pub fn was_written_before(&self, row_group: usize, time: InstantTime) -> bool {
        let columns = self.footer().row_group(row_group).columns();
        (columns.get(COMMIT_TIME_COLUMN))
            .filter(|column| column.column_descr().name() == COMMIT_TIME)
            .and_then(|column| column.statistics()?.max_bytes_opt())
            .is_some_and(|latest| latest < time.to_string().as_bytes())
    }

    /// How to read `wanted`, which are positions in the table's schema with meta columns.
    pub fn columns(&self, table: &TableInfo, wanted: &[usize]) -> Result<Arc<ColumnMapping>> {
        let rows = StoredRows {
            schema: self.metadata.schema(),
            partition: &self.partition,
            instant: self.instant,
        };
        let mapping = table.mapping(rows, wanted);
        Ok(Arc::new(mapping.map_err(|it| self.source.damaged(it))?))
    }

    /// Reads the bytes of a row group, or of just the `selected` rows of the file, which ascend.
    /// Decoding is left to whoever takes the batches.
    pub async fn fetch(
        self: &Arc<Self>,
        row_group: usize,
        columns: &Arc<ColumnMapping>,
        selected: Option<&[u32]>,
    ) -> Result<FetchedRows> {
        let (source, roots) = (&self.source, columns.file_columns());
        if selected.is_none() {
            return self
                .fetch_chunks(row_group, Some(roots))
                .await?
                .decode(columns, None);
        }
        let most = selected.map_or(BATCH_ROWS, |it| it.len().clamp(1, BATCH_ROWS));
        let decoder_for = |rows| source.decode(|| self.decoder(row_group, roots, selected, rows));
        let mut decoder = decoder_for(most)?;
        let mut fetched_bytes = 0;
        let reader = loop {
            match source.decode(|| decoder.try_next_reader())? {
                DecodeResult::Data(reader) => break Some(reader),
                DecodeResult::Finished => break None,
                DecodeResult::NeedsData(ranges) => {
                    let data = self.read_pages(row_group, &ranges).await?;
                    fetched_bytes += data.iter().map(|it| it.len() as u64).sum::<u64>();
                    let batch_rows = self.batch_rows(row_group, &ranges, &data, most)?;
                    if batch_rows < most {
                        decoder = decoder_for(batch_rows)?;
                    }
                    source.decode(|| decoder.push_ranges(ranges, data))?;
                }
            }
        };
        let mut rows = FetchedRows::new(self, row_group, columns, selected, reader)?;
        rows.fetched_bytes = fetched_bytes;
        Ok(rows)
    }

    /// The stored bytes of the top-level columns `roots`, which ascend, or of all columns.
    pub async fn fetch_chunks(
        self: &Arc<Self>,
        row_group: usize,
        roots: Option<&[usize]>,
    ) -> Result<StoredRowGroup> {
        let (leaves, ranges): (Vec<_>, Vec<_>) =
            self.extents(row_group, roots)?.into_iter().unzip();
        let data = match ranges.is_empty() {
            true => Vec::new(),
            false => self.read_pages(row_group, &ranges).await?,
        };
        let chunks = ranges.iter().zip(data).map(|(range, bytes)| StoredChunk {
            start: range.start,
            bytes,
        });
        Ok(StoredRowGroup {
            file: Arc::clone(self),
            number: row_group,
            chunks: leaves.into_iter().zip(chunks).collect(),
        })
    }

    async fn read_pages(&self, row_group: usize, ranges: &[Range<u64>]) -> Result<Vec<Bytes>> {
        let data = self.source.read(ranges).await?;
        let row_group = std::slice::from_ref(self.footer().row_group(row_group));
        self.source
            .check_pages(&self.checksums, row_group, ranges, &data)?;
        Ok(data)
    }

    /// Fewer than `most` where a few bytes of these pages stand for very large rows.
    pub(super) fn batch_rows(
        &self,
        row_group: usize,
        ranges: &[Range<u64>],
        data: &[Bytes],
        most: usize,
    ) -> Result<usize> {
        let (group, wanted_bytes) = (self.footer().row_group(row_group), memory::limit() / 8);
        let plan = plan_fetched(group, ranges, data, most, wanted_bytes);
        Ok(plan.map_err(|error| self.source.unreadable(error))?.rows)
    }

    /// Each leaf under `roots`, and where its chunk lies.
    fn extents(
        &self,
        row_group: usize,
        roots: Option<&[usize]>,
    ) -> Result<Vec<(usize, Range<u64>)>> {
        let layout = self.metadata.parquet_schema();
        let is_wanted = |leaf: &usize| {
            roots.is_none_or(|roots| {
                roots
                    .binary_search(&layout.get_column_root_idx(*leaf))
                    .is_ok()
            })
        };
        let extents = (0..layout.num_columns()).filter(is_wanted).map(|leaf| {
            let (start, length) = self.footer().row_group(row_group).column(leaf).byte_range();
            (leaf, start..start + length)
        });
        self.source.decode(|| Ok::<_, Error>(extents.collect()))
    }

    /// How many row groups a scan may fetch at once.
    pub fn read_ahead(&self) -> usize {
        let row_group_bytes = self.size / self.row_groups().max(1) as u64;
        (READ_AHEAD_BYTES / row_group_bytes.max(1)).clamp(1, 4) as usize
    }

    pub(super) fn decoder(
        &self,
        row_group: usize,
        roots: &[usize],
        selected: Option<&[u32]>,
        batch_rows: usize,
    ) -> Result<ParquetPushDecoder, ParquetError> {
        let rows = self.rows_of(row_group);
        let mask = ProjectionMask::roots(self.metadata.parquet_schema(), roots.iter().copied());
        let mut builder = ParquetPushDecoderBuilder::new_with_metadata(self.metadata.clone())
            .with_row_groups(vec![row_group])
            .with_projection(mask)
            .with_batch_size(batch_rows);
        if let Some(selected) = selected {
            let offsets = selected.iter().map(|row| (row - rows.start) as usize);
            let selection = offsets.map(|offset| offset..offset + 1);
            builder = builder
                .with_row_selection(RowSelection::from_consecutive_ranges(selection, rows.len()));
        }
        builder.build()
    }
}

/// The notes hold the key filter as text, which is most of a footer.
fn without_notes(footer: ParquetMetaData) -> ParquetMetaData {
    let file = footer.file_metadata();
    let file = FileMetaData::new(
        file.version(),
        file.num_rows(),
        file.created_by().map(str::to_owned),
        None,
        file.schema_descr_ptr(),
        file.column_orders().cloned(),
    );
    let mut rest = footer.into_builder();
    ParquetMetaDataBuilder::new(file)
        .set_row_groups(rest.take_row_groups())
        .set_column_index(rest.take_column_index())
        .set_offset_index(rest.take_offset_index())
        .build()
}
