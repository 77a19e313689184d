//! The `grebe` command.

mod allocator;
mod args;
mod cache_flags;
mod cluster;
mod cluster_flags;
mod demo;
mod failure;
mod faults;
mod load;
mod load_flags;
mod output;
mod security_flags;
mod serve;
mod sql;
mod storage_flags;
mod target;
mod user;

use std::io::{self, IsTerminal};
use std::process::ExitCode;

use args::{Command, DEFAULT_MEMORY_BYTES, LogFormat};
use failure::Result;
use grebe_base::{Env, STACK_BYTES};
use tracing_subscriber::EnvFilter;

/// Enough to sync a commit's files together. The allocator keeps memory for each thread, so more
/// would make the process grow whenever much is read at once.
const WAITING_THREADS_PER_CORE: usize = 4;

fn main() -> ExitCode {
    match run(args::parse()) {
        Ok(()) => ExitCode::SUCCESS,
        Err(failure) => failure.report(),
    }
}

fn run(
    args::Args {
        command,
        log,
        log_format,
    }: args::Args,
) -> Result<()> {
    let node_memory = match &command {
        Command::Serve(args) => Some(args.serve.engine.memory),
        Command::Mirror(args) => Some(args.server.serve.engine.memory),
        Command::Coordinator(args) => Some(args.serve.engine.memory),
        Command::Worker(args) => Some(args.memory),
        _ => None,
    };
    allocator::fit_to(node_memory.map(|it| it.unwrap_or(DEFAULT_MEMORY_BYTES)));
    let default_level = node_memory.map_or("warn", |_| "info");
    let filter = EnvFilter::try_new(log.as_deref().unwrap_or(default_level));
    let logger = tracing_subscriber::fmt()
        .with_env_filter(filter.map_err(|cause| failure::invalid(format!("--log: {cause}")))?)
        .with_writer(io::stderr)
        .log_internal_errors(false);
    match log_format {
        LogFormat::Text => logger.with_ansi(io::stderr().is_terminal()).init(),
        LogFormat::Json => logger.json().flatten_event(true).init(),
    }

    let runtime = tokio::runtime::Builder::new_multi_thread()
        .thread_stack_size(STACK_BYTES)
        .max_blocking_threads(WAITING_THREADS_PER_CORE * Env::system().parallelism().max(2))
        .enable_all()
        .build()?;
    let outcome = runtime.block_on(async {
        match command {
            Command::Demo => demo::run().await,
            Command::Serve(args) => serve::run(args, None).await,
            Command::Mirror(args) => serve::mirror(args).await,
            Command::Coordinator(args) => cluster::run_coordinator(args).await,
            Command::Worker(args) => cluster::run_worker(args).await,
            Command::Sql(args) => sql::run(args).await,
            Command::Load(args) => load::run(args).await,
            Command::User(args) => user::run(args),
        }
    });
    // What had to finish has. A thread may still be waiting on standard input.
    runtime.shutdown_background();
    outcome
}
