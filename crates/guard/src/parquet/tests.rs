use arrow::array::{
    Array, ArrayRef, DictionaryArray, FixedSizeBinaryArray, Int32Array, Int64Array, ListArray,
    RecordBatch, StringArray,
};
use arrow::buffer::OffsetBuffer;
use arrow::datatypes::Field;
use bytes::Bytes;
use grebe_base::ErrorKind;
use parquet::arrow::ArrowWriter;
use parquet::basic::{Compression, Encoding};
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
    let metadata = read_metadata(
        &Bytes::from(file.clone()),
        ArrowReaderOptions::new(),
        decode_footer,
    )
    .unwrap();
    let row_groups = metadata.metadata().row_groups();
    assert_eq!(check_offset_indexes(row_groups, 4, &file[4..]), Ok(()));
    let list = row_groups[0].column(0).offset_index_offset().unwrap() as usize + 1;
    file[list..list + 6].copy_from_slice(&[&[0xFC], HUGE_COUNT].concat());
    assert_damaged(
        check_offset_indexes(row_groups, 4, &file[4..]),
        "the index of",
    );
}

/// The greatest number of rows in a batch, and the rows in all.
fn batches_of(file: Vec<u8>) -> (usize, usize) {
    let reader = open(Bytes::from(file), ArrowReaderOptions::new()).unwrap();
    let rows = reader.build().unwrap().map(|it| it.unwrap().num_rows());
    rows.fold((0, 0), |(most, all), rows| (rows.max(most), all + rows))
}

fn encoded(encoding: Encoding) -> WriterPropertiesBuilder {
    let properties = WriterProperties::builder().set_dictionary_enabled(false);
    properties.set_encoding(encoding)
}

#[test]
fn the_counts_inside_a_delta_encoded_page_are_not_believed() {
    // A block of 128 in 4 miniblocks, and 3 values.
    let start = [0x80, 1, 4, 3];
    let column: ArrayRef = Arc::new(StringArray::from(vec!["aaaaaa", "aaaaab", "cccccc"]));
    for (encoding, headers) in [
        (Encoding::DELTA_LENGTH_BYTE_ARRAY, 1),
        (Encoding::DELTA_BYTE_ARRAY, 2),
    ] {
        let file = write(column.clone(), encoded(encoding));
        assert_eq!(read(file.clone()), Ok(3));
        let places = (0..file.len()).filter(|at| file[*at..].starts_with(&start));
        assert_eq!(places.clone().count(), headers);
        for at in places {
            let mut file = file.clone();
            file[at + 3..at + 8].copy_from_slice(HUGE_COUNT);
            assert_damaged(read(file), "more than its header counts");
        }
    }
}

#[test]
fn a_page_cannot_decompress_to_more_than_it_says() {
    let hash = |it: u64| {
        it.wrapping_mul(0x9E37_79B9_7F4A_7C15)
            .rotate_left(29)
            .wrapping_mul(it)
    };
    let column: ArrayRef = Arc::new(Int64Array::from_iter_values(
        (0..60_000).map(|it| hash(it) as i64),
    ));
    for codec in [
        Compression::GZIP(Default::default()),
        Compression::BROTLI(Default::default()),
    ] {
        let properties = encoded(Encoding::PLAIN).set_data_page_row_count_limit(60_000);
        let mut file = write(column.clone(), properties.set_compression(codec));
        // The last byte of the plain size of 480,000.
        assert_eq!(file[6..10], [0x15, 0x80, 0xCC, 0x3A]);
        file[9] = 1;
        assert_damaged(read(file), "decompresses to more than the 13056 bytes");
    }
}

#[test]
fn repeats_of_a_long_value_come_in_small_batches() {
    let long = "x".repeat(64 << 10);
    let repeats: ArrayRef = Arc::new(StringArray::from(vec![long.as_str(); 1024]));
    let whole_pages = |it: WriterPropertiesBuilder| it.set_data_page_size_limit(1 << 30);
    for properties in [
        WriterProperties::builder(),
        whole_pages(encoded(Encoding::DELTA_BYTE_ARRAY)),
        WriterProperties::builder().set_writer_version(WriterVersion::PARQUET_2_0),
    ] {
        assert_eq!(batches_of(write(repeats.clone(), properties)), (128, 1024));
    }
    let in_small_groups = WriterProperties::builder().set_max_row_group_row_count(Some(16));
    let (most, all) = batches_of(write(repeats, in_small_groups));
    assert!(most <= 256 && all == 1024, "{most} of {all}");

    let once = (0..1024).map(|row| if row == 7 { long.as_str() } else { "a" });
    let once = Arc::new(StringArray::from_iter_values(once));
    let file = write(once, WriterProperties::builder());
    assert_eq!(batches_of(file), (1024, 1024));
}

#[test]
fn a_row_that_cannot_fit_is_refused_before_it_is_decoded() {
    let list_of = |keys: Vec<i32>| {
        let entries = StringArray::from(vec!["x".repeat(512 << 10), "y".to_owned()]);
        let items = DictionaryArray::new(Int32Array::from(keys), Arc::new(entries));
        let item = Field::new_list_field(items.data_type().clone(), true).into();
        let offsets = OffsetBuffer::from_lengths([items.len()]);
        let list = ListArray::new(item, offsets, Arc::new(items), None);
        write(Arc::new(list), WriterProperties::builder())
    };
    let error = read(list_of(vec![0; 2100])).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::ResourceExhausted);
    assert!(error.message().contains("--memory"), "{error}");
    assert_eq!(read(list_of([vec![0], vec![1; 2100]].concat())), Ok(1));
}
