use std::ops::Range;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};

use arrow::array::RecordBatch;
use arrow::datatypes::{DataType, Fields, Schema, SchemaRef};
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
use parquet::basic::Encoding;
use parquet::errors::ParquetError;
use parquet::file::metadata::{FileMetaData, ParquetMetaData, ParquetMetaDataBuilder};

use super::chunk::StoredChunk;
use super::decode::{Decoders, Rest, StoredBatches, StoredRowGroup};
use crate::cache::{Item, Key};
use crate::index::keys_to_filter;
use crate::scan::{RowGroupFilter, ScanCounters};
use crate::source::Source;
use crate::worker::Worker;

pub(crate) const BATCH_ROWS: usize = 8192;

/// It is cached across changes of the schema, so each reader brings the table as it knows it.
pub(crate) struct BaseFile {
    source: Source,
    partition: String,
    instant: InstantTime,
    metadata: ArrowReaderMetadata,
    /// The same, for reading text as dictionary arrays.
    with_dictionaries: OnceLock<ArrowReaderMetadata>,
    checksums: PageChecksums,
    /// The top-level column of each leaf.
    leaf_roots: Vec<usize>,
    /// The first row of each row group, then the number of rows.
    boundaries: Vec<u32>,
    /// For each row group, how many pages have been read by themselves.
    pages_read: Vec<AtomicUsize>,
    is_hot: AtomicBool,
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
            let source = self.source(table, &path, base.size)?;
            let notes_bytes = KeyFilter::footer_bytes(keys_to_filter(table, base.rows));
            let (footer, checksums) = source.footer(notes_bytes).await?;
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
        let key = Key::new(table.id, &*path, Item::Footer);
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
        // A scan has a bit for each row of a row group.
        memory::check("its rows", u64::from(rows) / 8).map_err(|it| source.unreadable(it))?;
        let notes = footer.file_metadata().key_value_metadata();
        let key_filter = KeyFilter::from_footer(notes.map_or(&[], Vec::as_slice));
        let footer = Arc::new(without_notes(footer));
        let options = ArrowReaderOptions::new().with_skip_arrow_metadata(true);
        let layout = footer.file_metadata().schema_descr();
        let leaf_roots = (0..layout.num_columns()).map(|leaf| layout.get_column_root_idx(leaf));
        Ok(Self {
            leaf_roots: leaf_roots.collect(),
            partition: partition.to_owned(),
            instant: base.instant,
            metadata: source.decode(|| ArrowReaderMetadata::try_new(footer, options))?,
            with_dictionaries: OnceLock::new(),
            source,
            checksums,
            pages_read: boundaries.iter().map(|_| AtomicUsize::new(0)).collect(),
            is_hot: AtomicBool::new(false),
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

    pub fn row_groups_chosen_by(
        &self,
        table: &TableInfo,
        filter: &dyn RowGroupFilter,
    ) -> Result<Vec<usize>> {
        let origins: Vec<_> = self.columns(table, filter.columns())?.origins().collect();
        Ok(filter.choose(self.footer(), self.schema(), &origins))
    }

    /// True if the count reaches `full`, and then starts anew.
    pub(super) fn count_pages_read(&self, row_group: usize, pages: usize, full: usize) -> bool {
        let count = &self.pages_read[row_group];
        let is_full = count.fetch_add(pages, Relaxed) + pages >= full && count.swap(0, Relaxed) > 0;
        if is_full && pages < full {
            self.is_hot.store(true, Relaxed);
        }
        is_full
    }

    /// Whether a few of its rows at a time are read again and again.
    pub(super) fn is_hot(&self) -> bool {
        self.is_hot.load(Relaxed)
    }

    /// Roughly what the top-level columns `roots` of a row group take in memory.
    pub fn decoded_bytes(&self, row_group: usize, roots: &[usize]) -> usize {
        let group = self.footer().row_group(row_group);
        let bytes = self.leaves(Some(roots)).map(|leaf| {
            let chunk = group.column(leaf);
            let text = chunk.unencoded_byte_array_data_bytes().unwrap_or(0);
            let values = chunk.num_values().saturating_mul(8);
            let bytes = chunk.uncompressed_size().max(text).max(values);
            bytes.clamp(0, u32::MAX.into()) as usize
        });
        bytes.sum()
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
    /// Decoding is left to whoever takes the batches, and nothing stays in memory.
    pub async fn fetch(
        self: &Arc<Self>,
        row_group: usize,
        columns: &Arc<ColumnMapping>,
        selected: Option<&[u32]>,
    ) -> Result<impl Iterator<Item = Result<RecordBatch>> + Send + use<>> {
        let (roots, rows) = (columns.file_columns(), self.rows_of(row_group));
        let uncounted = ScanCounters::default();
        let (decoders, rest) = match selected {
            Some(selected) => {
                let offsets = Vec::from_iter(selected.iter().map(|row| row - rows.start));
                let pages = self.fetch_pages(row_group, roots, &offsets, &uncounted);
                (pages.await?, Rest::listed(offsets))
            }
            None => {
                let stored = self.fetch_chunks(row_group, Some(roots), &uncounted);
                let all = Rest::Masked(0..rows.len(), None);
                (stored.await?.decoders(roots, None)?, all)
            }
        };
        Ok(StoredBatches::new(self, roots, decoders, rest)?.mapped(columns))
    }

    /// Just the pages of the top-level columns `roots` that hold the rows at `offsets`.
    pub(super) async fn fetch_pages(
        &self,
        row_group: usize,
        roots: &[usize],
        offsets: &[u32],
        counters: &ScanCounters,
    ) -> Result<Decoders> {
        let (source, most) = (&self.source, offsets.len().clamp(1, BATCH_ROWS));
        let decoder_for =
            |rows| source.decode(|| self.decoder(row_group, roots, Some(offsets), rows));
        let mut decoder = decoder_for(most)?;
        let reader = loop {
            match source.decode(|| decoder.try_next_reader())? {
                DecodeResult::Data(reader) => break Some(reader),
                DecodeResult::Finished => break None,
                DecodeResult::NeedsData(ranges) => {
                    let data = self.read_pages(row_group, &ranges, counters).await?;
                    let rows =
                        self.rows_within(row_group, &ranges, &data, most, Self::batch_bytes())?;
                    if rows < most {
                        decoder = decoder_for(rows)?;
                    }
                    source.decode(|| decoder.push_ranges(ranges, data))?;
                }
            }
        };
        Ok(Decoders {
            reader,
            ..Decoders::default()
        })
    }

    /// The stored bytes of the top-level columns `roots`, which ascend, or of all columns.
    pub async fn fetch_chunks(
        self: &Arc<Self>,
        row_group: usize,
        roots: Option<&[usize]>,
        counters: &ScanCounters,
    ) -> Result<StoredRowGroup> {
        let leaves: Vec<_> = self.leaves(roots).collect();
        let extents = leaves.iter().map(|leaf| {
            let (start, length) = self
                .footer()
                .row_group(row_group)
                .column(*leaf)
                .byte_range();
            start..start + length
        });
        let ranges: Vec<_> = (self.source).decode(|| Ok::<_, Error>(extents.collect()))?;
        let data = match ranges.is_empty() {
            true => Vec::new(),
            false => self.read_pages(row_group, &ranges, counters).await?,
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

    async fn read_pages(
        &self,
        row_group: usize,
        ranges: &[Range<u64>],
        counters: &ScanCounters,
    ) -> Result<Vec<Bytes>> {
        let (data, cached) = self.source.read_counting_hits(ranges).await?;
        let bytes = data.iter().map(|it| it.len() as u64).sum();
        counters.bytes_read.fetch_add(bytes, Relaxed);
        counters.bytes_from_cache.fetch_add(cached, Relaxed);
        let row_group = std::slice::from_ref(self.footer().row_group(row_group));
        self.source
            .check_pages(&self.checksums, row_group, ranges, &data)?;
        Ok(data)
    }

    /// The most that one batch should take.
    pub(super) fn batch_bytes() -> u64 {
        memory::limit() / 8
    }

    /// Fewer than `most` where a few bytes of these pages stand for very large rows.
    pub(super) fn rows_within(
        &self,
        row_group: usize,
        ranges: &[Range<u64>],
        data: &[Bytes],
        most: usize,
        bytes: u64,
    ) -> Result<usize> {
        let plan = plan_fetched(
            self.footer().row_group(row_group),
            ranges,
            data,
            most,
            bytes,
        );
        Ok(plan.map_err(|error| self.source.unreadable(error))?.rows)
    }

    /// Those under the top-level columns `roots`, or all.
    fn leaves<'a>(&'a self, roots: Option<&'a [usize]>) -> impl Iterator<Item = usize> + 'a {
        let all = roots.is_none().then_some(0..self.leaf_roots.len());
        let under = |root: &usize| {
            let first = self.leaf_roots.partition_point(|it| it < root);
            first..self.leaf_roots.partition_point(|it| it <= root)
        };
        (roots.unwrap_or_default().iter().map(under).chain(all)).flatten()
    }

    /// Whether a top-level column of a row group is text with a dictionary, which no page is known to lack.
    pub(super) fn has_dictionary(&self, row_group: usize, root: usize) -> bool {
        let is_coded = |leaf| {
            let chunk = self.footer().row_group(row_group).column(leaf);
            chunk.dictionary_page_offset().is_some()
                && (chunk.page_encoding_stats_mask()).is_none_or(|pages| {
                    pages.is_only(Encoding::RLE_DICTIONARY)
                        || pages.is_only(Encoding::PLAIN_DICTIONARY)
                })
        };
        *self.schema().field(root).data_type() == DataType::Utf8
            && self.leaves(Some(&[root])).all(is_coded)
    }

    pub(super) fn dictionary_decoder(
        &self,
        row_group: usize,
        roots: &[usize],
    ) -> Result<ParquetPushDecoder, ParquetError> {
        let with_dictionaries = || {
            let coded = DataType::Dictionary(DataType::Int32.into(), DataType::Utf8.into());
            let fields = self
                .schema()
                .fields()
                .iter()
                .map(|it| match it.data_type() {
                    DataType::Utf8 => Arc::new(it.as_ref().clone().with_data_type(coded.clone())),
                    _ => Arc::clone(it),
                });
            let schema = Arc::new(Schema::new(Fields::from_iter(fields)));
            let options = ArrowReaderOptions::new().with_schema(schema);
            ArrowReaderMetadata::try_new(Arc::clone(self.metadata.metadata()), options)
        };
        let metadata = match self.with_dictionaries.get() {
            Some(known) => known,
            None => {
                let new = with_dictionaries()?;
                self.with_dictionaries.get_or_init(|| new)
            }
        };
        builder(metadata, row_group, roots, BATCH_ROWS).build()
    }

    pub(super) fn decoder(
        &self,
        row_group: usize,
        roots: &[usize],
        offsets: Option<&[u32]>,
        batch_rows: usize,
    ) -> Result<ParquetPushDecoder, ParquetError> {
        let rows = self.rows_of(row_group);
        let mut builder = builder(&self.metadata, row_group, roots, batch_rows);
        if let Some(offsets) = offsets {
            let selection = offsets.iter().map(|it| *it as usize..*it as usize + 1);
            builder = builder
                .with_row_selection(RowSelection::from_consecutive_ranges(selection, rows.len()));
        }
        builder.build()
    }
}

fn builder(
    metadata: &ArrowReaderMetadata,
    row_group: usize,
    roots: &[usize],
    batch_rows: usize,
) -> ParquetPushDecoderBuilder {
    let mask = ProjectionMask::roots(metadata.parquet_schema(), roots.iter().copied());
    ParquetPushDecoderBuilder::new_with_metadata(metadata.clone())
        .with_row_groups(vec![row_group])
        .with_projection(mask)
        .with_batch_size(batch_rows)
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
