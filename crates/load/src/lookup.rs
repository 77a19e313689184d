//! A request for a table's rows by their keys, as SQL.

use arrow::array::{ArrayRef, RecordBatch};
use arrow::datatypes::DataType;
use arrow::error::ArrowError;
use arrow::util::display::array_value_to_string;
use grebe_base::{Error, Result};

use crate::{TakeBatch, type_name};

/// Asks for the `columns` of the table's rows that have these `keys`. Other rows may come too.
pub struct Lookup {
    pub keys: RecordBatch,
    pub columns: Vec<String>,
}

pub type FetchRows<'a> = &'a mut dyn FnMut(&Lookup, TakeBatch) -> Result<()>;

impl Lookup {
    /// In the default dialect. `table` is its name in SQL.
    pub fn query(&self, table: &str) -> Result<String> {
        let mut conditions = Vec::new();
        for (field, values) in self
            .keys
            .schema_ref()
            .fields()
            .iter()
            .zip(self.keys.columns())
        {
            let literals = (0..values.len()).map(|row| literal(values, row));
            let mut literals = literals
                .collect::<Result<Vec<_>, _>>()
                .map_err(Error::internal)?;
            literals.dedup();
            let name = identifier(field.name());
            conditions.push(format!("{name} IN ({})", literals.join(", ")));
        }
        let columns: Vec<_> = self.columns.iter().map(|it| identifier(it)).collect();
        let (columns, conditions) = (columns.join(", "), conditions.join(" AND "));
        Ok(format!("SELECT {columns} FROM {table} WHERE {conditions}"))
    }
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
