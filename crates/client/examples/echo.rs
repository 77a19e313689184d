//! Appends each line of its input to a new table, and prints it when a subscription brings it
//! back. With several coordinators in `GREBE_SERVER`, stop the leader meanwhile: each line still
//! comes back once.

mod common;

use arrow::array::record_batch;
use arrow::datatypes as arrow_schema;
use futures::TryStreamExt;
use grebe_client::{Operation, Start};
use tokio::io::{AsyncBufReadExt, BufReader, stdin};

use common::{Result, connect, texts};

#[tokio::main]
async fn main() -> Result {
    let (db, table) = connect().await?;
    let create = format!("CREATE TABLE {table} (line STRING) TBLPROPERTIES (type = 'mor')");
    db.execute(&create).await?;
    let mut subscription = db.subscribe(&table, Start::Now).await?;
    let mut lines = BufReader::new(stdin()).lines();
    while let Some(line) = lines.next_line().await? {
        let row = record_batch!(("line", Utf8, [line]))?;
        db.write(&table, Operation::Upsert, &[row]).await?;
        while let Some(changes) = subscription.try_next().await? {
            for image in texts(&changes.rows, "after")? {
                println!("{image}");
            }
            if changes.end_of_commit {
                break;
            }
        }
    }
    let count = format!("SELECT count(*) AS lines FROM {table}");
    let mut result = db.query(&count).await?;
    while let Some(batch) = result.try_next().await? {
        println!("{} lines", texts(&batch, "lines")?.concat());
    }
    Ok(())
}
