//! The column types, as ODBC and JDBC describe them.

use arrow::array::RecordBatch;
use arrow::datatypes::{DataType, Field};
use arrow_flight::error::Result;
use arrow_flight::sql::metadata::{XdbcTypeInfo, XdbcTypeInfoDataBuilder};
use arrow_flight::sql::{CommandGetXdbcTypeInfo, Nullable, Searchable, XdbcDataType};
use grebe_hudi::is_uuid;

use XdbcDataType::*;

/// Name, code, the most digits or characters, and what starts a literal that a quote ends.
const TYPES: &[(&str, XdbcDataType, Option<i32>, Option<&str>)] = &[
    ("BOOLEAN", XdbcBit, Some(1), None),
    ("TINYINT", XdbcTinyint, Some(3), None),
    ("SMALLINT", XdbcSmallint, Some(5), None),
    ("INT", XdbcInteger, Some(10), None),
    ("BIGINT", XdbcBigint, Some(19), None),
    ("FLOAT", XdbcReal, Some(7), None),
    ("DOUBLE", XdbcDouble, Some(15), None),
    ("DECIMAL", XdbcDecimal, Some(38), None),
    ("STRING", XdbcVarchar, Some(i32::MAX), Some("'")),
    ("BINARY", XdbcVarbinary, Some(i32::MAX), Some("X'")),
    ("DATE", XdbcDate, Some(10), Some("DATE '")),
    ("TIMESTAMP", XdbcTimestamp, Some(26), Some("TIMESTAMP '")),
    ("TIMESTAMP_NTZ", XdbcTimestamp, Some(26), Some("'")),
    ("TIME", XdbcTime, Some(15), Some("TIME '")),
    ("DURATION", XdbcUnknownType, None, None),
    ("INTERVAL", XdbcUnknownType, None, None),
    ("UUID", XdbcBinary, Some(16), Some("'")),
    ("ARRAY", XdbcUnknownType, None, None),
    ("MAP", XdbcUnknownType, None, None),
    ("STRUCT", XdbcUnknownType, None, None),
];

pub fn answer(command: CommandGetXdbcTypeInfo) -> Result<RecordBatch> {
    let mut types = XdbcTypeInfoDataBuilder::new();
    for &(name, code, column_size, prefix) in TYPES {
        let is_number = prefix.is_none() && !matches!(code, XdbcBit | XdbcUnknownType);
        let scales = match code {
            XdbcDecimal => Some((0, 38)),
            XdbcTimestamp => Some((6, 6)),
            _ => None,
        };
        types.append(XdbcTypeInfo {
            type_name: name.to_owned(),
            data_type: code,
            sql_data_type: code,
            column_size,
            literal_prefix: prefix.map(str::to_owned),
            literal_suffix: prefix.map(|_| "'".to_owned()),
            create_params: (code == XdbcDecimal).then(|| vec!["precision".into(), "scale".into()]),
            nullable: Nullable::NullabilityNullable,
            case_sensitive: code == XdbcVarchar,
            searchable: match code {
                XdbcVarchar => Searchable::Full,
                _ => Searchable::Basic,
            },
            unsigned_attribute: is_number.then_some(false),
            auto_increment: is_number.then_some(false),
            num_prec_radix: is_number.then_some(10),
            minimum_scale: scales.map(|(least, _)| least),
            maximum_scale: scales.map(|(_, most)| most),
            ..XdbcTypeInfo::default()
        });
    }
    command.into_builder(&types.build()?).build()
}

pub fn name_of(column: &Field) -> Option<&'static str> {
    Some(match column.data_type() {
        _ if is_uuid(column) => "UUID",
        DataType::Time64(_) => "TIME",
        DataType::Duration(_) => "DURATION",
        DataType::Interval(_) => "INTERVAL",
        DataType::Boolean => "BOOLEAN",
        DataType::Int8 => "TINYINT",
        DataType::Int16 => "SMALLINT",
        DataType::Int32 => "INT",
        DataType::Int64 => "BIGINT",
        DataType::Float32 => "FLOAT",
        DataType::Float64 => "DOUBLE",
        DataType::Decimal128(..) => "DECIMAL",
        DataType::Utf8 => "STRING",
        DataType::Binary | DataType::FixedSizeBinary(_) => "BINARY",
        DataType::Date32 => "DATE",
        DataType::Timestamp(_, Some(_)) => "TIMESTAMP",
        DataType::Timestamp(_, None) => "TIMESTAMP_NTZ",
        DataType::List(_) => "ARRAY",
        DataType::Map(..) => "MAP",
        DataType::Struct(_) => "STRUCT",
        _ => return None,
    })
}
