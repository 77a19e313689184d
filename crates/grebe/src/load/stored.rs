//! Reads the rows of the table that change events depend on.

use arrow::array::ArrayRef;
use arrow::datatypes::DataType;
use arrow::error::ArrowError;
use arrow::util::display::array_value_to_string;
use futures::TryStreamExt;
use grebe_base::Env;
use grebe_client::{Client, Error};
use grebe_load::{Load, Lookup, TakeBatch, type_name};
use tokio::runtime::Handle;

use crate::failure::Result;

/// `table` is its name in SQL.
pub async fn look_up(client: &Client, table: &str, mut load: Load) -> Result<Load> {
    let (client, table, runtime) = (client.clone(), table.to_owned(), Handle::current());
    let look_up = move || {
        // The server's error keeps its code.
        let mut failure = None;
        let outcome = load.look_up(&mut |lookup, take| {
            let sql = query_of(&table, lookup).map_err(grebe_base::Error::internal)?;
            let fetched = runtime.block_on(fetch(&client, &sql, take));
            fetched.unwrap_or_else(|error| Err(grebe_base::Error::aborted(failure.insert(error))))
        });
        match failure {
            Some(error) => Ok(Err(error)),
            None => outcome.map(|()| Ok(load)),
        }
    };
    Ok(Env::system().blocking(look_up).await??)
}

async fn fetch(
    client: &Client,
    sql: &str,
    take: TakeBatch<'_>,
) -> Result<grebe_base::Result<()>, Error> {
    let mut rows = client.query(sql).await?;
    while let Some(batch) = rows.try_next().await? {
        if let Err(error) = take(batch) {
            return Ok(Err(error));
        }
    }
    Ok(Ok(()))
}

fn query_of(table: &str, Lookup { keys, columns }: &Lookup) -> Result<String, ArrowError> {
    let mut conditions = Vec::new();
    for (field, values) in keys.schema_ref().fields().iter().zip(keys.columns()) {
        let literals = (0..values.len()).map(|row| literal(values, row));
        let mut literals = literals.collect::<Result<Vec<_>, _>>()?;
        literals.dedup();
        let name = identifier(field.name());
        conditions.push(format!("{name} IN ({})", literals.join(", ")));
    }
    let columns: Vec<_> = columns.iter().map(|it| identifier(it)).collect();
    let (columns, conditions) = (columns.join(", "), conditions.join(" AND "));
    Ok(format!("SELECT {columns} FROM {table} WHERE {conditions}"))
}

fn literal(values: &ArrayRef, row: usize) -> Result<String, ArrowError> {
    let text = array_value_to_string(values, row)?;
    Ok(match values.data_type() {
        _ if values.is_null(row) => "NULL".to_owned(),
        kind if kind.is_integer() => text,
        DataType::Utf8 => text_literal(&text),
        kind => format!("CAST('{text}' AS {})", type_name(kind)),
    })
}

pub fn text_literal(text: &str) -> String {
    format!("'{}'", text.replace('\'', "''"))
}

pub fn identifier(name: &str) -> String {
    format!("`{}`", name.replace('`', "``"))
}
