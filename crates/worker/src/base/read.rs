use std::ops::Range;
use std::sync::{Arc, OnceLock};

use arrow::array::RecordBatch;
use arrow::datatypes::Schema;
use bytes::Bytes;
use grebe_base::{Error, Result};
use grebe_hudi::{
    COMMIT_TIME, ColumnMapping, DataFile, InstantTime, KeyFilter, StoredRows, file_path,
};
use parquet::DecodeResult;
use parquet::arrow::ProjectionMask;
use parquet::arrow::arrow_reader::{
    ArrowReaderMetadata, ArrowReaderOptions, ParquetRecordBatchReader, RowSelection,
};
use parquet::arrow::push_decoder::ParquetPushDecoderBuilder;
use parquet::file::metadata::ParquetMetaData;

use crate::cache::{Item, Key};
use crate::scan::RowGroupFilter;
use crate::source::Source;
use crate::table::{COMMIT_TIME_COLUMN, TableInfo};
use crate::worker::Worker;

pub(crate) const BATCH_ROWS: usize = 8192;

/// It is cached across changes of the schema, so each reader brings the table as it knows it.
pub(crate) struct BaseFile {
    source: Source,
    partition: String,
    instant: InstantTime,
    metadata: ArrowReaderMetadata,
    /// The first row of each row group, then the number of rows.
    boundaries: Vec<u32>,
    key_filter: OnceLock<Result<Option<KeyFilter>>>,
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
            let footer = Arc::new(source.footer(base.size).await?);
            // The key filter, once it is decoded, is no larger than its text in the footer.
            let bytes = 2 * footer.memory_size();
            Ok((BaseFile::new(source, footer, partition, base)?, bytes))
        };
        let key = Key::new(table.id, &path, Item::Footer);
        self.memory.cached(key, open).await
    }
}

impl BaseFile {
    fn new(
        source: Source,
        footer: Arc<ParquetMetaData>,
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
        let options = ArrowReaderOptions::new().with_skip_arrow_metadata(true);
        Ok(Self {
            partition: partition.to_owned(),
            instant: base.instant,
            metadata: source.decode(|| ArrowReaderMetadata::try_new(footer, options))?,
            source,
            boundaries,
            key_filter: OnceLock::new(),
        })
    }

    pub fn path(&self) -> &str {
        &self.source.path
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
        let decode = || {
            let entries = self.footer().file_metadata().key_value_metadata();
            KeyFilter::from_footer(entries.map_or(&[], Vec::as_slice))
        };
        match self.key_filter.get_or_init(decode) {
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
        &self,
        row_group: usize,
        columns: &Arc<ColumnMapping>,
        selected: Option<&[u32]>,
    ) -> Result<FetchedRows> {
        let rows = self.rows_of(row_group);
        let roots = columns.file_columns().iter().copied();
        let mut builder = ParquetPushDecoderBuilder::new_with_metadata(self.metadata.clone())
            .with_row_groups(vec![row_group])
            .with_projection(ProjectionMask::roots(self.metadata.parquet_schema(), roots))
            .with_batch_size(BATCH_ROWS);
        if let Some(selected) = selected {
            let offsets = selected.iter().map(|row| (row - rows.start) as usize);
            let selection = offsets.map(|offset| offset..offset + 1);
            builder = builder
                .with_row_selection(RowSelection::from_consecutive_ranges(selection, rows.len()));
        }
        let source = self.source.clone();
        let mut decoder = source.decode(|| builder.build())?;
        let mut fetched_bytes = 0;
        let reader = loop {
            match source.decode(|| decoder.try_next_reader())? {
                DecodeResult::Data(reader) => break Some(reader),
                DecodeResult::Finished => break None,
                DecodeResult::NeedsData(ranges) => {
                    let data = source.read(&ranges).await?;
                    fetched_bytes += data.iter().map(|it| it.len() as u64).sum::<u64>();
                    source.decode(|| decoder.push_ranges(ranges, data))?;
                }
            }
        };
        Ok(FetchedRows {
            source,
            reader,
            columns: Arc::clone(columns),
            rows_left: selected.map_or(rows.len(), <[u32]>::len),
            fetched_bytes,
        })
    }

    /// The stored bytes of each column chunk of a row group.
    pub async fn fetch_chunks(&self, row_group: usize) -> Result<Vec<Bytes>> {
        let chunks = self.footer().row_group(row_group).columns().iter();
        let extents = chunks.map(|chunk| chunk.byte_range());
        let ranges = || Ok::<Vec<_>, Error>(extents.map(|(at, len)| at..at + len).collect());
        self.source.read(&self.source.decode(ranges)?).await
    }
}

/// Gives exactly the rows asked for, or an error: positions depend on it.
pub(crate) struct FetchedRows {
    source: Source,
    reader: Option<ParquetRecordBatchReader>,
    columns: Arc<ColumnMapping>,
    rows_left: usize,
    pub fetched_bytes: u64,
}

impl Iterator for FetchedRows {
    type Item = Result<RecordBatch>;

    fn next(&mut self) -> Option<Self::Item> {
        if self.rows_left == 0 {
            return None;
        }
        let read = || self.reader.as_mut().and_then(Iterator::next).transpose();
        let batch = self.source.decode(read).and_then(|batch| match batch {
            Some(batch) if batch.num_rows() <= self.rows_left => {
                self.source.decode(|| self.columns.apply(&batch))
            }
            _ => Err(self.source.damaged("its pages disagree with its footer")),
        });
        self.rows_left -= batch.as_ref().map_or(self.rows_left, RecordBatch::num_rows);
        Some(batch)
    }
}
