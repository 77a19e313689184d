//! Runs `tests/sql/*.slt` through Flight SQL. `SLT=text` picks the files with that in their name.
//!
//! Each file runs once for each table type, as `${TYPE}` and as a label for `onlyif`, in a fresh
//! database, `${DATABASE}`, of the warehouse `${WAREHOUSE}`. A file named `cases*` runs a third
//! time on merge-on-read, with the label `compacting`, and every table is compacted after every
//! write; and all three run again with a CLUSTERED BY clause for `${BUCKETS}`.
//! `query T capture_NAME` compares nothing and keeps its first cell as `${NAME}`.
//!
//! With `SLT_CLUSTER` (`host:port`) and `SLT_WAREHOUSE` the files run in turn on that cluster, with
//! the label `cluster`. All of its tables are dropped before each.

use std::path::{Path, PathBuf};

use async_trait::async_trait;
use futures::{StreamExt, TryStreamExt, stream};
use grebe_client::{Client, Error};
use sqllogictest::{
    AsyncDB, DBOutput, DefaultColumnType, QueryExpect, Record, RecordOutput, Runner,
};

use crate::support::{Server, TYPES, batches, cells};

const RUNS_AT_ONCE: usize = 4;

#[tokio::test]
async fn files() {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../tests/sql");
    let wanted = std::env::var("SLT").unwrap_or_default();
    let mut runs = Vec::new();
    for entry in std::fs::read_dir(folder).unwrap() {
        let path = entry.unwrap().path().canonicalize().unwrap();
        let name = path.file_name().unwrap().to_string_lossy();
        if name.ends_with(".slt") && name.contains(&wanted) {
            let compacting = name.starts_with("cases").then_some(("mor", true));
            let variants = TYPES
                .into_iter()
                .map(|table_type| (table_type, false))
                .chain(compacting);
            for (table_type, compacting) in variants {
                let bucketed = [false]
                    .into_iter()
                    .chain(name.starts_with("cases").then_some(true));
                runs.extend(bucketed.map(|bucketed| Run {
                    path: path.clone(),
                    table_type,
                    compacting,
                    bucketed,
                }));
            }
        }
    }
    assert!(!runs.is_empty(), "no .slt file has {wanted:?} in its name");
    runs.sort();

    let outcomes = stream::iter(&runs).map(async |run| {
        let Run {
            path,
            table_type,
            compacting,
            bucketed,
        } = run;
        let manner = if *compacting { ", compacting" } else { "" };
        let layout = if *bucketed { ", bucketed" } else { "" };
        let failure = run.check().await.err()?;
        Some(format!(
            "=== {} on {table_type}{manner}{layout}\n{failure}",
            path.display()
        ))
    });
    let failures: Vec<_> = outcomes
        .buffered(if cluster().is_some() { 1 } else { RUNS_AT_ONCE })
        .filter_map(std::future::ready)
        .collect()
        .await;
    assert!(
        failures.is_empty(),
        "{} of {} runs failed\n\n{}",
        failures.len(),
        runs.len(),
        failures.join("\n\n")
    );
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Run {
    path: PathBuf,
    table_type: &'static str,
    compacting: bool,
    bucketed: bool,
}

impl Run {
    async fn check(&self) -> Result<(), Box<dyn std::error::Error>> {
        // With a server of its own, a file may create databases, and list them.
        const DATABASE: &str = "slt";
        let (_server, address, warehouse) = match cluster() {
            Some((address, warehouse)) => (None, address, warehouse),
            None => {
                let server = Server::start();
                let (address, warehouse) = (server.address.clone(), server.warehouse());
                (Some(server), address, warehouse.display().to_string())
            }
        };
        let client = Client::connect(&address).await?;
        drop_everything(&client).await?;
        client
            .execute(&format!("CREATE DATABASE {DATABASE}"))
            .await?;
        let mut runner = Runner::new(|| async {
            let client = Client::connect(&address).await?;
            client.execute(&format!("USE {DATABASE}")).await?;
            Ok(Connection {
                client,
                compacting: self.compacting,
            })
        });
        runner.with_column_validator(|actual, expected| actual.len() == expected.len());
        runner.add_label(self.table_type);
        if cluster().is_some() {
            runner.add_label("cluster");
        }
        if self.compacting {
            runner.add_label("compacting");
        }
        let buckets = self.bucketed.then_some("CLUSTERED BY (id) INTO 3 BUCKETS");
        runner.set_var("BUCKETS".into(), buckets.unwrap_or_default().into());
        runner.set_var("TYPE".into(), self.table_type.into());
        runner.set_var("DATABASE".into(), DATABASE.into());
        runner.set_var("WAREHOUSE".into(), warehouse);

        for mut record in sqllogictest::parse_file(&self.path)? {
            let capture = match &mut record {
                Record::Halt { .. } => break,
                Record::Query {
                    sql, expected, loc, ..
                } => {
                    sql.insert_str(0, WANTS_ROWS);
                    captured_name(expected).map(|name| (name, loc.to_string()))
                }
                _ => None,
            };
            let Some((name, place)) = capture else {
                runner.run_async(record).await?;
                continue;
            };
            match runner.apply_record(record).await {
                RecordOutput::Nothing => {}
                RecordOutput::Query { rows, .. } if !rows.is_empty() => {
                    runner.set_var(name, rows[0][0].clone())
                }
                other => return Err(format!("nothing to capture at {place}: {other:?}").into()),
            }
        }
        Ok(())
    }
}

/// The address and the warehouse of the cluster to run on, if there is one.
fn cluster() -> Option<(String, String)> {
    let address = std::env::var("SLT_CLUSTER").ok()?;
    Some((address, std::env::var("SLT_WAREHOUSE").unwrap()))
}

async fn drop_everything(client: &Client) -> Result<(), Error> {
    let databases = cells(&batches(client, "SHOW DATABASES").await?).concat();
    for database in databases.iter().filter(|name| *name != "default") {
        let drop = format!("DROP DATABASE `{database}` CASCADE");
        client.execute(&drop).await?;
    }
    for table in cells(&batches(client, "SHOW TABLES").await?).concat() {
        client.execute(&format!("DROP TABLE `{table}`")).await?;
    }
    Ok(())
}

fn captured_name(expected: &QueryExpect<DefaultColumnType>) -> Option<String> {
    match expected {
        QueryExpect::Results { label, .. } => {
            Some(label.as_ref()?.strip_prefix("capture_")?.to_owned())
        }
        QueryExpect::Error(_) => None,
    }
}

/// The runner does not tell a connection what kind of record it runs. This prefix does, so that
/// a write gives its count to `statement count`, and its result row to `query`.
const WANTS_ROWS: &str = "/* query */ ";

struct Connection {
    client: Client,
    compacting: bool,
}

impl Connection {
    async fn compact_all(&self) -> Result<(), Error> {
        let tables = "SELECT table_schema, table_name FROM information_schema.tables WHERE table_type = 'BASE TABLE'";
        for name in cells(&batches(&self.client, tables).await?) {
            let compact = format!(
                "ALTER TABLE `{}`.`{}` COMPACT 'major' AND WAIT",
                name[0], name[1]
            );
            self.client.execute(&compact).await?;
        }
        Ok(())
    }
}

#[async_trait]
impl AsyncDB for Connection {
    type Error = Error;
    type ColumnType = DefaultColumnType;

    async fn run(&mut self, sql: &str) -> Result<DBOutput<DefaultColumnType>, Error> {
        let query = sql.strip_prefix(WANTS_ROWS);
        let result = self.client.query(query.unwrap_or(sql)).await?;
        let (affected, width) = (result.affected(), result.schema().fields().len());
        let mut rows = cells(&result.try_collect::<Vec<_>>().await?);
        if self.compacting && affected.is_some() {
            // Not an error of the statement, which `statement error` could take for its own.
            self.compact_all()
                .await
                .unwrap_or_else(|error| panic!("compacting after {sql}: {error}"));
        }
        if let (Some(count), None) = (affected, query) {
            return Ok(DBOutput::StatementComplete(count));
        }
        for cell in rows.iter_mut().flatten().filter(|cell| cell.is_empty()) {
            cell.push_str("(empty)");
        }
        Ok(DBOutput::Rows {
            types: vec![DefaultColumnType::Any; width],
            rows,
        })
    }

    async fn shutdown(&mut self) {}
}
