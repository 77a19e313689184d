use std::sync::Arc;

use grebe_base::{Error, Result};
use parquet::basic::{LogicalType, Repetition, TimeUnit, Type as Physical};
use parquet::errors::ParquetError;
use parquet::file::metadata::KeyValue;
use parquet::schema::types::{SchemaDescriptor, Type, TypePtr};

use crate::TableSchema;
use crate::schema::{Column, ColumnType, decimal_bytes, meta_columns};

/// The layout of a base file, meta columns included.
///
/// It departs from arrow-rs's own choice in storing every decimal as fixed-length bytes. Spark reads
/// integer decimals, but multiplies them by 10^scale when it carries rows over to a new file.
pub fn parquet_schema(schema: &TableSchema) -> Result<SchemaDescriptor> {
    let meta = meta_columns();
    let build = || {
        let columns = meta
            .iter()
            .chain(schema.user_columns())
            .map(|it| column_type(&it.stored()));
        let root = Type::group_type_builder("schema");
        root.with_fields(columns.collect::<Result<_, _>>()?).build()
    };
    let root = build().map_err(Error::internal)?;
    Ok(SchemaDescriptor::new(Arc::new(root)))
}

/// The footer entries by which Java's readers know the file's schema and calendar.
pub fn schema_footer(table_name: &str, schema: &TableSchema) -> Vec<KeyValue> {
    let avro = schema.avro_json(table_name, true);
    vec![
        KeyValue::new("parquet.avro.schema".to_owned(), avro),
        KeyValue::new("writer.model.name".to_owned(), "avro".to_owned()),
        // Spark's only sign of the proleptic Gregorian calendar. Without it, a date before 1582 or a
        // timestamp before 1900 fails the query.
        KeyValue::new("org.apache.spark.version".to_owned(), "3.0.0".to_owned()),
    ]
}

fn column_type(column: &Column) -> Result<TypePtr, ParquetError> {
    let repetition = match column.nullable {
        true => Repetition::OPTIONAL,
        false => Repetition::REQUIRED,
    };
    let leaf = |physical, logical| {
        Type::primitive_type_builder(&column.name, physical)
            .with_repetition(repetition)
            .with_logical_type(logical)
    };
    let group = |logical, fields| {
        Type::group_type_builder(&column.name)
            .with_repetition(repetition)
            .with_logical_type(logical)
            .with_fields(fields)
            .build()
    };
    let repeated = |name, fields| {
        let builder = Type::group_type_builder(name).with_repetition(Repetition::REPEATED);
        builder.with_fields(fields).build().map(Arc::new)
    };
    let micros = |is_utc| {
        let logical = LogicalType::timestamp(is_utc, TimeUnit::MICROS);
        leaf(Physical::INT64, Some(logical))
    };
    let built = match &column.kind {
        ColumnType::Boolean => leaf(Physical::BOOLEAN, None).build(),
        ColumnType::Int8 | ColumnType::Int16 | ColumnType::Int32 => {
            leaf(Physical::INT32, None).build()
        }
        ColumnType::Int64 | ColumnType::Time | ColumnType::Duration => {
            leaf(Physical::INT64, None).build()
        }
        ColumnType::Float32 => leaf(Physical::FLOAT, None).build(),
        ColumnType::Float64 => leaf(Physical::DOUBLE, None).build(),
        &ColumnType::Decimal { precision, scale } => {
            let logical = LogicalType::decimal(scale.into(), precision.into());
            leaf(Physical::FIXED_LEN_BYTE_ARRAY, Some(logical))
                .with_length(decimal_bytes(precision) as i32)
                .with_precision(precision.into())
                .with_scale(scale.into())
                .build()
        }
        ColumnType::String | ColumnType::Interval | ColumnType::Uuid => {
            leaf(Physical::BYTE_ARRAY, Some(LogicalType::String)).build()
        }
        ColumnType::Binary => leaf(Physical::BYTE_ARRAY, None).build(),
        ColumnType::Date => leaf(Physical::INT32, Some(LogicalType::Date)).build(),
        ColumnType::Timestamp => micros(true).build(),
        ColumnType::TimestampNtz => micros(false).build(),
        ColumnType::List(element) | ColumnType::KeyedMap(element) => {
            let list = repeated("list", vec![column_type(element)?])?;
            group(Some(LogicalType::List), vec![list])
        }
        ColumnType::Map(value) => {
            let key = column_type(&value.map_key())?;
            let entries = repeated("key_value", vec![key, column_type(value)?])?;
            group(Some(LogicalType::Map), vec![entries])
        }
        ColumnType::Struct(columns) => {
            let fields = columns.iter().map(column_type).collect::<Result<_, _>>()?;
            group(None, fields)
        }
    };
    built.map(Arc::new)
}
