use apache_avro::types::Value;
use grebe_base::ErrorKind;
use grebe_fuzzing::in_folder;
use proptest::prelude::*;
use serde_json::json;

use super::*;
use crate::testing::{
    all_types, assert_fails, assert_flips_are_caught, assert_invalid, avro_record, chained_records,
    time,
};

fn now() -> InstantTime {
    time("20260307135900238")
}

fn encoder() -> BlockEncoder {
    BlockEncoder::new("t", &all_types().0).unwrap()
}

fn data_block() -> Bytes {
    encoder().data_block(now(), &all_types().1, None).unwrap()
}

fn delete_block(keys: &[&str], positions: Option<Positions>) -> Result<Bytes> {
    encoder().delete_block(now(), "p", &StringArray::from(keys.to_vec()), positions)
}

fn block_of(kind: Kind, headers: &[(Header, String)], content: &[u8]) -> Bytes {
    fuzzing::block_of(kind, headers, content).unwrap()
}

#[test]
fn every_type_survives_a_block_from_any_slice_of_a_batch() {
    let (schema, batch) = all_types();
    let encoder = encoder();
    let all: Vec<usize> = (0..batch.num_columns()).collect();
    for start in 0..batch.num_rows() {
        for length in 0..=batch.num_rows() - start {
            let rows = batch.slice(start, length);
            let block = encoder.data_block(now(), &rows, None).unwrap();
            let BlockContent::Rows(read) = decode_block(&block).unwrap().content else {
                panic!("not rows");
            };
            let mapping = crate::testing::mapping(
                read.schema_ref(),
                crate::testing::time("20260101000000000"),
                &schema,
                &all,
            )
            .unwrap();
            assert_eq!(mapping.apply(&read).unwrap(), rows, "{start}+{length}");
        }
    }
}

#[test]
fn another_avro_library_reads_each_row_to_its_end() {
    let bytes = data_block();
    let block = Block::parse(&bytes).unwrap();
    let schema = apache_avro::Schema::parse_str(block.schema().unwrap()).unwrap();
    let reader = apache_avro::reader::datum::GenericDatumReader::builder(&schema);
    let reader = reader.build().unwrap();
    let mut content = block.content;
    assert_eq!(content.u32(), Ok(4));
    for id in [i64::MIN, 0, i64::MAX, 1] {
        let mut datum = content.sized().unwrap();
        let Value::Record(fields) = reader.read_value(&mut datum).unwrap() else {
            panic!("not a record");
        };
        assert_eq!(fields[5], ("id".to_owned(), Value::Long(id)));
        assert!(datum.is_empty());
    }
}

#[test]
fn the_two_lengths_count_different_bytes() {
    let block = data_block();
    let length = block.len() as u64;
    assert_eq!(
        block[..14],
        [&b"#HUDI#"[..], &(length - 14).to_be_bytes()].concat()
    );
    assert_eq!(block[block.len() - 8..], (length - 8).to_be_bytes());
    assert_eq!(block_len(&block[..BLOCK_PREFIX_LEN]), Ok(length));
}

#[test]
fn a_delete_has_the_int_zero_for_its_ordering_value() {
    let bytes = delete_block(&["k"], None).unwrap();
    let content = Block::parse(&bytes).unwrap().content;
    assert_eq!(content.0, [0, 0, 0, 10, 2, 2, 2, b'k', 2, 2, b'p', 4, 0, 0]);
}

#[test]
fn positions_are_a_portable_bitmap_with_one_for_each_record() {
    let base_instant = time("20260307135857131");
    let at = |rows| Some(Positions { base_instant, rows });
    let bytes = delete_block(&["a", "b"], at(&[3, 70_000])).unwrap();
    let block = Block::parse(&bytes).unwrap();
    let bitmap = BASE64
        .decode(block.head.header(Header::Positions).unwrap())
        .unwrap();
    let bitmap = RoaringTreemap::deserialize_from(&bitmap[..]).unwrap();
    assert_eq!(bitmap.iter().collect::<Vec<_>>(), [3, 70_000]);
    assert_eq!(
        block.head.header(Header::PositionsBase),
        Some(&b"20260307135857131"[..])
    );
    for wrong in [&[1][..], &[2, 1], &[1, 1]] {
        assert_fails(
            delete_block(&["a", "b"], at(wrong)),
            ErrorKind::Internal,
            "one position",
        );
    }
}

#[test]
fn a_null_in_a_not_null_column_is_not_encoded_as_a_value() {
    let (_, batch) = all_types();
    let nulls = arrow::array::new_null_array(batch.column(5).data_type(), batch.num_rows());
    let mut columns = batch.columns().to_vec();
    columns[5] = nulls;
    let batch = RecordBatch::try_from_iter(columns.into_iter().map(|it| ("c", it))).unwrap();
    assert_fails(
        encoder().data_block(now(), &batch, None),
        ErrorKind::Internal,
        "non-nullable",
    );
}

#[test]
fn a_delete_is_conditional_unless_its_value_is_null_or_the_int_zero() {
    let (null, int_zero, long_zero, long_five) = ([0], [4, 0], [6, 0], [6, 10]);
    let mut list = vec![8];
    for value in [&null[..], &long_zero, &int_zero, &long_five] {
        list.extend([&[2, 2, b'k', 0], value].concat());
    }
    list.push(0);
    let content = [&(list.len() as u32).to_be_bytes()[..], &list].concat();
    let block = decode_block(&block_of(Kind::Deletes, &[], &content)).unwrap();
    let types = [arrow::datatypes::DataType::Int64];
    let columns = (block.delete_values.unwrap()).columns(&Default::default(), &types);
    let expected = arrow::array::Int64Array::from(vec![None, Some(0), None, Some(5)]);
    assert_eq!(columns.unwrap()[0].to_data(), expected.to_data());
}

#[test]
fn hfile_blocks_are_refused_by_name() {
    let mut hfile = block_of(Kind::Rows, &[], &[]).to_vec();
    hfile[21] = 4;
    assert_invalid(decode_block(&hfile.into()), "HFile data");
}

#[test]
fn no_flipped_bit_changes_what_a_block_holds() {
    let positions = Positions {
        base_instant: now(),
        rows: &[3, 70_000],
    };
    let schema = crate::testing::schema_of(&[("id", arrow::datatypes::DataType::Int64)]);
    let keys = StringArray::from(vec!["a", "b"]);
    let deletes = BlockEncoder::new("t", &schema).unwrap();
    let deletes = deletes.delete_block(now(), "p", &keys, Some(positions));
    for block in [data_block(), deletes.unwrap()] {
        assert_flips_are_caught(&block, "grebe.crc32=", decode_block);
    }
}

#[test]
fn counts_are_not_believed() {
    let record =
        |kind| format!(r#"{{"type":"record","name":"r","fields":[{{"name":"a","type":{kind}}}]}}"#);
    let decode = |kind, content: &[u8]| {
        decode_block(&block_of(
            Kind::Rows,
            &[(Header::Schema, record(kind))],
            content,
        ))
    };
    assert_fails(
        decode(r#""int""#, &[0xFF; 4]),
        ErrorKind::DataLoss,
        "claims 4294967295 rows",
    );
    let a_billion_items = [0, 0, 0, 1, 0, 0, 0, 6, 0x80, 0xA8, 0xD6, 0xB9, 0x07, 0];
    assert_invalid(
        decode(r#"{"type":"array","items":"null"}"#, &a_billion_items),
        "Null",
    );
    let ints = decode(r#"{"type":"array","items":"int"}"#, &a_billion_items);
    assert_fails(ints, ErrorKind::DataLoss, "damaged");
}

#[test]
fn a_block_that_is_cut_short_is_damage() {
    let block = data_block();
    for length in 0..block.len() {
        assert_fails(
            decode_block(&block.slice(..length)),
            ErrorKind::DataLoss,
            "damaged",
        );
    }
}

#[test]
fn a_blocks_schema_is_measured_before_it_is_spelled_out() {
    let decode = |schema: serde_json::Value, content: &[u8]| {
        decode_block(&block_of(
            Kind::Rows,
            &[(Header::Schema, schema.to_string())],
            content,
        ))
    };
    assert!(decode(chained_records(5, 2), &[0; 4]).is_ok());
    assert_invalid(
        decode(chained_records(30, 2), &[0; 4]),
        "over 100000 nested types",
    );
    assert_invalid(
        decode(chained_records(5000, 1), &[0; 4]),
        "nested more than 32 deep",
    );

    let no_bytes = json!({
        "type": "fixed", "name": "f", "size": 0, "logicalType": "decimal", "precision": 1,
    });
    let list = avro_record("r", vec![json!({"type": "array", "items": no_bytes})]);
    let a_billion_items = [0, 0, 0, 1, 0, 0, 0, 6, 0x80, 0xA8, 0xD6, 0xB9, 0x07, 0];
    assert_fails(decode(list, &a_billion_items), ErrorKind::DataLoss, "size");
}

#[test]
fn a_parquet_block_has_the_rows_that_its_footer_counts() {
    let block = fuzzing::parquet_block().unwrap();
    let mut file = Block::parse(&block).unwrap().content.0.to_vec();
    // Each 64-bit field that follows the one before and holds 4, as the counts of rows do.
    let counts = (1..file.len()).filter(|at| file[at - 1..=*at] == [0x16, 8]);
    for at in counts.collect::<Vec<_>>() {
        file[at] = 10;
    }
    let decoded = decode_block(&block_of(Kind::Parquet, &[], &file));
    assert_fails(
        decoded,
        ErrorKind::DataLoss,
        "as many rows as its footer says",
    );
}

fn block_starts(log: &[u8]) -> Result<Vec<usize>> {
    in_folder([("log", log)], async |store, _| {
        let directory = LogDirectory::read(&**store, "log", log.len() as u64).await?;
        Ok(directory
            .blocks
            .iter()
            .map(|it| it.bytes.start as usize)
            .collect())
    })
}

#[test]
fn a_block_is_found_after_any_length_of_rubbish() {
    let block = delete_block(&["k"], None).unwrap();
    for length in (0..8).chain(65_525..65_545) {
        assert_eq!(
            block_starts(&[&vec![b'#'; length][..], &block].concat()),
            Ok(vec![length])
        );
    }
    let marks = b"#HUDI#".repeat(50_000);
    assert_eq!(
        block_starts(&[&marks[..], &block].concat()),
        Ok(vec![marks.len()])
    );
}

#[test]
fn torn_blocks_are_passed_over_up_to_a_limit() {
    let block = delete_block(&["k"], None).unwrap();
    let after_torn = |count| block_starts(&[&block[..15].repeat(count)[..], &block].concat());
    assert_eq!(after_torn(1024), Ok(vec![15 * 1024]));
    assert_fails(
        after_torn(1025),
        ErrorKind::DataLoss,
        "over 1024 of its blocks are torn",
    );
}

#[test]
fn a_rollback_undoes_only_the_blocks_before_it() {
    let block = delete_block(&["k"], None).unwrap();
    let rollback = block_of(
        Kind::Command,
        &[(Header::TargetInstant, now().to_string())],
        &[],
    );
    let undone = [block.clone(), rollback].concat().repeat(2);
    assert_eq!(
        block_starts(&[&undone[..], &block].concat()),
        Ok(vec![undone.len()])
    );
}

proptest! {
    #[test]
    fn deleted_keys_survive(keys in prop::collection::vec(".{0,80}", 0..100)) {
        let keys: Vec<&str> = keys.iter().map(String::as_str).collect();
        let decoded = decode_block(&delete_block(&keys, None).unwrap());
        prop_assert_eq!(decoded, Ok(DecodedBlock::new(BlockContent::Deletes(keys.into()), None)));
    }

    #[test]
    fn damaged_deletes_never_panic(datum in prop::collection::vec(0..6_u8, 0..20)) {
        let content = [&(datum.len() as u32).to_be_bytes()[..], &datum].concat();
        if let Err(error) = decode_block(&block_of(Kind::Deletes, &[], &content)) {
            prop_assert!(error.message().contains("log block"), "{}", error);
        }
    }
}
