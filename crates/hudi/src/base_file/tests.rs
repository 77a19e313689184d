use arrow::array::RecordBatch;
use arrow::array::StringArray;
use bytes::Bytes;
use grebe_base::ErrorKind;
use parquet::arrow::ArrowWriter;
use parquet::arrow::arrow_reader::ParquetRecordBatchReaderBuilder;
use parquet::arrow::arrow_writer::ArrowWriterOptions;
use parquet::basic::{ConvertedType, Type as Physical};
use proptest::prelude::*;

use super::key_filter::{java_order, murmur};
use super::*;
use crate::testing::{all_types, assert_fails};

fn filter_of(keys: &[&str]) -> KeyFilter {
    let mut filter = KeyFilter::with_capacity(keys.len() as u64);
    filter.insert_all(&StringArray::from(keys.to_vec()));
    filter
}

#[test]
fn every_type_comes_back_from_parquet_as_it_went_in() {
    let (schema, batch) = all_types();
    let columns = batch
        .columns()
        .iter()
        .enumerate()
        .map(|(at, it)| schema.for_files(at, it).unwrap());
    let batch = RecordBatch::try_new(schema.in_files().clone(), columns.collect()).unwrap();
    let options = ArrowWriterOptions::new()
        .with_parquet_schema(parquet_schema(&schema).unwrap())
        .with_skip_arrow_metadata(true);
    let mut writer =
        ArrowWriter::try_new_with_options(Vec::new(), batch.schema(), options).unwrap();
    writer.write(&batch).unwrap();
    let file = Bytes::from(writer.into_inner().unwrap());
    let reader = ParquetRecordBatchReaderBuilder::try_new(file)
        .unwrap()
        .build();
    assert_eq!(reader.unwrap().next().unwrap().unwrap(), batch);
}

#[test]
fn no_integer_is_narrower_than_the_avro_schema_says() {
    let layout = parquet_schema(&all_types().0).unwrap();
    let kinds = Vec::from_iter(layout.columns().iter().map(|it| it.converted_type()));
    assert!(!kinds.contains(&ConvertedType::INT_8) && !kinds.contains(&ConvertedType::INT_16));
}

#[test]
fn decimals_are_fixed_length_bytes_at_any_depth() {
    let layout = parquet_schema(&all_types().0).unwrap();
    let decimals = layout.columns().iter().filter(|it| it.type_precision() > 0);
    let decimals: Vec<_> = decimals
        .inspect(|it| assert_eq!(it.physical_type(), Physical::FIXED_LEN_BYTE_ARRAY))
        .map(|it| format!("{} {}", it.path().string(), it.type_length()))
        .collect();
    let expected = [
        "digit 1",
        "wide 16",
        "point.price 3",
        "points.list.element.price 3",
        "by_name.key_value.value.price 3",
        "prices.key_value.value.list.element 5",
    ];
    assert_eq!(decimals, expected);
}

#[test]
fn hashes_are_hadoops() {
    assert_eq!(murmur(b"TXN-001", 0), -1_349_093_075);
    assert_eq!(murmur(b"TXN-001", -1_349_093_075), 2_127_899_483);
    assert_eq!(murmur(b"TXN-001", 2_127_899_483), -1_078_487_205);
}

#[test]
fn false_positives_are_rare_at_capacity() {
    let keys: Vec<String> = (0..40_000).map(|key| key.to_string()).collect();
    let (even, odd): (Vec<_>, Vec<_>) = keys.chunks(2).map(|it| (&*it[0], &*it[1])).unzip();
    let filter = filter_of(&even);
    assert_eq!(filter.capacity(), 20_000);
    let false_positives = odd.iter().filter(|key| filter.may_contain(key)).count();
    assert!(false_positives < 75, "{false_positives}");
}

#[test]
fn a_file_with_no_rows_has_a_filter_and_no_range() {
    let footer = filter_of(&[]).to_footer();
    assert_eq!(footer.len(), 1);
    assert!(
        !KeyFilter::from_footer(&footer)
            .unwrap()
            .unwrap()
            .may_contain("a")
    );
    assert_eq!(KeyFilter::from_footer(&[]), Ok(None));
}

#[test]
fn a_damaged_filter_does_not_hide_keys() {
    let footer = filter_of(&["a"]).to_footer();
    let mut cut = footer.clone();
    cut[0].value.as_mut().unwrap().truncate(24);
    assert_fails(
        KeyFilter::from_footer(&cut),
        ErrorKind::DataLoss,
        "bloom filter",
    );
    assert_fails(
        KeyFilter::from_footer(&footer[..2]),
        ErrorKind::DataLoss,
        "bloom filter",
    );
}

proptest! {
    #[test]
    fn keys_sort_as_in_java(
        left in "[aé\u{D7FF}\u{E000}\u{FFFF}\u{10000}😀]{0,3}",
        right in "[aé\u{D7FF}\u{E000}\u{FFFF}\u{10000}😀]{0,3}",
    ) {
        prop_assert_eq!(java_order(&left, &right), left.encode_utf16().cmp(right.encode_utf16()));
    }

    #[test]
    fn a_filter_that_was_read_back_keeps_its_keys_and_takes_more(
        keys in prop::collection::vec(".{1,9}", 2..40),
    ) {
        let keys: Vec<&str> = keys.iter().map(String::as_str).collect();
        let (first, rest) = keys.split_at(keys.len() / 2);
        let mut filter = KeyFilter::from_footer(&filter_of(first).to_footer()).unwrap().unwrap();
        filter.insert_all(&StringArray::from(rest.to_vec()));
        prop_assert!(keys.iter().all(|key| filter.may_contain(key)));
    }
}
