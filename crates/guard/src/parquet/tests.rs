use arrow::array::{ArrayRef, FixedSizeBinaryArray, Int64Array, RecordBatch, StringArray};
use bytes::Bytes;
use grebe_base::ErrorKind;
use parquet::arrow::ArrowWriter;
use parquet::basic::Compression;
use parquet::file::properties::{WriterProperties, WriterPropertiesBuilder, WriterVersion};

use super::*;

/// 2³¹ - 1 as a count, and in zigzag.
const HUGE_COUNT: &[u8] = &[0xFF, 0xFF, 0xFF, 0xFF, 0x07];
const HUGE_INTEGER: &[u8] = &[0xFE, 0xFF, 0xFF, 0xFF, 0x0F];
/// Elements of a schema, each named `a`.
const GROUP_OF_ONE: &[u8] = &[0x35, 0, 0x18, 1, b'a', 0x15, 2, 0];
const LEAF: &[u8] = &[0x15, 2, 0x25, 0, 0x18, 1, b'a', 0];

fn write(column: ArrayRef, properties: WriterPropertiesBuilder) -> Vec<u8> {
    let rows = RecordBatch::try_from_iter([("a", column)]).unwrap();
    let properties = Some(properties.build());
    let mut writer = ArrowWriter::try_new(Vec::new(), rows.schema(), properties).unwrap();
    writer.write(&rows).unwrap();
    writer.into_inner().unwrap()
}

fn read(file: Vec<u8>) -> Result<usize> {
    let builder = open(Bytes::from(file), ArrowReaderOptions::new())?;
    let batches = without_panic(|| builder.build()?.collect::<Result<Vec<_>, _>>())?;
    Ok(batches.iter().map(RecordBatch::num_rows).sum())
}

#[track_caller]
fn assert_damaged<T>(result: Result<T>, cause: &str) {
    let error = result.err().unwrap();
    assert_eq!(error.kind(), ErrorKind::DataLoss);
    assert!(error.message().contains(cause), "{error}");
}

/// With no rows. `row_groups` is that list with its header.
fn footer_of(elements: &[&[u8]], row_groups: &[u8]) -> Vec<u8> {
    let count = elements.len();
    let count = [
        count as u8 | 0x80,
        (count >> 7) as u8 | 0x80,
        (count >> 14) as u8,
    ];
    let schema = [&[0x19, 0xFC][..], &count, &elements.concat()].concat();
    [&[0x15, 2][..], &schema, &[0x16, 0, 0x19], row_groups, &[0]].concat()
}

#[test]
fn the_most_compressible_pages_of_each_codec_are_read() {
    let zeros: ArrayRef = Arc::new(StringArray::from(vec!["0".repeat(1 << 20)]));
    for codec in [
        Compression::UNCOMPRESSED,
        Compression::SNAPPY,
        Compression::LZ4,
        Compression::LZ4_RAW,
        Compression::GZIP(Default::default()),
        Compression::ZSTD(Default::default()),
        Compression::BROTLI(Default::default()),
    ] {
        for version in [WriterVersion::PARQUET_1_0, WriterVersion::PARQUET_2_0] {
            let properties = WriterProperties::builder()
                .set_compression(codec)
                .set_writer_version(version)
                .set_write_page_header_statistics(true);
            assert_eq!(read(write(zeros.clone(), properties)), Ok(1), "{codec}");
        }
    }
}

#[test]
fn the_counts_in_a_footer_are_not_believed() {
    let flat = [GROUP_OF_ONE, LEAF];
    assert!(decode_footer(&footer_of(&flat, &[0x0C]), 0).is_ok());
    let row_groups = footer_of(&flat, &[&[0xFC], HUGE_COUNT].concat());
    assert_damaged(decode_footer(&row_groups, 0), "ends too soon");

    let vast = [&[0x48, 1, b'a', 0x15], HUGE_INTEGER, &[0]].concat();
    let children = footer_of(&[&vast, LEAF], &[0x0C]);
    assert_damaged(decode_footer(&children, 0), "lacks some of its columns");

    let flags = footer_of(&flat, &[&[0x0C, 0xF9, 0xF1], HUGE_COUNT].concat());
    assert_damaged(decode_footer(&flags, 0), "wrong type");
}

#[test]
fn a_list_cannot_pass_for_a_number() {
    let mut footer = footer_of(&[GROUP_OF_ONE, LEAF], &[&[0xFC], HUGE_COUNT].concat());
    let header = footer.len() - HUGE_COUNT.len() - 3;
    footer[header] = 0x16;
    assert_damaged(decode_footer(&footer, 0), "wrong type");
}

#[test]
fn nesting_is_limited() {
    let nested = |depth| footer_of(&[vec![GROUP_OF_ONE; depth], vec![LEAF]].concat(), &[0x0C]);
    assert!(decode_footer(&nested(64), 0).is_ok());
    for depth in [65, 100_000] {
        assert_damaged(decode_footer(&nested(depth), 0), "nested more than 64 deep");
    }
    assert_damaged(decode_footer(&[0xFC; 100_000], 0), "nested too deeply");
}

#[test]
fn a_long_name_is_not_copied_for_thousands_of_columns() {
    let (name, children) = ([0x80, 0x80, 0x40], [0x80, 0x40]);
    let group = [
        &[0x48][..],
        &name,
        &vec![b'a'; 1 << 20],
        &[0x15],
        &children,
        &[0],
    ]
    .concat();
    let footer = footer_of(&[vec![&group[..]], vec![LEAF; 4096]].concat(), &[0x0C]);
    assert_damaged(decode_footer(&footer, 0), "names of its columns");
}

#[test]
fn the_sizes_in_a_page_header_are_not_believed() {
    let properties = WriterProperties::builder().set_compression(Compression::SNAPPY);
    let file = write(Arc::new(Int64Array::from(vec![1, 2, 3])), properties);
    // After the magic: the page's type, its two sizes, and the entries of its dictionary.
    assert_eq!(
        [file[6], file[8], file[10], file[11]],
        [0x15, 0x15, 0x4C, 0x15]
    );
    let with_huge = |at: usize| read([&file[..at], HUGE_INTEGER, &file[at + 1..]].concat());
    assert_damaged(with_huge(7), "cannot decompress to 2147483647");
    assert_damaged(with_huge(9), "pass the end of the column");
    assert_damaged(with_huge(12), "24 bytes cannot hold 2147483647 values");
}

#[test]
fn columns_lie_within_the_file() {
    let column = Arc::new(Int64Array::from_iter_values(0..1000));
    let file = write(column, WriterProperties::builder());
    assert_damaged(read(file[5000..].to_vec()), "points outside the file");
    assert_damaged(
        read(file[file.len() - 20..].to_vec()),
        "longer than the file",
    );
    assert_damaged(read(file[..5000].to_vec()), "does not end as Parquet does");
    assert_damaged(read(Vec::new()), "does not end as Parquet does");
}

#[test]
fn a_fixed_length_is_limited() {
    let nulls = |bytes| {
        let column = Arc::new(FixedSizeBinaryArray::new_null(bytes, 1));
        read(write(column, WriterProperties::builder()))
    };
    assert_eq!(nulls(16_384), Ok(1));
    assert_damaged(nulls(16_385), "column a has a fixed length of over 16384");
}

#[test]
fn the_count_in_an_offset_index_is_not_believed() {
    let mut file = write(
        Arc::new(Int64Array::from(vec![1])),
        WriterProperties::builder(),
    );
    let metadata = read_metadata(&Bytes::from(file.clone()), ArrowReaderOptions::new()).unwrap();
    let row_groups = metadata.metadata().row_groups();
    assert_eq!(check_offset_indexes(row_groups, 4, &file[4..]), Ok(()));
    let list = row_groups[0].column(0).offset_index_offset().unwrap() as usize + 1;
    file[list..list + 6].copy_from_slice(&[&[0xFC], HUGE_COUNT].concat());
    assert_damaged(
        check_offset_indexes(row_groups, 4, &file[4..]),
        "the index of",
    );
}
