//! `grebe load`.

mod destination;
mod files;
mod stored;

use std::io::{self, Write};
use std::sync::Arc;
use std::time::{Duration, Instant};

use arrow::array::{BooleanArray, RecordBatch};
use arrow::buffer::BooleanBuffer;
use arrow::datatypes::{DataType, Field, Schema};
use futures::stream::{self, Stream, StreamExt};
use grebe_base::Env;
use grebe_client::{Client, Code, Error, Ingest};
use grebe_load::{IS_DELETED, Input, Load, Target};
use grebe_storage::stores_with;
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use tokio::sync::mpsc;

use self::destination::Destination;
use crate::failure::{Failure, Result, invalid, note};
use crate::load_flags::{LoadArgs, Operation};
use crate::output::count_of;
use crate::serve::StopSignals;

const BATCHES_AHEAD: usize = 2;
const PROGRESS: &str = "{spinner} {msg:10} {wide_bar} {human_pos}/{human_len} rows  {elapsed}";

pub async fn run(args: LoadArgs) -> Result<()> {
    check_flags(&args)?;
    let started = Instant::now();
    // Before the warehouse is claimed, since the command that feeds a pipe may be using it.
    let stores = stores_with(&Env::system(), args.target.engine.storage.options());
    let inputs = files::open_all(&args.files, &*stores).await?;
    let files = inputs.len() as u64;
    let load = async |client| {
        let rows = StopSignals::listen()?
            .unless_stopped(load(&client, &args, inputs))
            .await?;
        let (rows, files, table) = (count_of(rows, "row"), count_of(files, "file"), &args.table);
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

fn check_flags(args: &LoadArgs) -> Result<(), Error> {
    let reads_of_stdin = args.files.iter().filter(|it| it.as_os_str() == "-").count();
    let refusal = match args.op {
        _ if reads_of_stdin > 1 => "standard input can be read only once",
        Operation::Upsert => return Ok(()),
        _ if args.partial => "--partial goes only with --op upsert",
        _ if args.reading.is_debezium() => {
            "Debezium's events say what to do, so they go with no --op"
        }
        Operation::Delete if args.create => {
            "--op delete needs an existing table, so it cannot go with --create"
        }
        Operation::Delete if args.add_columns => "--op delete cannot go with --add-columns",
        Operation::Delete | Operation::Overwrite => return Ok(()),
    };
    Err(invalid(refusal))
}

async fn load(client: &Client, args: &LoadArgs, inputs: Vec<Input>) -> Result<u64> {
    let mut destination = Destination::find(client, args).await?;
    let (load, progress) = open(args, inputs.clone(), &destination.target).await?;
    if load.schema.fields().is_empty() {
        return Ok(0);
    }
    destination.spell_names_as(&load.schema);
    if !load.needs_stored_rows() {
        return send(client, destination.ingest, load, args.op, progress).await;
    }
    match send_in_transaction(client, &destination, load, progress).await {
        Err(Failure::Error(error)) if error.code() == Code::Aborted => {}
        outcome => return outcome,
    }
    // Another writer changed one of the rows. The lock, which ends with the session, keeps it off.
    let (load, progress) = open(args, inputs, &destination.target).await?;
    client.execute("ROLLBACK").await?;
    (client.execute(&format!("LOCK TABLE {} EXCLUSIVE", destination.name))).await?;
    send_in_transaction(client, &destination, load, progress).await
}

/// The commit fails if a row that the load depends on has changed since it was read.
async fn send_in_transaction(
    client: &Client,
    destination: &Destination,
    load: Load,
    progress: ProgressBar,
) -> Result<u64> {
    client.execute("BEGIN").await?;
    let load = stored::look_up(client, &destination.name, load).await?;
    let ingest = destination.ingest.clone();
    let rows = send(client, ingest, load, Operation::Upsert, progress).await?;
    client.execute("COMMIT").await?;
    Ok(rows)
}

async fn open(args: &LoadArgs, inputs: Vec<Input>, target: &Target) -> Result<(Load, ProgressBar)> {
    // It draws nothing unless standard error is a terminal.
    let progress = ProgressBar::no_length()
        .with_style(ProgressStyle::with_template(PROGRESS).map_err(io::Error::other)?)
        .with_message("Checking")
        .with_finish(ProgressFinish::AndClear);
    progress.enable_steady_tick(Duration::from_millis(100));

    let (options, exists) = (args.reading.clone(), target.columns.is_some());
    let target = target.clone();
    let load = Env::system()
        .blocking(move || Load::open(inputs, options, target))
        .await?;
    // An export that failed must not empty the table.
    let needs_columns = load.rows > 0 || !exists || args.op == Operation::Overwrite;
    if needs_columns && load.schema.fields().is_empty() {
        let first = args.files[0].display();
        return Err(invalid(format!("{first} is empty, or has no column to load")).into());
    }
    Ok((load, progress))
}

async fn send(
    client: &Client,
    ingest: Ingest,
    load: Load,
    operation: Operation,
    progress: ProgressBar,
) -> Result<u64> {
    progress.set_length(load.rows);
    progress.set_message("Sending");
    let prepare = move |batch| match operation {
        Operation::Delete => as_deletes(&batch),
        Operation::Upsert | Operation::Overwrite => Ok(batch),
    };
    let schema = prepare(RecordBatch::new_empty(load.schema.clone()))?.schema();
    let (shown, cleared) = (progress.downgrade(), progress.downgrade());
    let tell = move |notes: Vec<String>| {
        let print = || notes.iter().for_each(|it| note(format_args!("note: {it}")));
        cleared
            .upgrade()
            .inspect(|progress| progress.suspend(print));
    };
    let batches = read_ahead(load, tell).map(move |batch| {
        let batch = prepare(batch?)?;
        if let Some(progress) = shown.upgrade() {
            progress.inc(batch.num_rows() as u64);
            if Some(progress.position()) == progress.length() {
                progress.set_message("Committing");
            }
        }
        Ok(batch)
    });
    Ok(client.ingest(ingest, schema, batches).await?)
}

/// Decodes on another thread. The stream ends without an error only if every file was read.
fn read_ahead(
    load: Load,
    tell: impl FnOnce(Vec<String>) + Send + 'static,
) -> impl Stream<Item = Result<RecordBatch, Error>> {
    let (sender, mut receiver) = mpsc::channel(BATCHES_AHEAD);
    let pass_on = move |batch| {
        sender
            .blocking_send(batch)
            .map_err(grebe_base::Error::aborted)
    };
    let reader = Env::system().blocking(move || load.read(pass_on).map(tell));
    let failure = stream::once(reader).filter_map(async |outcome| {
        let error = outcome.err()?;
        Some(Err(Error::new(grebe_server::code_of(error.kind()), error)))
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
