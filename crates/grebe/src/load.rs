//! `grebe load`.

use std::io::{self, Write};
use std::sync::Arc;
use std::time::{Duration, Instant};

use arrow::array::{BooleanArray, RecordBatch};
use arrow::buffer::BooleanBuffer;
use arrow::datatypes::{DataType, Field, Schema};
use futures::stream::{self, Stream, StreamExt};
use grebe_base::Env;
use grebe_client::{Client, Code, Error, Ingest, IngestMode};
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use tokio::sync::mpsc;

use crate::failure::{Result, invalid};
use crate::load_flags::{LoadArgs, Operation};
use crate::output::count_of;
use crate::parquet_files::ParquetFiles;
use crate::serve::StopSignals;

/// A row with this column true is a delete event.
const IS_DELETED: &str = "_hoodie_is_deleted";
const BATCHES_AHEAD: usize = 2;
const PROGRESS: &str = "{spinner} {msg:10} {wide_bar} {human_pos}/{human_len} rows  {elapsed}";

pub async fn run(args: LoadArgs) -> Result<()> {
    let target = ingest_target(&args)?;
    let files = ParquetFiles::open(args.files.clone())?;
    let load = async |client| {
        let started = Instant::now();
        let rows = StopSignals::listen()?
            .unless_stopped(send(&client, target, files, args.op))
            .await?;
        let (rows, files, table) = (
            count_of(rows, "row"),
            count_of(args.files.len() as u64, "file"),
            &args.table,
        );
        let done = match args.op {
            Operation::Upsert => format!("Loaded {rows} from {files} into {table}"),
            Operation::Delete => format!("Applied {rows} from {files} to {table} as deletes"),
            Operation::Overwrite => format!("Overwrote {table} with {rows} from {files}"),
        };
        // The rows are committed, and the exit status must say so even if nobody reads this.
        drop(writeln!(
            io::stdout(),
            "{done} in {:.1} s",
            started.elapsed().as_secs_f64()
        ));
        Ok(())
    };
    args.target.with_client(load).await
}

fn ingest_target(args: &LoadArgs) -> Result<Ingest> {
    if args.create && args.op == Operation::Delete {
        return Err(
            invalid("--op delete needs an existing table, so it cannot go with --create").into(),
        );
    }
    let mode = if args.create {
        IngestMode::CreateOrAppend
    } else {
        IngestMode::Append
    };
    let mut target = match args.table.split_once('.') {
        Some((database, table)) => Ingest {
            database: Some(database.to_owned()),
            ..Ingest::new(table, mode)
        },
        None => Ingest::new(&args.table, mode),
    };
    let named = [
        ("primaryKey", args.key.as_deref()),
        ("type", args.table_type.as_deref()),
        ("orderingFields", args.ordering.as_deref()),
        ("grebe.partitioned_by", args.partition_by.as_deref()),
        (
            "grebe.operation",
            (args.op == Operation::Overwrite).then_some("overwrite"),
        ),
    ];
    let named = named
        .into_iter()
        .filter_map(|(name, value)| Some((name.to_owned(), value?.to_owned())));
    for (name, value) in named.chain(args.property.clone()) {
        if target.options.insert(name.clone(), value).is_some() {
            return Err(invalid(format!("the property {name} is given twice")).into());
        }
    }
    Ok(target)
}

async fn send(
    client: &Client,
    target: Ingest,
    files: ParquetFiles,
    operation: Operation,
) -> Result<u64> {
    // It draws nothing unless standard error is a terminal.
    let progress = ProgressBar::new(files.rows)
        .with_style(ProgressStyle::with_template(PROGRESS).map_err(io::Error::other)?)
        .with_message("Sending")
        .with_finish(ProgressFinish::AndClear);
    progress.enable_steady_tick(Duration::from_millis(100));

    let prepare = move |batch| match operation {
        Operation::Delete => as_deletes(&batch),
        Operation::Upsert | Operation::Overwrite => Ok(batch),
    };
    let schema = prepare(RecordBatch::new_empty(files.schema.clone()))?.schema();
    let shown = progress.downgrade();
    let batches = read_ahead(files).map(move |batch| {
        let batch = prepare(batch?)?;
        if let Some(progress) = shown.upgrade() {
            progress.inc(batch.num_rows() as u64);
            if Some(progress.position()) == progress.length() {
                progress.set_message("Committing");
            }
        }
        Ok(batch)
    });
    Ok(client.ingest(target, schema, batches).await?)
}

/// Decodes on another thread. The stream ends without an error only if every file was read.
fn read_ahead(files: ParquetFiles) -> impl Stream<Item = Result<RecordBatch, Error>> {
    let (sender, mut receiver) = mpsc::channel(BATCHES_AHEAD);
    let reader =
        Env::system().blocking(move || Ok(files.read(|batch| sender.blocking_send(batch).is_ok())));
    let failure = stream::once(reader).filter_map(async |outcome| {
        outcome
            .unwrap_or_else(|cause| Err(Error::new(Code::Internal, cause)))
            .err()
            .map(Err)
    });
    stream::poll_fn(move |context| receiver.poll_recv(context))
        .map(Ok)
        .chain(failure)
}

fn as_deletes(batch: &RecordBatch) -> Result<RecordBatch, Error> {
    let columns = batch
        .schema_ref()
        .fields()
        .iter()
        .cloned()
        .zip(batch.columns().iter().cloned());
    let (mut fields, mut columns): (Vec<_>, Vec<_>) = columns
        .filter(|(field, _)| !field.name().eq_ignore_ascii_case(IS_DELETED))
        .unzip();
    fields.push(Arc::new(Field::new(IS_DELETED, DataType::Boolean, true)));
    columns.push(Arc::new(BooleanArray::new(
        BooleanBuffer::new_set(batch.num_rows()),
        None,
    )));
    RecordBatch::try_new(Arc::new(Schema::new(fields)), columns).map_err(invalid)
}
