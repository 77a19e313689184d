//! Damaged files. Those that Hive wrote are read in `tests/interop`.

use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch, StringArray};
use grebe_base::ErrorKind;
use grebe_fuzzing::pack;
use orc_rust::compression::CompressionType;
use orc_rust::proto::r#type::Kind;

use crate::fuzzing::{HIVE_TABLE, count_rows, orc_of, parquet_of_lists, rows, with_footer};
use crate::settings::WRITE_IDS;

grebe_fuzzing::property_tests! {
    any_directory_is_read_or_refused: HIVE_TABLE,
}

fn plain_orc() -> Vec<u8> {
    orc_of(&rows().unwrap(), None).unwrap()
}

#[track_caller]
fn assert_damaged(file: &[u8], cause: &str) {
    let error = count_rows(&pack([(WRITE_IDS, &b"t:1:9"[..]), ("000000_0", file)])).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::DataLoss, "{error}");
    assert!(error.message().contains("000000_0"), "{error}");
    assert!(error.message().contains(cause), "{error}");
}

#[test]
fn the_seeds_give_their_live_rows() {
    let seeds = (HIVE_TABLE.seeds)().unwrap();
    let counts: Vec<_> = seeds.iter().map(|it| count_rows(it).unwrap()).collect();
    assert_eq!(counts, [2, 3, 3, 2]);
}

#[test]
fn the_root_of_the_types_is_a_struct() {
    let file = with_footer(&plain_orc(), |footer| {
        footer.types[0].kind = Some(Kind::Decimal as i32);
        footer.types[0].precision = Some(9);
    });
    assert_damaged(&file.unwrap(), "no known type");
}

#[test]
fn a_stripe_cannot_claim_rows_without_end() {
    let file = with_footer(&plain_orc(), |footer| {
        footer.number_of_rows = Some(1 << 60);
        footer.stripes[0].number_of_rows = Some(1 << 60);
    });
    assert_damaged(&file.unwrap(), "too many rows");
}

#[test]
fn the_length_in_a_snappy_chunk_is_not_believed() {
    let names = rows().unwrap().project(&[1]).unwrap();
    let mut file = orc_of(&names, Some(CompressionType::Snappy)).unwrap();
    // After the magic comes the header of the text's chunk, which is compressed, and its length.
    assert_eq!((file[3] & 1, file[6]), (0, 92));
    file[6..11].copy_from_slice(&[0xFF, 0xFF, 0xFF, 0xFF, 0x0F]);
    assert_damaged(&file, "longer than ORC allows");
}

#[test]
fn the_size_of_a_parquet_dictionary_is_not_believed() {
    let mut file = parquet_of_lists().unwrap();
    assert_eq!(file[10..13], [0x4C, 0x15, 2]);
    file[12] = 126;
    assert_damaged(&file, "4 bytes cannot hold 63 values");
}

#[test]
fn the_lengths_of_texts_are_not_believed() {
    let names: ArrayRef = Arc::new(StringArray::from(vec!["x".repeat(300); 3]));
    let mut file = orc_of(&RecordBatch::try_from_iter([("a", names)]).unwrap(), None).unwrap();
    // After the magic and the texts comes a run of three lengths, of two bytes.
    assert_eq!(file[903..906], [0x08, 0x01, 0x2C]);
    file[904] = 0xFF;
    assert_damaged(&file, "texts of 195972 bytes are to lie in a stream of 900");
}
