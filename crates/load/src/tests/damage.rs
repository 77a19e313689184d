use super::new_table;
use crate::fuzzing::{LOADED_FILE, parquet_file};

grebe_fuzzing::property_tests! {
    any_file_is_loaded_or_refused: LOADED_FILE,
}

#[test]
fn the_size_of_a_parquet_dictionary_is_not_believed() {
    let mut file = parquet_file().unwrap();
    assert_eq!(file[10..13], [0x4C, 0x15, 4]);
    file[12] = 126;
    new_table().refuses(file, &["is damaged", "16 bytes cannot hold 63 values"]);
}

#[test]
fn the_fields_of_a_line_are_limited() {
    let content = format!("a,b\n1,2\n{}\n", ",".repeat(2 << 20));
    let trial = new_table().with("--delimiter ,");
    trial.refuses(content, &["line 3", "more than 1048576 fields"]);
}

#[test]
fn a_number_can_have_more_digits_than_rust_can_format() {
    let content = format!("id,n\n1,0.{}\n", "3".repeat(70_000));
    new_table().refuses(content, &["line 2", "no number type holds"]);
}

#[test]
fn the_size_of_a_dictionary_or_window_is_not_believed() {
    let mut xz = liblzma::encode_all(&b"id\n1\n"[..], 0).unwrap();
    // The block's header names one filter and its dictionary, and ends with a checksum.
    assert_eq!(xz[12..16], [2, 0, 0x21, 1]);
    xz[16] = 40;
    let mut checksum = flate2::Crc::new();
    checksum.update(&xz[12..20]);
    xz[20..24].copy_from_slice(&checksum.sum().to_le_bytes());
    // A window of 2 GiB, and one block that is not compressed.
    let zstd = [
        &[0x28, 0xB5, 0x2F, 0xFD, 0, 21 << 3, 41, 0, 0][..],
        b"id\n1\n",
    ]
    .concat();
    let after_sound = [liblzma::encode_all(&b"id\n"[..], 0).unwrap(), xz.clone()].concat();
    for file in [xz, after_sound, zstd] {
        let error = new_table().batches(&[&file]).unwrap_err();
        assert_eq!(error.kind(), grebe_base::ErrorKind::ResourceExhausted);
        assert!(error.message().contains("dictionary or window"), "{error}");
    }
}
