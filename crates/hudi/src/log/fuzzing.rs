use std::sync::LazyLock;

use arrow::array::{Array, RecordBatch, StringArray};
use arrow::datatypes::DataType;
use base64::Engine;
use bytes::Bytes;
use grebe_base::{Error, Result};
use grebe_fuzzing::{Target, in_folder, pack, unpack};
use parquet::arrow::ArrowWriter;

use super::frame::{self, Block, Header, Kind};
use super::{BASE64, BlockContent, BlockEncoder, LogDirectory, Positions, decode_block};
use crate::testing::{all_types, mapping, schema_of, time};
use crate::{InstantTime, TableConfig, TableSchema};

/// A whole log: the search for its blocks, and then each of them.
pub const LOG_FILE: Target = Target {
    seeds: || {
        let target = [(Header::TargetInstant, instant().to_string())];
        let rollback = frame::encode(Kind::Command, &target, |_| Ok(()))?;
        let (deletes, parquet) = (delete_block()?, parquet_block()?);
        let torn = deletes.slice(..40);
        Ok(vec![
            [deletes.clone(), rollback, torn, deletes].concat(),
            parquet.into(),
        ])
    },
    read: |input| {
        in_folder([("log", input)], async |store, _| {
            let directory = LogDirectory::read(&**store, "log", input.len() as u64).await?;
            directory.blocks.iter().try_for_each(|block| {
                let bytes = &input[block.bytes.start as usize..block.bytes.end as usize];
                read_block(&Bytes::copy_from_slice(bytes))
            })
        })
    },
};

/// The schema, positions and content of a block, in a frame whose lengths are right.
pub const LOG_BLOCK: Target = Target {
    seeds: || {
        let (schema, rows) = all_types();
        let rows = BlockEncoder::new("t", &schema)?.data_block(instant(), &rows, None)?;
        let (rows, deletes, parquet) = (&rows, &delete_block()?, &parquet_block()?);
        let (rows, deletes) = (Block::parse(rows)?, Block::parse(deletes)?);
        let positions = deletes.head.header(Header::Positions).unwrap_or_default();
        let positions = BASE64.decode(positions).map_err(Error::internal)?;
        // Deletes whose ordering values are a decimal, and a list of a long and a text.
        let ordered =
            b"\0\0\0\x16\x04\x02\x02k\0\x12\x02\x07\x02\x02l\0\x18\x02\x04\x06\x0A\x0E\x02z\0\0";
        Ok(vec![
            pack([
                ("schema", rows.schema()?.as_bytes()),
                ("rows", rows.content.0),
            ]),
            pack([
                ("positions", &positions[..]),
                ("deletes", deletes.content.0),
            ]),
            pack([("deletes", ordered)]),
            pack([("parquet", Block::parse(parquet)?.content.0)]),
        ])
    },
    read: |input| {
        let mut headers = vec![(Header::PositionsBase, instant().to_string())];
        for (name, content) in unpack(input) {
            match name {
                "schema" => headers.push((Header::Schema, String::from_utf8_lossy(content).into())),
                "positions" => headers.push((Header::Positions, BASE64.encode(content))),
                "rows" => read_block(&block_of(Kind::Rows, &headers, content)?)?,
                "deletes" => read_block(&block_of(Kind::Deletes, &headers, content)?)?,
                _ => read_block(&block_of(Kind::Parquet, &headers, content)?)?,
            }
        }
        Ok(())
    },
};

fn instant() -> InstantTime {
    time("20260307135900238")
}

pub(super) fn block_of(kind: Kind, headers: &[(Header, String)], content: &[u8]) -> Result<Bytes> {
    frame::encode(kind, headers, |out| {
        // A Parquet file starts where other content has its version.
        if matches!(kind, Kind::Parquet) {
            out.truncate(out.len() - size_of::<u32>());
        }
        out.extend(content);
        Ok(())
    })
}

fn delete_block() -> Result<Bytes> {
    let positions = Positions {
        base_instant: instant(),
        rows: &[3, 70_000],
    };
    let encoder = BlockEncoder::new("t", &schema_of(&[("id", DataType::Int64)]))?;
    let keys = StringArray::from(vec!["a", "b"]);
    encoder.delete_block(instant(), "p", &keys, Some(positions))
}

pub(super) fn parquet_block() -> Result<Bytes> {
    let (_, rows) = all_types();
    let write = || {
        let columns = ["id", "wide", "text", "prices"].map(|name| rows.schema().index_of(name));
        let rows = rows.project(&columns.into_iter().collect::<Result<Vec<_>, _>>()?)?;
        let mut writer = ArrowWriter::try_new(Vec::new(), rows.schema(), None)?;
        writer.write(&rows)?;
        writer.into_inner()
    };
    let headers = [(Header::InstantTime, instant().to_string())];
    block_of(Kind::Parquet, &headers, &write().map_err(Error::internal)?)
}

fn read_block(bytes: &Bytes) -> Result<()> {
    let block = decode_block(bytes)?;
    let records = match &block.content {
        BlockContent::Rows(rows) => map_to_table(rows)?.num_rows(),
        BlockContent::Deletes(keys) => keys.len(),
    };
    if let Some(positions) = block.positions(instant()) {
        assert_eq!(positions.len(), records);
    }
    if let Some(values) = &block.delete_values {
        let types = [DataType::Decimal128(10, 2), DataType::Utf8, DataType::Int64];
        let columns = values.columns(&TableConfig::default(), &types)?;
        assert!(columns.iter().all(|column| column.len() == records));
    }
    Ok(())
}

/// Those of the table's columns that `rows` has.
fn map_to_table(rows: &RecordBatch) -> Result<RecordBatch> {
    static TABLE: LazyLock<TableSchema> = LazyLock::new(|| all_types().0);
    let names = rows.schema_ref().fields().iter().map(|field| field.name());
    let wanted: Vec<_> = names
        .filter_map(|it| TABLE.with_meta().index_of(it).ok())
        .collect();
    let mapping = mapping(rows.schema_ref(), instant(), &TABLE, &wanted)?;
    mapping.apply(
        &rows
            .project(mapping.file_columns())
            .map_err(Error::internal)?,
    )
}
