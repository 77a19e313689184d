//! One data file, whatever its format.

use std::fmt::Display;
use std::ops::Range;
use std::sync::Arc;

use arrow::array::ArrayRef;
use arrow::datatypes::Fields;
use bytes::Bytes;
use futures::StreamExt;
use futures::stream::{self, BoxStream};
use grebe_base::{Error, ErrorKind, Result};
use grebe_guard::without_panic;
use grebe_storage::{FileInfo, Store};
use serde::{Deserialize, Serialize};

use crate::events::Events;
use crate::names::{FolderName, is_bucket_file};
use crate::orc::OrcFile;
use crate::parquet::ParquetFile;

pub(crate) const BATCH_ROWS: usize = 8192;
/// Enough for most footers.
const TAIL_BYTES: u64 = 16 << 10;
const OPENS_AT_ONCE: usize = 16;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct DataFile {
    /// From the table's root.
    pub path: String,
    /// Of the part that is valid.
    pub size: u64,
    /// `None` for a file from before the table was transactional.
    pub(crate) folder: Option<FolderName>,
}

impl DataFile {
    pub(crate) fn original(file: FileInfo) -> Self {
        Self {
            path: file.path,
            size: file.size,
            folder: None,
        }
    }
}

/// Gives its bytes back when it is dropped.
pub type Held = Box<dyn Send + Sync>;

/// Accounts for stripes and for delete events.
pub trait Memory: Send + Sync {
    /// `ResourceExhausted` if there is no room.
    fn hold(&self, bytes: usize) -> Result<Held>;
}

/// A file's bytes, and errors that name it.
pub(crate) struct Source {
    store: Arc<dyn Store>,
    pub file: DataFile,
}

impl Source {
    pub async fn ranges(&self, ranges: &[Range<u64>]) -> Result<Vec<Bytes>> {
        let is_outside = |range: &Range<u64>| range.start > range.end || range.end > self.file.size;
        if ranges.iter().any(is_outside) {
            return Err(self.damaged("its footer points outside the file"));
        }
        let parts = self.store.get_ranges(&self.file.path, ranges).await;
        parts.map_err(Error::missing_is_data_loss)
    }

    pub async fn range(&self, range: Range<u64>) -> Result<Bytes> {
        Ok(self.ranges(&[range]).await?.pop().unwrap_or_default())
    }

    /// The `length` bytes that come before the file's last `skipped`, from `tail` if it has them.
    pub async fn before_end(&self, tail: &Bytes, skipped: u64, length: u64) -> Result<Bytes> {
        let both = skipped.saturating_add(length);
        if let Some(start) = (tail.len() as u64).checked_sub(both) {
            return Ok(tail.slice(start as usize..(start + length) as usize));
        }
        let start = self.file.size.checked_sub(both);
        let start = start.ok_or_else(|| self.damaged("its footer is longer than the file"))?;
        self.range(start..start + length).await
    }

    pub fn name(&self, error: Error) -> Error {
        error.context(format_args!(
            "file {}/{}",
            self.store.location(),
            self.file.path
        ))
    }

    pub fn damaged(&self, cause: impl Display) -> Error {
        self.name(Error::data_loss(format!("it is damaged: {cause}")))
    }

    /// For the error of a check, which finds either damage or too great a need for memory.
    pub fn unreadable(&self, error: Error) -> Error {
        match error.kind() {
            ErrorKind::ResourceExhausted => self.name(error),
            _ => self.damaged(error),
        }
    }

    pub fn refused(&self, cause: impl Display) -> Error {
        self.name(Error::invalid(cause))
    }

    pub fn decode<T, E: Display>(&self, decode: impl FnOnce() -> Result<T, E>) -> Result<T> {
        without_panic(decode).map_err(|cause| self.damaged(cause))
    }
}

/// Some rows as the file has them.
pub(crate) struct Rows {
    /// How many rows of the file come before these.
    pub position: u64,
    pub count: usize,
    pub events: Option<Events>,
    /// Those asked for.
    pub columns: Vec<ArrayRef>,
    /// Whether their wall-clock times went through the rules of the writer's time zone.
    pub is_zoned: bool,
}

pub(crate) enum Format {
    Orc(OrcFile),
    Parquet(ParquetFile),
}

pub(crate) struct OpenFile {
    pub source: Source,
    /// The user's, so those inside `row` in a file of events.
    pub columns: Fields,
    pub rows: u64,
    /// Whether its days before October 1582 are Gregorian, not Julian, if it says.
    pub proleptic: Option<bool>,
    pub format: Format,
}

impl OpenFile {
    pub async fn open(store: &Arc<dyn Store>, file: &DataFile) -> Result<Self> {
        let source = Source {
            store: Arc::clone(store),
            file: file.clone(),
        };
        let ends = [
            0..file.size.min(4),
            file.size.saturating_sub(TAIL_BYTES)..file.size,
        ];
        match &source.ranges(&ends).await?[..] {
            [head, tail] if head.starts_with(b"ORC") => OrcFile::open(source, tail).await,
            [head, tail] if head.starts_with(b"PAR1") => ParquetFile::open(source, tail).await,
            [_, tail] if is_bucket_file(&file.path) || has_known_ending(tail) => {
                Err(source.damaged("it does not start as ORC or Parquet does"))
            }
            _ => Err(source.refused(
                "only ORC and Parquet files are supported, not text, Avro or others: copy the \
                 table to ORC in Hive first",
            )),
        }
    }

    pub fn has_events(&self) -> bool {
        matches!(&self.format, Format::Orc(file) if file.has_events())
    }

    /// The stripes or row groups that start within `bytes`. `columns` is ascending.
    pub fn read<'a>(
        &'a self,
        columns: &'a [usize],
        bytes: Range<u64>,
        memory: &'a dyn Memory,
    ) -> BoxStream<'a, Result<Rows>> {
        match &self.format {
            Format::Orc(file) => file.read(&self.source, columns, bytes, memory),
            Format::Parquet(file) => file.read(&self.source, columns, bytes, memory),
        }
    }
}

/// In the order given.
pub(crate) fn open_all(
    store: &Arc<dyn Store>,
    files: Vec<DataFile>,
) -> BoxStream<'static, Result<OpenFile>> {
    let store = Arc::clone(store);
    let open = move |file: DataFile| {
        let store = Arc::clone(&store);
        async move { OpenFile::open(&store, &file).await }
    };
    stream::iter(files)
        .map(open)
        .buffered(OPENS_AT_ONCE)
        .boxed()
}

fn has_known_ending(tail: &[u8]) -> bool {
    matches!(
        tail,
        [.., b'O', b'R', b'C', _] | [.., b'P', b'A', b'R', b'1']
    )
}
