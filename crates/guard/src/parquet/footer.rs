use std::mem::take;
use std::ops::Range;

use grebe_base::{Error, Result};
use parquet::basic::Type;
use parquet::file::metadata::{
    FileMetaData, ParquetMetaData, ParquetMetaDataReader, RowGroupMetaData,
};

use super::shapes::FILE_METADATA;
use super::thrift::{Note, walk};
use crate::without_panic;

/// The footer's length and the magic.
pub const TAIL_BYTES: u64 = 8;

/// A list or a map takes two levels.
const MAX_DEPTH: usize = 64;
/// The library gives each column its own copy of the names above it.
const MAX_PATH_BYTES: u64 = 32 << 20;
/// The library allocates a batch of fixed-length values before it has read one.
const MAX_FIXED_BYTES: i32 = 16 << 10;
/// A count of rows reads no page that could contradict the footer.
const MAX_GROUP_ROWS: i64 = 1 << 32;

/// Where the footer lies in a file of `size` bytes that ends with `tail`.
pub fn footer_range(tail: &[u8], size: u64) -> Result<Range<u64>> {
    let [.., a, b, c, d, b'P', b'A', b'R', b'1'] = *tail else {
        return Err(Error::data_loss("it does not end as Parquet does"));
    };
    let length = u64::from(u32::from_le_bytes([a, b, c, d]));
    let start = size.checked_sub(TAIL_BYTES + length);
    let start = start.ok_or_else(|| Error::data_loss("its footer is longer than the file"))?;
    Ok(start..start + length)
}

/// Of a file of `size` bytes. The column chunks lie within the file, and the rows add up.
pub fn decode_footer(footer: &[u8], size: u64) -> Result<ParquetMetaData> {
    let footer = decode(footer, size)?;
    match rows_of_groups(&footer)? == footer.file_metadata().num_rows() {
        true => Ok(footer),
        false => Err(miscounted()),
    }
}

/// As [`decode_footer`], but the row groups say how many rows there are. Old writers left a wrong total.
pub fn decode_foreign_footer(footer: &[u8], size: u64) -> Result<ParquetMetaData> {
    let footer = decode(footer, size)?;
    let (file, rows) = (footer.file_metadata(), rows_of_groups(&footer)?);
    if rows == file.num_rows() {
        return Ok(footer);
    }
    let file = FileMetaData::new(
        file.version(),
        rows,
        file.created_by().map(str::to_owned),
        file.key_value_metadata().cloned(),
        file.schema_descr_ptr(),
        file.column_orders().cloned(),
    );
    Ok(ParquetMetaData::new(file, footer.row_groups().to_vec()))
}

fn decode(footer: &[u8], size: u64) -> Result<ParquetMetaData> {
    let mut schema = SchemaTree::default();
    let walked = walk(footer, FILE_METADATA, |note, number| {
        schema.add(note, number)
    });
    (walked.and_then(|()| schema.finish())).map_err(|error| error.context("its footer"))?;
    let footer = without_panic(|| ParquetMetaDataReader::decode_metadata(footer))?;
    check_widths(&footer)?;

    check_chunks(&footer, size)?;
    Ok(footer)
}

/// The schema is a list of elements, each followed by its children.
#[derive(Default)]
struct SchemaTree {
    /// Of the element that is being read.
    name_bytes: i32,
    children: i32,
    /// From the root down to that element's parent.
    groups: Vec<Group>,
    all_path_bytes: u64,
}

struct Group {
    children_to_come: i32,
    path_bytes: u64,
}

impl SchemaTree {
    fn add(&mut self, note: Note, number: i32) -> Result<()> {
        match note {
            Note::Name => self.name_bytes = number,
            Note::Children => self.children = number,
            _ => return self.end_element(),
        }
        Ok(())
    }

    fn end_element(&mut self) -> Result<()> {
        let mut path_bytes = take(&mut self.name_bytes) as u64 + size_of::<String>() as u64;
        if let Some(parent) = self.groups.last_mut() {
            parent.children_to_come -= 1;
            path_bytes += parent.path_bytes;
        }
        self.all_path_bytes += path_bytes;
        if self.all_path_bytes > MAX_PATH_BYTES {
            return Err(Error::data_loss("the names of its columns are too long"));
        }
        if self.groups.len() > MAX_DEPTH {
            return Err(Error::data_loss(format!(
                "its columns are nested more than {MAX_DEPTH} deep"
            )));
        }
        self.groups.push(Group {
            children_to_come: take(&mut self.children).max(0),
            path_bytes,
        });
        while self.groups.pop_if(|it| it.children_to_come == 0).is_some() {}
        Ok(())
    }

    fn finish(&self) -> Result<()> {
        match self.groups.is_empty() {
            true => Ok(()),
            false => Err(Error::data_loss("a group lacks some of its columns")),
        }
    }
}

fn check_widths(footer: &ParquetMetaData) -> Result<()> {
    let columns = footer.file_metadata().schema_descr().columns().iter();
    let mut fixed = columns.filter(|it| it.physical_type() == Type::FIXED_LEN_BYTE_ARRAY);
    match fixed.find(|it| it.type_length() > MAX_FIXED_BYTES) {
        Some(column) => Err(Error::data_loss(format!(
            "its column {} has a fixed length of over {MAX_FIXED_BYTES} bytes",
            column.name()
        ))),
        None => Ok(()),
    }
}

fn miscounted() -> Error {
    Error::data_loss("its row groups do not have the rows that its footer counts")
}

fn rows_of_groups(footer: &ParquetMetaData) -> Result<i64> {
    let mut counts = footer.row_groups().iter().map(RowGroupMetaData::num_rows);
    let add =
        |sum: i64, rows| sum.checked_add((0..=MAX_GROUP_ROWS).contains(&rows).then_some(rows)?);
    counts.try_fold(0, add).ok_or_else(miscounted)
}

fn check_chunks(footer: &ParquetMetaData, size: u64) -> Result<()> {
    let mut chunks = footer.row_groups().iter().flat_map(|group| group.columns());
    let room = chunks.try_fold(size, |room, chunk| {
        let start = chunk.dictionary_page_offset();
        let start = u64::try_from(start.unwrap_or(chunk.data_page_offset())).ok()?;
        let length = u64::try_from(chunk.compressed_size()).ok()?;
        room.checked_sub(length).filter(|_| start + length <= size)
    });
    let outside = || Error::data_loss("its footer points outside the file");
    room.map(drop).ok_or_else(outside)
}
