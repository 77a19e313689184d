//! Streams batches of 10 rows to a new table with 1,000 of them in flight, and prints the rate.
//! The arguments are the table and the number of batches.

#[expect(dead_code, reason = "this example reads no rows")]
mod common;

use std::sync::Arc;
use std::time::Instant;

use arrow::array::{ArrayRef, Int64Array, RecordBatch};
use common::{Result, connect};
use futures::{StreamExt, TryStreamExt, stream};
use grebe_client::{Operation, Write};

const ROWS: i64 = 10;
const IN_FLIGHT: usize = 1000;

fn batch(number: i64) -> Write {
    let ids: ArrayRef = Arc::new(Int64Array::from_iter_values(
        number * ROWS..(number + 1) * ROWS,
    ));
    let rows = RecordBatch::try_from_iter([("id", Arc::clone(&ids)), ("value", ids)]);
    Write {
        sequence: number + 1,
        operation: Operation::Upsert,
        batches: vec![rows.expect("the columns have one length")],
    }
}

#[tokio::main]
async fn main() -> Result {
    let (db, table) = connect().await?;
    let count: i64 = std::env::args().nth(2).ok_or("give a count")?.parse()?;
    let columns = "(id BIGINT PRIMARY KEY, value BIGINT) TBLPROPERTIES (type = 'mor')";
    db.execute(&format!("CREATE TABLE {table} {columns}"))
        .await?;

    let (mut producer, started) = (db.producer(&table, "burst")?, Instant::now());
    let answers = producer.write_all(stream::iter(0..count).map(batch), IN_FLIGHT);
    let done = answers.try_fold(0, async |done, _| Ok(done + 1)).await?;
    let rate = f64::from(done) / started.elapsed().as_secs_f64();
    println!("{done} batches, {rate:.0} a second");
    Ok(())
}
