//! What drivers and tools ask about the catalog.

use std::collections::HashMap;
use std::sync::Arc;

use arrow::array::{ArrayRef, Int32Array, RecordBatch, StringArray};
use arrow::datatypes::{DataType, Field, Schema};
use arrow::error::ArrowError;
use arrow_flight::sql::{Command, CommandGetPrimaryKeys, CommandGetTables};
use grebe_base::{Error, Result};
use grebe_coordinator::{Coordinator, TableEntry, TableName};
use grebe_sql::{CATALOG, ViewColumns};

use super::{sql_info, types, unsupported};
use crate::sessions::Session;

const TABLE_TYPE: &str = "TABLE";
const VIEW_TYPE: &str = "VIEW";

pub async fn answer(
    coordinator: &Coordinator,
    session: &Session,
    command: Command,
) -> Result<RecordBatch> {
    let built = match command {
        Command::CommandGetSqlInfo(command) => sql_info::answer(command),
        Command::CommandGetXdbcTypeInfo(command) => types::answer(command),
        Command::CommandGetCatalogs(command) => {
            let mut catalogs = command.into_builder();
            catalogs.append(CATALOG);
            catalogs.build()
        }
        Command::CommandGetDbSchemas(command) => {
            let mut schemas = command.into_builder();
            for database in coordinator.access(&session.who).await?.databases().await? {
                schemas.append(CATALOG, database);
            }
            schemas.build()
        }
        Command::CommandGetTableTypes(command) => {
            let mut types = command.into_builder();
            types.append(TABLE_TYPE);
            types.append(VIEW_TYPE);
            types.build()
        }
        Command::CommandGetTables(command) => {
            let views = session.sql.views(command.include_schema).await?;
            tables(
                command,
                &coordinator.access(&session.who).await?.all_tables().await?,
                views,
            )
        }
        Command::CommandGetPrimaryKeys(command) => {
            let table = keyed_table(coordinator, session, command).await?;
            primary_keys(table.as_deref()).map_err(Into::into)
        }
        Command::CommandGetExportedKeys(_)
        | Command::CommandGetImportedKeys(_)
        | Command::CommandGetCrossReference(_) => Ok(no_foreign_keys()),
        other => return Err(unsupported(&other)),
    };
    // The filter patterns are the only input that can make a builder fail.
    built.map_err(|cause| Error::invalid(format!("cannot list the catalog: {cause}")))
}

fn tables(
    command: CommandGetTables,
    entries: &[Arc<TableEntry>],
    views: Vec<ViewColumns>,
) -> arrow_flight::error::Result<RecordBatch> {
    let mut tables = command.into_builder();
    let stored = entries.iter().map(|it| {
        (
            it.definition.name.clone(),
            TABLE_TYPE,
            it.definition.schema.declared_columns(),
        )
    });
    for (TableName { database, table }, kind, schema) in
        stored.chain(views.into_iter().map(|it| (it.name, VIEW_TYPE, it.columns)))
    {
        let columns: Vec<_> = schema
            .fields()
            .iter()
            .map(|column| describe(column, &database, &table))
            .collect();
        tables.append(CATALOG, &database, &table, kind, &Schema::new(columns))?;
    }
    tables.build()
}

/// Adds what JDBC's `getColumns` reads from a field's metadata.
fn describe(column: &Field, database: &str, table: &str) -> Field {
    let mut facts = vec![
        ("CATALOG_NAME", CATALOG.to_owned()),
        ("SCHEMA_NAME", database.to_owned()),
        ("TABLE_NAME", table.to_owned()),
    ];
    facts.extend(types::name_of(column).map(|name| ("TYPE_NAME", name.to_owned())));
    if let DataType::Decimal128(precision, scale) = column.data_type() {
        facts.extend([
            ("PRECISION", precision.to_string()),
            ("SCALE", scale.to_string()),
        ]);
    }
    let facts = facts
        .into_iter()
        .map(|(name, fact)| (format!("ARROW:FLIGHT:SQL:{name}"), fact));
    column.clone().with_metadata(
        facts
            .chain(column.metadata().clone())
            .collect::<HashMap<_, _>>(),
    )
}

async fn keyed_table(
    coordinator: &Coordinator,
    session: &Session,
    command: CommandGetPrimaryKeys,
) -> Result<Option<Arc<TableEntry>>> {
    if command
        .catalog
        .is_some_and(|name| !name.is_empty() && !name.eq_ignore_ascii_case(CATALOG))
    {
        return Ok(None);
    }
    let database = command.db_schema.filter(|name| !name.is_empty());
    let database = database.unwrap_or_else(|| session.sql.database());
    coordinator
        .access(&session.who)
        .await?
        .table(&TableName::new(&database, &command.table))
        .await
}

/// The columns that identify a row. Tools build `UPDATE` and `DELETE` from them, so a key that is
/// unique only in its partition comes with the partition columns.
fn primary_keys(table: Option<&TableEntry>) -> Result<RecordBatch, ArrowError> {
    let (mut columns, mut database, mut name) = (Vec::new(), "", "");
    if let Some(TableEntry { definition, .. }) = table {
        let config = &definition.config;
        columns.extend(&config.key_fields);
        if !config.table_wide_key && !columns.is_empty() {
            let partition = config.partition_fields.iter();
            columns.extend(partition.filter(|field| !config.key_fields.contains(field)));
        }
        (database, name) = (&definition.name.database, &definition.name.table);
    }
    let rows = columns.len();
    let each = |text: Option<&str>| Arc::new(StringArray::from(vec![text; rows])) as ArrayRef;
    RecordBatch::try_from_iter_with_nullable([
        ("catalog_name", each(Some(CATALOG)), true),
        ("db_schema_name", each(Some(database)), true),
        ("table_name", each(Some(name)), false),
        (
            "column_name",
            Arc::new(StringArray::from_iter_values(columns)),
            false,
        ),
        ("key_name", each(None), true),
        (
            "key_sequence",
            Arc::new(Int32Array::from_iter_values(1..=rows as i32)),
            false,
        ),
    ])
}

fn no_foreign_keys() -> RecordBatch {
    let text = |name: &str, nullable| Field::new(name, DataType::Utf8, nullable);
    let mut fields = Vec::new();
    for side in ["pk", "fk"] {
        fields.extend([
            text(&format!("{side}_catalog_name"), true),
            text(&format!("{side}_db_schema_name"), true),
            text(&format!("{side}_table_name"), false),
            text(&format!("{side}_column_name"), false),
        ]);
    }
    fields.extend([
        Field::new("key_sequence", DataType::Int32, false),
        text("fk_key_name", true),
        text("pk_key_name", true),
        Field::new("update_rule", DataType::UInt8, false),
        Field::new("delete_rule", DataType::UInt8, false),
    ]);
    RecordBatch::new_empty(Arc::new(Schema::new(fields)))
}
