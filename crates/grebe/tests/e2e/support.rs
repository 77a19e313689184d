//! Starting the binary, and reading what it answers.

use std::io::{BufRead, BufReader};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus, Output, Stdio};
use std::sync::Arc;
use std::time::Duration;

use arrow::array::{ArrayRef, Int64Array, RecordBatch, StringArray};
use arrow::util::display::{ArrayFormatter, FormatOptions};
use arrow_flight::flight_service_client::FlightServiceClient;
use arrow_flight::sql::{
    CommandStatementIngest, ProstMessageExt, TableDefinitionOptions, TableExistsOption,
    TableNotExistOption,
};
use arrow_flight::{FlightData, FlightDescriptor};
use futures::{TryStreamExt, stream};
use grebe_client::{Client, Code, Error, Ingest, IngestMode};
use prost::Message;
use tempfile::TempDir;
use tonic::transport::{Channel, Endpoint};

pub const TYPES: [&str; 2] = ["cow", "mor"];

/// The binary, shielded from the settings of whoever runs the tests.
pub fn grebe() -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_grebe"));
    for (name, _) in std::env::vars_os() {
        if name.to_string_lossy().starts_with("GREBE_") {
            command.env_remove(name);
        }
    }
    command.env(
        "GREBE_CACHE_DIR",
        concat!(env!("CARGO_TARGET_TMPDIR"), "/cache"),
    );
    command.env("GREBE_LOG", "warn").stdin(Stdio::null());
    command
}

/// The standard output of a command that must succeed.
#[track_caller]
pub fn succeeds(command: &mut Command) -> String {
    let Output {
        status,
        stdout,
        stderr,
    } = command.output().unwrap();
    assert!(
        status.success(),
        "{command:?}: {status}\n{}",
        String::from_utf8_lossy(&stderr)
    );
    String::from_utf8(stdout).unwrap()
}

/// Runs a command that must fail in an orderly way, saying all of `words`.
#[track_caller]
pub fn fails(command: &mut Command, words: &[&str]) {
    let output = command.output().unwrap();
    let said = String::from_utf8_lossy(&output.stderr);
    assert!(
        matches!(output.status.code(), Some(1 | 2)),
        "{command:?}: {}\n{said}",
        output.status
    );
    assert_says(&said, words);
}

#[track_caller]
pub fn assert_says(text: &str, words: &[&str]) {
    for word in words {
        assert!(text.contains(word), "{word:?} is not in: {text}");
    }
}

#[track_caller]
pub fn assert_error<T>(outcome: Result<T, Error>, code: Code, words: &[&str]) {
    let error = outcome.err().expect("it should have failed");
    assert_eq!(error.code(), code, "{error}");
    assert_says(error.message(), words);
}

/// `grebe serve` on a free port and a temporary warehouse.
pub struct Server {
    command: Command,
    process: Child,
    pub address: String,
    folder: Arc<TempDir>,
}

impl Server {
    pub fn start() -> Self {
        Self::start_with(|command| command)
    }

    pub fn start_with(configure: impl FnOnce(&mut Command) -> &mut Command) -> Self {
        let folder = TempDir::new().unwrap();
        let mut command = grebe();
        command
            .args(["serve", "--listen", "127.0.0.1:0", "--warehouse"])
            .arg(folder.path().join("warehouse"));
        configure(&mut command);
        Self::of(command, Arc::new(folder))
    }

    /// Any command that serves a port, such as a node of a cluster.
    pub fn of(mut command: Command, folder: Arc<TempDir>) -> Self {
        command.stdout(Stdio::piped());
        let (process, address) = launch(&mut command);
        Self {
            command,
            process,
            address,
            folder,
        }
    }

    pub fn warehouse(&self) -> PathBuf {
        self.folder().join("warehouse")
    }

    /// For a test's own files.
    pub fn folder(&self) -> &Path {
        self.folder.path()
    }

    pub async fn client(&self) -> Client {
        Client::connect(&self.address).await.unwrap()
    }

    /// A new connection, for calls that [`Client`] does not make. It keeps no cookie.
    pub async fn flight(&self) -> FlightServiceClient<Channel> {
        let endpoint = Endpoint::from_shared(format!("http://{}", self.address)).unwrap();
        FlightServiceClient::new(endpoint.connect().await.unwrap())
    }

    /// `grebe <subcommand>`, aimed at this server.
    pub fn cli(&self, subcommand: &str) -> Command {
        let mut command = grebe();
        command.args([subcommand, "--server", &format!("grpc://{}", self.address)]);
        command
    }

    /// Sends a signal, such as `TERM` or `KILL`, and waits for the exit.
    pub async fn stop(&mut self, signal: &str) -> ExitStatus {
        succeeds(Command::new("sh").args(["-c", &format!("kill -{signal} {}", self.process.id())]));
        // Blocking here would keep this runtime's clients from closing their connections.
        loop {
            match self.process.try_wait().unwrap() {
                Some(status) => return status,
                None => tokio::time::sleep(Duration::from_millis(10)).await,
            }
        }
    }

    /// Starts a stopped server again, on the same warehouse and another port.
    pub fn resume(&mut self) {
        (self.process, self.address) = launch(&mut self.command);
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        drop(self.process.kill().and_then(|()| self.process.wait()));
    }
}

fn launch(command: &mut Command) -> (Child, String) {
    let mut process = command.spawn().unwrap();
    let mut line = String::new();
    BufReader::new(process.stdout.take().unwrap())
        .read_line(&mut line)
        .unwrap();
    let (_, address) = line
        .trim_end()
        .rsplit_once("grpc://")
        .expect("the server did not start");
    (process, address.to_owned())
}

pub fn cells(batches: &[RecordBatch]) -> Vec<Vec<String>> {
    let options = FormatOptions::new().with_null("NULL");
    let mut rows = Vec::new();
    for batch in batches {
        let columns = batch.columns().iter();
        let columns: Vec<_> = columns
            .map(|column| ArrayFormatter::try_new(column, &options).unwrap())
            .collect();
        for row in 0..batch.num_rows() {
            rows.push(
                columns
                    .iter()
                    .map(|column| column.value(row).try_to_string().unwrap())
                    .collect(),
            );
        }
    }
    rows
}

pub async fn batches(client: &Client, sql: &str) -> Result<Vec<RecordBatch>, Error> {
    client.query(sql).await?.try_collect().await
}

/// Each row as its cells, with a space between them.
pub async fn rows(client: &Client, sql: &str) -> Vec<String> {
    let batches = batches(client, sql)
        .await
        .unwrap_or_else(|error| panic!("{sql}: {error}"));
    cells(&batches).iter().map(|row| row.join(" ")).collect()
}

/// The values in one column of a result.
pub async fn column(client: &Client, sql: &str, name: &str) -> Vec<String> {
    let batches = batches(client, sql)
        .await
        .unwrap_or_else(|error| panic!("{sql}: {error}"));
    let only = |batch: &RecordBatch| {
        batch
            .project(&[batch.schema().index_of(name).unwrap()])
            .unwrap()
    };
    cells(&batches.iter().map(only).collect::<Vec<_>>()).concat()
}

/// Creates `name (id, v, ts)`, keyed by `id` and ordered by `ts`.
pub async fn create_table(client: &Client, name: &str, table_type: &str) {
    let create = format!(
        "CREATE TABLE {name} (id BIGINT, v STRING, ts BIGINT) TBLPROPERTIES \
         (type = '{table_type}', primaryKey = 'id', orderingFields = 'ts', 'no_auto_compaction' = 'true')"
    );
    client.execute(&create).await.unwrap();
}

/// The rows of a table from [`create_table`], and its timeline: what a failed write must not touch.
pub async fn state_of(client: &Client, table: &str) -> [Vec<String>; 2] {
    let content = rows(client, &format!("SELECT * FROM {table} ORDER BY id")).await;
    [
        content,
        rows(client, &format!("SHOW TIMELINE {table}")).await,
    ]
}

/// Rows for a table from [`create_table`].
pub fn batch(rows: &[(i64, &str, i64)]) -> RecordBatch {
    batch_of([
        (
            "id",
            Arc::new(Int64Array::from_iter_values(rows.iter().map(|row| row.0))),
        ),
        (
            "v",
            Arc::new(StringArray::from_iter_values(rows.iter().map(|row| row.1))),
        ),
        (
            "ts",
            Arc::new(Int64Array::from_iter_values(rows.iter().map(|row| row.2))),
        ),
    ])
}

pub fn batch_of<const N: usize>(columns: [(&str, ArrayRef); N]) -> RecordBatch {
    RecordBatch::try_from_iter_with_nullable(columns.map(|(name, array)| (name, array, true)))
        .unwrap()
}

pub async fn ingest(
    client: &Client,
    target: Ingest,
    batches: Vec<RecordBatch>,
) -> Result<u64, Error> {
    client
        .ingest(
            target,
            batches[0].schema(),
            stream::iter(batches.into_iter().map(Ok)),
        )
        .await
}

pub async fn append(client: &Client, table: &str, batch: RecordBatch) -> Result<u64, Error> {
    ingest(client, Ingest::new(table, IngestMode::Append), vec![batch]).await
}

pub fn descriptor(command: &impl ProstMessageExt) -> FlightDescriptor {
    FlightDescriptor::new_cmd(command.as_any().encode_to_vec())
}

/// Appends to the table, and creates it if need be.
pub fn ingest_command(table: &str) -> CommandStatementIngest {
    CommandStatementIngest {
        table_definition_options: Some(TableDefinitionOptions {
            if_not_exist: TableNotExistOption::Create.into(),
            if_exists: TableExistsOption::Append.into(),
        }),
        table: table.to_owned(),
        ..CommandStatementIngest::default()
    }
}

/// What a client sends for one batch: the command with the schema, then the rows.
pub fn put_messages(command: &impl ProstMessageExt, batch: &RecordBatch) -> Vec<FlightData> {
    let mut messages =
        arrow_flight::utils::batches_to_flight_data(&batch.schema(), vec![batch.clone()]).unwrap();
    messages[0].flight_descriptor = Some(descriptor(command));
    messages
}

pub fn as_error(status: tonic::Status) -> Error {
    Error::new(status.code(), status.message())
}

pub async fn eventually(what: &str, holds: impl AsyncFn() -> bool) {
    const PATIENCE: Duration = Duration::from_secs(120);
    let wait = async {
        while !holds().await {
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
    };
    let outcome = tokio::time::timeout(PATIENCE, wait).await;
    assert!(outcome.is_ok(), "gave up waiting for {what}");
}
