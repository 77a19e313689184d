//! Reads the rows of the table that change events depend on.

use futures::TryStreamExt;
use grebe_base::Env;
use grebe_client::{Client, Error};
use grebe_load::{Load, TakeBatch};
use tokio::runtime::Handle;

use crate::failure::Result;

/// `table` is its name in SQL.
pub async fn look_up(client: &Client, table: &str, mut load: Load) -> Result<Load> {
    let (client, table, runtime) = (client.clone(), table.to_owned(), Handle::current());
    let look_up = move || {
        // The server's error keeps its code.
        let mut failure = None;
        let outcome = load.look_up(&mut |lookup, take| {
            let sql = lookup.query(&table)?;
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
