//! Batches in a temporary file that has no name, so that a crash leaves nothing to sweep.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::ops::Range;

use arrow::array::RecordBatch;
use arrow::buffer::Buffer;
use arrow::ipc::reader::StreamDecoder;
use arrow::ipc::writer::StreamWriter;
use grebe_base::{Error, Result};
use parking_lot::Mutex;

use crate::batches::{OrInternal, batch_bytes};

/// Created at its first write.
#[derive(Default)]
pub(crate) struct SpillFile(Mutex<Option<File>>);

impl SpillFile {
    pub fn write(&self, batch: &RecordBatch) -> Result<Range<u64>> {
        let buffer = Vec::with_capacity(batch_bytes(batch) + 4096);
        let mut encoder = StreamWriter::try_new(buffer, batch.schema_ref()).or_internal()?;
        encoder.write(batch).or_internal()?;
        let encoded = encoder.into_inner().or_internal()?;
        self.with_file(|file| {
            let start = file.seek(SeekFrom::End(0))?;
            file.write_all(&encoded)?;
            Ok(start..start + encoded.len() as u64)
        })
    }

    pub fn read(&self, extent: Range<u64>) -> Result<RecordBatch> {
        let mut encoded = vec![0; (extent.end - extent.start) as usize];
        self.with_file(|file| {
            file.seek(SeekFrom::Start(extent.start))?;
            file.read_exact(&mut encoded)
        })?;
        let batch = StreamDecoder::new().decode(&mut Buffer::from_vec(encoded));
        (batch.or_internal()?).ok_or_else(|| Error::internal("a spilled batch is cut short"))
    }

    fn with_file<T>(&self, work: impl FnOnce(&mut File) -> io::Result<T>) -> Result<T> {
        let outcome = match &mut *self.0.lock() {
            Some(file) => work(file),
            none => tempfile::tempfile().and_then(|file| work(none.insert(file))),
        };
        outcome.map_err(|cause| {
            let folder = std::env::temp_dir();
            Error::exhausted(format!("cannot spill to {}: {cause}", folder.display()))
        })
    }
}
