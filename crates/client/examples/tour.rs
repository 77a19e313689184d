//! Creates the table that its argument names, writes to it as a producer, queries it in four ways,
//! and follows its changes.

mod common;

use arrow::array::{AsArray, record_batch};
use arrow::datatypes as arrow_schema;
use futures::TryStreamExt;
use grebe_client::{Client, Code, Operation, Start};

use common::{Result, connect, texts};

#[tokio::main]
async fn main() -> Result {
    let (db, table) = connect().await?;
    let create = format!(
        "CREATE TABLE {table} (id BIGINT, city STRING) TBLPROPERTIES (type = 'mor', primaryKey = 'id')"
    );
    db.execute(&create).await?;

    let first = record_batch!(("id", Int64, [1, 2]), ("city", Utf8, ["Seoul", "Lima"]))?;
    let second = record_batch!(("id", Int64, [1, 3]), ("city", Utf8, ["Busan", "Oslo"]))?;
    let (mut producer, mut instants) = (db.producer(&table, "tour")?, Vec::new());
    for (sequence, operation, rows) in [
        (1, Operation::Upsert, first),
        (2, Operation::Upsert, second.clone()),
        (2, Operation::Upsert, second),
        (3, Operation::Delete, record_batch!(("id", Int64, [2]))?),
    ] {
        let written = producer.write(sequence, operation, &[rows]).await?;
        println!("write {sequence}: duplicate {}", written.duplicate);
        instants.extend(written.instant);
    }
    println!("last sequence: {}", producer.last_sequence().await?);

    let (since, as_of) = (&instants[0].completion_time, &instants[1].requested_time);
    let base_files = format!("hudi_query('{table}', 'read_optimized')");
    let changed = format!("hudi_table_changes('{table}', 'latest_state', '{since}')");
    for (kind, source) in [
        ("snapshot", table.clone()),
        ("read-optimized", base_files),
        ("time travel", format!("{table} TIMESTAMP AS OF '{as_of}'")),
        ("incremental", changed),
    ] {
        let sql = format!("SELECT city FROM {source} WHERE id < ? ORDER BY id");
        let limit = record_batch!(("limit", Int64, [10]))?;
        let (mut rows, mut cities) = (db.query_with(&sql, &limit).await?, Vec::new());
        while let Some(batch) = rows.try_next().await? {
            cities.extend(texts(&batch, "city")?);
        }
        println!("{kind}: {}", cities.join(" "));
    }
    print_changes(&db, &table).await?;

    print_code("create again", db.execute(&create).await);
    let missing = db.query("SELECT * FROM no_such_table").await;
    print_code("missing table", missing);
    let keyless = [record_batch!(("id", Int64, [None::<i64>]))?];
    let refused = producer.write(4, Operation::Upsert, &keyless).await;
    print_code("null key", refused);
    Ok(())
}

/// The operations of each commit, up to the present.
async fn print_changes(db: &Client, table: &str) -> Result {
    let mut subscription = db.subscribe_typed(table, Start::Earliest).await?;
    let mut operations = Vec::new();
    while let Some(changes) = subscription.try_next().await? {
        // Typed changes have the table's columns, in place of JSON.
        let new_rows = changes.rows["after"].as_struct_opt();
        new_rows
            .and_then(|it| it.column_by_name("city"))
            .ok_or("the changes have no city")?;
        operations.extend(texts(&changes.rows, "op")?);
        if changes.end_of_commit {
            operations.sort();
            println!("changes: {}", std::mem::take(&mut operations).join(" "));
        }
        if changes.caught_up {
            break;
        }
    }
    Ok(())
}

fn print_code<T>(what: &str, outcome: grebe_client::Result<T>) {
    let code = outcome.map_or_else(|error| error.code(), |_| Code::Ok);
    println!("{what}: {code:?}");
}
