use arrow::array::record_batch;
use arrow::datatypes as arrow_schema;
use futures::TryStreamExt;
use grebe_client::{Client, ConnectOptions, Operation, Start};

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let servers = std::env::var("GREBE_SERVER").unwrap_or("grpc://127.0.0.1:50051".into());
    let db = Client::connect_with(&servers, ConnectOptions::default()).await?;
    db.execute("CREATE TABLE cities (id BIGINT PRIMARY KEY, name STRING)")
        .await?;
    let mut changes = db.subscribe("cities", Start::Now).await?;

    let rows = record_batch!(("id", Int64, [1, 2]), ("name", Utf8, ["Seoul", "Lima"]))?;
    db.write("cities", Operation::Upsert, &[rows]).await?;

    let result = db.query("SELECT * FROM cities ORDER BY id").await?;
    arrow::util::pretty::print_batches(&result.try_collect::<Vec<_>>().await?)?;

    while let Some(commit) = changes.try_next().await? {
        if commit.end_of_commit {
            println!("{} rows changed", commit.rows.num_rows());
            break;
        }
    }
    Ok(())
}
