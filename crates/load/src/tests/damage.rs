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
