use serde_json::{Value, json};

use super::{AvroColumns, SchemaTrail};
use crate::testing::{assert_invalid, avro_record, chained_records, time};

fn parse(schema: &Value) -> grebe_base::Result<usize> {
    Ok(AvroColumns::parse(&schema.to_string())?.fields.len())
}

#[test]
fn named_types_cannot_stand_for_a_vast_schema() {
    assert_eq!(parse(&chained_records(10, 2)), Ok(10));
    assert_invalid(parse(&chained_records(30, 2)), "over 100000 nested types");
    assert_invalid(parse(&chained_records(400, 1)), "nested more than 32 deep");

    let long = json!({"type": "enum", "name": "e", "symbols": ["A".repeat(1 << 20)]});
    let copies = [vec![long], vec![json!("e"); 40]].concat();
    assert_invalid(parse(&avro_record("r", copies)), "bytes of names");
}

#[test]
fn a_wide_schema_is_not_taken_for_a_vast_one() {
    let decimal = json!({
        "type": "fixed", "name": "fixed", "size": 4, "logicalType": "decimal", "precision": 9,
    });
    let mut kinds: Vec<_> = ["string", "array", "fixed"]
        .map(|name| avro_record(name, vec![json!("int"); 1000]))
        .into();
    for kind in [
        json!("string"),
        json!({"type": "array", "items": "int"}),
        decimal,
    ] {
        kinds.extend(vec![json!(["null", kind]); 1000]);
    }
    assert_eq!(parse(&avro_record("r", kinds)), Ok(3003));
}

#[test]
fn no_version_with_ids_is_too_deep_for_the_catalog() {
    let list = |element, id| json!({"type": "array", "element_id": id, "element": element, "element_optional": true});
    let kind = (6..100).fold(json!("int"), list);
    let schema = json!({"fields": [{"id": 5, "name": "a", "optional": true, "type": kind}]});
    let mut trail = SchemaTrail::new(None).unwrap();
    let added = trail.add_with_ids(time("20260101000000000"), &schema.to_string());
    assert_invalid(added, "nested more than 16 deep");
}
