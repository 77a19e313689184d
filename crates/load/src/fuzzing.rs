//! A file to load, for property tests and `./x fuzz`.

use std::sync::Arc;

use arrow::array::{ArrayRef, Int64Array, ListArray, RecordBatch, StringArray};
use arrow::datatypes::{Field, Int32Type};
use grebe_base::{Error, Result};
use grebe_fuzzing::{pack, unpack};
use parquet::arrow::ArrowWriter;
use parquet::basic::Compression;
use parquet::file::properties::WriterProperties;

use crate::options::Format;
use crate::types::parse_type;
use crate::{Input, Load, Options, Target};

/// A few bytes of Parquet can rightly hold millions of rows.
const MAX_ROWS: u64 = 100_000;

const CSV: &str = "Orders\r\nid;name;total;day;at;tags\r\n\
    1;\"a \"\"b\"\"\";1.234,50;31.01.2024;2024-01-31T10:00:00.5+01:00;[1]\r\n\
    2;\"é\n\";-7e2;01.02.2024;2024-02-01 10:00:00Z;[]\r\n";

const JSON: &str = r#"{"id":1,"name":"aé","total":1.5e3,"day":"2024-01-31","tags":[1,null]}
{"id":2,"name":null,"total":-0.25,"at":"2024-02-01T10:00:00Z","tags":[]}
"#;

const DEBEZIUM: &str = concat!(
    r#"{"schema":{"fields":[{"field":"after","fields":[{"field":"id","type":"int32"},"#,
    r#"{"field":"day","name":"io.debezium.time.Date"},"#,
    r#"{"field":"at","name":"io.debezium.time.MicroTimestamp"},"#,
    r#"{"field":"total","name":"org.apache.kafka.connect.data.Decimal","#,
    r#""parameters":{"scale":"2"}}]}]},"payload":{"op":"c","before":null,"#,
    r#""source":{"table":"t","lsn":9},"after":{"id":1,"day":19000,"at":1,"total":"BNI="}}}"#,
);

/// A part's name says whether it goes into a new `table`, a `known` one, or is of `events`.
pub const LOADED_FILE: grebe_fuzzing::Target = grebe_fuzzing::Target {
    seeds: || {
        let texts = [
            ("table", CSV),
            ("known", CSV),
            ("table", JSON),
            ("known", JSON),
            ("events", DEBEZIUM),
        ];
        let mut seeds = Vec::from(texts.map(|text| pack([text])));
        seeds.push(pack([("table", parquet_file()?)]));
        Ok(seeds)
    },
    read: |input| {
        unpack(input)
            .into_iter()
            .try_for_each(|(mode, content)| load(mode, content))
    },
};

fn load(mode: &str, content: &[u8]) -> Result<()> {
    let (mut options, mut target) = (Options::default(), Target::default());
    if mode == "events" {
        options.format = Some(Format::Debezium);
        target.key = vec!["id".to_owned()];
    } else if mode == "known" {
        let columns = [
            ("id", "INT"),
            ("name", "STRING"),
            ("total", "DECIMAL(9,2)"),
            ("day", "DATE"),
            ("at", "TIMESTAMP"),
            ("tags", "STRING"),
        ];
        let field = |(name, kind)| {
            Ok(Field::new(
                name,
                parse_type(kind).ok_or_else(|| Error::internal(kind))?,
                true,
            ))
        };
        target.columns = Some(columns.into_iter().map(field).collect::<Result<_>>()?);
    }
    let file = tempfile::NamedTempFile::new().map_err(Error::internal)?;
    std::fs::write(&file, content).map_err(Error::internal)?;
    let load = Load::open(vec![Input::open(file.path())?], options, target)?;
    let (promised, mut given) = (load.rows, 0);
    load.read(|batch| {
        given += batch.num_rows() as u64;
        match given <= MAX_ROWS {
            true => Ok(()),
            false => Err(Error::exhausted("enough rows")),
        }
    })?;
    assert_eq!(given, promised);
    Ok(())
}

pub(crate) fn parquet_file() -> Result<Vec<u8>> {
    let lists = ListArray::from_iter_primitive::<Int32Type, _, _>([Some([Some(1), None]), None]);
    let columns: [(_, ArrayRef); 3] = [
        ("id", Arc::new(Int64Array::from(vec![1, 2]))),
        ("name", Arc::new(StringArray::from(vec![Some("a"), None]))),
        ("tags", Arc::new(lists)),
    ];
    let write = || {
        let rows = RecordBatch::try_from_iter(columns)?;
        let properties = WriterProperties::builder().set_compression(Compression::SNAPPY);
        let mut writer = ArrowWriter::try_new(Vec::new(), rows.schema(), Some(properties.build()))?;
        writer.write(&rows)?;
        writer.into_inner()
    };
    write().map_err(Error::internal)
}
