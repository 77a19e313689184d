//! A column chunk whose rows all have one value, as most meta columns do in a new row group.
//!
//! The general encoder would look each row up in its dictionary to arrive at the same few bytes.

use parquet::basic::{Encoding, Type};
use parquet::column::page::{CompressedPage, Page, PageWriter};
use parquet::column::writer::ColumnCloseResult;
use parquet::data_type::ByteArray;
use parquet::errors::Result;
use parquet::file::metadata::{ColumnChunkMetaData, OffsetIndexBuilder};
use parquet::file::statistics::{Statistics, ValueStatistics};
use parquet::file::writer::{SerializedPageWriter, TrackedWrite};
use parquet::schema::types::ColumnDescPtr;

use super::chunk::{Chunk, StoredChunk};

/// Longer text would be cut short in statistics.
const MAX_VALUE_BYTES: usize = 128;

/// `value` is as Arrow holds it. `None` for types that Parquet stores otherwise.
pub(super) fn constant_chunk(
    column: &ColumnDescPtr,
    value: &[u8],
    rows: u32,
) -> Result<Option<Chunk>> {
    let Some((entry, statistics)) = describe(column.physical_type(), value) else {
        return Ok(None);
    };
    let mut data = Vec::new();
    if column.max_def_level() > 0 {
        let all_present = run_of(1, rows);
        data.extend((all_present.len() as u32).to_le_bytes());
        data.extend(all_present);
    }
    let entry_bits = 1;
    data.push(entry_bits);
    data.extend(run_of(0, rows));

    let mut bytes = TrackedWrite::new(Vec::new());
    let mut pages = SerializedPageWriter::new(&mut bytes);
    let mut write = |page: Page| {
        let size = page.buffer().len();
        pages.write_page(CompressedPage::new(page, size))
    };
    write(Page::DictionaryPage {
        buf: entry.into(),
        num_values: 1,
        encoding: Encoding::PLAIN,
        is_sorted: false,
    })?;
    let data = write(Page::DataPage {
        buf: data.into(),
        num_values: rows,
        encoding: Encoding::RLE_DICTIONARY,
        def_level_encoding: Encoding::RLE,
        rep_level_encoding: Encoding::RLE,
        statistics: None,
    })?;
    let bytes = bytes.into_inner()?;

    let mut offset_index = OffsetIndexBuilder::new();
    offset_index.append_row_count(rows.into());
    offset_index.append_offset_and_size(data.offset as i64, data.compressed_size as i32);
    let metadata = ColumnChunkMetaData::builder(column.clone())
        .set_encodings(vec![
            Encoding::PLAIN,
            Encoding::RLE,
            Encoding::RLE_DICTIONARY,
        ])
        .set_total_compressed_size(bytes.len() as i64)
        .set_total_uncompressed_size(bytes.len() as i64)
        .set_num_values(rows.into())
        .set_dictionary_page_offset(Some(0))
        .set_data_page_offset(data.offset as i64)
        .set_statistics(statistics);
    let description = ColumnCloseResult {
        bytes_written: bytes.len() as u64,
        rows_written: rows.into(),
        metadata: metadata.build()?,
        bloom_filter: None,
        column_index: None,
        offset_index: Some(offset_index.build()),
    };
    let (start, bytes) = (0, bytes.into());
    Ok(Some(Chunk::Stored(
        StoredChunk { start, bytes },
        description,
    )))
}

/// The value as a dictionary holds it, and the statistics of rows that all have it.
fn describe(physical: Type, value: &[u8]) -> Option<(Vec<u8>, Statistics)> {
    fn exactly<T: Clone>(value: T) -> ValueStatistics<T> {
        ValueStatistics::new(Some(value.clone()), Some(value), None, Some(0), false)
    }
    Some(match physical {
        Type::INT32 => {
            let number = i32::from_ne_bytes(value.try_into().ok()?);
            (number.to_le_bytes().into(), exactly(number).into())
        }
        Type::INT64 => {
            let number = i64::from_ne_bytes(value.try_into().ok()?);
            (number.to_le_bytes().into(), exactly(number).into())
        }
        Type::BYTE_ARRAY if value.len() <= MAX_VALUE_BYTES => {
            let entry = [&(value.len() as u32).to_le_bytes(), value].concat();
            (entry, exactly(ByteArray::from(value.to_vec())).into())
        }
        _ => return None,
    })
}

fn run_of(value: u8, length: u32) -> Vec<u8> {
    let (mut run, mut header) = (Vec::new(), u64::from(length) << 1);
    while header >= 0x80 {
        run.push(header as u8 | 0x80);
        header >>= 7;
    }
    run.extend([header as u8, value]);
    run
}
