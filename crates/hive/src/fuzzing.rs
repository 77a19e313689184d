//! A table's directory, for property tests and `./x fuzz`.

use std::sync::Arc;

use arrow::array::{ArrayRef, BooleanArray, Date32Array, Int32Array, Int64Array, ListArray};
use arrow::array::{RecordBatch, StringArray, TimestampMicrosecondArray};
use arrow::datatypes::{Fields, Int32Type, Schema};
use futures::{StreamExt, TryStreamExt};
use grebe_base::{Error, Result};
use grebe_fuzzing::{Target, in_folder, pack, unpack};
use orc_rust::ArrowWriterBuilder;
use orc_rust::compression::CompressionType;
use orc_rust::proto::{Footer, PostScript, Type, r#type::Kind};
use parquet::arrow::ArrowWriter;
use prost::Message;

use crate::events::{DELETE, EVENT_COLUMNS};
use crate::settings::{TRANSACTIONS, WRITE_IDS};
use crate::{Held, Memory, Piece, Reader, Settings, describe, partitions};

/// A few bytes can rightly hold millions of rows.
const MAX_BATCHES: usize = 16;

/// Parts whose names start with `hive.` are properties, and the others are files.
pub const HIVE_TABLE: Target = Target {
    seeds: || {
        let ids = pack([(WRITE_IDS, "d.t:9:7:7:4,5"), (TRANSACTIONS, "20:30::")]);
        let (orc, snappy) = (
            orc_of(&rows()?, None)?,
            orc_of(&rows()?, Some(CompressionType::Snappy))?,
        );
        let flushed = (orc.len() as u64).to_be_bytes().to_vec();
        let tables = [
            pack([
                ("000000_0", orc.clone()),
                ("delete_delta_2_2_0/bucket_00000", delete_event()?),
            ]),
            pack([("day=2026-01-01/n=a%2Fb/base_3_v11/000000_0", snappy)]),
            pack([
                ("delta_1_9/bucket_00000", orc),
                ("delta_1_9/bucket_00000_flush_length", flushed),
            ]),
            pack([("delta_1_1_0/000000_0", parquet_of_lists()?)]),
        ];
        Ok(tables.map(|files| [ids.clone(), files].concat()).into())
    },
    read: |input| count_rows(input).map(drop),
};

struct Unlimited;

impl Memory for Unlimited {
    fn hold(&self, _: usize) -> Result<Held> {
        Ok(Box::new(()))
    }
}

pub(crate) fn count_rows(input: &[u8]) -> Result<usize> {
    let parts = unpack(input).into_iter();
    let (properties, files): (Vec<_>, Vec<_>) = parts.partition(|it| it.0.starts_with("hive."));
    let properties = properties.into_iter();
    let properties = properties.map(|(name, it)| (name.into(), String::from_utf8_lossy(it).into()));
    let settings = Settings::from_properties(&properties.collect::<Vec<_>>())?;
    in_folder(files, async |store, _| {
        let table = describe(store, &settings, &Fields::empty(), &[]).await?;
        let mut pieces = Vec::new();
        for partition in partitions(&**store, &settings)
            .await?
            .into_iter()
            .map(Arc::new)
        {
            let whole = |file| {
                (
                    Arc::clone(&partition),
                    Piece {
                        file,
                        bytes: 0..u64::MAX,
                    },
                )
            };
            pieces.extend((0..partition.files.len()).map(whole));
        }
        let output = [&table.stored_columns[..], &table.partition_columns[..]].concat();
        let reader = Reader {
            bounds: Vec::new(),
            store: Arc::clone(store),
            settings,
            stored_columns: table.stored_columns,
            output: Arc::new(Schema::new(output)),
            memory: Arc::new(Unlimited),
        };
        let batches: Vec<_> = reader.read(pieces).take(MAX_BATCHES).try_collect().await?;
        Ok(batches.iter().map(RecordBatch::num_rows).sum())
    })
}

pub(crate) fn rows() -> Result<RecordBatch> {
    let columns: [(_, ArrayRef); 5] = [
        ("id", Arc::new(Int64Array::from(vec![1, 2, 900]))),
        (
            "name",
            Arc::new(StringArray::from(vec![
                Some("a".repeat(90)),
                None,
                Some("é".into()),
            ])),
        ),
        (
            "flag",
            Arc::new(BooleanArray::from(vec![true, false, true])),
        ),
        ("born", Arc::new(Date32Array::from(vec![0, -1, 20_000]))),
        (
            "at",
            Arc::new(TimestampMicrosecondArray::from(vec![0, 1, 1 << 50])),
        ),
    ];
    RecordBatch::try_from_iter(columns).map_err(Error::internal)
}

pub(crate) fn orc_of(rows: &RecordBatch, codec: Option<CompressionType>) -> Result<Vec<u8>> {
    let mut file = Vec::new();
    let mut builder = ArrowWriterBuilder::new(&mut file, rows.schema());
    if let Some(codec) = codec {
        builder = builder.with_compression(codec);
    }
    let mut writer = builder.try_build().map_err(Error::internal)?;
    (writer.write(rows).and_then(|()| writer.close())).map_err(Error::internal)?;
    Ok(file)
}

/// Of an ORC file without compression.
pub(crate) fn with_footer(file: &[u8], change: impl FnOnce(&mut Footer)) -> Result<Vec<u8>> {
    let end = file.len() - 1 - usize::from(file[file.len() - 1]);
    let mut postscript = PostScript::decode(&file[end..file.len() - 1]).map_err(Error::internal)?;
    let start = end - postscript.footer_length() as usize;
    let mut footer = Footer::decode(&file[start..end]).map_err(Error::internal)?;
    change(&mut footer);
    postscript.footer_length = Some(footer.encoded_len() as u64);
    let (footer, postscript) = (footer.encode_to_vec(), postscript.encode_to_vec());
    Ok([
        &file[..start],
        &footer,
        &postscript,
        &[postscript.len() as u8],
    ]
    .concat())
}

/// For the second row of the original file of bucket 0. The library writes no structs, so `row`
/// becomes one afterwards.
fn delete_event() -> Result<Vec<u8>> {
    let int = |it: i32| -> ArrayRef { Arc::new(Int32Array::from(vec![it])) };
    let long = |it: i64| -> ArrayRef { Arc::new(Int64Array::from(vec![it])) };
    let columns = [int(DELETE), long(0), int(1 << 29), long(1), long(2), int(0)];
    let event = RecordBatch::try_from_iter(EVENT_COLUMNS.into_iter().zip(columns));
    with_footer(&orc_of(&event.map_err(Error::internal)?, None)?, |footer| {
        footer.types[EVENT_COLUMNS.len()] = Type {
            kind: Some(Kind::Struct as i32),
            ..Type::default()
        };
    })
}

pub(crate) fn parquet_of_lists() -> Result<Vec<u8>> {
    let lists = ListArray::from_iter_primitive::<Int32Type, _, _>([Some([Some(1), None]), None]);
    let write = || {
        let rows = RecordBatch::try_from_iter([("items", Arc::new(lists) as ArrayRef)])?;
        let mut writer = ArrowWriter::try_new(Vec::new(), rows.schema(), None)?;
        writer.write(&rows)?;
        writer.into_inner()
    };
    write().map_err(Error::internal)
}
