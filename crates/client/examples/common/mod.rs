use std::env::{args, var};

use arrow::array::RecordBatch;
use arrow::util::display::array_value_to_string;
use grebe_client::{Client, ConnectOptions};

pub type Result<T = ()> = std::result::Result<T, Box<dyn std::error::Error>>;

/// Reads the variables that `grebe sql` reads. Also gives the table that the argument names.
pub async fn connect() -> Result<(Client, String)> {
    let table = args().nth(1).ok_or("name a table")?;
    let servers = var("GREBE_SERVER").unwrap_or("grpc://127.0.0.1:50051".into());
    let options = ConnectOptions {
        user: var("GREBE_USER").ok(),
        password: var("GREBE_PASSWORD").ok(),
        token: var("GREBE_TOKEN").ok(),
        ca_pem: var("GREBE_TLS_CA").ok().map(std::fs::read).transpose()?,
        ..ConnectOptions::default()
    };
    Ok((Client::connect_with(&servers, options).await?, table))
}

pub fn texts(rows: &RecordBatch, column: &str) -> Result<Vec<String>> {
    let values = rows.column_by_name(column).ok_or("no such column")?;
    let texts = (0..rows.num_rows()).map(|row| Ok(array_value_to_string(values, row)?));
    texts.collect()
}
